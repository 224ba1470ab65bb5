package launch

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// masterPort checks that the port that was asked for is free, or picks one if that is 0. A picked
// port stays bound until release is called: rank 0 may take seconds to listen on it, and the kernel
// would meanwhile hand it to any socket that wants some port.
func masterPort(asked int) (port int, release func(), err error) {
	if asked < 0 || asked > 65535 {
		return 0, nil, fmt.Errorf("--master-port is %d; give a port from 1 to 65535", asked)
	}
	// PyTorch's store listens on every address, so the port must be free on all of them.
	socket, port, err := bindPort(unix.AF_INET6, &unix.SockaddrInet6{Port: asked})
	if err != nil && !errors.Is(err, unix.EADDRINUSE) { // a machine without IPv6
		socket, port, err = bindPort(unix.AF_INET, &unix.SockaddrInet4{Port: asked})
	}
	if err != nil {
		return 0, nil, fmt.Errorf("cannot use master port %d: %w; give another, or omit --master-port to get a free one", asked, err)
	}
	if asked != 0 { // left free, for a program whose listener lacks SO_REUSEADDR
		return port, func() {}, unix.Close(socket)
	}
	return port, func() { _ = unix.Close(socket) }, nil
}

// bindPort returns a socket that never listens. It therefore takes no connections, and a listener
// that sets SO_REUSEADDR, as Go's and PyTorch's do, can share its port.
func bindPort(family int, address unix.Sockaddr) (socket, port int, err error) {
	if socket, err = unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0); err != nil {
		return 0, 0, err
	}
	err = unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	if err == nil && family == unix.AF_INET6 {
		err = unix.SetsockoptInt(socket, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY, 0)
	}
	if err == nil {
		err = unix.Bind(socket, address)
	}
	if err == nil {
		address, err = unix.Getsockname(socket)
	}
	if err != nil {
		_ = unix.Close(socket)
		return 0, 0, err
	}
	if bound, ok := address.(*unix.SockaddrInet6); ok {
		return socket, bound.Port, nil
	}
	return socket, address.(*unix.SockaddrInet4).Port, nil
}
