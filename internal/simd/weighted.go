package simd

import (
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

const (
	groupLen         = 16  // the fewest elements that the assembly sums at a time
	weightedBlockLen = 128 // the most that plain Go does
)

// A Term is a row of a weighted sum.
type Term struct {
	Data   unsafe.Pointer
	Weight float32
	Wide   bool // the row holds float32, whatever the type of the sum
}

// WeightedSum adds up count elements of each term, times its weight: from +0, in order, in float32,
// with no fused multiply-add. It writes the sums to dst as float32 if wide, and otherwise rounded to
// nearest even to t, which is BFloat16, Float16 or Float32. No terms give zeros.
//
// Dst must overlap no term. Streaming, alignment and allocation are as for Reduce.
func (k *Kernels) WeightedSum(dst unsafe.Pointer, wide bool, t dtype.Type, terms []Term, count int, streaming bool) {
	if k.avx2 && count >= groupLen && len(terms) > 0 {
		weightedSumAVX2(dst, wide, t, terms, count, streaming)
	} else {
		weightedSumGo(dst, wide, t, terms, 0, count)
	}
}

// weightedSumGo is the plain Go twin of the assembly, for the elements [begin, end).
func weightedSumGo(dst unsafe.Pointer, wide bool, t dtype.Type, terms []Term, begin, end int) {
	var block, widened [weightedBlockLen]float32
	for ; begin < end; begin += len(block) {
		acc := block[:min(len(block), end-begin)]
		clear(acc)
		for _, term := range terms {
			for i, x := range asFloat32(widenedIf(term.Wide, t), term.Data, begin, widened[:len(acc)]) {
				acc[i] += float32(term.Weight * x) // the conversion forbids fusing
			}
		}
		if widenedIf(wide, t) == dtype.Float32 {
			copy(elements[float32](dst, begin, len(acc)), acc)
		} else {
			narrow(t, dst, begin, acc)
		}
	}
}

func widenedIf(wide bool, t dtype.Type) dtype.Type {
	if wide {
		return dtype.Float32
	}
	return t
}

// asFloat32 returns len(spare) elements of the array at src, from index first on: in place if they
// are float32, and otherwise widened into spare.
func asFloat32(t dtype.Type, src unsafe.Pointer, first int, spare []float32) []float32 {
	if t == dtype.Float32 {
		return elements[float32](src, first, len(spare))
	}
	widen(t, spare, src, first)
	return spare
}
