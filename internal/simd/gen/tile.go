package main

import (
	"fmt"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// These follow package simd.
const (
	blockTokens = 32
	tileHeads   = 4
	vectorLen   = vectorBytes / 4
	turnVectors = 8 // the vectors of keys or values that one turn of an inner loop reads
)

// A tileLoop emits the two products of a tile of heads with a Block (see package simd). Each keeps up to
// eight sums in registers, which is what two FMA units with a latency of four need.
type tileLoop struct {
	*file
	format format
	heads  int
	width  int // the tokens, or the vectors of a value, that have sums for each head
	size   int // bytes in an element

	block, ahead, apart reg.Register // apart is the distance from a key to its value
	widen               func(elements operand.Mem) vector
}

// emitTiles emits a type's kernels for each number of heads, and returns their declarations.
func emitTiles(f *file, t format) (declarations []string) {
	for heads := 1; heads <= tileHeads; heads++ {
		l := tileLoop{file: f, format: t, heads: heads, width: vectorLen / heads}
		declarations = append(declarations, l.emit("score", l.score), l.emit("gather", l.gather))
	}
	return declarations
}

func (l *tileLoop) emit(name string, body func()) (declaration string) {
	declaration = l.beginWith(fmt.Sprintf("%s%sx%d", name, l.format.name, l.heads), "Block")
	l.block = l.argument("s")
	l.ahead = l.word(l.field("ahead"))
	l.apart = l.word(l.field("Values"))
	l.SUBQ(l.field("Keys"), l.apart)
	l.chooseWidening()
	body()
	l.MOVQ(l.ahead, l.field("ahead"))
	l.VZEROUPPER()
	l.RET()
	l.changeRun()
	return declaration
}

func (l *tileLoop) field(name string) operand.Mem { return field(l.block, "Block", name) }

// indexed addresses an array in the block.
func (l *tileLoop) indexed(name string, index reg.Register, scale uint8) operand.Mem {
	m := l.field(name)
	m.Index, m.Scale = index, scale
	return m
}

func (l *tileLoop) chooseWidening() {
	switch l.format.name {
	case float32Format.name:
		l.size, l.widen = 4, func(m operand.Mem) vector { return l.inRegister(m) }
	case float16Format.name:
		l.size, l.widen = 2, func(m operand.Mem) vector { return l.apply(l.VCVTPH2PS, m) }
	default:
		// The load itself fills both halves of the vector, which leaves one shuffle.
		spread := l.inRegister(l.upperHalves())
		l.size, l.widen = 2, func(m operand.Mem) vector {
			return l.apply(l.VPSHUFB, spread, l.apply(fixed2(l.VBROADCASTI128), m))
		}
	}
}

// upperHalves returns the shuffle that puts the i-th of eight words in the upper half of lane i.
func (f *file) upperHalves() operand.Mem {
	const key = 0x0100_8080
	if _, ok := f.constants[key]; !ok {
		f.constants[key] = f.StaticGlobal("upperHalves")
		f.DataAttributes(attr.RODATA | attr.NOPTR)
		for i := range vectorLen {
			f.AppendDatum(operand.U32(key + i*0x0202_0000))
		}
	}
	return f.constants[key]
}

// prefetch fetches as many lines as a turn reads, half of keys and half of values. Memory serves two
// streams at once about a sixth faster than one after the other. A block may not fit the first cache.
func (l *tileLoop) prefetch() {
	for at := 0; at < turnVectors*vectorLen*l.size/2; at += lineBytes {
		l.PREFETCHT1(operand.Mem{Base: l.ahead, Disp: at})
		l.PREFETCHT1(operand.Mem{Base: l.ahead, Index: l.apart, Scale: 1, Disp: at})
	}
	l.ADDQ(l.field("step"), l.ahead)
	l.CMPQ(l.ahead, l.field("aheadEnd"))
	l.JAE(operand.LabelRef("changeRun"))
	l.Label("prefetched")
}

// changeRun moves on to the next run to prefetch, or after the last rests in one place. It lies
// outside the loop, which seldom needs it.
func (l *tileLoop) changeRun() {
	l.Label("changeRun")
	next := l.word(l.field("nextRun"))
	l.CMPQ(next, l.field("runsLen"))
	l.JAE(operand.LabelRef("rest"))
	l.ADDQ(operand.U8(2), l.field("nextRun"))
	l.MOVQ(l.indexed("runs", next, 8), l.ahead)
	l.MOVQ(l.indexed("runs", next, 8).Offset(8), next)
	l.MOVQ(next, l.field("aheadEnd"))
	l.JMP(operand.LabelRef("prefetched"))
	l.Label("rest")
	l.MOVQ(l.field("Keys"), l.ahead)
	l.MOVQ(operand.I32(-1), l.field("aheadEnd"))
	l.MOVQ(operand.I32(0), l.field("step"))
	l.JMP(operand.LabelRef("prefetched"))
}

// rows returns the address of each head's row, in an array of float32 whose rows have the given size.
func (l *tileLoop) rows(array, size string) []reg.Register {
	rows, n := []reg.Register{l.word(l.field(array))}, l.word(l.field(size))
	for h := 1; h < l.heads; h++ {
		rows = append(rows, l.GP64())
		l.LEAQ(operand.Mem{Base: rows[h-1], Index: n, Scale: 4}, rows[h])
	}
	return rows
}

func (l *tileLoop) counter() reg.GPVirtual {
	r := l.GP64()
	l.XORL(r.As32(), r.As32())
	return r
}

// repeat adds to a counter, and jumps back while that is below a field.
func (l *tileLoop) repeat(label string, counter reg.Register, step int, limit string) {
	l.ADDQ(operand.U8(step), counter)
	l.CMPQ(counter, l.field(limit))
	l.JLT(operand.LabelRef(label))
}

func (l *tileLoop) zeros() []vector {
	sums := make([]vector, l.heads*l.width)
	for i := range sums {
		sums[i] = l.zero()
	}
	return sums
}
