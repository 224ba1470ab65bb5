package gate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// ErrRefused matches the error of a Dial that reached the peer's address and did not find its gate:
// nothing listens there, or something else does. The peer has left, unless the address is wrong.
var ErrRefused = errors.New("connection refused")

var (
	errStranger   = fmt.Errorf("%w: what listens there does not know this communicator's key, that rank or the service", ErrRefused)
	errNoResponse = errors.New("no response")
	errNoWelcome  = errors.New("connected, but not greeted")
)

const (
	firstPause = 5 * time.Millisecond
	lastPause  = 250 * time.Millisecond
)

// A DialError reports that a peer could not be reached.
type DialError struct {
	Peer    int // global
	Address netip.AddrPort
	From    Interface
	Err     error // what the attempts met with
	Ended   error // why there were no more, unless Err says so: the context's error, or net.ErrClosed
}

func (e *DialError) Error() string {
	return fmt.Sprintf("cannot reach rank %d at %v from interface %v: %v", e.Peer, e.Address, e.From, e.Err)
}

func (e *DialError) Unwrap() []error {
	if e.Ended == nil {
		return []error{e.Err}
	}
	return []error{e.Err, e.Ended}
}

// Dial connects to a service of a peer. It tries until ctx ends or this gate closes, except that it
// returns ErrRefused at once. Its errors are of type *DialError. The connection has TCP_NODELAY set,
// and neither a deadline nor keep-alive probes.
func (g *Gate) Dial(ctx context.Context, peer int, service Service) (*net.TCPConn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.life, cancel)()

	failure := &DialError{Peer: peer, Address: g.addresses[peer], From: g.on, Err: errNoResponse}
	if g.global != nil {
		failure.Peer = g.global[peer]
	}
	for pause := firstPause; ctx.Err() == nil && g.life.Err() == nil; pause = min(2*pause, lastPause) {
		conn, err := g.attempt(ctx, peer, service)
		if err == nil {
			return conn, nil
		}
		if !errors.Is(err, errNoResponse) { // anything else says more
			failure.Err = err
		}
		if errors.Is(err, ErrRefused) {
			return nil, failure
		}
		sleep(ctx, pause)
	}
	if failure.Ended = ctx.Err(); g.life.Err() != nil {
		failure.Ended = net.ErrClosed
	}
	return nil, failure
}

func (g *Gate) attempt(ctx context.Context, peer int, service Service) (*net.TCPConn, error) {
	conn, err := g.connect(ctx, g.addresses[peer])
	if err != nil {
		return nil, err
	}
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	answer, err := greet(conn, &g.key, hello{service: service, from: uint32(g.rank), to: uint32(peer), nonce: newNonce()})
	// The answer goes only when ctx can no longer close conn, so the peer gets no connection that
	// Dial does not return. It fits the socket's buffer.
	if kept := keep(); kept && err == nil {
		if _, err = conn.Write(answer); err == nil {
			return conn, nil
		}
	}
	_ = conn.Close() // nothing of value was written
	if errors.Is(err, ErrRefused) {
		return nil, err
	}
	return nil, errNoWelcome
}

func (g *Gate) connect(ctx context.Context, to netip.AddrPort) (*net.TCPConn, error) {
	if to.Addr().IsLinkLocalUnicast() { // the peer's zone names an interface of its own host
		to = netip.AddrPortFrom(to.Addr().WithZone(g.on.Name), to.Port())
	}
	dialer := net.Dialer{KeepAlive: -1, Control: limitSYNs}
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, to)
	var errno syscall.Errno
	switch {
	case err == nil:
		KeepFromChildren(conn)
		return conn, nil
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil, ErrRefused
	case errors.As(err, &errno) && errno != syscall.ETIMEDOUT:
		return nil, errno
	case ctx.Err() != nil, os.IsTimeout(err):
		return nil, errNoResponse
	}
	return nil, err
}
