package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These repeat the constants of package simd.
const (
	quantizeBlockLen = 128
	leastMagnitude   = 1e-4
)

const floatsInVector = vectorBytes / 4

// A quantizer emits a kernel that converts the whole blocks of a quantizeSpan (see package simd).
// It reads each block twice, the second time from the cache.
type quantizer struct {
	*file
	from      format
	size      int // bytes in a source element
	span, src reg.Register
}

func emitQuantize(f *file, from format, name string, to float8, largest float32) (declaration string) {
	declaration = f.beginWith("quantize"+from.name+"To"+name, "quantizeSpan")
	q := quantizer{file: f, from: from, size: 2, span: f.argument("s")}
	if from.name == float32Format.name {
		q.size = 4
	}
	q.src = f.word(q.field("src"))
	dst, scales, left := f.word(q.field("dst")), f.word(q.field("scales")), f.word(q.field("blocks"))

	f.Label("block")
	scale, factor := q.scaleAndFactor(q.largestMagnitude(), largest)
	f.VMOVSS(scale.AsX(), operand.Mem{Base: scales})
	pieces := f.word(operand.U32(quantizeBlockLen / vectorBytes))
	f.Label("piece")
	scaled := func(i int) vector { return f.apply(f.VMULPS, q.load(i), factor) }
	low, high := to.round(f, scaled(0), scaled(1)), to.round(f, scaled(2), scaled(3))
	f.VMOVDQU(f.apply(f.VPERMQ, operand.U8(0b11_01_10_00), f.apply(f.VPACKUSWB, high, low)), operand.Mem{Base: dst})
	f.ADDQ(operand.U32(vectorBytes*q.size), q.src)
	f.ADDQ(operand.U32(vectorBytes), dst)
	f.DECQ(pieces)
	f.JNE(operand.LabelRef("piece"))

	f.ADDQ(operand.U8(4), scales)
	f.DECQ(left)
	f.JNE(operand.LabelRef("block"))
	f.VZEROUPPER()
	f.RET()
	return declaration
}

func (q *quantizer) field(name string) operand.Mem { return field(q.span, "quantizeSpan", name) }

// load widens the i-th eight elements from src.
func (q *quantizer) load(i int) vector {
	m := operand.Mem{Base: q.src, Disp: i * floatsInVector * q.size}
	switch q.from.name {
	case float16Format.name:
		return q.apply(q.VCVTPH2PS, m)
	case bfloat16Format.name:
		return q.apply(q.VPSLLD, operand.U8(16), q.apply(q.VPMOVZXWD, m))
	default:
		return q.inRegister(m)
	}
}

// largestMagnitude returns that of the block in every lane.
func (q *quantizer) largestMagnitude() vector {
	const blocksAhead = 4
	for at := 0; at < quantizeBlockLen*q.size; at += lineBytes {
		q.PREFETCHT0(operand.Mem{Base: q.src, Disp: blocksAhead*quantizeBlockLen*q.size + at})
	}
	least, noSign := q.splat32(math.Float32bits(leastMagnitude)), q.inRegister(q.splat32(1<<31-1))
	maxima := []vector{q.inRegister(least), q.inRegister(least)}
	for i := range quantizeBlockLen / floatsInVector {
		// Given a NaN, VMAXPS yields the operand that comes first here.
		m := maxima[i%len(maxima)]
		q.VMAXPS(m, q.apply(fixed3(q.VPAND), noSign, q.load(i)), m)
	}
	m := q.apply(q.VMAXPS, maxima[0], maxima[1])
	q.VMAXPS(q.apply(q.VPERMQ, operand.U8(0b01_00_11_10), m), m, m)
	q.VMAXPS(q.apply(q.VPSHUFD, operand.U8(0b01_00_11_10), m), m, m)
	q.VMAXPS(q.apply(q.VPSHUFD, operand.U8(0b10_11_00_01), m), m, m)
	return m
}

func (q *quantizer) scaleAndFactor(m vector, largest float32) (scale, factor vector) {
	top := q.inRegister(q.splat32(math.Float32bits(largest)))
	scale, factor = q.apply(q.VDIVPS, top, m), q.YMM()
	q.branch("powers", q.field("powersOfTwo"), func() {
		q.VPADDD(q.splat32(0x7fffff), scale, scale)
		q.VPAND(q.splat32(0x7f800000), scale, scale)
		q.VDIVPS(scale, q.inRegister(q.splat32(math.Float32bits(1))), factor)
	}, func() { q.VDIVPS(m, top, factor) })
	return scale, factor
}
