package tcp

import (
	"log/slog"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/shm"
)

// A socket is a connected descriptor that does not block.
type socket int32

const noSocket socket = -1

// detach returns a copy of conn's descriptor that Go's poller does not know.
func detach(conn *net.TCPConn, log *slog.Logger) (socket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return noSocket, err
	}
	var fd int
	var dupErr error
	if err := raw.Control(func(old uintptr) { fd, dupErr = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return noSocket, err
	}
	if dupErr != nil {
		return noSocket, os.NewSyscallError("dup", dupErr)
	}
	local, remote := conn.LocalAddr().(*net.TCPAddr).IP, conn.RemoteAddr().(*net.TCPAddr).IP
	if err := tune(fd, remote.IsLoopback() || remote.Equal(local)); err != nil {
		log.Warn("a TCP connection may be slower than it could be", "to", conn.RemoteAddr(), "cause", err)
	}
	return socket(fd), nil
}

// Detach returns a tuned copy of conn's descriptor, which does not block and which Go's poller does not know.
func Detach(conn *net.TCPConn, log *slog.Logger) (fd int, err error) {
	s, err := detach(conn, log)
	return int(s), err
}

// CloseGently closes what Detach returned once the peer's kernel has all that was written, or after linger.
func CloseGently(fd int, linger time.Duration) { closeGently([]socket{socket(fd)}, linger) }

func tune(fd int, sameHost bool) error {
	// It is not for the kernel to decide that a silent peer is dead.
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0)
	if err := unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1); err != nil {
		return os.NewSyscallError("setting TCP_NODELAY", err)
	}
	if !sameHost {
		return nil // the network's administrator knows best
	}
	// BBR paces even loopback. Reno is the one algorithm that every kernel has and allows.
	return os.NewSyscallError("setting TCP_CONGESTION", unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno"))
}

func (s socket) poll(events int16) unix.PollFd { return unix.PollFd{Fd: int32(s), Events: events} }
func (s socket) close()                        { _ = unix.Close(int(s)) }

// unacknowledged returns how many written bytes the peer's kernel may still lack.
func (s socket) unacknowledged() int {
	n, _ := unix.IoctlGetInt(int(s), unix.SIOCOUTQ)
	return n
}

// closeGently closes sockets once their peers' kernels have all that was written, or after linger.
// Input that meets a closed socket resets the connection, which discards what is still unsent.
func closeGently(sockets []socket, linger time.Duration) {
	deadline := time.Now().Add(linger)
	closeIf := func(finished func(socket) bool) {
		sockets = slices.DeleteFunc(sockets, func(s socket) bool {
			if !finished(s) {
				return false
			}
			s.close()
			return true
		})
	}
	// Unread input is discarded, so that the peer sees an orderly end and is not held up by this
	// socket's window. Its own end means that it will read no more.
	var scratch [16 << 10]byte
	ended := func(s socket) bool {
		for range 256 {
			if n, errno := s.read(scratch[:]); n <= 0 {
				return errno != unix.EAGAIN
			}
		}
		return false
	}
	closeIf(func(s socket) bool { return ended(s) || s.unacknowledged() == 0 })
	var polls []unix.PollFd
	for _, s := range sockets {
		_ = unix.Shutdown(int(s), unix.SHUT_WR)
	}
	for len(sockets) > 0 && time.Now().Before(deadline) {
		polls = polls[:0]
		for _, s := range sockets {
			polls = append(polls, s.poll(unix.POLLIN))
		}
		// No event tells of an acknowledgement.
		_, _ = shm.Poll(polls, time.Millisecond)
		const fin = 1 // counts as a byte
		closeIf(func(s socket) bool { return ended(s) || s.unacknowledged() <= fin })
	}
	closeIf(func(socket) bool { return true })
}
