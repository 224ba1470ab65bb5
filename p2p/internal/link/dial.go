package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"github.com/tutti/tutti/internal/transport/gate"
)

// ErrAbsent matches the error of a Dial to an address that no listener has any more.
var ErrAbsent = errors.New("the endpoint has closed, or its process has ended or restarted")

var errWrongKey = errors.New("the endpoint's key is not the one in the address")

// Dial connects to a listener, which may be this one. It ends with ctx, at Close, or after
// Settings.HeartbeatTimeout, which counts here as at least 5 s, and as 30 s if it is off.
func (l *Listener) Dial(ctx context.Context, to Address) (*Link, error) {
	bounded, cancel := context.WithTimeout(ctx, l.limit)
	defer cancel()
	defer context.AfterFunc(l.life, cancel)()
	if l.life.Err() != nil {
		cancel()
	}
	k, err := l.dial(&handshake{listener: l, ctx: bounded, called: &to, calling: true})
	switch {
	case err == nil:
		return k, nil
	case l.life.Err() != nil:
		return nil, fmt.Errorf("this side has closed: %w", net.ErrClosed)
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%w: %w", context.Cause(ctx), err)
	case bounded.Err() != nil:
		return nil, fmt.Errorf("no connection after %v: %w", l.limit, err)
	}
	return nil, err
}

func (l *Listener) dial(h *handshake) (*Link, error) {
	to := h.called
	h.reason, h.fallback = "the peer is on another host", to.machine() == l.address.machine()
	if to.Host == l.address.Host {
		conn, err := h.callLocally()
		if err == nil {
			h.reason, h.fallback = "the peer is on this host", false
			var k *Link
			if k, err = h.run(conn); err == nil {
				return k, nil
			}
		}
		if errors.Is(err, ErrAbsent) || errors.Is(err, errWrongKey) || h.ctx.Err() != nil {
			return nil, err
		}
		h.reason, h.fallback = "the peer is on this host, but "+localObstacle(err), true
	} else if h.fallback {
		h.reason = "the peer is on this machine, but in another network namespace, as in another container"
	}
	if !to.TCP.IsValid() {
		return nil, fmt.Errorf("%s, and it listens on no network; check its TUTTI_INTERFACE", h.reason)
	}
	conn, err := h.call(lifelineService)
	if err != nil {
		return nil, err
	}
	return h.run(conn)
}

var errOtherUser = errors.New("the two processes belong to different users")

func localObstacle(err error) string {
	if errors.Is(err, errOtherUser) {
		return err.Error()
	}
	return fmt.Sprintf("a Unix socket failed (%v)", err)
}

func (h *handshake) callLocally() (*net.UnixConn, error) {
	conn, err := new(net.Dialer).DialUnix(h.ctx, "unix", nil, &net.UnixAddr{Name: h.called.socket()})
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrAbsent
	}
	if err != nil {
		return nil, err
	}
	peer, err := credentials(conn)
	switch {
	case err != nil:
	case peer.Pid > 0 && errors.Is(syscall.Kill(int(peer.Pid), 0), syscall.ESRCH): // a forked child has kept its socket
		err = ErrAbsent
	case int(peer.Uid) != os.Geteuid():
		err = errOtherUser
	default:
		return conn, nil
	}
	_ = conn.Close()
	return nil, err
}

func (h *handshake) call(service gate.Service) (*net.TCPConn, error) {
	l, to := h.listener, h.called
	conn, err := gate.Call(h.ctx, l.on, to.TCP, to.key(nil), service)
	switch {
	case err == nil:
		return conn, nil
	case !errors.Is(err, gate.ErrRefused):
		return nil, fmt.Errorf("cannot reach %v: %w", to.TCP, err)
	}
	err = fmt.Errorf("%w: nothing at %v knows its key", ErrAbsent, to.TCP)
	if to.TCP.Addr().IsLoopback() && to.Host != l.address.Host {
		err = fmt.Errorf("%w (if it runs on another host, it must not listen on loopback: check its TUTTI_INTERFACE)", err)
	}
	return nil, err
}
