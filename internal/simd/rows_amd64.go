package simd

import (
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

// A weightedSpan is the argument of an assembly kernel, which finds its fields by name.
type weightedSpan struct {
	dst        unsafe.Pointer
	terms      *Term
	n          int // the number of terms, at least one
	begin, end int // in elements, a multiple of groupLen apart
	wide       bool
	streaming  bool // requires element begin of dst to lie at a multiple of vectorBytes
}

// weightedSumAVX2 gives whole groups of elements to assembly, and the ends to plain Go. There must
// be a term, and at least groupLen elements.
func weightedSumAVX2(dst unsafe.Pointer, wide bool, t dtype.Type, terms []Term, count int, streaming bool) {
	s := weightedSpan{dst: dst, terms: &terms[0], n: len(terms), wide: wide}
	if head, size := int(-uintptr(dst)%vectorBytes), widenedIf(wide, t).Size(); streaming && head%size == 0 {
		s.begin, s.streaming = head/size, true
	}
	s.end = count - (count-s.begin)%groupLen
	switch t {
	case dtype.BFloat16:
		weightedSumBFloat16(&s)
	case dtype.Float16:
		weightedSumFloat16(&s)
	default:
		weightedSumFloat32(&s)
	}
	if s.begin > 0 {
		weightedSumGo(dst, wide, t, terms, 0, s.begin)
	}
	if s.end < count {
		weightedSumGo(dst, wide, t, terms, s.end, count)
	}
}

// A quantizeSpan is the argument of an assembly kernel.
type quantizeSpan struct {
	dst, scales, src unsafe.Pointer
	blocks           int // at least one
	powersOfTwo      bool
}

func quantizeAVX2(dst, scales, src unsafe.Pointer, to, from dtype.Type, blocks int, powersOfTwo bool) {
	s := quantizeSpan{dst: dst, scales: scales, src: src, blocks: blocks, powersOfTwo: powersOfTwo}
	switch e4m3 := to == dtype.Float8E4M3; {
	case from == dtype.BFloat16 && e4m3:
		quantizeBFloat16ToE4M3(&s)
	case from == dtype.BFloat16:
		quantizeBFloat16ToE5M2(&s)
	case from == dtype.Float16 && e4m3:
		quantizeFloat16ToE4M3(&s)
	case from == dtype.Float16:
		quantizeFloat16ToE5M2(&s)
	case e4m3:
		quantizeFloat32ToE4M3(&s)
	default:
		quantizeFloat32ToE5M2(&s)
	}
}
