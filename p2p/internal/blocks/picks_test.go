package blocks

import (
	"math"
	"slices"
	"testing"

	"github.com/tutti/tutti/internal/simd"
)

func TestCopyPicksCopiesExactlyAndFindsEveryBadPick(t *testing.T) {
	const guard = -7
	for _, kernels := range []*simd.Kernels{simd.Select("auto"), simd.Select("go")} {
		for _, count := range []int{0, 1, 15, 16, 17, 51} {
			picks, dst := make([]int32, count), slices.Repeat([]int32{guard}, count+1)
			for i := range picks {
				picks[i] = int32(99 - i)
			}
			if !CopyPicks(dst, picks, 100, kernels) || !slices.Equal(dst, append(picks, guard)) {
				t.Fatalf("%s: %v was refused, or became %v", kernels.Name(), picks, dst)
			}
			for at, good := range picks {
				for _, bad := range []int32{-1, math.MinInt32, 100, math.MaxInt32} {
					if picks[at] = bad; CopyPicks(dst, picks, 100, kernels) || CopyPicks(dst, picks, 1<<31, kernels) != (bad >= 0) {
						t.Fatalf("%s misjudges %v", kernels.Name(), picks)
					}
				}
				picks[at] = good
			}
		}
	}
}

// BenchmarkCopyPicks times the host's work before the launch of 81,920 prepared blocks.
func BenchmarkCopyPicks(b *testing.B) {
	const count = 81920
	picks, list := slices.Repeat([]int32{count - 1}, 2*count), make([]int32, 2*count)
	for _, kernels := range []*simd.Kernels{simd.Select("auto"), simd.Select("go")} {
		b.Run(kernels.Name(), func(b *testing.B) {
			for b.Loop() {
				CopyPicks(list, picks[:count], count, kernels)
				CopyPicks(list[count:], picks[count:], count, kernels)
			}
		})
	}
}
