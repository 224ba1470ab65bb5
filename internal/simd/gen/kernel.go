package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A kernel is one assembly function that reduces a span (see package simd).
type kernel struct {
	name       string
	types, ops []string // the constants of package dtype that it serves
	unroll     int      // vectors of elements in one turn of the main loop
	// prepare emits what the loops share, such as constants. It is given the number of sources.
	prepare func(f *file, n reg.Register) arithmetic
}

// An arithmetic fills in the loop that all kernels share. A vector of elements widens to one or
// more vectors of accumulators, in any order that finish undoes.
type arithmetic struct {
	widen   func(elements operand.Mem) []source
	combine binary
	finish  func(accs []vector) vector

	// For PreMulSum only: factor broadcasts a scalar, and scale multiplies acc by the result.
	factor func(scalar operand.Mem) vector
	scale  binary
}

func asIs(elements operand.Mem) []source { return []source{elements} }
func sole(accs []vector) vector          { return accs[0] }

// A loop emits the body of a kernel. It makes one pass over memory: accumulators stay in registers
// while it visits every source, and nothing is stored until all have been read, so an output may
// be one of the sources.
type loop struct {
	*file
	arithmetic
	span, dst, echo, srcs, n, scalars, offset, end reg.Register
}

func (k kernel) emit(f *file) (declaration string) {
	declaration = f.beginWith(k.name, "span")
	l := loop{file: f, span: f.argument("s")}
	l.dst, l.echo = f.word(l.field("dst")), f.word(l.field("echo"))
	l.srcs, l.n = f.word(l.field("srcs")), f.word(l.field("n"))
	l.offset, l.end = f.word(l.field("begin")), f.word(l.field("end"))
	l.arithmetic = k.prepare(f, l.n)
	if l.factor != nil {
		l.scalars = f.word(l.field("scalars"))
	}
	if k.unroll > 1 {
		l.run("wide", k.unroll)
	}
	l.run("single", 1)
	f.end(l.field("streaming"))
	return declaration
}

func (l *loop) field(name string) operand.Mem { return field(l.span, "span", name) }

// at addresses the i-th vector from the current offset.
func (l *loop) at(base reg.Register, i int) operand.Mem {
	return operand.Mem{Base: base, Index: l.offset, Scale: 1, Disp: i * vectorBytes}
}

// run reduces the given number of vectors at a time, while that many remain.
func (l *loop) run(name string, vectors int) {
	next := l.GP64()
	l.JMP(operand.LabelRef(name + "Test"))
	l.Label(name)
	var results []vector
	for _, accs := range l.accumulate(name, vectors) {
		results = append(results, l.finish(accs))
	}
	l.store(name, results)
	l.MOVQ(next, l.offset)
	l.Label(name + "Test")
	l.LEAQ(operand.Mem{Base: l.offset, Disp: vectors * vectorBytes}, next)
	l.CMPQ(next, l.end)
	l.JLE(operand.LabelRef(name))
}

// accumulate returns the accumulators of each vector, after the last source.
func (l *loop) accumulate(name string, vectors int) [][]vector {
	accs := make([][]vector, vectors)
	l.visit(operand.Mem{}, vectors, func(i, _ int, x source) {
		accs[i] = append(accs[i], l.inRegister(x))
	})

	index := l.GP64()
	l.MOVL(operand.U32(1), index.As32())
	l.CMPQ(index, l.n)
	l.JGE(operand.LabelRef(name + "Finish"))
	l.Label(name + "Source")
	l.visit(operand.Mem{Index: index, Scale: 8}, vectors, func(i, part int, x source) {
		l.combine(x, accs[i][part])
	})
	l.INCQ(index)
	l.CMPQ(index, l.n)
	l.JL(operand.LabelRef(name + "Source"))
	l.Label(name + "Finish")
	return accs
}

// visit widens and scales the vectors of one source. Slot, which has no base, picks the source's
// word from the arrays of pointers and of scalars.
func (l *loop) visit(slot operand.Mem, vectors int, use func(i, part int, x source)) {
	slot.Base = l.srcs
	src := l.word(slot)
	var factor vector
	if l.factor != nil {
		slot.Base = l.scalars
		factor = l.factor(slot)
	}
	for i := range vectors {
		for part, x := range l.widen(l.at(src, i)) {
			if factor != nil {
				scaled := l.inRegister(x)
				l.scale(factor, scaled)
				x = scaled
			}
			use(i, part, x)
		}
	}
}

func (l *loop) store(name string, results []vector) {
	each := func(move instruction, base reg.Register) {
		for i, v := range results {
			move(v, l.at(base, i))
		}
	}
	l.TESTQ(l.echo, l.echo)
	l.JE(operand.LabelRef(name + "Store"))
	each(fixed2(l.VMOVDQU), l.echo)
	l.Label(name + "Store")
	l.CMPB(l.field("streaming"), operand.U8(0))
	l.JE(operand.LabelRef(name + "Cached"))
	each(fixed2(l.VMOVNTDQ), l.dst)
	l.JMP(operand.LabelRef(name + "Next"))
	l.Label(name + "Cached")
	each(fixed2(l.VMOVDQU), l.dst)
	l.Label(name + "Next")
}
