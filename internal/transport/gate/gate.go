// Package gate makes TCP connections between the ranks of a communicator, and chooses the interface
// for them. Both ends of a connection have proved the communicator's key and their ranks, and agree
// on its service. What then flows is the service's own, neither encrypted nor authenticated.
package gate

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

// A Key is known to the ranks of one communicator and to nobody else.
type Key [32]byte

// A Service says what a connection is for.
type Service uint8

// The services. Lane i of a transport uses Data+i.
const (
	Gossip Service = iota
	Data
)

const (
	// A caller is a stranger until its hello has been checked. Dropping one is harmless, since a rank
	// calls again.
	maxStrangers     = 128
	strangerPatience = 10 * time.Second

	// maxSeen bounds what a long-lived gate remembers. A hello that is replayed later admits nobody.
	maxSeen = 1 << 16

	acceptPause = 20 * time.Millisecond // after running out of descriptors
)

// A Gate is one rank's listener. Once it is open, its methods may be called concurrently.
type Gate struct {
	on       Interface
	listener *net.TCPListener
	patience time.Duration
	life     context.Context // ends at Close
	end      context.CancelFunc
	workers  sync.WaitGroup
	seats    chan struct{} // a token for each stranger

	// Constant after Open.
	handlers  map[Service]func(peer int, conn *net.TCPConn)
	key       Key
	rank      int
	addresses []netip.AddrPort
	global    []int

	answerLimit time.Duration // 0 waits for a rank however long it takes

	mu        sync.Mutex
	strangers []*net.TCPConn // oldest first
	seen      map[nonce]bool // of genuine hellos, so that only ranks can make it grow
}

// Listen makes a gate on a free port. Callers wait in the kernel's queue until Open.
func Listen(on Interface) (*Gate, error) {
	config := net.ListenConfig{KeepAlive: -1} // how long a peer may be silent is not decided here
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", netip.AddrPortFrom(on.Addr, 0).String())
	if err != nil {
		return nil, &fault.JoinError{Problem: fmt.Sprintf("cannot listen on interface %v", on), Remedy: chooseAnother, Err: err}
	}
	g := &Gate{
		on:       on,
		listener: listener.(*net.TCPListener),
		patience: strangerPatience,
		seats:    make(chan struct{}, maxStrangers),
		handlers: map[Service]func(int, *net.TCPConn){},
		seen:     map[nonce]bool{},
	}
	KeepFromChildren(g.listener)
	g.life, g.end = context.WithCancel(context.Background())
	return g, nil
}

// Address returns where peers reach this gate.
func (g *Gate) Address() netip.AddrPort {
	return netip.AddrPortFrom(g.on.Addr, g.listener.Addr().(*net.TCPAddr).AddrPort().Port())
}

// Interface returns what the gate listens on.
func (g *Gate) Interface() Interface { return g.on }

// Handle has f called with each connection to a service, and only if the peer's Dial succeeds. It
// precedes Open. f owns conn and must not block; calls may be concurrent, and none follows Close.
func (g *Gate) Handle(service Service, f func(peer int, conn *net.TCPConn)) {
	g.handlers[service] = f
}

// Open starts to admit callers, and precedes Dial. addresses and global are indexed by rank; global
// names the ranks in errors, and may be nil if they are their own names.
func (g *Gate) Open(key Key, rank int, addresses []netip.AddrPort, global []int) {
	g.key, g.rank, g.addresses, g.global = key, rank, addresses, global
	g.workers.Go(g.accept)
}

// Close refuses further callers and ends all handshakes, those of Dial too. Connections that have
// been handed over stay open. It may be called again, or without Open, but not by a handler.
func (g *Gate) Close() {
	g.end()
	CloseListener(g.listener)
	g.workers.Wait()
}

func (g *Gate) accept() {
	for g.life.Err() == nil {
		conn, err := g.listener.AcceptTCP()
		if err != nil {
			sleep(g.life, acceptPause)
			continue
		}
		KeepFromChildren(conn)
		g.seat(conn)
		g.workers.Go(func() { g.admit(conn) })
	}
}

// seat counts a stranger in. If there is no room the oldest must go, since turning the newest away
// would let silent callers lock the ranks out.
func (g *Gate) seat(conn *net.TCPConn) {
	_ = conn.SetReadDeadline(time.Now().Add(g.patience)) // conn is open
	g.mu.Lock()
	if len(g.strangers) == maxStrangers {
		_ = g.strangers[0].SetReadDeadline(time.Now()) // if it is closed, it is leaving anyway
	}
	g.mu.Unlock()
	g.seats <- struct{}{}
	g.mu.Lock()
	g.strangers = append(g.strangers, conn)
	g.mu.Unlock()
}

func (g *Gate) unseat(conn *net.TCPConn) {
	g.mu.Lock()
	g.strangers = slices.DeleteFunc(g.strangers, func(c *net.TCPConn) bool { return c == conn })
	g.mu.Unlock()
	<-g.seats
}

func (g *Gate) admit(conn *net.TCPConn) {
	keep := context.AfterFunc(g.life, func() { _ = conn.Close() })
	h, ok := g.screen(conn)
	g.unseat(conn)
	ok = ok && g.challenge(conn, h)
	if keep() && ok {
		g.handlers[h.service](int(h.from), conn)
		return
	}
	_ = conn.Close() // nothing of value was written
}

// firstSight reports whether no hello has had this nonce before.
func (g *Gate) firstSight(n nonce) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	first := !g.seen[n]
	if len(g.seen) == maxSeen {
		clear(g.seen)
	}
	g.seen[n] = true
	return first
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
