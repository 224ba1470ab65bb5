package link

import (
	"io"
	"os"
	"runtime/debug"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/internal/transport/tcp"
	"github.com/tutti/tutti/p2p/internal/blocks"
)

const (
	maxPieces = 1024 // IOV_MAX
	// maxCallBytes ends the list of pieces for one system call, which a socket would not take whole anyway.
	maxCallBytes = 1 << 20
	aheadBytes   = 4 << 10
)

// A socket is the stream of a Unix or TCP link. Go's poller does not know it, and no call on it blocks.
type socket struct {
	link    *Link
	fd      int
	ended   int // an eventfd, readable for good once the link has ended
	in, out side
	loan    loan
	between bool // the reader is in ReadHead, and has no byte yet

	ahead []byte // read from the socket, and not yet by the caller; part of room
	room  [aheadBytes]byte
}

// A side is the scratch space of the reader or of the writer.
type side struct {
	pieces []unix.Iovec
	polls  [2]unix.PollFd
}

// useSocket makes fd the link's stream, or closes it.
func (k *Link) useSocket(fd int) error {
	ended, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		_ = unix.Close(fd)
		return os.NewSyscallError("eventfd", err)
	}
	s := &socket{link: k, fd: fd, ended: ended}
	if err := s.loan.open(fd); err != nil {
		_, _ = unix.Close(fd), unix.Close(ended)
		return err
	}
	gate.CloseAtFork(fd)
	k.stream = s
	return nil
}

func (s *socket) write(buffers [][]byte) error {
	var w wait
	for buffers = advance(buffers, 0); len(buffers) > 0; {
		if err := s.link.Err(); err != nil {
			return err
		}
		switch rest, errno := s.send(buffers); errno {
		case 0:
			buffers, w = rest, wait{}
		case unix.EAGAIN:
			s.await(&s.out, s.fd, unix.POLLOUT, &w)
		default:
			return os.NewSyscallError("sendmsg", errno)
		}
	}
	return nil
}

// send makes one system call, unless there are no bytes.
func (s *socket) send(buffers [][]byte) (rest [][]byte, errno unix.Errno) {
	if nbytes, _ := s.out.list(buffers); nbytes == 0 {
		return advance(buffers, 0), 0
	}
	n, errno := s.out.call(unix.SYS_SENDMSG, s.fd, unix.MSG_NOSIGNAL)
	if errno != 0 {
		return buffers, errno
	}
	s.link.written.Add(uint64(n))
	return advance(buffers, n), 0
}

func (s *socket) read(buffers [][]byte) error {
	for buffers = advance(buffers, 0); len(buffers) > 0 && len(s.ahead) > 0; {
		n, err := copyOrFail(buffers[0], s.ahead)
		if err != nil {
			return err
		}
		s.link.read.Add(uint64(n))
		buffers, s.ahead = advance(buffers, n), s.ahead[n:]
	}
	for w := (wait{}); len(buffers) > 0; {
		nbytes, whole := s.in.list(buffers)
		if whole {
			s.in.add(s.room[:])
		}
		switch n, errno := s.in.call(unix.SYS_RECVMSG, s.fd, 0); {
		case errno == unix.EAGAIN:
			if w.hopeless(s.link) {
				return s.link.Err()
			}
			s.awaitBytes(&w)
		case errno != 0:
			return os.NewSyscallError("recvmsg", errno)
		case n == 0:
			return io.EOF
		default:
			s.ahead, n = s.room[:max(n-nbytes, 0)], min(n, nbytes)
			s.link.read.Add(uint64(n))
			buffers, w, s.between = advance(buffers, n), wait{}, false
		}
	}
	return nil
}

// copyOrFail fails as the system call would, so that a peer's write to memory that is read-only or gone cannot end this process.
func copyOrFail(dst, src []byte) (n int, err error) {
	defer blocks.CatchFault(debug.SetPanicOnFault(true), &err)
	return copy(dst, src), nil
}

// await returns when fd may be ready, or the link has ended.
func (s *socket) await(d *side, fd int, event int16, w *wait) {
	d.polls = [2]unix.PollFd{{Fd: int32(fd), Events: event}, {Fd: int32(s.ended), Events: unix.POLLIN}}
	switch {
	case w.sawEnd:
		_, _ = shm.Poll(d.polls[:1], time.Millisecond) // a failure is an early return
	case !w.poll():
		_, _ = shm.Poll(d.polls[:], time.Hour)
	}
}

func (s *socket) wake() { _, _ = unix.Write(s.ended, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

func (s *socket) close(linger time.Duration) {
	if s.link.Kind == TCP {
		tcp.CloseGently(s.fd, linger)
	} else {
		_ = unix.Close(s.fd)
	}
	_, _ = unix.Close(s.ended), unix.Close(s.loan.alarm)
}

// list takes as many buffers as suit one call, leaving room for one more, and reports whether that is all.
func (d *side) list(buffers [][]byte) (nbytes int, whole bool) {
	for _, b := range buffers {
		if len(d.pieces) == maxPieces-1 || nbytes >= maxCallBytes {
			return nbytes, false
		}
		d.add(b)
		nbytes += len(b)
	}
	return nbytes, true
}

// add joins neighbours, since the kernel has a cost for each piece.
func (d *side) add(b []byte) {
	if len(b) == 0 {
		return
	}
	if n := len(d.pieces); n > 0 {
		if last := &d.pieces[n-1]; uintptr(unsafe.Pointer(last.Base))+uintptr(last.Len) == uintptr(unsafe.Pointer(&b[0])) {
			last.Len += uint64(len(b))
			return
		}
	}
	d.pieces = append(d.pieces, unix.Iovec{Base: &b[0], Len: uint64(len(b))})
}

// call moves what was listed. It does not block, so it bypasses the scheduler.
func (d *side) call(trap uintptr, fd int, flags uintptr) (int, unix.Errno) {
	message := unix.Msghdr{Iov: &d.pieces[0], Iovlen: uint64(len(d.pieces))}
	n, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&message)), flags|unix.MSG_DONTWAIT)
	clear(d.pieces) // or they would keep the caller's memory alive
	d.pieces = d.pieces[:0]
	return int(n), errno
}

// advance drops n bytes from the front of buffers, and then any that are empty.
func advance(buffers [][]byte, n int) [][]byte {
	for len(buffers) > 0 && n >= len(buffers[0]) {
		n -= len(buffers[0])
		buffers = buffers[1:]
	}
	if n > 0 {
		buffers[0] = buffers[0][n:]
	}
	return buffers
}
