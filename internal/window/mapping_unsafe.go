package window

import (
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	hugePageBytes = 2 << 20
	readWrite     = unix.PROT_READ | unix.PROT_WRITE
	blank         = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// mapAligned maps a file where huge pages can back it.
func mapAligned(fd, nbytes int) ([]byte, error) {
	room, err := unix.MmapPtr(-1, 0, nil, uintptr(nbytes+hugePageBytes), unix.PROT_NONE, blank)
	if err != nil {
		return nil, fmt.Errorf("reserving %d bytes of addresses: %w", nbytes, err)
	}
	before := -uintptr(room) % hugePageBytes
	start := unsafe.Add(room, before)
	if _, err := unix.MmapPtr(fd, 0, start, uintptr(nbytes), readWrite, unix.MAP_SHARED|unix.MAP_FIXED); err != nil {
		_ = unix.MunmapPtr(room, uintptr(nbytes+hugePageBytes))
		return nil, fmt.Errorf("mapping %d bytes of shared memory: %w", nbytes, err)
	}
	if before > 0 {
		_ = unix.MunmapPtr(room, before)
	}
	_ = unix.MunmapPtr(unsafe.Add(start, nbytes), hugePageBytes-before)
	return unsafe.Slice((*byte)(start), nbytes), nil
}

// populate makes memory resident, on huge pages if the system grants them. Before Linux 5.14 it does nothing.
func populate(pages []byte) error {
	if len(pages) == 0 {
		return nil
	}
	if err := unix.Madvise(pages, unix.MADV_POPULATE_WRITE); err != nil && !errors.Is(err, unix.EINVAL) {
		return fmt.Errorf("committing %d bytes of shared memory: %w", len(pages), err)
	}
	if len(pages) >= hugePageBytes {
		_ = unix.Madvise(pages, unix.MADV_COLLAPSE)
	}
	return nil
}

// A program may still hold slices of a window that it has closed. So that those do not crash it, the
// addresses get blank pages, which cost nothing until touched, and only the oldest are really unmapped.
const mostRetired, mostRetiredBytes = 1024, 1 << 40

var retired struct {
	sync.Mutex
	mappings [][]byte
	nbytes   int
}

func retire(mapping []byte) {
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&mapping[0]), uintptr(len(mapping)), readWrite, blank|unix.MAP_FIXED); err != nil {
		unmap(mapping)
		return
	}
	retired.Lock()
	defer retired.Unlock()
	retired.mappings, retired.nbytes = append(retired.mappings, mapping), retired.nbytes+len(mapping)
	for len(retired.mappings) > mostRetired || retired.nbytes > mostRetiredBytes {
		oldest := retired.mappings[0]
		retired.mappings, retired.nbytes = retired.mappings[1:], retired.nbytes-len(oldest)
		unmap(oldest)
	}
}

func unmap(mapping []byte) { _ = unix.MunmapPtr(unsafe.Pointer(&mapping[0]), uintptr(len(mapping))) }
