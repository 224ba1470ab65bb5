package gate

import (
	"context"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	testKey   = Key{1, 2, 3}
	loopback4 = Interface{"lo", netip.MustParseAddr("127.0.0.1")}
)

const longWait = 30 * time.Second

type arrival struct {
	rank, peer int
	service    Service
	conn       *net.TCPConn
}

// A party is gates that are not yet open. Rank i has the global rank 10+i.
type party struct {
	gates     []*Gate
	addresses []netip.AddrPort
	global    []int
	arrivals  chan arrival
}

func newParty(t *testing.T, size int, on Interface) *party {
	t.Helper()
	p := &party{arrivals: make(chan arrival, 1000)}
	for rank := range size {
		g, err := Listen(on)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(g.Close)
		for _, service := range []Service{Gossip, Data} {
			g.Handle(service, func(peer int, conn *net.TCPConn) {
				t.Cleanup(func() { _ = conn.Close() })
				p.arrivals <- arrival{rank, peer, service, conn}
			})
		}
		p.gates, p.addresses, p.global = append(p.gates, g), append(p.addresses, g.Address()), append(p.global, 10+rank)
	}
	return p
}

func (p *party) open(ranks ...int) *party {
	for _, rank := range ranks {
		p.gates[rank].Open(testKey, rank, p.addresses, p.global)
	}
	return p
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func (p *party) next(t *testing.T) arrival {
	t.Helper()
	select {
	case a := <-p.arrivals:
		return a
	case <-time.After(longWait):
		t.Fatal("no connection was handed over")
		return arrival{}
	}
}

// connects checks that a dial works, and that it is the next to be handed over.
func (p *party) connects(t *testing.T, from, to int, service Service) {
	t.Helper()
	conn, err := p.gates[from].Dial(within(t, longWait), to, service)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = conn.Write([]byte("payload"))
	_ = conn.Close()
	a := p.next(t)
	got, err := io.ReadAll(a.conn)
	if a.rank != to || a.peer != from || a.service != service || string(got) != "payload" || err != nil {
		t.Fatalf("rank %d dialled service %d of rank %d, and %+v read %q, %v", from, service, to, a, got, err)
	}
}

func TestDialReachesTheService(t *testing.T) {
	for _, address := range []string{"127.0.0.1", "::1"} {
		t.Run(address, func(t *testing.T) {
			addr := netip.MustParseAddr(address)
			on, err := Choose("", addr)
			if err != nil && addr.Is6() {
				t.Skip(err)
			}
			if err != nil || on != (Interface{"lo", addr}) {
				t.Fatalf("chose %v, %v", on, err)
			}
			p := newParty(t, 3, on).open(0, 1, 2)
			p.connects(t, 0, 2, Gossip)
			p.connects(t, 2, 1, Data)
		})
	}
}
