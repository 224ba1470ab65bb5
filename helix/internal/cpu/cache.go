package cpu

import (
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
)

// pagesOf returns a sequence's row of the table.
func pagesOf(cache *shard.Cache, sequence int) []int32 {
	return view[int32](&cache.Table)[sequence*cache.Width:][:cache.Width]
}

// inspect returns the note of a sequence whose last tokens, counted on all ranks together, are needed.
func inspect(g *shard.Geometry, cache *shard.Cache, sequence, last int) shard.Note {
	length := view[int32](&cache.Lengths)[sequence]
	if length < 0 {
		return shard.Note{Length: length, Kind: shard.NegativeLength}
	}
	begin, end := g.Held(max(int(length)-last, 0)), g.Held(int(length))
	needed := (end + g.PageTokens - 1) / g.PageTokens
	if needed > cache.Width {
		return shard.Note{Length: length, Kind: shard.ShortTable, Index: int32(needed), Value: int32(cache.Width)}
	}
	if begin < end {
		pages := pagesOf(cache, sequence)
		for i := begin / g.PageTokens; i < needed; i++ {
			if !isPage(cache, pages[i]) {
				return shard.Note{Length: length, Kind: shard.BadPage, Index: int32(i), Value: pages[i]}
			}
		}
	}
	return shard.Note{Length: length}
}

func isPage(cache *shard.Cache, page int32) bool { return page >= 0 && int(page) < cache.Pages }

// Append implements [shard.Kernels].
func (k *Kernels) Append(_ *gpu.Stream, cache *shard.Cache, keys, values call.Buffer, tokens int) error {
	g := &k.g
	tokenStride, _ := g.Strides()
	for sequence := range cache.Batch {
		note := inspect(g, cache, sequence, tokens)
		k.record(note, g.Rank, sequence)
		pages, first := pagesOf(cache, sequence), int(note.Length)-tokens
		for position := max(first, 0); position < int(note.Length); position++ {
			rank, index := g.Locate(position)
			entry := index / g.PageTokens
			if rank != g.Rank || entry >= len(pages) || !isPage(cache, pages[entry]) {
				continue
			}
			to := int(pages[entry])*g.PageElements() + index%g.PageTokens*tokenStride
			from := (sequence*tokens + position - first) * g.KVHeads * g.KeySize
			k.store(&cache.Keys, to, &keys, from)
			if !g.Latent {
				k.store(&cache.Values, to, &values, from)
			}
		}
	}
	return nil
}

// store copies all heads of one token, between the given elements.
func (k *Kernels) store(pages *call.Buffer, to int, tokens *call.Buffer, from int) {
	_, headStride := k.g.Strides()
	size := k.g.Type.Size()
	dst, src, nbytes := pages.HostBytes()[to*size:], tokens.HostBytes()[from*size:], k.g.KeySize*size
	for head := range k.g.KVHeads {
		copy(dst[head*headStride*size:][:nbytes], src[head*nbytes:])
	}
}
