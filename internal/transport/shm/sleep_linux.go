package shm

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The sleeps here give this thread's P to another at once. In an ordinary system call the scheduler
// may take 20 ms to do so, and a rank that is pinned to a core has no other P to run on.

//go:nosplit
//go:norace
//go:nocheckptr
func futexSleep(word *atomic.Uint32, ticket uint32, timeout *unix.Timespec) {
	entersyscallblock()
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(word)), futexWait, uintptr(ticket),
		uintptr(unsafe.Pointer(timeout)), 0, 0)
	exitsyscall()
}

//go:nosplit
//go:norace
//go:nocheckptr
func pollSleep(fds *unix.PollFd, count int, timeout *unix.Timespec) (uintptr, syscall.Errno) {
	entersyscallblock()
	n, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fds)), uintptr(count),
		uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
	return n, errno
}

// The runtime keeps these for outside use: go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

//go:linkname goyield runtime.goyield
func goyield()

// Poll waits at most limit for an event on one of fds, and returns how many have one.
func Poll(fds []unix.PollFd, limit time.Duration) (int, error) {
	timeout := unix.NsecToTimespec(int64(limit))
	for {
		// The kernel counts the timeout down, so a signal does not lengthen the wait.
		switch n, errno := pollSleep(unsafe.SliceData(fds), len(fds), &timeout); errno {
		case 0:
			return int(n), nil
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

// Yield offers this thread's core to another thread.
func Yield() { _, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// YieldGoroutine runs the goroutines that wait for this thread. Unlike runtime.Gosched, it wakes no
// other thread, which takes microseconds and a core.
func YieldGoroutine() { goyield() }
