package link

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/shm"
)

// A loan lets another goroutine read a socket while its reader waits between two messages. One that
// polls for a reply then needs no second thread to poll for it, which may have no core of its own.
type loan struct {
	state atomic.Int32
	// alarm is an epoll descriptor, ready when the socket is and is not lent. The reader sleeps on that.
	alarm int
	in    side // the borrower's
}

// The states of a loan.
const (
	reading = iota
	lendable
	lent
)

func (l *loan) open(fd int) (err error) {
	if l.alarm, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	if err = l.watch(unix.EPOLL_CTL_ADD, fd, unix.EPOLLIN); err != nil {
		_ = unix.Close(l.alarm)
	}
	return err
}

func (l *loan) watch(op, fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(l.alarm, op, fd, &unix.EpollEvent{Events: events}))
}

// awaitBytes is the reader's await.
func (s *socket) awaitBytes(w *wait) {
	if !s.between {
		s.await(&s.in, s.fd, unix.POLLIN, w)
		return
	}
	s.loan.state.Store(lendable)
	s.await(&s.in, s.loan.alarm, unix.POLLIN, w)
	for !s.loan.state.CompareAndSwap(lendable, reading) {
		shm.YieldGoroutine()
		_, _ = shm.Poll(s.in.polls[:], time.Hour) // a failure is an early return
	}
}

// ReadHead is a Read of the start of a message. Until a byte of it has come, ReadInstead may take others.
func (k *Link) ReadHead(buffers [][]byte) error {
	if s, ok := k.stream.(*socket); ok {
		s.between = len(s.ahead) == 0
	}
	return k.Read(buffers)
}

// ReadInstead polls for messages of nbytes, at most 4 KiB, until the caller has enough or a short time is up.
// It stops at the first that take declines, which stays for the reader, as does any failure. The reader
// sees nothing meanwhile. If that is not waiting in ReadHead, it does nothing and returns false.
func (k *Link) ReadInstead(nbytes int, take func(message []byte) bool, enough func() bool) (tried bool) {
	s, ok := k.stream.(*socket)
	if !ok || !s.loan.state.CompareAndSwap(lendable, lent) {
		return false
	}
	defer s.loan.state.Store(lendable)
	_ = s.loan.watch(unix.EPOLL_CTL_MOD, s.fd, 0) // or else the reader wakes in vain
	message := s.room[:nbytes]
	receive := func(flags uintptr) (whole bool, errno unix.Errno) {
		s.loan.in.add(message)
		n, errno := s.loan.in.call(unix.SYS_RECVMSG, s.fd, flags)
		return errno == 0 && n == nbytes, errno
	}
	for w := (wait{}); !enough() && k.Err() == nil; {
		whole, errno := receive(unix.MSG_PEEK)
		if errno == unix.EAGAIN && w.poll() {
			continue
		}
		if !whole || !take(message) {
			break
		}
		if whole, errno = receive(0); !whole {
			k.Break(fmt.Errorf("%w (bytes vanished from its socket: %w)", ErrLost, errno))
		}
		k.read.Add(uint64(nbytes))
	}
	if err := s.loan.watch(unix.EPOLL_CTL_MOD, s.fd, unix.EPOLLIN); err != nil {
		k.Break(err)
	}
	return true
}
