package bench

import (
	_ "unsafe" // for go:linkname

	"github.com/tutti/tutti/internal/cuda"
)

// emulateHelix is the fake driver's twin of helix's kernels, which only packages beneath helix can import.
//
//go:linkname emulateHelix github.com/tutti/tutti/helix/internal/device.Emulate
func emulateHelix(name string, params []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) (known bool)
