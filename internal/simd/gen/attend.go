package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// multiply adds the outer product of a vector for each head and a vector for each place in the width.
// The shorter side stays in registers.
func (l *tileLoop) multiply(sums []vector, ofHead, ofPlace func(int) vector) {
	kept, keep, passing, pass := l.width, ofPlace, l.heads, ofHead
	sum := func(k, p int) vector { return sums[p*l.width+k] }
	if l.heads < l.width {
		kept, keep, passing, pass = l.heads, ofHead, l.width, ofPlace
		sum = func(k, p int) vector { return sums[k*l.width+p] }
	}
	var held []vector
	for k := range kept {
		held = append(held, keep(k))
	}
	for p := range passing {
		x := pass(p)
		for k, y := range held {
			l.VFMADD231PS(x, y, sum(k, p))
		}
	}
}

// score multiplies queries and keys, for width tokens at a time.
func (l *tileLoop) score() {
	queries, token := l.rows("queries", "KeySize"), l.counter()
	l.Label("tokens")
	keys := make([]reg.Register, l.width)
	for t := range keys {
		keys[t] = l.word(l.indexed("Offsets", token, 8).Offset(8 * t))
		l.ADDQ(l.field("Keys"), keys[t])
	}
	sums, column := l.zeros(), l.counter()
	at := func(row reg.Register, size, i int) operand.Mem {
		return operand.Mem{Base: row, Index: column, Scale: uint8(size), Disp: i * vectorLen * size}
	}
	l.Label("columns")
	l.prefetch()
	for i := range turnVectors / l.width {
		l.multiply(sums,
			func(h int) vector { return l.inRegister(at(queries[h], 4, i)) },
			func(t int) vector { return l.widen(at(keys[t], l.size, i)) })
	}
	l.repeat("columns", column, turnVectors/l.width*vectorLen, "KeySize")
	product := l.products(token)
	for i, sum := range sums {
		l.VMOVUPS(sum, product(i/l.width, i%l.width))
	}
	l.repeat("tokens", token, l.width, "Tokens")

	// Adding up lanes is a long chain of steps, during which the loop above would leave the FMA units idle.
	scale, token := l.apply(l.VBROADCASTSS, l.field("Scale")), l.counter()
	l.Label("sums")
	product = l.products(token)
	for h := range l.heads {
		var products []vector
		for t := range vectorLen {
			products = append(products, l.inRegister(product(h, t)))
		}
		l.VMOVUPS(l.apply(l.VMULPS, scale, l.sumLanes(products)), l.indexed("weights", token, 4).Offset(4*h*blockTokens))
	}
	l.repeat("sums", token, vectorLen, "Tokens")
}

// products addresses the vectors that wait for their lanes to be added, from a token on.
func (l *tileLoop) products(token reg.Register) func(head, t int) operand.Mem {
	offset := l.GP64()
	l.IMUL3Q(operand.U8(vectorBytes), token, offset)
	l.ADDQ(l.field("skew"), offset)
	return func(head, t int) operand.Mem {
		return l.indexed("products", offset, 1).Offset((head*blockTokens + t) * vectorBytes)
	}
}

// sumLanes returns a vector whose lane i is the sum of the lanes of vector i.
func (f *file) sumLanes(v []vector) vector {
	// Each round keeps half of a's lanes and half of b's in place, and adds the other halves to them.
	for _, round := range []struct {
		fromB   operand.U8
		crossed func(a, b vector) vector
	}{
		{0b10101010, func(a, b vector) vector {
			return f.apply(f.VPSHUFD, operand.U8(0b10110001), f.blend(0b01010101, a, b))
		}},
		{0b11001100, func(a, b vector) vector { return f.apply(f.VSHUFPS, operand.U8(0b01001110), b, a) }},
		{0b11110000, func(a, b vector) vector {
			crossed := f.YMM()
			f.VPERM2F128(operand.U8(0x21), b, a, crossed)
			return crossed
		}},
	} {
		var sums []vector
		for i := 0; i < len(v); i += 2 {
			sums = append(sums, f.apply(f.VADDPS, round.crossed(v[i], v[i+1]), f.blend(round.fromB, v[i], v[i+1])))
		}
		v = sums
	}
	return v[0]
}

func (f *file) blend(fromB operand.U8, a, b vector) vector {
	v := f.YMM()
	f.VBLENDPS(fromB, b, a, v)
	return v
}

// gather multiplies weights and values, for width vectors of all values at a time. Its sums start from
// zero and join the outputs at the end, which rounds less than adding to those token by token.
func (l *tileLoop) gather() {
	outputs, values, column := l.rows("outputs", "ValueSize"), l.word(l.field("Values")), l.counter()
	l.Label("columns")
	sums, token := l.zeros(), l.counter()
	l.Label("tokens")
	l.prefetch()
	for t := range turnVectors / l.width {
		offset := l.word(l.indexed("Offsets", token, 8).Offset(8 * t))
		l.multiply(sums,
			func(h int) vector {
				return l.apply(l.VBROADCASTSS, l.indexed("weights", token, 4).Offset(4*(h*blockTokens+t)))
			},
			func(i int) vector {
				return l.widen(operand.Mem{Base: values, Index: offset, Scale: 1, Disp: i * vectorLen * l.size})
			})
	}
	l.repeat("tokens", token, turnVectors/l.width, "Tokens")
	for i, sum := range sums {
		output := operand.Mem{Base: outputs[i/l.width], Index: column, Scale: 4, Disp: i % l.width * vectorBytes}
		l.VMOVUPS(l.apply(l.VADDPS, output, sum), output)
	}
	l.ADDQ(operand.U32(l.width*vectorLen*l.size), values)
	l.repeat("columns", column, l.width*vectorLen, "ValueSize")
}
