package link

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	lookPeriod = 500 * time.Millisecond // only an exec behind a forked child's sockets needs the looks
	blindLooks = 5                      // times as many without a pidfd

	// exitLimit is how long a process that cannot be inspected is taken to be exiting, once it has
	// closed its files. After that it counts as running another program.
	exitLimit = 5 * time.Second
)

// A process is what the kernel tells of a peer on this machine. Sockets cannot say that it has ended,
// since its forked children keep them open.
//
// Each side of a Unix link holds a POSIX lock on a memfd of its own. No child inherits that lock, and
// exit and exec both drop it, after the last thread of the program has stopped.
type process struct {
	pid   int      // 0 if it has none here
	pidfd *os.File // nil if the kernel has none

	mu      sync.RWMutex // keeps close from freeing theirs under a look
	ours    *os.File
	theirs  *os.File // nil if the peer is this process, whose own locks never show
	stopped bool
}

var openPidfd = unix.PidfdOpen // tests play a kernel without it

// introduce returns the descriptors that let a peer watch this process. Only the first stays ours.
func (p *process) introduce() ([]int, error) {
	fd, err := unix.MemfdCreate("tutti-link", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	p.ours = os.NewFile(uintptr(fd), "lock")
	if err := unix.FcntlFlock(uintptr(fd), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return nil, os.NewSyscallError("locking a memfd", err)
	}
	if pidfd, err := openPidfd(os.Getpid(), 0); err == nil {
		return []int{fd, pidfd}, nil
	}
	return []int{fd}, nil
}

// meet takes over what the peer's introduce returned.
func (p *process) meet(fds []int) {
	if p.theirs = os.NewFile(uintptr(fds[0]), "lock"); !p.present() {
		_ = p.theirs.Close()
		p.theirs = nil
	}
	if len(fds) > 1 {
		p.adopt(fds[1])
	}
}

// find watches a peer that can pass no descriptors, if its pid is known.
func (p *process) find() {
	if p.pid != 0 {
		if pidfd, err := openPidfd(p.pid, 0); err == nil {
			p.adopt(pidfd)
		}
	}
}

func (p *process) adopt(pidfd int) {
	_ = unix.SetNonblock(pidfd, true) // so that Go's poller takes it
	if p.pidfd = os.NewFile(uintptr(pidfd), "pidfd"); p.pidfd.SetReadDeadline(time.Time{}) != nil {
		_ = p.pidfd.Close() // the poller would not
		p.pidfd = nil
	}
}

func (p *process) watchable() bool { return p.pidfd != nil || p.theirs != nil }

// present reports whether the peer holds its lock, as far as that can be seen.
func (p *process) present() bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	if p.stopped || p.theirs == nil {
		return !p.stopped
	}
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(p.theirs.Fd(), unix.F_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// exited asks the pidfd. If wait is set, it waits for the pidfd's deadline or its closing.
func (p *process) exited(wait bool) (yes bool) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		look := func(fd uintptr) {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			yes = n > 0
		}
		if wait {
			_ = raw.Read(func(fd uintptr) bool { look(fd); return yes })
		} else {
			_ = raw.Control(look)
		}
	}
	return yes
}

// awaitAbsence returns when the peer has dropped its lock or ended, or at stop.
func (p *process) awaitAbsence(stop <-chan struct{}) {
	for p.present() && !isClosed(stop) {
		if p.pidfd == nil {
			pause(stop, lookPeriod/blindLooks)
			continue
		}
		if p.theirs != nil {
			_ = p.pidfd.SetReadDeadline(time.Now().Add(lookPeriod)) // it fails only after stop
		}
		if p.exited(true) {
			return
		}
	}
}

// awaitEnd follows the end of the lifeline, and reports whether the peer's program ended before stop.
// A process that is exiting closes its files before the driver has stopped its GPU work, so only the
// pidfd counts for that one.
func (p *process) awaitEnd(stop <-chan struct{}) bool {
	for p.theirs != nil && p.present() {
		if !pause(stop, 10*time.Millisecond) {
			return false
		}
	}
	for start := time.Now(); p.pidfd != nil && !p.exited(false); {
		if yes, err := exiting(p.pid); err == nil && !yes || err != nil && time.Since(start) > exitLimit {
			break
		}
		if !pause(stop, time.Millisecond) {
			return false
		}
	}
	return !isClosed(stop)
}

// exiting reports whether the kernel has begun to end a process.
func exiting(pid int) (bool, error) {
	const flagsField, flagExiting = 6, 4 // counted after the name; PF_EXITING
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return false, err
	}
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= flagsField {
		return false, errors.ErrUnsupported
	}
	flags, err := strconv.ParseUint(string(fields[flagsField]), 10, 64)
	return flags&flagExiting != 0, err
}

// stopWatching wakes awaitAbsence.
func (p *process) stopWatching() {
	_ = p.pidfd.Close() // harmless for nil
}

func (p *process) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped = true
	_, _ = p.ours.Close(), p.theirs.Close() // harmless for nil
}

// pause reports whether the time passed before stop.
func pause(stop <-chan struct{}, d time.Duration) bool {
	select {
	case <-stop:
		return false
	case <-time.After(d):
		return true
	}
}
