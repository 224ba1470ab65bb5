package cpu

import (
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/simd"
)

// A worker is one thread's means to attend to chunks. It takes all heads of a block of tokens before
// the next block, so that it reads each page once in either layout.
type worker struct {
	g       *shard.Geometry
	simd    *simd.Kernels
	queries []float32 // [Heads, KeySize]
	block   simd.Block
	spans   [2][simd.BlockTokens]span // room for this block's and the next one's

	tokenStride, headStride int // in elements
}

// A span is those of a block's tokens that lie in one page.
type span struct {
	first  int // the element at which head 0 of the first begins
	tokens int
}

func newWorker(g *shard.Geometry, k *simd.Kernels) *worker {
	w := &worker{g: g, simd: k, queries: aligned[float32](g.Heads * g.KeySize)}
	w.block = simd.Block{Type: g.Type, KeySize: g.KeySize, ValueSize: g.ValueSize, Scale: g.Scale}
	w.tokenStride, w.headStride = g.Strides()
	return w
}

// attend fills a slot with the attention over its chunk. Before the last block it reserves the
// following chunk, to prefetch from that too, and in the end returns it.
func (w *worker) attend(j *job, s *slot, reserve func() *slot) (following *slot) {
	s.reset()
	widen(w.simd, w.queries, &j.queries, s.sequence*len(w.queries))
	now, next := w.firstBlock(w.spans[0][:], j, s.chunk), w.spans[1][:]
	for begin := s.begin; begin < s.end; begin += simd.BlockTokens {
		upcoming := chunk{s.sequence, begin + simd.BlockTokens, s.end}
		if upcoming.begin >= s.end {
			if following = reserve(); following != nil {
				upcoming = following.chunk
			}
		}
		next = w.firstBlock(next, j, upcoming)
		w.attendBlock(j, &s.partial, now, next)
		now, next = next, now
	}
	w.block.Keys, w.block.Values = nil, nil // or the cache could not be collected
	return following
}

// firstBlock returns the spans of a chunk's first block, in the given room.
func (w *worker) firstBlock(room []span, j *job, c chunk) []span {
	g, spans, pages := w.g, room[:0], pagesOf(&j.cache, c.sequence)
	entry, index := c.begin/g.PageTokens, c.begin%g.PageTokens
	for left := min(simd.BlockTokens, c.end-c.begin); left > 0; entry, index = entry+1, 0 {
		s := span{int(pages[entry])*g.PageElements() + index*w.tokenStride, min(left, g.PageTokens-index)}
		spans, left = append(spans, s), left-s.tokens
	}
	return spans
}

// attendBlock meanwhile prefetches in the order of memory: the next head's tokens where those lie
// together, and otherwise all heads of the next block.
func (w *worker) attendBlock(j *job, p *partial, now, next []span) {
	g, b := w.g, &w.block
	b.Tokens = 0
	for _, s := range now {
		for i := range s.tokens {
			b.Offsets[b.Tokens+i] = (s.first + i*w.tokenStride) * g.Type.Size()
		}
		b.Tokens += s.tokens
	}
	group := g.Heads / g.KVHeads
	for kv := range g.KVHeads {
		switch {
		case g.HeadMajor && kv+1 < g.KVHeads:
			w.expect(j, now, kv+1)
		case g.HeadMajor || kv == 0:
			w.expect(j, next, 0)
		}
		b.Keys, b.Values = at(&j.cache.Keys, kv*w.headStride), at(&j.cache.Values, kv*w.headStride)
		head := kv * group
		w.simd.Attend(b, p.heads[head:][:group], w.queries[head*g.KeySize:], p.outputs[head*g.ValueSize:])
	}
}

func (w *worker) expect(j *job, spans []span, kv int) {
	keys, size := uintptr(j.cache.Keys.Data), w.g.Type.Size()
	w.block.Plan(w.g.Heads / w.g.KVHeads)
	for _, s := range spans {
		w.block.Expect(keys+uintptr((s.first+kv*w.headStride)*size), s.tokens*w.tokenStride*size)
	}
}
