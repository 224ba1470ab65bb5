package shm

import (
	"os"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A Card lets others try to read a process's own memory, which saves a copy. Whether they may is up
// to the system: Yama, a seccomp filter or separate pid namespaces can each forbid it.
type Card struct {
	pid             atomic.Uint64
	address, cookie uint64
}

// cookie tells this process from one that has its pid in another namespace.
var cookie = NewMark()

// Publish fills in the card of this process.
func (c *Card) Publish() {
	c.address, c.cookie = uint64(uintptr(unsafe.Pointer(&cookie))), cookie
	c.pid.Store(uint64(os.Getpid()))
}

// Published reports whether the card has been filled in.
func (c *Card) Published() bool { return c.pid.Load() != 0 }

// Readable reports whether Read works.
func (c *Card) Readable() bool {
	found := new(uint64)
	return c.Published() && c.Read(unsafe.Pointer(found), c.address, 8) == nil && *found == c.cookie
}

// Read copies less than 2 GiB from an address of the card's process.
func (c *Card) Read(dst unsafe.Pointer, src uint64, nbytes int) error {
	local := unix.Iovec{Base: (*byte)(dst), Len: uint64(nbytes)}
	remote := unix.RemoteIovec{Base: uintptr(src), Len: nbytes}
	n, _, errno := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(c.pid.Load()),
		uintptr(unsafe.Pointer(&local)), 1, uintptr(unsafe.Pointer(&remote)), 1, 0)
	if errno == 0 && int(n) != nbytes {
		errno = unix.EFAULT
	}
	if errno != 0 {
		return os.NewSyscallError("process_vm_readv", errno)
	}
	return nil
}
