package blocks

import (
	"slices"
	"unsafe"
)

// FirstOutside returns the position of the first pick that is not from 0 to blocks-1, or -1.
// There are at most 2^31 blocks.
func FirstOutside(picks []int32, blocks uint64) int {
	// Eight at a time: adding the slack to a good pick leaves its top bit clear, and carries nothing on.
	const each, tops = 1 | 1<<32, 1<<31 | 1<<63
	slack, rest, seen := (1<<31-blocks)*each, picks, uint64(0)
	for ; len(rest) >= 8; rest = rest[8:] {
		w := (*[4]uint64)(unsafe.Pointer(&rest[0]))
		seen |= w[0] | w[1] | w[2] | w[3] | (w[0] + slack) | (w[1] + slack) | (w[2] + slack) | (w[3] + slack)
	}
	outside := func(pick int32) bool { return uint64(uint32(pick)) >= blocks }
	if seen&tops == 0 && !slices.ContainsFunc(rest, outside) {
		return -1
	}
	return slices.IndexFunc(picks, outside)
}

// Memory returns the bytes at an address of this process, which the caller keeps allocated.
func Memory(address, nbytes uint64) []byte { return unsafe.Slice((*byte)(Pointer(address)), nbytes) }

// Pointer returns such an address as a pointer.
func Pointer(address uint64) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&address)) }
