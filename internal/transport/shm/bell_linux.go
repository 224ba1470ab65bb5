package shm

import (
	"math"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	futexWait = 0
	futexWake = 1
)

// A Bell lets threads of any process sleep until something in shared memory changes.
//
// Ordering: a waker makes its change with an atomic store, then calls Ring. A sleeper calls Arm,
// looks for the change, and only then calls Sleep. The atomics are sequentially consistent, so
// either the waker sees the sleeper or the sleeper sees the change.
type Bell struct {
	rings    atomic.Uint32
	sleepers atomic.Uint32
	_        [120]byte // alone on its cache line and the one prefetched with it
}

// Ring wakes every sleeper. With none it costs one load.
func (b *Bell) Ring() {
	if b.sleepers.Load() != 0 {
		b.wake()
	}
}

func (b *Bell) wake() {
	b.rings.Add(1)
	_, _, _ = syscall.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&b.rings)), futexWake, math.MaxInt32)
}

// Arm announces a sleeper, who must call Disarm later.
func (b *Bell) Arm() (ticket uint32) {
	b.sleepers.Add(1)
	return b.rings.Load()
}

// Disarm undoes Arm.
func (b *Bell) Disarm() { b.sleepers.Add(math.MaxUint32) }

// Sleep blocks for at most limit, and reports whether the bell has rung since Arm.
func (b *Bell) Sleep(ticket uint32, limit time.Duration) bool {
	timeout := unix.NsecToTimespec(int64(limit))
	futexSleep(&b.rings, ticket, &timeout)
	return b.Rung(ticket)
}

// Rung reports whether the bell has rung since Arm.
func (b *Bell) Rung(ticket uint32) bool { return b.rings.Load() != ticket }
