package lanekit

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/shm"
)

// An Alarm lets any goroutine end one goroutine's wait for descriptors. Ring is harmless before
// Open and after Close.
//
// Ordering: Ring stores rung, then loads sleeping; Sleep stores sleeping, then loads rung. The
// atomics are sequentially consistent, so at least one sees the other.
type Alarm struct {
	rung, sleeping atomic.Bool

	mu   sync.Mutex // keeps a late Ring from writing to a descriptor that has been reused
	fd   int
	open bool
}

// Open must precede Sleep.
func (a *Alarm) Open() error {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.fd, a.open = fd, true
	return nil
}

// Close frees the descriptor, if there is one.
func (a *Alarm) Close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open {
		_ = unix.Close(a.fd)
		a.open = false
	}
}

// Ring ends the present Sleep, or else the next. With no sleeper it makes no system call.
func (a *Alarm) Ring() {
	if a.rung.Swap(true) || !a.sleeping.Load() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.open {
		count := [8]byte{1}
		_, _ = unix.Write(a.fd, count[:])
	}
}

// Sleep waits at most limit for Ring or an event on one of fds, to which it appends the alarm's own.
// It returns them emptied, for reuse.
func (a *Alarm) Sleep(fds []unix.PollFd, limit time.Duration) []unix.PollFd {
	fds = append(fds, unix.PollFd{Fd: int32(a.fd), Events: unix.POLLIN})
	a.sleeping.Store(true)
	if !a.rung.Load() && limit > 0 {
		// A failure is an early return, which every sleeper must expect.
		_, _ = shm.Poll(fds, limit)
	}
	a.sleeping.Store(false)
	if fds[len(fds)-1].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(a.fd, count[:])
	}
	a.rung.Store(false)
	return fds[:0]
}
