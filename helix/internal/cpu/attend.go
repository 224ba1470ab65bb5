package cpu

import (
	"math"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/simd"
)

// A job is one call of Attend, which threads only read.
type job struct {
	cache   shard.Cache
	queries call.Buffer
	out     outbox
	held    []int // this rank's tokens of each sequence; none after a fault
}

// Attend implements [shard.Kernels].
func (k *Kernels) Attend(_ *gpu.Stream, messages call.Buffer, cache *shard.Cache, queries call.Buffer) error {
	g, j := &k.g, &k.team.job
	*j = job{*cache, queries, newOutbox(g, messages, cache.Batch), j.held[:cache.Batch]}
	for sequence := range j.held {
		note := inspect(g, cache, sequence, math.MaxInt32)
		j.out.putNote(sequence, note, g.Ranks)
		j.held[sequence] = 0
		if note.Kind == shard.NoFault {
			j.held[sequence] = g.Held(int(note.Length))
		}
	}
	k.team.run()
	*j = job{held: j.held} // or the cache could not be collected
	return nil
}

// A worker is one thread's means to attend to chunks.
type worker struct {
	block   simd.Block
	g       *shard.Geometry
	simd    *simd.Kernels
	queries []float32 // [Heads, KeySize]
}

func newWorker(g *shard.Geometry, k *simd.Kernels) *worker {
	return &worker{
		block: simd.Block{Type: g.Type, KeySize: g.KeySize, ValueSize: g.ValueSize, Scale: g.Scale},
		g:     g, simd: k, queries: aligned[float32](g.Heads * g.KeySize),
	}
}

// attend fills p with the attention over a chunk. It takes all heads of a block before the next
// block, so that it reads each page once in either layout.
func (w *worker) attend(j *job, c chunk, p *partial) {
	g, b := w.g, &w.block
	p.reset()
	widen(w.simd, w.queries, &j.queries, c.sequence*len(w.queries))
	_, headStride := g.Strides()
	group := g.Heads / g.KVHeads
	for first := c.begin; first < c.end; first += simd.BlockTokens {
		w.locate(pagesOf(&j.cache, c.sequence), first, min(simd.BlockTokens, c.end-first))
		for kv := range g.KVHeads {
			b.Keys, b.Values = at(&j.cache.Keys, kv*headStride), at(&j.cache.Values, kv*headStride)
			head := kv * group
			w.simd.Attend(b, p.heads[head:][:group], w.queries[head*g.KeySize:], p.outputs[head*g.ValueSize:])
		}
	}
	b.Keys, b.Values = nil, nil
}

// locate makes the block of some of a sequence's tokens, which may lie in several pages.
func (w *worker) locate(pages []int32, first, tokens int) {
	g, b := w.g, &w.block
	tokenStride, _ := g.Strides()
	entry, index := first/g.PageTokens, first%g.PageTokens
	b.Tokens = tokens
	for t := range tokens {
		b.Offsets[t] = (int(pages[entry])*g.PageElements() + index*tokenStride) * g.Type.Size()
		if index++; index == g.PageTokens {
			entry, index = entry+1, 0
		}
	}
}
