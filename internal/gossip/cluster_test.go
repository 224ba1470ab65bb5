package gossip

import (
	"crypto/rand"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
)

const longWait = 30 * time.Second

var loopback = gate.Interface{Name: "lo", Addr: netip.MustParseAddr("127.0.0.1")}

// A cluster is ranks in this process, on loopback.
type cluster struct {
	t     testing.TB
	ranks []*member
}

type member struct {
	*Node
	key       gate.Key
	addresses []netip.AddrPort // its own copy

	inCallback atomic.Bool
	stopped    atomic.Bool

	seenMu sync.Mutex
	seen   []string // such as "3 closed bye", "failure boom" and "unreachable [1 2]"
	cause  error
}

func blocks(size, perHost int) []int {
	hostOf := make([]int, size)
	for rank := range hostOf {
		hostOf[rank] = rank / perHost
	}
	return hostOf
}

// newCluster makes ranks, four to a host, whose gates are not yet open.
func newCluster(t testing.TB, size int, timeout time.Duration) *cluster {
	c := &cluster{t: t}
	hostOf := blocks(size, 4)
	var key gate.Key
	_, _ = rand.Read(key[:]) // or a reused port could join two clusters
	var addresses []netip.AddrPort
	for rank := range size {
		g, err := gate.Listen(loopback)
		if err != nil {
			t.Fatal(err)
		}
		m := &member{key: key}
		note := func(cause error, format string, args ...any) {
			if m.inCallback.Swap(true) || m.stopped.Load() {
				t.Errorf("rank %d had a callback during another, or after Close", rank)
			}
			defer m.inCallback.Store(false)
			m.seenMu.Lock()
			defer m.seenMu.Unlock()
			m.seen = append(m.seen, fmt.Sprintf(format, args...))
			if m.cause == nil {
				m.cause = cause
			}
		}
		m.Node = New(g, Config{
			Rank: rank, HostOf: hostOf, Timeout: timeout,
			OnDeparture:   func(rank int, how Departure, words []byte) { note(nil, "%d %v %s", rank, how, words) },
			OnUnreachable: func(ranks []int, cause error) { note(cause, "unreachable %v", ranks) },
			OnFailure:     func(report []byte) { note(nil, "failure %s", report) },
			Answer: func(question []byte) []byte {
				if len(question) == 0 {
					return nil
				}
				return fmt.Appendf(nil, "%s %d", question, rank)
			},
		})
		c.ranks, addresses = append(c.ranks, m), append(addresses, g.Address())
	}
	for _, m := range c.ranks {
		m.addresses = slices.Clone(addresses)
	}
	t.Cleanup(func() { c.each(func(m *member) { m.leave(Closed) }) })
	return c
}

// started returns a cluster whose overlay is complete.
func started(t testing.TB, size int, timeout time.Duration) *cluster {
	c := newCluster(t, size, timeout)
	c.each((*member).start)
	c.settle()
	return c
}

func (m *member) start() {
	m.gate.Open(m.key, m.cfg.Rank, m.addresses, nil)
	m.Start()
}

func (m *member) leave(how Departure) {
	m.Close(how, []byte("bye"))
	m.stopped.Store(true)
	m.gate.Close()
}

// crash does to the sockets what SIGKILL does: it resets those with unread bytes and closes the rest.
func (m *member) crash(unread bool) {
	m.closeOnce.Do(func() {
		m.gate.Close()
		m.mu.Lock()
		m.closing = true
		m.end()
		for _, p := range m.peers {
			for _, l := range p.links {
				if unread {
					reset(l.conn)
				}
				_ = l.conn.Close()
			}
		}
		m.mu.Unlock()
		m.workers.Wait()
	})
	m.stopped.Store(true)
}

func (m *member) events() []string {
	m.seenMu.Lock()
	defer m.seenMu.Unlock()
	return slices.Clone(m.seen)
}

// linked returns the rank at the other end of each link, ascending, and whether all is quiet.
func (m *member) linked() (ranks []int, settled bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	settled = true
	for _, p := range m.peers {
		settled = settled && !p.dialling && len(p.links) < 2
		for _, l := range p.links {
			ranks, settled = append(ranks, p.rank), settled && l.spoke
		}
	}
	slices.Sort(ranks)
	return ranks, settled
}

// each runs f at once for all ranks that have not stopped.
func (c *cluster) each(f func(*member)) {
	var wg sync.WaitGroup
	for _, m := range c.running() {
		wg.Go(func() { f(m) })
	}
	wg.Wait()
}

func (c *cluster) running() []*member {
	return slices.DeleteFunc(slices.Clone(c.ranks), func(m *member) bool { return m.stopped.Load() })
}

func (c *cluster) until(m *member, what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(longWait); !done(); time.Sleep(3 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("rank %d waited in vain for %q, and saw %q", m.cfg.Rank, what, m.events())
		}
	}
}

// settle waits until every rank has one link to each of its neighbours.
func (c *cluster) settle() {
	c.t.Helper()
	for _, m := range c.running() {
		c.until(m, "its links", func() bool {
			ranks, settled := m.linked()
			return settled && !slices.ContainsFunc(m.Neighbours(), func(rank int) bool {
				return !slices.Contains(ranks, rank) || c.ranks[rank].stopped.Load()
			})
		})
	}
}

func (c *cluster) hears(m *member, event string) {
	c.t.Helper()
	c.until(m, event, func() bool { return slices.Contains(m.events(), event) })
}

func (c *cluster) allHear(event string) {
	c.t.Helper()
	for _, m := range c.running() {
		c.hears(m, event)
	}
}
