package tcp

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// None of these calls blocks, so they bypass the scheduler, and no signal interrupts them. They are
// the socket calls because read and write take longer to reach a socket.

// A vector lists the pieces of memory for one system call.
type vector struct {
	pieces [32]unix.Iovec
	count  int
	nbytes int
}

func (v *vector) reset()             { v.count, v.nbytes = 0, 0 }
func (v *vector) hasRoom(n int) bool { return v.count+n <= len(v.pieces) }

func (v *vector) add(piece []byte) {
	if len(piece) > 0 {
		v.pieces[v.count] = unix.Iovec{Base: &piece[0], Len: uint64(len(piece))}
		v.count++
		v.nbytes += len(piece)
	}
}

// write returns how many bytes the socket took. An error shows again at the next call.
func (s socket) write(b []byte) int {
	n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, uintptr(s), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)),
		unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(n)
}

func (s socket) read(b []byte) (int, unix.Errno) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, uintptr(s), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)),
		unix.MSG_DONTWAIT, 0, 0)
	return int(n), errno
}

func (s socket) writeVector(v *vector) (int, unix.Errno) {
	return s.transfer(unix.SYS_SENDMSG, v, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
}

func (s socket) readVector(v *vector) (int, unix.Errno) {
	return s.transfer(unix.SYS_RECVMSG, v, unix.MSG_DONTWAIT)
}

func (s socket) transfer(call uintptr, v *vector, flags uintptr) (int, unix.Errno) {
	message := unix.Msghdr{Iov: &v.pieces[0], Iovlen: uint64(v.count)}
	n, _, errno := syscall.RawSyscall(call, uintptr(s), uintptr(unsafe.Pointer(&message)), flags)
	clear(v.pieces[:v.count]) // or they would keep the caller's memory alive
	return int(n), errno
}

// pollNow fills in the events that fds have already. If it fails it claims that each has some.
func pollNow(fds []unix.PollFd) {
	if len(fds) == 0 {
		return
	}
	var now unix.Timespec
	_, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	if errno != 0 {
		for i := range fds {
			fds[i].Revents = fds[i].Events
		}
	}
}
