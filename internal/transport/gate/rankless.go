package gate

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"
)

// Processes that share no job have no ranks. Each has a key of its own, which its callers prove.

// Serve is Open for callers that use Call. Each has at most limit to finish its handshake.
func (g *Gate) Serve(key Key, limit time.Duration) {
	g.answerLimit = limit
	g.Open(key, 0, []netip.AddrPort{g.Address()}, nil)
}

// Call is Dial to a gate that serves. Its error is what the attempts met with.
func Call(ctx context.Context, from Interface, to netip.AddrPort, key Key, service Service) (*net.TCPConn, error) {
	caller := &Gate{on: from, life: context.Background(), key: key, addresses: []netip.AddrPort{to}}
	conn, err := caller.Dial(ctx, 0, service)
	if failure, ok := errors.AsType[*DialError](err); ok {
		return nil, failure.Err
	}
	return conn, err
}

// Prove is the caller's half of the handshake on a connection of any kind. Its error matches
// ErrRefused if the other side lacks the key.
func Prove(conn io.ReadWriter, key Key) error {
	answer, err := greet(conn, &key, hello{nonce: newNonce()})
	if err == nil {
		_, err = conn.Write(answer)
	}
	return err
}

// Check is the other half, and reports whether the caller has the key.
func Check(conn io.ReadWriter, key Key) bool {
	b := make([]byte, helloBytes)
	if _, err := io.ReadFull(conn, b); err != nil {
		return false
	}
	h, ok := decodeHello(b, &key)
	if !ok {
		_, _ = conn.Write(make([]byte, welcomeBytes)) // a courtesy
	}
	return ok && welcome(conn, &key, h)
}
