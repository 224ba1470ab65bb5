package tcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/transporttest"
)

func factory(g *gate.Gate, rank, size int) (transport.Network, error) {
	return New(g, rank, size, nil), nil
}

func TestContract(t *testing.T) { transporttest.Contract(t, factory) }

func BenchmarkSpeed(b *testing.B) { transporttest.Benchmark(b, factory) }

func message(payload string) []byte {
	var f frame
	f.encode(&transport.Header{1}, len(payload))
	return append(f[:], payload...)
}

func frameWith(word uint64) []byte {
	return binary.LittleEndian.AppendUint64(make([]byte, headerBytes), word)
}

func TestBadFrameBreaksOnlyItsLink(t *testing.T) {
	for want, bad := range map[string][]byte{
		"not a message":           bytes.Repeat([]byte("GET / HTTP/1.1\r\n"), 8),
		"the limit is":            frameWith(messageMark<<markShift | (maxPayloadBytes + 1)),
		"the middle of a message": message("")[:20],
	} {
		ranks := transporttest.NewWorld(t, factory, 3)
		victim, rogue := ranks[0], ranks[1]
		rogue.Finish(rogue.Post(0, 0, 10))
		s := rogue.Lane.(*lane).links[0].socket
		s.write(bad)
		_ = unix.Shutdown(int(s), unix.SHUT_WR)
		victim.Expect(1, 0, 10)
		if err := victim.AwaitBroken(1); !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "127.0.0.1") {
			t.Errorf("got %q, want the addresses and %q", err, want)
		}
		ranks[2].Finish(ranks[2].Post(0, 1, 10))
		victim.Expect(2, 1, 10)
	}
}

func TestDialTimeout(t *testing.T) {
	var gates [2]*gate.Gate // the second never opens
	for i := range gates {
		var err error
		if gates[i], err = gate.Listen(gate.Interface{Name: "lo", Addr: netip.MustParseAddr("127.0.0.1")}); err != nil {
			t.Fatal(err)
		}
		defer gates[i].Close()
	}
	n := New(gates[0], 0, 2, nil, DialTimeout(20*time.Millisecond))
	defer n.Close(0)
	gates[0].Open(transporttest.Key, 0, []netip.AddrPort{gates[0].Address(), gates[1].Address()}, []int{4, 7})
	if err := n.Start(nil); err != nil {
		t.Fatal(err)
	}
	l := n.Lane(0)
	l.Sleep([]int{1}, false, transporttest.Patience)
	l.Progress()
	if err, ok := errors.AsType[*gate.DialError](l.Broken(1)); !ok || err.Peer != 7 {
		t.Errorf("got %v", l.Broken(1))
	}
}

func TestOneConnectionForEachPair(t *testing.T) {
	for range 20 {
		ranks := transporttest.NewWorld(t, factory, 2)
		var ends [2][2]unix.Sockaddr
		transporttest.Each(ranks, func(rank int, r *transporttest.Rank) {
			r.Finish(r.Post(1-rank, rank, 1))
			r.Expect(1-rank, 1-rank, 1)
			fd := int(r.Lane.(*lane).links[1-rank].socket)
			ends[rank][rank], _ = unix.Getsockname(fd)
			ends[rank][1-rank], _ = unix.Getpeername(fd)
			if algorithm, err := unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION); algorithm != "reno" {
				t.Errorf("loopback uses %q: %v", algorithm, err)
			}
		})
		for i := range 2 {
			if a, b := ends[0][i].(*unix.SockaddrInet4), ends[1][i].(*unix.SockaddrInet4); a.Port != b.Port {
				t.Fatalf("the ranks use different connections, with ports %d and %d", a.Port, b.Port)
			}
		}
	}
}

// parse is what a lane should make of a stream: the payloads of its whole messages.
func parse(stream []byte) (payloads []string) {
	for len(stream) >= frameBytes {
		word, rest := binary.LittleEndian.Uint64(stream[headerBytes:]), stream[frameBytes:]
		nbytes := word ^ messageMark<<markShift
		if nbytes > uint64(len(rest)) {
			break
		}
		payloads, stream = append(payloads, string(rest[:nbytes])), rest[nbytes:]
	}
	return payloads
}

// FuzzStream feeds a lane any bytes, in pieces of any length.
func FuzzStream(f *testing.F) {
	f.Add(bytes.Join([][]byte{message(""), message("abc"), message(strings.Repeat("x", 2*aheadBytes)), message("z")}, nil), uint16(6000))
	f.Add(append(message("abc"), message("truncated")[:frameBytes+2]...), uint16(0))
	f.Add(append(message("abc"), frameWith(1<<63)...), uint16(50))
	f.Fuzz(func(t *testing.T, stream []byte, piece uint16) {
		fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer socket(fds[1]).close()
		k := &link{socket: socket(fds[0]), buffer: make([]byte, aheadBytes)}
		defer func() { k.socket.close() }()
		l := &lane{links: []*link{k}, open: []*link{k}}

		var payloads [][]byte
		var ops []*transport.Op
		for rest := stream; l.Broken(0) == nil; l.Progress() {
			if len(rest) > 0 {
				rest = rest[socket(fds[1]).write(rest[:min(len(rest), 1+int(piece))]):]
			} else {
				_ = unix.Shutdown(fds[1], unix.SHUT_WR)
			}
			header, nbytes := l.Peek(0)
			if nbytes < 0 || nbytes > maxPayloadBytes {
				t.Fatalf("Peek shows %d bytes", nbytes)
			}
			if nbytes > len(stream) {
				break
			}
			if header != nil {
				payloads, ops = append(payloads, make([]byte, nbytes)), append(ops, new(transport.Op))
				l.Receive(0, payloads[len(ops)-1], ops[len(ops)-1])
			}
		}
		var got []string
		for i, op := range ops {
			if op.Done {
				got = append(got, string(payloads[i]))
			}
		}
		if want := parse(stream); !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
