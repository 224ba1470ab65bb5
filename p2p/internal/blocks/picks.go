package blocks

import "github.com/tutti/tutti/internal/simd"

// CopyPicks copies picks to the start of dst, and reports whether all are from 0 to blocks-1.
// With vector instructions, the check costs nothing beyond the copy.
func CopyPicks(dst, picks []int32, blocks uint64, kernels *simd.Kernels) (inside bool) {
	dst = dst[:len(picks)]
	done, highest := 0, uint32(0)
	if kernels.Name() == "avx2" {
		done, highest = copyVectors(dst, picks)
	}
	copy(dst[done:], picks[done:])
	return uint64(highest) < blocks && FirstOutside(dst[done:], blocks) < 0
}
