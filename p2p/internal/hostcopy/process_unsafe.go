package hostcopy

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/p2p/internal/blocks"

	"github.com/tutti/tutti/internal/transport/shm"
)

// A vector is an iovec, whose address may be another process's.
type vector struct{ address, nbytes uint64 }

const mostVectors = 1024 // IOV_MAX

var vectors = sync.Pool{New: func() any { return new([2][mostVectors]vector) }}

func acrossProcesses(pid int, outward bool, here, there *blocks.Cursor, nbytes uint64) error {
	lists := vectors.Get().(*[2][mostVectors]vector)
	defer vectors.Put(lists)
	for nbytes > 0 {
		// The kernel pins pages anew for each remote vector, so those are kept whole where they can be.
		near, far, total := lists[0][:0], lists[1][:0], uint64(0)
		for total < nbytes && len(near) < mostVectors && len(far) < mostVectors {
			local, remote, n := blocks.Pair(here, there, nbytes-total)
			near, far, total = extend(near, local, n), extend(far, remote, n), total+n
		}
		if err := processVM(pid, outward, near, far, total); err != nil {
			return err
		}
		nbytes -= total
	}
	return nil
}

func extend(list []vector, address, nbytes uint64) []vector {
	if last := len(list) - 1; last >= 0 && list[last].address+list[last].nbytes == address {
		list[last].nbytes += nbytes
		return list
	}
	return append(list, vector{address, nbytes})
}

func processVM(pid int, outward bool, near, far []vector, total uint64) error {
	trap, name := uintptr(unix.SYS_PROCESS_VM_READV), "process_vm_readv"
	if outward {
		trap, name = unix.SYS_PROCESS_VM_WRITEV, "process_vm_writev"
	}
	n, _, errno := unix.Syscall6(trap, uintptr(pid), uintptr(unsafe.Pointer(&near[0])), uintptr(len(near)), uintptr(unsafe.Pointer(&far[0])), uintptr(len(far)), 0)
	if errno == 0 && uint64(n) != total {
		errno = unix.EFAULT
	}
	if errno != 0 {
		return os.NewSyscallError(name, errno)
	}
	return nil
}

// A Probe is a word of a process, which tells it from all others.
type Probe struct{ Address, Value uint64 }

var word = shm.NewMark()

// Self returns this process's probe.
func Self() Probe { return Probe{uint64(uintptr(unsafe.Pointer(&word))), word} }

// Try returns why the system does not let this process copy from and to the one with the probe.
func (p Probe) Try(pid int) error {
	if pid == 0 {
		return unix.ESRCH
	}
	lists := vectors.Get().(*[2][mostVectors]vector) // on the heap, so it cannot move
	defer vectors.Put(lists)
	found := &lists[0][1].address
	lists[0][0], lists[1][0] = vector{uint64(uintptr(unsafe.Pointer(found))), 8}, vector{p.Address, 8}
	err := processVM(pid, false, lists[0][:1], lists[1][:1], 8)
	if err == nil && *found != p.Value {
		return unix.ESRCH
	}
	return err
}
