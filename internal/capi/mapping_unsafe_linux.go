package capi

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

// mapAgain makes a second mapping of shared memory, which outlasts the first.
func mapAgain(memory []byte) (address uintptr, unmap func(), err error) {
	nbytes := uintptr(len(memory))
	again, err := unix.MremapPtr(unsafe.Pointer(unsafe.SliceData(memory)), 0, nil, nbytes, unix.MREMAP_MAYMOVE)
	if err != nil {
		return 0, nil, fmt.Errorf("tutti: p2p: cannot map %d bytes of shared memory: %w", nbytes, err)
	}
	return uintptr(again), func() { _ = unix.MunmapPtr(again, nbytes) }, nil
}
