package gate

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"
)

// call connects to rank 1's gate and sends some bytes.
func (p *party) call(t *testing.T, first []byte) *net.TCPConn {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(p.addresses[1]))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(longWait))
	_, _ = conn.Write(first) // the gate may hang up half-way
	return conn
}

// dropped checks that the gate hangs up, having given nothing away.
func dropped(t *testing.T, what string, conn *net.TCPConn) {
	t.Helper()
	got, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) || len(bytes.Trim(got, "\x00")) > 0 {
		t.Errorf("%s: read %x, %v", what, got, err)
	}
}

func newHello() hello { return hello{service: Data, from: 0, to: 1, nonce: newNonce()} }

func TestStrangersAreDropped(t *testing.T) {
	p := newParty(t, 2, loopback4)
	p.gates[1].patience = 50 * time.Millisecond
	p.open(0, 1)
	for what, first := range map[string][]byte{
		"silent":       nil,
		"truncated":    newHello().encode(&testKey)[:helloBytes-1],
		"stray":        []byte("GET / HTTP/1.1\r\n\r\n"),
		"oversized":    bytes.Repeat([]byte{0xff}, 1<<20),
		"another key":  newHello().encode(&Key{}),
		"no such rank": hello{service: Data, from: 2, to: 1}.encode(&testKey),
	} {
		dropped(t, what, p.call(t, first))
	}
	p.connects(t, 0, 1, Gossip)
}

func TestSilentCallersCannotLockRanksOut(t *testing.T) {
	p := newParty(t, 2, loopback4)
	p.gates[1].patience = time.Hour
	p.open(0, 1)
	var silent []*net.TCPConn
	for range 3 * maxStrangers {
		silent = append(silent, p.call(t, nil))
	}
	p.connects(t, 0, 1, Data)
	for _, conn := range silent[:2*maxStrangers] {
		dropped(t, "beyond the bound", conn)
	}
}

func TestSlowRankGetsIn(t *testing.T) {
	p := newParty(t, 2, loopback4)
	p.gates[1].patience = -time.Second // over before the gate looks
	h := newHello()
	conn := p.call(t, h.encode(&testKey))
	p.open(0, 1)
	welcome := make([]byte, welcomeBytes)
	if _, err := io.ReadFull(conn, welcome); err != nil {
		t.Fatal(err)
	}
	for range 2 * maxStrangers {
		dropped(t, "silent", p.call(t, nil))
	}
	_, _ = conn.Write(h.prove(&testKey, "answer", nonce(welcome)))
	if a := p.next(t); a.peer != 0 {
		t.Errorf("got %+v", a)
	}
}

func TestRecordedHandshakeIsOfNoUse(t *testing.T) {
	p := newParty(t, 2, loopback4).open(0, 1)
	h := newHello()
	conn := p.call(t, nil)
	answer, err := greet(conn, &testKey, h)
	if err != nil {
		t.Fatal(err)
	}
	dropped(t, "replayed hello", p.call(t, append(h.encode(&testKey), answer...)))

	for what, wrong := range map[string]func(hello, []byte) []byte{
		"replayed answer":   func(hello, []byte) []byte { return answer },
		"reflected welcome": func(_ hello, welcome []byte) []byte { return welcome[nonceBytes:] },
		"reflected hello":   func(h hello, _ []byte) []byte { return h.encode(&testKey)[helloBytes-proofBytes:] },
		"another challenge": func(h hello, _ []byte) []byte { return h.prove(&testKey, "answer", nonce{}) },
	} {
		h, welcome := newHello(), make([]byte, welcomeBytes)
		conn := p.call(t, h.encode(&testKey))
		if _, err := io.ReadFull(conn, welcome); err != nil {
			t.Fatal(err)
		}
		_, _ = conn.Write(wrong(h, welcome))
		dropped(t, what, conn)
	}
	p.connects(t, 0, 1, Gossip)
}

func TestCallerChecksTheWelcome(t *testing.T) {
	h, challenge := newHello(), newNonce()
	welcome := func(key Key, change func(*hello)) []byte {
		other := h
		change(&other)
		return append(challenge[:], other.prove(&key, "welcome", challenge)...)
	}
	for what, reply := range map[string][]byte{
		"genuine":         welcome(testKey, func(*hello) {}),
		"another key":     welcome(Key{}, func(*hello) {}),
		"another call":    welcome(testKey, func(h *hello) { h.nonce = newNonce() }),
		"another caller":  welcome(testKey, func(h *hello) { h.from++ }),
		"another callee":  welcome(testKey, func(h *hello) { h.to++ }),
		"another service": welcome(testKey, func(h *hello) { h.service++ }),
		"reflected":       append(make([]byte, nonceBytes), h.encode(&testKey)[helloBytes-proofBytes:]...),
	} {
		var sent bytes.Buffer
		answer, err := greet(struct {
			io.Reader
			io.Writer
		}{bytes.NewReader(reply), &sent}, &testKey, h)
		if (err == nil) != (what == "genuine") || bytes.Contains(append(sent.Bytes(), answer...), testKey[:]) {
			t.Errorf("%s: sent %x, %v", what, sent.Bytes(), err)
		}
	}
}

func TestDialTriesAgainWhenDropped(t *testing.T) {
	p := newParty(t, 2, loopback4).open(0)
	go func() {
		for range 3 {
			if conn, err := p.gates[1].listener.Accept(); err == nil {
				_ = conn.Close()
			}
		}
		p.open(1)
	}()
	p.connects(t, 0, 1, Data)
}

func TestListenNamesTheInterface(t *testing.T) {
	_, err := Listen(Interface{"eth9", netip.MustParseAddr("198.51.100.7")})
	if err == nil || !strings.Contains(err.Error(), "eth9 (198.51.100.7)") {
		t.Errorf("got %v", err)
	}
}

func FuzzDecodeHello(f *testing.F) {
	h := hello{service: Data, from: 3, to: 5, nonce: nonce{1}}
	genuine := h.encode(&testKey)
	f.Add(genuine)
	f.Add(genuine[:helloBytes-1])
	f.Add(append(bytes.Clone(genuine), 0))
	for i := range genuine {
		spoilt := bytes.Clone(genuine)
		spoilt[i] ^= 1
		f.Add(spoilt)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, ok := decodeHello(data, &testKey); ok != bytes.Equal(data, genuine) || ok && got != h {
			t.Errorf("decoded %+v, %v", got, ok)
		}
	})
}
