package capi_test

import (
	_ "unsafe" // for go:linkname

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/kernels"
)

// Only packages beneath helix can import the twin of its kernels.
//
//go:linkname emulateHelix github.com/tutti/tutti/helix/internal/device.Emulate
func emulateHelix(name string, params []uint64, memory func(cuda.Ptr, uint64, bool) []byte) (known bool)

func emulate(name string, params []uint64, memory func(cuda.Ptr, uint64, bool) []byte) (known bool) {
	return emulateHelix(name, params, memory) || kernels.Emulate(name, params, memory)
}
