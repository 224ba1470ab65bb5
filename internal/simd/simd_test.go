package simd

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/tutti/tutti/internal/dtype"
)

func TestSelect(t *testing.T) {
	best := "go"
	if features := Features(); slices.Contains(features, "avx2") && slices.Contains(features, "f16c") {
		best = "avx2"
	}
	for widest, want := range map[string]string{"auto": best, "avx512": best, "avx2": best, "go": "go"} {
		if got := Select(widest).Name(); got != want {
			t.Errorf("Select(%q) is %q, want %q", widest, got, want)
		}
	}
}

func TestCopy(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	pattern := make([]byte, 300<<10)
	for i := range pattern {
		pattern[i] = byte(rng.Uint32())
	}
	check := func(nbytes, dstSkew int) {
		src := newBuffer(nbytes, rng.IntN(lineBytes))
		copy(src.data(), pattern)
		for name, k := range copiers() {
			dst := newBuffer(nbytes, dstSkew)
			if k.Stream(dst.pointer(), src.pointer(), nbytes, 8); !bytes.Equal(dst.data(), pattern[:nbytes]) || !dst.guardsIntact() {
				t.Fatalf("%s: wrong copy of %d bytes to skew %d while prefetching unmapped memory", name, nbytes, dstSkew)
			}
			dst = newBuffer(nbytes, dstSkew)
			k.CopyUnfenced(dst.pointer(), src.pointer(), nbytes, 8)
			if k.Fence(); !bytes.Equal(dst.data(), pattern[:nbytes]) || !dst.guardsIntact() {
				t.Fatalf("%s: wrong unfenced copy of %d bytes to skew %d", name, nbytes, dstSkew)
			}
			for _, streaming := range []bool{false, true} {
				dst := newBuffer(nbytes, dstSkew)
				k.Copy(dst.pointer(), src.pointer(), nbytes, streaming)
				if !bytes.Equal(dst.data(), pattern[:nbytes]) || !dst.guardsIntact() {
					t.Fatalf("%s: wrong copy of %d bytes to skew %d, streaming %v", name, nbytes, dstSkew, streaming)
				}
			}
		}
	}
	for nbytes := range 4 * copyBlockBytes {
		check(nbytes, rng.IntN(lineBytes))
	}
	for skew := range lineBytes {
		check(copyBlockBytes, skew)
		check(4096, skew)
		check(4096+rng.IntN(copyBlockBytes), skew)
	}
	check(len(pattern), 1)
}

// Every operand is a local variable, so one that escaped would count as an allocation too.
func TestNoAllocation(t *testing.T) {
	for _, k := range available() {
		for _, r := range reductions() {
			allocations := testing.AllocsPerRun(5, func() {
				var a, b [300]uint64
				dst, src := unsafe.Pointer(&a), unsafe.Pointer(&b)
				local := dtype.Reduction{Type: r.Type, Op: r.Op, Scalars: []uint64{1, 1}}
				k.Reduce(dst, src, []unsafe.Pointer{dst, src}, 2, &local, false)
				k.Reduce(dst, src, []unsafe.Pointer{dst, src}, len(a)-1, &local, true)
				k.Copy(dst, src, 8*len(a), false)
				k.Copy(dst, src, 8*len(a), true)
				k.CopyUnfenced(dst, src, 2048, 8)
			})
			if allocations != 0 {
				t.Errorf("%s: %v of %v allocates %v times", k.Name(), r.Op, r.Type, allocations)
			}
		}
		allocations := testing.AllocsPerRun(5, func() {
			var a, b, scales [300]float32
			dst, src := unsafe.Pointer(&a), unsafe.Pointer(&b)
			k.WeightedSum(dst, false, dtype.BFloat16, []Term{{src, 1, false}, {src, 2, true}}, len(a), true)
			k.Quantize(dst, unsafe.Pointer(&scales), src, dtype.Float8E4M3, dtype.Float32, len(a), true)
		})
		if allocations != 0 {
			t.Errorf("%s: summing and quantizing rows allocates %v times", k.Name(), allocations)
		}
	}
}
