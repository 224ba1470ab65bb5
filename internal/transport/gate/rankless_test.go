package gate

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"
)

func TestServeBoundsOnlyTheHandshake(t *testing.T) {
	const limit = 300 * time.Millisecond
	on, key := Interface{"lo", netip.MustParseAddr("127.0.0.1")}, Key{1}
	g, err := Listen(on)
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	admitted := make(chan *net.TCPConn, 1)
	g.Handle(Data, func(_ int, conn *net.TCPConn) { admitted <- conn })
	g.Serve(key, limit)

	if _, err := Call(t.Context(), on, g.Address(), Key{2}, Data); !errors.Is(err, ErrRefused) {
		t.Errorf("a call with another key gives %v", err)
	}
	caller, err := Call(t.Context(), on, g.Address(), key, Data)
	if err != nil {
		t.Fatal(err)
	}
	called := <-admitted
	defer called.Close() //nolint:errcheck // nothing was written

	stalled, err := net.Dial("tcp", g.Address().String())
	if err != nil {
		t.Fatal(err)
	}
	defer stalled.Close() //nolint:errcheck // the gate has
	_ = stalled.SetDeadline(time.Now().Add(10 * time.Second))
	if _, err := greet(stalled, &key, hello{service: Data, nonce: newNonce()}); err != nil {
		t.Fatal(err)
	}
	for _, conn := range []net.Conn{stalled, called} { // by the second, the limit has passed
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("got %v, want the other side's closing", err)
		}
		_ = caller.Close()
	}
}
