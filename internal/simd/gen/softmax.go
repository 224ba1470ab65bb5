package main

import (
	"math"

	"github.com/mmcloughlin/avo/operand"
)

const (
	leastExponent = -64           // as in package simd
	less          = operand.U8(1) // a predicate of VCMPPS
)

func (f *file) splatFloat(v float32) operand.Mem { return f.splat32(math.Float32bits(v)) }

// exp returns e^x for x <= 0 within two units in the last place, 0 below leastExponent, and NaN for NaN.
// It takes n = round(x/ln 2), and multiplies 2^n by the Taylor series at x - n ln 2.
func (f *file) exp(x vector) vector {
	const (
		rounder = 3<<22 + 127 // adding it leaves an integer, with float32's bias, in the lowest bits
		ln2High = 355.0 / 512 // short enough that its multiples are exact
		degree  = 7
	)
	least := f.inRegister(f.splatFloat(leastExponent))
	negligible := f.apply(f.VCMPPS, less, least, x)
	rest := f.apply(f.VMAXPS, x, least) // which yields x if that is NaN
	biased := f.inRegister(f.splatFloat(rounder))
	f.VFMADD231PS(f.splatFloat(math.Log2E), rest, biased)
	n := f.apply(f.VSUBPS, f.splatFloat(rounder), biased)
	f.VFNMADD231PS(f.splatFloat(ln2High), n, rest)
	f.VFNMADD231PS(f.splatFloat(math.Ln2-ln2High), n, rest)

	coefficient := func(k int) operand.Mem { return f.splatFloat(float32(1 / math.Gamma(float64(k+1)))) }
	series := f.inRegister(coefficient(degree))
	for k := degree - 1; k >= 0; k-- {
		f.VFMADD213PS(coefficient(k), rest, series)
	}
	return f.apply(f.VANDNPS, f.apply(f.VMULPS, f.apply(f.VPSLLD, operand.U8(23), biased), series), negligible)
}

// greatestLane returns a vector with the greatest lane of v in every lane.
func (f *file) greatestLane(v vector) vector {
	v = f.apply(f.VMAXPS, f.apply(f.VPERMPD, operand.U8(0b01001110), v), v)
	v = f.apply(f.VMAXPS, f.apply(f.VPSHUFD, operand.U8(0b01001110), v), v)
	return f.apply(f.VMAXPS, f.apply(f.VPSHUFD, operand.U8(0b10110001), v), v)
}

// emitWeigh emits the kernel that turns a tile's scores into weights. A head's maximum seldom grows after
// the first blocks, so the rescaling of its sum and its output is behind a branch.
func emitWeigh(f *file) (declaration string) {
	declaration = f.beginWith("weigh", "Block")
	block := f.argument("s")
	of := func(name string) operand.Mem { return field(block, "Block", name) }
	head, output, size, left := f.word(of("heads")), f.word(of("outputs")), f.word(of("ValueSize")), f.word(of("tileLen"))
	row := f.GP64()
	f.LEAQ(of("weights"), row)
	scores := func(i int) operand.Mem { return operand.Mem{Base: row, Disp: i * vectorBytes} }

	f.Label("heads")
	greatest, sums := f.apply(f.VBROADCASTSS, field(head, "Softmax", "Max")), f.inRegister(field(head, "Softmax", "sums"))
	candidates := f.inRegister(scores(0))
	for i := 1; i < blockTokens/vectorLen; i++ {
		f.VMAXPS(scores(i), candidates, candidates)
	}
	grown := f.apply(f.VCMPPS, less, candidates, greatest)
	f.VTESTPS(grown, grown)
	f.JE(operand.LabelRef("weights"))

	next := f.greatestLane(candidates)
	factor := f.exp(f.apply(f.VSUBPS, next, greatest))
	f.VMOVAPS(next, greatest)
	f.VMOVSS(next.AsX(), field(head, "Softmax", "Max"))
	f.VMULPS(factor, sums, sums)
	column := f.word(size)
	f.Label("rescale")
	for i := range 4 {
		m := operand.Mem{Base: output, Index: column, Scale: 4, Disp: -(i + 1) * vectorBytes}
		f.VMOVUPS(f.apply(f.VMULPS, m, factor), m)
	}
	f.SUBQ(operand.U8(4*vectorLen), column)
	f.JNE(operand.LabelRef("rescale"))

	f.Label("weights")
	added := f.zero()
	for i := range blockTokens / vectorLen {
		weights := f.exp(f.apply(f.VSUBPS, greatest, f.inRegister(scores(i))))
		f.VMOVUPS(weights, scores(i))
		f.VADDPS(weights, added, added)
	}
	f.VMOVUPS(f.apply(f.VADDPS, added, sums), field(head, "Softmax", "sums"))

	f.LEAQ(field(head, "Softmax", "_size"), head)
	f.LEAQ(operand.Mem{Base: output, Index: size, Scale: 4}, output)
	f.LEAQ(scores(blockTokens/vectorLen), row)
	f.DECQ(left)
	f.JNE(operand.LabelRef("heads"))
	f.VZEROUPPER()
	f.RET()
	return declaration
}

// emitBlend emits the kernel that computes a blendSpan (see package simd).
func emitBlend(f *file) (declaration string) {
	const vectors, doubles = 4, vectorBytes / 8
	declaration = f.beginWith("blendAVX2", "blendSpan")
	span := f.argument("s")
	of := func(name string) operand.Mem { return field(span, "blendSpan", name) }
	totals, parts, left := f.word(of("totals")), f.word(of("parts")), f.word(of("n"))
	kept, added := f.apply(f.VBROADCASTSD, of("kept")), f.apply(f.VBROADCASTSD, of("added"))
	f.Label("loop")
	for i := range vectors {
		total := operand.Mem{Base: totals, Disp: i * vectorBytes}
		part := f.apply(f.VCVTPS2PD, operand.Mem{Base: parts, Disp: i * vectorBytes / 2})
		f.VMOVUPD(f.apply(f.VADDPD, f.apply(f.VMULPD, part, added), f.apply(f.VMULPD, total, kept)), total)
	}
	f.ADDQ(operand.U32(vectors*vectorBytes), totals)
	f.ADDQ(operand.U32(vectors*vectorBytes/2), parts)
	f.SUBQ(operand.U8(vectors*doubles), left)
	f.JGT(operand.LabelRef("loop"))
	f.VZEROUPPER()
	f.RET()
	return declaration
}
