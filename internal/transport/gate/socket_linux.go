package gate

import (
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// readArrived reads what has already arrived, whatever conn's deadline, and returns its length.
func readArrived(conn *net.TCPConn, b []byte) (n int) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), b) }) // any failure means no bytes
	}
	return max(n, 0)
}

// CloseListener closes a listener, even if a forked child has a copy of its socket.
func CloseListener(l interface {
	net.Listener
	syscall.Conn
}) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	_ = l.Close() // fails only the second time
}

// limitSYNs has the kernel give up connecting before its retransmissions grow far apart, so that a new
// attempt soon notices a healed network. A timer of our own would, on a busy machine, also end attempts
// that have succeeded.
func limitSYNs(_, _ string, raw syscall.RawConn) error {
	return raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_SYNCNT, 1) // without it, only slower
	})
}

// sourceToward asks the routing table which local address it would use. No packet is sent.
func sourceToward(to netip.Addr) (netip.Addr, error) {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 9)))
	if err != nil {
		return netip.Addr{}, err
	}
	return conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), conn.Close()
}

// defaultRoutes returns the names of the interfaces that have a default route.
func defaultRoutes() map[string]bool {
	names := map[string]bool{}
	scan := func(path string, name, mask int) {
		table, _ := os.ReadFile(path) // without it, no interface is preferred
		for line := range strings.Lines(string(table)) {
			if f := strings.Fields(line); len(f) > max(name, mask) && strings.Trim(f[mask], "0") == "" {
				names[f[name]] = true
			}
		}
	}
	scan("/proc/net/route", 0, 7)
	scan("/proc/net/ipv6_route", 9, 1)
	return names
}
