package simd

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

// Each block's keys and values end at a page that faults, and so do the queries and the outputs.
func TestAttendMatchesItsTwin(t *testing.T) {
	const keySize, valueSize = 128, 64
	rng, memory := rand.New(rand.NewPCG(1, 2)), fencedPage(t)
	for _, typ := range rowTypes {
		for i := range len(memory) / typ.Size() {
			typ.Store(memory, i, typ.FromFloat64(2*rng.Float64()-1))
		}
		for count := 1; count <= 2*tileHeads; count++ {
			last := func(n int) []float32 {
				page := fencedPage(t)
				return elements[float32](unsafe.Pointer(&page[len(page)-4*n]), 0, n)
			}
			queries := last(count * keySize)
			for i := range queries {
				queries[i] = 2*rng.Float32() - 1
			}
			var results [][]float32
			for _, k := range []*Kernels{Select("go"), Select("auto")} {
				heads, outputs := make([]Softmax, count), last(count*valueSize)
				for i := range heads {
					heads[i].Reset()
				}
				b := &Block{Type: typ, KeySize: keySize, ValueSize: valueSize, Scale: 0.25}
				b.Keys, b.Values = unsafe.Pointer(&memory[0]), unsafe.Pointer(&memory[(keySize-valueSize)*typ.Size()])
				for b.Tokens = 1; b.Tokens <= BlockTokens; b.Tokens++ {
					b.Plan(count)
					for i := range b.Offsets {
						b.Offsets[i] = len(memory) // past the end
						if i < b.Tokens {
							b.Offsets[i] -= (keySize + i*b.Tokens%800) * typ.Size()
							b.Expect(uintptr(i), i)
						}
					}
					k.Attend(b, heads, queries, outputs)
				}
				for i := range outputs {
					outputs[i] /= float32(heads[i/valueSize].Sum())
				}
				for _, head := range heads {
					outputs = append(outputs, head.Max+float32(math.Log(head.Sum())))
				}
				results = append(results, outputs)
			}
			// A score's terms add up to about 8 in magnitude, and its error is a relative one in its weight.
			if !slices.EqualFunc(results[0], results[1], func(x, y float32) bool { return math.Abs(float64(x-y)) <= 40*0x1p-24 }) {
				t.Errorf("%v, %d heads: plain Go gives\n%v, and assembly\n%v", typ, count, results[0], results[1])
			}
		}
	}
}

// The first element of a key is its score, and the values are unit vectors, so outputs are weights.
func TestWeightsAreWithinTwoUlps(t *testing.T) {
	var keys, values [BlockTokens][64]float32
	b := &Block{Keys: unsafe.Pointer(&keys), Values: unsafe.Pointer(&values), Tokens: BlockTokens}
	b.Type, b.KeySize, b.ValueSize, b.Scale = dtype.Float32, 64, 64, 1
	for i := range values {
		values[i][i], b.Offsets[i] = 1, 4*64*i
	}
	rng := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		for i := range keys[1:] {
			keys[1+i][0] = -rng.Float32() * []float32{1, 10, 100}[i%3]
		}
		for _, k := range available() {
			var head [1]Softmax
			var weights [64]float32
			head[0].Reset()
			k.Attend(b, head[:], values[0][:], weights[:])
			for i, key := range keys {
				want := math.Exp(float64(key[0]))
				if key[0] < leastExponent {
					want = 0
				}
				if !(math.Abs(float64(weights[i])-want) <= want*0x1p-23) {
					t.Fatalf("%s: exp(%v) is %v, want %v", k.Name(), key[0], weights[i], want)
				}
			}
		}
	}
}

func TestBlend(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for _, k := range available() {
		for _, n := range []int{16, 80} {
			totals, parts := make([]float64, n+1), make([]float32, n+1)
			for i := range totals {
				totals[i], parts[i] = rng.NormFloat64(), rng.Float32()
			}
			want := slices.Clone(totals)
			for i := range n {
				want[i] = float64(want[i]*0.3) + float64(float64(parts[i])*0.7)
			}
			if k.Blend(totals[:n], 0.3, parts, 0.7); !slices.Equal(totals, want) {
				t.Errorf("%s: got %v, want %v", k.Name(), totals, want)
			}
		}
	}
}
