package simd

import (
	"math"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

const (
	quantizeBlockLen = 128  // elements that share a scale
	leastMagnitude   = 1e-4 // keeps the scale of a block of zeros above zero
)

// Quantize converts count elements at src, of type BFloat16, Float16 or Float32, to Float8E4M3 or
// Float8E5M2 at dst. Each block of 128 elements, of which the last may be shorter, gets a float32 in
// scales by which its results must be multiplied to restore them.
//
// With m the block's largest magnitude, at least 1e-4 and NaNs aside, the scale is m/largest and the
// elements are multiplied by largest/m, where largest is the top finite value of the new type.
// PowersOfTwo rounds the scale up to one, and multiplies by its reciprocal.
//
// The arrays must not overlap. Alignment and allocation are as for Reduce.
func (k *Kernels) Quantize(dst, scales, src unsafe.Pointer, to, from dtype.Type, count int, powersOfTwo bool) {
	done := 0
	if blocks := count / quantizeBlockLen; k.avx2 && blocks > 0 {
		quantizeAVX2(dst, scales, src, to, from, blocks, powersOfTwo)
		done = blocks * quantizeBlockLen
	}
	quantizeGo(dst, scales, src, to, from, done, count, powersOfTwo)
}

// quantizeGo is the plain Go twin of the assembly, for the elements [begin, end). Begin starts a block.
func quantizeGo(dst, scales, src unsafe.Pointer, to, from dtype.Type, begin, end int, powersOfTwo bool) {
	largest := float32(448)
	if to == dtype.Float8E5M2 {
		largest = 57344
	}
	var block [quantizeBlockLen]float32
	for ; begin < end; begin += len(block) {
		scaled := block[:min(len(block), end-begin)]
		values := asFloat32(from, src, begin, scaled)
		m := float32(leastMagnitude)
		for _, x := range values {
			if magnitude := math.Float32frombits(math.Float32bits(x) &^ (1 << 31)); magnitude > m {
				m = magnitude
			}
		}
		scale, factor := m/largest, largest/m
		if powersOfTwo {
			scale = math.Float32frombits((math.Float32bits(scale) + 0x7fffff) & 0x7f800000)
			factor = 1 / scale
		}
		for i, x := range values {
			scaled[i] = x * factor
		}
		narrow(to, dst, begin, scaled)
		*element[float32](scales, begin/quantizeBlockLen) = scale
	}
}
