package blocks

import (
	"runtime/debug"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Writable reports whether the first and the last page of some memory may be written. It has the kernel
// add 0 to a word of each, atomically, so no byte changes even while others write there.
func Writable(address, nbytes uint64) bool {
	const leastPage = 4096
	last := address + nbytes - 1
	return nbytes == 0 || (writable(address) && (last/leastPage == address/leastPage || writable(last)))
}

var unwatched uint32 // a futex on which nobody waits

func writable(address uint64) bool {
	const wakeOpPrivate = 5 | 128
	const addZero = 1<<28 | 2047 // and wake if the word is 2047, which a waiter must bear like any early wake-up
	_, _, errno := unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&unwatched)), wakeOpPrivate, 0, 0, uintptr(address&^3), addZero)
	return errno != unix.EFAULT
}

// CatchFault makes a copy in Go fail on memory that is not accessible, as a system call would:
//
//	defer CatchFault(debug.SetPanicOnFault(true), &err)
func CatchFault(before bool, err *error) {
	debug.SetPanicOnFault(before)
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		*err = unix.EFAULT
	default:
		panic(cause)
	}
}
