package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	groupLen  = 16 // elements in a pair of accumulators
	lineBytes = 64
	// A row is too short, and crosses too many pages, for the hardware's prefetcher to get ahead. All
	// terms share the core's few fill buffers, so a longer lead is slower.
	prefetchLen = 128           // elements
	unordered   = operand.U8(3) // a predicate of VCMPPS
)

// A rowFormat moves a group of elements between memory and two accumulators.
type rowFormat struct {
	size  uint8 // bytes in an element
	load  func(elements operand.Mem) []source
	store func(accs []vector) []vector // what to write, in order
}

var float32Rows = rowFormat{
	size:  4,
	load:  func(m operand.Mem) []source { return []source{m, m.Offset(vectorBytes)} },
	store: func(accs []vector) []vector { return accs },
}

// rowFormats returns the format of a sum's own type, and that of float32 with the same order of lanes.
func rowFormats(f *file, t format) (own, wide rowFormat) {
	if t.name == float32Format.name {
		return float32Rows, float32Rows
	}
	c := t.codec(f)
	own = rowFormat{size: 2, load: c.widen, store: func(accs []vector) []vector { return []vector{c.round(accs)} }}
	if t.name == float16Format.name {
		return own, float32Rows
	}
	own.store = func(accs []vector) []vector {
		// A NaN from a weight or a wide term may have a payload that rounding would carry out of.
		for _, acc := range accs {
			nan := f.apply(f.VCMPPS, unordered, acc, acc)
			f.VPANDN(acc, f.apply(f.VPSRLD, operand.U8(16), nan), acc)
		}
		return []vector{c.round(accs)}
	}
	return own, evenAndOddRows(f)
}

// evenAndOddRows orders float32 as bfloat16Codec orders its accumulators.
func evenAndOddRows(f *file) rowFormat {
	join := func(selector operand.U8, low, high source) vector {
		v := f.YMM()
		f.VPERM2F128(selector, high, low, v)
		return v
	}
	exchangeHalves := func(a vector, b source) []vector { return []vector{join(0x20, a, b), join(0x31, a, b)} }
	return rowFormat{
		size: 4,
		load: func(m operand.Mem) []source {
			v := exchangeHalves(f.inRegister(m), m.Offset(vectorBytes))
			return []source{f.apply(f.VSHUFPS, operand.U8(0x88), v[1], v[0]), f.apply(f.VSHUFPS, operand.U8(0xdd), v[1], v[0])}
		},
		store: func(accs []vector) []vector {
			return exchangeHalves(f.apply(f.VUNPCKLPS, accs[1], accs[0]), f.apply(f.VUNPCKHPS, accs[1], accs[0]))
		},
	}
}

// A weightedLoop emits the body of a kernel that computes a weightedSpan (see package simd), in one
// pass over memory.
type weightedLoop struct {
	*file
	own, wide                   rowFormat
	span, dst, terms, n, offset reg.Register
}

func emitWeightedSum(f *file, t format) (declaration string) {
	declaration = f.beginWith("weightedSum"+t.name, "weightedSpan")
	l := weightedLoop{file: f, span: f.argument("s")}
	l.dst, l.offset = f.word(l.field("dst")), f.word(l.field("begin"))
	l.terms, l.n = f.word(l.field("terms")), f.word(l.field("n"))
	l.own, l.wide = rowFormats(f, t)
	l.run("many", 4)
	l.run("single", 1)
	f.end(l.field("streaming"))
	return declaration
}

func (l *weightedLoop) field(name string) operand.Mem { return field(l.span, "weightedSpan", name) }

// at addresses the i-th group from the current offset.
func (l *weightedLoop) at(base reg.Register, rows rowFormat, i int) operand.Mem {
	return operand.Mem{Base: base, Index: l.offset, Scale: rows.size, Disp: i * groupLen * int(rows.size)}
}

// either emits code for both formats, and picks by a flag in memory.
func (l *weightedLoop) either(name string, isWide operand.Mem, emit func(name string, rows rowFormat)) {
	if l.own.size == l.wide.size {
		emit(name, l.own)
		return
	}
	l.branch(name, isWide, func() { emit(name+"Wide", l.wide) }, func() { emit(name+"Own", l.own) })
}

// run sums the given number of groups at a time, while that many remain.
func (l *weightedLoop) run(name string, groups int) {
	next := l.GP64()
	l.JMP(operand.LabelRef(name + "Test"))
	l.Label(name)
	accs := l.accumulate(name, groups)
	l.either(name+"Store", l.field("wide"), func(name string, rows rowFormat) {
		var results []vector
		for _, pair := range accs {
			results = append(results, rows.store(pair)...)
		}
		write := func(move func(a, b operand.Op)) func() {
			return func() {
				for i, v := range results {
					move(v, l.at(l.dst, rows, 0).Offset(i*vectorBytes))
				}
			}
		}
		l.branch(name+"Streaming", l.field("streaming"), write(l.VMOVNTDQ), write(func(a, b operand.Op) { l.VMOVDQU(a, b) }))
	})
	l.MOVQ(next, l.offset)
	l.Label(name + "Test")
	l.LEAQ(operand.Mem{Base: l.offset, Disp: groups * groupLen}, next)
	l.CMPQ(next, l.field("end"))
	l.JLE(operand.LabelRef(name))
}

// accumulate returns the accumulators of each group, after the last term.
func (l *weightedLoop) accumulate(name string, groups int) [][]vector {
	accs := make([][]vector, groups)
	for i := range accs {
		accs[i] = []vector{l.zero(), l.zero()}
	}
	term, left := l.word(l.terms), l.word(l.n)
	l.Label(name + "Term")
	row, weight := l.word(field(term, "Term", "Data")), l.apply(l.VBROADCASTSS, field(term, "Term", "Weight"))
	l.either(name+"Load", field(term, "Term", "Wide"), func(_ string, rows rowFormat) {
		for at := 0; at+lineBytes <= groups*groupLen*int(rows.size); at += lineBytes {
			l.PREFETCHT0(l.at(row, rows, 0).Offset(prefetchLen*int(rows.size) + at))
		}
		for i, pair := range accs {
			for part, x := range rows.load(l.at(row, rows, i)) {
				l.VADDPS(l.apply(l.VMULPS, x, weight), pair[part], pair[part])
			}
		}
	})
	l.LEAQ(field(term, "Term", "_size"), term)
	l.DECQ(left)
	l.JNE(operand.LabelRef(name + "Term"))
	return accs
}
