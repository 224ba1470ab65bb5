package hotline

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/fault"
)

// A Fault is what a rank reported.
type Fault struct {
	Rank int // the reporter, which is seldom the culprit
	Err  error
}

// A Listener is the launcher's end of a job's hotline.
type Listener struct {
	conn *net.UnixConn
	user int // the only one whose reports count

	mu      sync.Mutex
	flights []Flight
}

// Listen opens a job's hotline.
func Listen(job, secret string) (*Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, socket syscall.RawConn) error {
		var optionErr error
		err := socket.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
		})
		return errors.Join(err, optionErr)
	}}
	conn, err := config.ListenPacket(context.Background(), "unixgram", address(job, secret).Name)
	if err != nil {
		return nil, err
	}
	return &Listener{conn: conn.(*net.UnixConn), user: os.Getuid()}, nil
}

// Next waits for a report from a process of this user. It fails once the listener is closed, and
// with io.EOF when it has returned every report that came before Finish.
func (l *Listener) Next() (Fault, error) {
	datagram := make([]byte, rankBytes+fault.MaxEncoded)
	control := make([]byte, unix.CmsgSpace(unix.SizeofUcred)+unix.CmsgLen(4)) // the kernel discards a second descriptor
	for {
		n, controlBytes, _, _, err := l.conn.ReadMsgUnix(datagram, control)
		if err != nil {
			return Fault{}, err
		}
		trusted, fds := unpack(control[:controlBytes], l.user)
		switch rank := int(int32(binary.LittleEndian.Uint32(datagram))); {
		case len(fds) > 0 && trusted && n > rankBytes:
			l.keep(Flight{rank, os.NewFile(uintptr(fds[0]), "flight recorder"), string(datagram[rankBytes:n])})
		case len(fds) > 0:
			_ = unix.Close(fds[0])
		case trusted && n == 0:
			return Fault{}, io.EOF
		case trusted && n > rankBytes:
			return Fault{rank, fault.Decode(datagram[rankBytes:n])}, nil
		}
	}
}

// Finish marks the end of the reports, with an empty datagram behind those that are queued. If that
// cannot be sent, it closes the listener, so Next ends either way.
func (l *Listener) Finish() {
	if err := send(l.conn.LocalAddr().(*net.UnixAddr), nil, nil); err != nil {
		_ = l.Close()
	}
}

// Close ends a waiting Next, and frees the socket's name.
func (l *Listener) Close() error { return l.conn.Close() }

// unpack returns whether a datagram came from a user, and the descriptors that came with it.
func unpack(control []byte, user int) (trusted bool, fds []int) {
	messages, _ := unix.ParseSocketControlMessage(control) // what cannot be parsed is not trusted
	for i := range messages {
		if sender, err := unix.ParseUnixCredentials(&messages[i]); err == nil {
			trusted = int(sender.Uid) == user
		} else if rights, err := unix.ParseUnixRights(&messages[i]); err == nil {
			fds = append(fds, rights...)
		}
	}
	return trusted, fds
}
