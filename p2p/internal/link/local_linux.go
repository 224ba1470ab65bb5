package link

import (
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/gate"
)

// joinLocally finishes the handshake of a Unix link. The caller makes the sockets for the stream and
// for files, and each side lets the other watch its process.
func (h *handshake) joinLocally(conn *net.UnixConn) error {
	k := h.link
	var sockets []int
	if h.calling {
		var theirs []int
		defer func() { closeAll(theirs) }()
		for range 2 {
			pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
			if err != nil {
				closeAll(sockets)
				return os.NewSyscallError("socketpair", err)
			}
			sockets, theirs = append(sockets, pair[0]), append(theirs, pair[1])
		}
		if err := sendFiles(conn, theirs); err != nil {
			closeAll(sockets)
			return err
		}
	} else {
		var err error
		if sockets, err = expectFiles(conn, 2, 2); err != nil {
			return err
		}
	}
	file := os.NewFile(uintptr(sockets[1]), "files")
	defer file.Close() //nolint:errcheck // nothing is written through it

	// Room for a frame, if the system allows that much.
	_ = unix.SetsockoptInt(sockets[0], unix.SOL_SOCKET, unix.SO_SNDBUF, 1<<20)
	if err := k.useSocket(sockets[0]); err != nil {
		return err
	}
	files, err := net.FileConn(file)
	if err != nil {
		return err
	}
	if k.files, _ = files.(*net.UnixConn); k.files == nil {
		return errors.Join(errGarbled, files.Close())
	}
	gate.KeepFromChildren(k.files)

	ours, err := k.process.introduce()
	if err != nil {
		return err
	}
	defer closeAll(ours[1:])
	if err := sendFiles(conn, ours); err != nil {
		return err
	}
	theirs, err := expectFiles(conn, 1, 2)
	if err == nil {
		k.process.meet(theirs)
	}
	return err
}

func expectFiles(conn *net.UnixConn, least, most int) ([]int, error) {
	fds, err := receiveFiles(conn)
	if err == nil && (len(fds) < least || len(fds) > most) {
		closeAll(fds)
		return nil, errGarbled
	}
	return fds, err
}

// credentials returns those of a connection's other end, as they were when it connected or listened.
func credentials(conn *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	if err := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) }); err != nil {
		return nil, err
	}
	return peer, err
}
