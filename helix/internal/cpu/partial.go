package cpu

import (
	"math"
	"slices"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/simd"
)

// A partial is all heads' attention over one chunk, not yet normalised.
type partial struct {
	heads   []simd.Softmax
	outputs []float32 // [Heads, ValueSize]
}

func newPartial(g *shard.Geometry) partial {
	return partial{make([]simd.Softmax, g.Heads), aligned[float32](g.Heads * g.ValueSize)}
}

func (p *partial) reset() {
	for i := range p.heads {
		p.heads[i].Reset()
	}
	clear(p.outputs)
}

// send writes the results of a sequence that is a single chunk.
func (p *partial) send(out *outbox, sequence int) {
	for head := range p.heads {
		send(out, sequence, head, p.heads[head].Max, p.heads[head].Sum(), p.outputs[head*out.size:][:out.size])
	}
}

// A total is the attention over a sequence's chunks so far. It is in float64, so that the error does
// not grow with their number.
type total struct {
	greatest []float32
	sums     []float64
	outputs  []float64
}

func newTotal(g *shard.Geometry) total {
	return total{make([]float32, g.Heads), make([]float64, g.Heads), aligned[float64](g.Heads * g.ValueSize)}
}

func (t *total) reset() {
	for head := range t.greatest {
		t.greatest[head] = -math.MaxFloat32
	}
	clear(t.sums)
	clear(t.outputs)
}

func (t *total) add(k *simd.Kernels, p *partial) {
	size := len(t.outputs) / len(t.sums)
	for head := range p.heads {
		greatest := max(t.greatest[head], p.heads[head].Max)
		old, added := decay(float64(t.greatest[head]), float64(greatest)), decay(float64(p.heads[head].Max), float64(greatest))
		t.greatest[head], t.sums[head] = greatest, t.sums[head]*old+p.heads[head].Sum()*added
		k.Blend(t.outputs[head*size:][:size], old, p.outputs[head*size:], added)
	}
}

func (t *total) send(out *outbox, sequence int) {
	for head, sum := range t.sums {
		send(out, sequence, head, t.greatest[head], sum, t.outputs[head*out.size:][:out.size])
	}
}

// send normalises a row into its message. Statistics that look empty would hide a NaN from the merge,
// so those of a row with a bad score, or with no weight but a bad value, are NaN.
func send[T float32 | float64](out *outbox, sequence, head int, greatest float32, sum float64, weighted []T) {
	if sum == 0 && !slices.ContainsFunc(weighted, func(x T) bool { return x != 0 }) {
		out.putEmpty(sequence, head)
		return
	}
	if sum == 0 || math.IsNaN(sum) {
		greatest, sum = nan, math.NaN()
	}
	output, stats := out.row(sequence, head)
	stats[0], stats[1] = greatest, float32(sum)
	factor := T(1 / sum)
	for i, x := range weighted {
		output[i] = float32(x * factor)
	}
}
