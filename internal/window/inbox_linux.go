package window

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// A Ticket lets its holder put a descriptor in an Inbox. Any user of the host can find the name, but not the secret.
type Ticket struct{ Name, Secret int64 }

func (t Ticket) address() unix.Sockaddr {
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@tutti/window/%016x", uint64(t.Name))}
}

// An Inbox receives one descriptor. Neither side ever waits, so ranks wait only in their collectives.
type Inbox struct {
	Ticket
	socket int
}

func newSocket() (int, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	return socket, os.NewSyscallError("socket", err)
}

// NewInbox returns one that must be closed. After an error its ticket is zero.
func NewInbox() (in Inbox, err error) {
	_ = binary.Read(rand.Reader, binary.LittleEndian, &in.Ticket)
	if in.socket, err = newSocket(); err != nil {
		return Inbox{}, err
	}
	if err = unix.Bind(in.socket, in.address()); err != nil {
		in.Close()
		return Inbox{}, os.NewSyscallError("bind", err)
	}
	return in, nil
}

// Send puts a copy of a descriptor in the ticket's inbox.
func (t Ticket) Send(fd int) error {
	socket, err := newSocket() // one socket could have only a few hundred unread
	if err != nil {
		return err
	}
	defer unix.Close(socket) //nolint:errcheck // a datagram is sent whole or not at all
	secret := binary.LittleEndian.AppendUint64(nil, uint64(t.Secret))
	return os.NewSyscallError("sendmsg", unix.Sendmsg(socket, secret, unix.UnixRights(fd), t.address(), 0))
}

// Take returns the descriptor that has been sent, which the caller must close.
func (in Inbox) Take() (fd int, err error) {
	var secret [8]byte
	control := make([]byte, unix.CmsgSpace(4))
	for {
		n, controlBytes, _, _, err := unix.Recvmsg(in.socket, secret[:], control, unix.MSG_CMSG_CLOEXEC)
		if err != nil {
			return -1, os.NewSyscallError("recvmsg", err)
		}
		var fds []int
		if messages, _ := unix.ParseSocketControlMessage(control[:controlBytes]); len(messages) > 0 {
			fds, _ = unix.ParseUnixRights(&messages[0])
		}
		switch proven := n == len(secret) && int64(binary.LittleEndian.Uint64(secret[:])) == in.Secret; {
		case proven && len(fds) == 1:
			return fds[0], nil
		case proven:
			return -1, errors.New("no descriptor is free for the shared memory; raise ulimit -n")
		}
		for _, stray := range fds {
			_ = unix.Close(stray)
		}
	}
}

// Close frees the inbox and whatever is in it.
func (in Inbox) Close() { _ = unix.Close(in.socket) }
