package simd

import (
	"math"
	"slices"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/tutti/tutti/internal/dtype"
)

func hasFMA() bool { return cpu.X86.HasFMA }

// tileKernels holds the kernels for each type and length of tile.
var tileKernels = [dtype.NumTypes][tileHeads]struct{ score, gather func(*Block) }{
	dtype.BFloat16: {
		{scoreBFloat16x1, gatherBFloat16x1}, {scoreBFloat16x2, gatherBFloat16x2},
		{scoreBFloat16x3, gatherBFloat16x3}, {scoreBFloat16x4, gatherBFloat16x4},
	},
	dtype.Float16: {
		{scoreFloat16x1, gatherFloat16x1}, {scoreFloat16x2, gatherFloat16x2},
		{scoreFloat16x3, gatherFloat16x3}, {scoreFloat16x4, gatherFloat16x4},
	},
	dtype.Float32: {
		{scoreFloat32x1, gatherFloat32x1}, {scoreFloat32x2, gatherFloat32x2},
		{scoreFloat32x3, gatherFloat32x3}, {scoreFloat32x4, gatherFloat32x4},
	},
}

var noScores = slices.Repeat([]float32{float32(math.Inf(-1))}, BlockTokens)

// attendAVX2 takes the heads a tile at a time. No assembly call lasts more than some microseconds.
func (b *Block) attendAVX2(heads []Softmax, queries, outputs []float32) {
	// Assembly checks no bounds, so these index expressions do.
	_, _ = queries[len(heads)*b.KeySize-1], outputs[len(heads)*b.ValueSize-1]
	// It also takes several tokens at once. Those past the end repeat the last, and get no weight.
	for t := b.Tokens; t < BlockTokens; t++ {
		b.Offsets[t] = b.Offsets[t-1]
	}
	b.skew = -uintptr(unsafe.Pointer(&b.products)) % vectorBytes
	for h := 0; h < len(heads); h += tileHeads {
		b.heads, b.queries, b.outputs = &heads[h], &queries[h*b.KeySize], &outputs[h*b.ValueSize]
		b.tileLen = min(tileHeads, len(heads)-h)
		kernels := &tileKernels[b.Type][b.tileLen-1]
		kernels.score(b)
		for i := 0; i < b.tileLen && b.Tokens < BlockTokens; i++ {
			copy(b.weights[i][b.Tokens:], noScores)
		}
		weigh(b)
		kernels.gather(b)
	}
}
