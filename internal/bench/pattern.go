package bench

import (
	"bytes"
	"math"
	"math/bits"
	"slices"

	"github.com/tutti/tutti/internal/dtype"
)

// period is how many elements pass before an input repeats. It is prime, so data that has moved by
// any chunk of a usual size no longer matches, yet one period of the reference is cheap to compute.
const period = 1021

// A pattern is the inputs of every rank, and their reduction.
type pattern struct {
	dtype.Reduction
	ranks    int
	seed     uint64
	anyOrder bool           // floats may be combined in any order, as they are across hosts
	tiles    map[int][]byte // by source: two periods, so that one can start at any element
}

func newPattern(t dtype.Type, op dtype.Op, ranks int, seed uint64) *pattern {
	p := &pattern{Reduction: dtype.Reduction{Type: t, Op: op}, ranks: ranks, seed: seed, tiles: map[int][]byte{}}
	if op == dtype.PreMulSum {
		for rank := range ranks {
			p.Scalars = append(p.Scalars, t.FromFloat64(scalar(rank)))
		}
	}
	return p
}

// scalar is a rank's multiplier in a pre-multiplied sum. Every type holds it exactly.
func scalar(rank int) float64 { return float64(1 + rank%3) }

// tile returns one period of a piece, from its first element.
func (p *pattern) tile(of piece) []byte {
	size := p.Type.Size()
	if p.tiles[of.source] == nil {
		tile := make([]byte, period*size)
		inputs := make([]uint64, p.ranks)
		for i := range period {
			if of.source != allRanks {
				p.Type.Store(tile, i, p.input(of.source, i))
				continue
			}
			for rank := range inputs {
				inputs[rank] = p.input(rank, i)
			}
			p.Type.Store(tile, i, p.Combine(inputs))
		}
		p.tiles[of.source] = slices.Repeat(tile, 2)
	}
	return p.tiles[of.source][of.start%period*size:][:period*size]
}

// poison returns a tile that differs from the piece's in every bit.
func (p *pattern) poison(of piece) []byte {
	tile := slices.Clone(p.tile(of))
	for i := range tile {
		tile[i] = ^tile[i]
	}
	return tile
}

// input returns an element, chosen so that the result depends on every rank and on their order.
func (p *pattern) input(rank, i int) uint64 {
	random := scramble(p.seed<<48 ^ uint64(rank)<<24 ^ uint64(i))
	switch {
	case p.Type.IsFloat() && p.anyOrder && p.Op != dtype.Max && p.Op != dtype.Min:
		return dtype.ExactInput(p.Type, p.Op, p.ranks, rank, i, uint8(random))
	case p.Type.IsFloat():
		// Magnitudes from 1/2 to 2 keep products in range, and never make a NaN.
		magnitude := math.Exp2(float64(random>>11)/(1<<52) - 1)
		return p.Type.FromFloat64(magnitude * float64(1-2*int(random&1)))
	case p.Op == dtype.Prod:
		return random | 1 // even factors would soon leave only zeros
	case p.Op == dtype.And || p.Op == dtype.Or:
		// Few ranks may decide each bit, or all results would be alike.
		sparse := random
		for range bits.Len(uint(p.ranks)) - 1 {
			random = scramble(random)
			sparse &= random
		}
		if p.Op == dtype.And {
			return ^sparse
		}
		return sparse
	}
	return random
}

// scramble makes every bit of its result depend on every bit of x.
func scramble(x uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15 // 2^64 over the golden ratio
	for range 3 {
		x = (x + 1) * odd
		x ^= x >> 29
	}
	return x
}

// A flaw is a wrong element.
type flaw struct {
	index     int
	got, want uint64
}

// compare counts the elements of data that differ from repeats of tile, and returns the first.
func compare(t dtype.Type, data, tile []byte) (wrong int, first flaw) {
	for at := 0; at < len(data); at += len(tile) {
		chunk := data[at:min(at+len(tile), len(data))]
		if bytes.Equal(chunk, tile[:len(chunk)]) {
			continue
		}
		for i := range len(chunk) / t.Size() {
			if got, want := t.Load(chunk, i), t.Load(tile, i); got != want {
				if wrong++; wrong == 1 {
					first = flaw{at/t.Size() + i, got, want}
				}
			}
		}
	}
	return wrong, first
}
