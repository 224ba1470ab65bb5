package simd

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tutti/tutti/internal/dtype"
)

var (
	rowTypes    = []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32}
	float8Types = []dtype.Type{dtype.Float8E4M3, dtype.Float8E5M2}
)

// randomRow returns a row at any address, and its values.
func randomRow(rng *rand.Rand, t dtype.Type, count int, next func() uint64) (buffer, []float32) {
	row, values := newBuffer(count*t.Size(), rng.IntN(lineBytes)), make([]float32, count)
	for i := range values {
		t.Store(row.data(), i, next())
		values[i] = float32(t.ToFloat64(t.Load(row.data(), i)))
	}
	return row, values
}

// firstWrong returns the first index at which got is not want rounded to t, or else -1.
func firstWrong(t dtype.Type, got buffer, want []float32) int {
	for i, v := range want {
		if !sameElement(t, t.Load(got.data(), i), t.FromFloat64(float64(v))) {
			return i
		}
	}
	if !got.guardsIntact() {
		return len(want)
	}
	return -1
}

func TestWeightedSum(t *testing.T) {
	for seed := range uint64(3000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		typ, count, wild := rowTypes[seed%3], rng.IntN(300), rng.IntN(2) == 0
		terms, want := make([]Term, rng.IntN(10)), make([]float32, count)
		for i := range terms {
			wide := rng.IntN(3) == 0
			stored := widenedIf(wide, typ)
			row, values := randomRow(rng, stored, count, randomElements(rng, stored, wild))
			weight := math.Float32frombits(uint32(randomElements(rng, dtype.Float32, wild && rng.IntN(4) == 0)()))
			terms[i] = Term{Data: row.pointer(), Weight: weight, Wide: wide}
			for j, x := range values {
				want[j] += float32(weight * x)
			}
		}
		for _, k := range available() {
			for _, wide := range []bool{false, true} {
				stored := widenedIf(wide, typ)
				dst := newBuffer(count*stored.Size(), rng.IntN(lineBytes))
				k.WeightedSum(dst.pointer(), wide, typ, terms, count, rng.IntN(2) == 0)
				if i := firstWrong(stored, dst, want); i >= 0 {
					t.Fatalf("seed %d, %s: element %d of %d is wrong in a sum of %d rows of %v, wide %v",
						seed, k.Name(), i, count, len(terms), typ, wide)
				}
			}
		}
	}
}

// quantizeBlock is the definition, with a search in place of the trick on the scale's bits.
func quantizeBlock(values []float32, to dtype.Type, powersOfTwo bool) (scaled []float32, scale float32) {
	largest, m := float32(to.ToFloat64(to.FromFloat64(1e30))), float32(1e-4)
	for _, x := range values {
		if !math.IsNaN(float64(x)) {
			m = max(m, x, -x)
		}
	}
	scale, factor := m/largest, largest/m
	if powersOfTwo {
		power := float32(0x1p-60)
		for power < scale {
			power *= 2
		}
		scale, factor = power, 1/power
	}
	for _, x := range values {
		scaled = append(scaled, x*factor)
	}
	return scaled, scale
}

func TestQuantize(t *testing.T) {
	for seed := range uint64(1500) {
		rng := rand.New(rand.NewPCG(seed, 0))
		from, to, powersOfTwo := rowTypes[seed%3], float8Types[rng.IntN(2)], rng.IntN(2) == 0
		count, top, wild := rng.IntN(600), rng.IntN(50)-35, randomElements(rng, from, true)
		src, values := randomRow(rng, from, count, func() uint64 {
			if seed%2 == 0 && rng.IntN(100) == 0 {
				return wild()
			}
			// Many values lie so far below the largest that they become subnormals or zeros.
			return from.FromFloat64(math.Ldexp(rng.NormFloat64(), top-rng.IntN(1+rng.IntN(40))))
		})
		var want, wantScales []float32
		for first := 0; first < count; first += 128 {
			scaled, scale := quantizeBlock(values[first:min(first+128, count)], to, powersOfTwo)
			want, wantScales = append(want, scaled...), append(wantScales, scale)
		}
		for _, k := range available() {
			dst, scales := newBuffer(count, rng.IntN(lineBytes)), newBuffer(4*len(wantScales), rng.IntN(lineBytes))
			k.Quantize(dst.pointer(), scales.pointer(), src.pointer(), to, from, count, powersOfTwo)
			if i, j := firstWrong(to, dst, want), firstWrong(dtype.Float32, scales, wantScales); i >= 0 || j >= 0 {
				t.Fatalf("seed %d, %s: element %d or scale %d is wrong in %d of %v to %v, powers of two %v",
					seed, k.Name(), i, j, count, from, to, powersOfTwo)
			}
		}
	}
}
