package gate

import "syscall"

// CloseAtFork has every child that is forked from now on close its copy of a socket, which would otherwise
// hide this process's death from other hosts. The C library sets it: a Go program forks only to exec.
var CloseAtFork = func(int) {}

// KeepFromChildren is CloseAtFork for a socket of package net. A gate does it to all of its own.
func KeepFromChildren(socket syscall.Conn) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { CloseAtFork(int(fd)) }) // it fails only if the socket is closed
	}
}
