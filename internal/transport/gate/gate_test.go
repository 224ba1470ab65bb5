package gate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/netnstest"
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

func TestCallersWaitForOpen(t *testing.T) {
	p := newParty(t, 2, loopback4).open(0)
	time.AfterFunc(50*time.Millisecond, func() { p.open(1) })
	p.connects(t, 0, 1, Data)
}

func TestRefusalIsReportedAtOnce(t *testing.T) {
	for name, spoil := range map[string]func(*party){
		"closed":             func(p *party) { p.open(1).gates[1].Close() },
		"closed before Open": func(p *party) { time.AfterFunc(20*time.Millisecond, p.gates[1].Close) },
		"another key":        func(p *party) { p.gates[1].Open(Key{9}, 1, p.addresses, nil) },
		"another rank":       func(p *party) { p.gates[1].Open(testKey, 2, p.addresses, nil) },
		"no such service":    func(p *party) { delete(p.gates[1].handlers, Data); p.open(1) },
	} {
		t.Run(name, func(t *testing.T) {
			p := newParty(t, 3, loopback4).open(0)
			spoil(p)
			ctx := within(t, longWait)
			_, err := p.gates[0].Dial(ctx, 1, Data)
			want := fmt.Sprintf("cannot reach rank 11 at %v from interface lo (127.0.0.1): connection refused", p.addresses[1])
			if !errors.Is(err, ErrRefused) || !strings.HasPrefix(err.Error(), want) || ctx.Err() != nil || len(p.arrivals) > 0 {
				t.Errorf("got %v, and %d connections", err, len(p.arrivals))
			}
		})
	}
}

func TestDialEnds(t *testing.T) {
	p := newParty(t, 3, loopback4).open(0, 2)
	if _, err := p.gates[0].Dial(within(t, 30*time.Millisecond), 1, Data); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, ErrRefused) {
		t.Errorf("at the deadline: %v", err)
	}
	time.AfterFunc(30*time.Millisecond, p.gates[0].Close)
	if _, err := p.gates[0].Dial(t.Context(), 1, Data); !errors.Is(err, net.ErrClosed) {
		t.Errorf("at Close: %v", err)
	}
	p.open(1).connects(t, 2, 1, Data) // and the abandoned calls are not handed over
}

func TestManyCallersAtOnce(t *testing.T) {
	p := newParty(t, 2, loopback4).open(0, 1)
	var wg sync.WaitGroup
	for range 3 * maxStrangers {
		wg.Go(func() {
			if conn, err := p.gates[0].Dial(within(t, longWait), 1, Data); err != nil {
				t.Error(err)
			} else {
				_ = conn.Close()
			}
		})
	}
	wg.Wait()
	for range 3 * maxStrangers {
		p.next(t)
	}
}

func TestDialOutlastsACut(t *testing.T) {
	t.Parallel()
	network := netnstest.New(t, 2)
	var gates [2]*Gate
	for host := range gates {
		var err error
		network.Do(host, func() {
			var on Interface
			if on, err = Choose("", network.Addr6(1-host)); err == nil {
				gates[host], err = Listen(on)
			}
		})
		if err != nil {
			t.Fatal(err)
		}
		defer gates[host].Close()
		gates[host].Handle(Data, func(_ int, conn *net.TCPConn) { _ = conn.Close() })
	}
	for host, g := range gates {
		g.Open(testKey, host, []netip.AddrPort{gates[0].Address(), gates[1].Address()}, nil)
	}
	dial := func(patience time.Duration) (err error) {
		network.Do(0, func() {
			var conn *net.TCPConn
			if conn, err = gates[0].Dial(within(t, patience), 1, Data); err == nil {
				_ = conn.Close()
			}
		})
		return err
	}
	network.Cut(1)
	want := fmt.Sprintf("cannot reach rank 1 at %v from interface eth0 (%v): no response", gates[1].Address(), network.Addr6(0))
	if err := dial(50 * time.Millisecond); fmt.Sprint(err) != want {
		t.Errorf("got %v, not %s", err, want)
	}
	done := make(chan error)
	go func() { done <- dial(longWait) }()
	time.Sleep(3500 * time.Millisecond) // longer than one attempt
	network.Heal()
	if err := <-done; err != nil {
		t.Error(err)
	}
}
