// Package tcp is the transport that works everywhere: one connection for each pair of ranks and lane,
// made through the gate when it is first needed.
//
// Goroutines make the connections, and then hand them to the lane as bare descriptors that do not
// block. Go's poller never sees the data: waking through it takes several times as long as a
// small message does.
package tcp

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
)

type network struct {
	gate        *gate.Gate
	rank        int
	log         *slog.Logger
	dialTimeout time.Duration
	lanes       [transport.NumLanes]lane

	ctx        context.Context // ends at Close
	mu         sync.Mutex      // keeps a connector from starting while Close waits for them
	stop       context.CancelFunc
	connectors sync.WaitGroup
}

// An Option changes a network.
type Option func(*network)

// DialTimeout breaks a link whose peer cannot be reached for so long. Without it, or with 0, only a
// refusal ends a dial.
func DialTimeout(d time.Duration) Option { return func(n *network) { n.dialTimeout = d } }

// New returns a rank's end of the network. It must precede g.Open; the caller closes g after the
// network. log may be nil.
func New(g *gate.Gate, rank, size int, log *slog.Logger, options ...Option) transport.Network {
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	n := &network{gate: g, rank: rank, log: log}
	for _, option := range options {
		option(n)
	}
	n.ctx, n.stop = context.WithCancel(context.Background())
	for i := range n.lanes {
		l := &n.lanes[i]
		l.links = make([]*link, size)
		l.connector = connector{network: n, service: gate.Data + gate.Service(i), alarm: &l.alarm, claims: map[int]bool{}}
		g.Handle(l.connector.service, func(peer int, conn *net.TCPConn) {
			if !n.spawn(func() { l.connector.settle(peer, conn) }) {
				_ = conn.Close()
			}
		})
	}
	return n
}

func (n *network) Name() string                  { return "tcp" }
func (n *network) Address() []byte               { return nil }
func (n *network) Lane(index int) transport.Lane { return &n.lanes[index] }

func (n *network) Start([][]byte) error {
	for i := range n.lanes {
		if err := n.lanes[i].alarm.Open(); err != nil {
			return &fault.JoinError{Problem: "cannot start the TCP transport", Err: err, Remedy: "raise the limit on open files (ulimit -n)"}
		}
	}
	return nil
}

// spawn runs f in a goroutine that Close waits for, unless Close has begun.
func (n *network) spawn(f func()) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	n.connectors.Go(f)
	return true
}

func (n *network) Close(linger time.Duration) {
	n.mu.Lock()
	n.stop()
	n.mu.Unlock()
	n.connectors.Wait()
	var sockets []socket
	for i := range n.lanes {
		l := &n.lanes[i]
		l.Abandon()
		l.adopt()
		for _, k := range l.open {
			sockets = append(sockets, k.socket)
		}
		l.open = nil
		l.alarm.Close()
	}
	closeGently(sockets, linger)
}
