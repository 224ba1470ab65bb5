package bootstrap

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	maxDescriptors = 64 // in one message; the kernel allows 253

	// grace is how long a rank that has stopped waiting still gives a peer to take or answer its last word.
	grace = 250 * time.Millisecond
)

// A link carries messages between the leader and one guest and, on one machine, descriptors.
// One goroutine may send while another receives.
type link struct{ conn }

// A conn is a *net.UnixConn or a *net.TCPConn.
type conn interface {
	net.Conn
	syscall.Conn
	CloseRead() error
}

func (l link) remote() bool {
	_, tcp := l.conn.(*net.TCPConn)
	return tcp
}

func (l link) write(frame, rights []byte) (int, error) {
	if l.remote() {
		return l.Write(frame)
	}
	n, _, err := l.conn.(*net.UnixConn).WriteMsgUnix(frame, rights, nil)
	return n, err
}

// A parcel is the result of a receive. Its holder owns the descriptors.
type parcel struct {
	message message
	fds     []int
	err     error
}

// send waits while the peer has no room, until ctx ends; it tries for grace even if ctx has ended.
// A peer that has hung up is no error here, because its last words, or their lack, say more.
func (l link) send(ctx context.Context, frame []byte, fds ...int) error {
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	for began := time.Now(); len(frame) > 0; {
		_ = l.SetWriteDeadline(time.Now().Add(grace))
		n, err := l.write(frame, rights)
		if n > 0 {
			frame, rights = frame[n:], nil
		}
		switch {
		case err == nil:
		case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, unix.ETOOMANYREFS):
			// A user may have only RLIMIT_NOFILE descriptors in flight; receivers make room.
			if !pause(ctx, began) {
				return err
			}
		case l.remote(), errors.Is(err, unix.EPIPE), errors.Is(err, unix.ECONNRESET):
			return nil
		default:
			return err
		}
	}
	return nil
}

// tell sends a message without waiting for a peer that has stopped reading.
func (l link) tell(m message) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = l.send(ended, encode(m))
}

func (l link) receive(limit int) parcel {
	if l.remote() {
		m, err := readMessage(l, limit)
		return parcel{message: m, err: err}
	}
	r := rightsReader{conn: l.conn.(*net.UnixConn), control: make([]byte, unix.CmsgSpace(4*maxDescriptors))}
	m, err := readMessage(&r, limit)
	if err != nil {
		closeAll(r.fds...)
		return parcel{err: err}
	}
	return parcel{message: m, fds: r.fds}
}

// expect receives a message of type T from a peer that has proved nothing yet.
func expect[T message](l link) (T, bool) {
	p := l.receive(maxStrangerBytes)
	closeAll(p.fds...)
	m, ok := p.message.(T)
	return m, ok
}

// forward hands parcels to deliver until one holds an error, or deliver declines one.
func (l link) forward(limit int, deliver func(parcel) bool) {
	for {
		p := l.receive(limit)
		if !deliver(p) {
			closeAll(p.fds...)
			return
		}
		if p.err != nil {
			return
		}
	}
}

// A rightsReader collects the descriptors that come with the bytes. Package net makes them close-on-exec.
type rightsReader struct {
	conn    *net.UnixConn
	control []byte
	fds     []int
}

func (r *rightsReader) Read(b []byte) (int, error) {
	n, controlBytes, flags, _, err := r.conn.ReadMsgUnix(b, r.control)
	if errors.Is(err, io.EOF) {
		return 0, io.EOF
	}
	if err != nil {
		return 0, err
	}
	controls, _ := unix.ParseSocketControlMessage(r.control[:controlBytes]) // the kernel wrote them
	for i := range controls {
		if fds, err := unix.ParseUnixRights(&controls[i]); err == nil {
			r.fds = append(r.fds, fds...)
		}
	}
	switch {
	case len(r.fds) > maxDescriptors:
		return 0, errMalformed
	case flags&unix.MSG_CTRUNC != 0:
		return 0, unix.EMFILE
	}
	return n, nil
}

// giveUpAfter makes a link to another machine fail once that machine's kernel has been silent for so long.
func (l link) giveUpAfter(timeout time.Duration) {
	if tcp, ok := l.conn.(*net.TCPConn); ok && timeout > 0 {
		// If either fails, the join's own timeout remains.
		probes := min(max(timeout/8, time.Second), time.Hour)
		_ = tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: probes, Interval: probes})
		_ = control(tcp, func(fd int) error {
			return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(min(timeout.Milliseconds(), math.MaxInt32)))
		})
	}
}

// peerUser returns the effective user id of the other end.
func (l link) peerUser() (int, error) {
	var cred *unix.Ucred
	err := control(l, func(fd int) (err error) {
		cred, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	if err != nil {
		return -1, err
	}
	return int(cred.Uid), nil
}

// stopListening closes a listener. The shutdown reaches the copies that forked children hold, which
// would otherwise queue connections that nobody answers.
func stopListening(listener net.Listener) {
	if conn, ok := listener.(syscall.Conn); ok {
		_ = control(conn, func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) })
	}
	_ = listener.Close()
}

func control(conn syscall.Conn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var useErr error
	err = raw.Control(func(fd uintptr) { useErr = use(int(fd)) })
	return errors.Join(err, useErr)
}

// interruptWith makes reads of conn fail once ctx ends, until stop is called.
// Stop reports whether conn was left alone.
func interruptWith(ctx context.Context, conn net.Conn) (stop func() bool) {
	return context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Unix(1, 0)) })
}

func closeAll(fds ...int) {
	for _, fd := range fds {
		_ = unix.Close(fd)
	}
}
