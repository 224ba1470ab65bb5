package gossip

import (
	"net"

	"golang.org/x/sys/unix"
)

func control(conn *net.TCPConn, f func(fd int)) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // callers expect that f may not run
	}
}

// writeNow writes as much as the kernel takes at once, whatever conn's deadline.
func writeNow(conn *net.TCPConn, b []byte) (nbytes int) {
	control(conn, func(fd int) { nbytes, _ = unix.SendmsgN(fd, b, nil, nil, unix.MSG_NOSIGNAL) })
	return max(nbytes, 0)
}

// readable reports whether a read would return at once.
func readable(conn *net.TCPConn) (yes bool) {
	control(conn, func(fd int) {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		yes = ready > 0
	})
	return yes
}

// howEnded reports whether the peer finished its stream in order, and whether our last bytes were
// being retransmitted. A read's error cannot tell: after a write has met a reset, reads say io.EOF.
func howEnded(conn *net.TCPConn) (finished, retransmitting bool) {
	control(conn, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			finished, retransmitting = info.State == unix.BPF_TCP_CLOSE_WAIT, info.Retransmits > 0
		}
	})
	return finished, retransmitting
}
