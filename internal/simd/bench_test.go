package simd

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

// benchmarkReduce reports the bytes of one buffer per second.
func benchmarkReduce(b *testing.B, k *Kernels, r dtype.Reduction, sources, nbytes int) {
	count := nbytes / r.Type.Size()
	next := randomElements(rand.New(rand.NewPCG(1, 2)), r.Type, false)
	var srcs []unsafe.Pointer
	for range sources {
		src := newBuffer(nbytes, 0)
		for i := range count {
			r.Type.Store(src.data(), i, next())
		}
		srcs, r.Scalars = append(srcs, src.pointer()), append(r.Scalars, next())
	}
	dst := newBuffer(nbytes, 0).pointer()
	b.SetBytes(int64(nbytes))
	for b.Loop() {
		k.Reduce(dst, nil, srcs, count, &r, false)
	}
}

func BenchmarkSum(b *testing.B) {
	for _, k := range available() {
		for _, t := range []dtype.Type{dtype.Float32, dtype.BFloat16} {
			for _, sources := range []int{2, 8} {
				for _, nbytes := range []int{8, 64, 4 << 10, 64 << 10, 256 << 10} {
					b.Run(fmt.Sprintf("%s/%v/sources=%d/bytes=%d", k.Name(), t, sources, nbytes), func(b *testing.B) {
						benchmarkReduce(b, k, dtype.Reduction{Type: t, Op: dtype.Sum}, sources, nbytes)
					})
				}
			}
		}
	}
}

func BenchmarkEveryReduction(b *testing.B) {
	for _, k := range available() {
		for _, r := range reductions() {
			b.Run(fmt.Sprintf("%s/%v/%v", k.Name(), r.Type, r.Op), func(b *testing.B) {
				benchmarkReduce(b, k, r, 2, 64<<10)
			})
		}
	}
}

// The "go" kernels are Go's memmove.
func BenchmarkCopy(b *testing.B) {
	for _, nbytes := range []int{2 << 10, 4 << 10, 16 << 10, 64 << 10, 256 << 10, 1 << 20, 32 << 20} {
		run := func(name string, k *Kernels, streaming bool) {
			b.Run(fmt.Sprintf("bytes=%d/%s", nbytes, name), func(b *testing.B) {
				dst, src := newBuffer(nbytes, 0).pointer(), newBuffer(nbytes, 0).pointer()
				b.SetBytes(int64(nbytes))
				for b.Loop() {
					k.Copy(dst, src, nbytes, streaming)
				}
			})
		}
		for name, k := range copiers() {
			run(name, k, false)
		}
		run("streaming", Select("auto"), true)
	}
}

// benchmarkRows calls use with scattered rows of 7,168 bfloat16, from a pool of the given size.
func benchmarkRows(b *testing.B, poolBytes int, use func(next func() unsafe.Pointer, count int)) {
	const count = 7168
	pool := make([]uint16, poolBytes/2)
	for i := range pool {
		pool[i] = 0x3f00 + uint16(i%251)
	}
	order, turn := rand.New(rand.NewPCG(1, 2)).Perm(len(pool)/count), 0
	next := func() unsafe.Pointer {
		turn++
		return unsafe.Pointer(&pool[order[turn%len(order)]*count])
	}
	for b.Loop() {
		use(next, count)
	}
	b.SetBytes(int64(turn / b.N * 2 * count))
}

// The rate counts each row read or written. A streaming copy of the same rows is there to compare.
func BenchmarkWeightedSum(b *testing.B) {
	for _, poolBytes := range []int{256 << 10, 512 << 20} {
		for _, k := range available() {
			b.Run(fmt.Sprintf("pool=%d/%s/copy", poolBytes, k.Name()), func(b *testing.B) {
				benchmarkRows(b, poolBytes, func(next func() unsafe.Pointer, count int) { k.Copy(next(), next(), 2*count, true) })
			})
			for _, n := range []int{1, 2, 4, 8} {
				b.Run(fmt.Sprintf("pool=%d/%s/terms=%d", poolBytes, k.Name(), n), func(b *testing.B) {
					terms := make([]Term, n)
					benchmarkRows(b, poolBytes, func(next func() unsafe.Pointer, count int) {
						for i := range terms {
							terms[i] = Term{Data: next(), Weight: 1 / float32(n)}
						}
						k.WeightedSum(next(), false, dtype.BFloat16, terms, count, poolBytes > 32<<20)
					})
				})
			}
		}
	}
}

// One row goes to many places, as in a dispatch.
func BenchmarkScatteredCopies(b *testing.B) {
	k, src := Select("auto"), newBuffer(16<<10, 0).pointer()
	b.Run("fenced", func(b *testing.B) {
		benchmarkRows(b, 512<<20, func(next func() unsafe.Pointer, count int) { k.Copy(next(), src, 2*count, true) })
	})
	b.Run("unfenced", func(b *testing.B) {
		benchmarkRows(b, 512<<20, func(next func() unsafe.Pointer, count int) { k.CopyUnfenced(next(), src, 2*count, 8) })
	})
}

// The rate counts the bytes read.
func BenchmarkQuantize(b *testing.B) {
	dst, scales := newBuffer(8<<10, 0).pointer(), newBuffer(1<<10, 0).pointer()
	for _, poolBytes := range []int{256 << 10, 512 << 20} {
		for _, k := range available() {
			b.Run(fmt.Sprintf("pool=%d/%s", poolBytes, k.Name()), func(b *testing.B) {
				benchmarkRows(b, poolBytes, func(next func() unsafe.Pointer, count int) {
					k.Quantize(dst, scales, next(), dtype.Float8E4M3, dtype.BFloat16, count, false)
				})
			})
		}
	}
}
