// Package gossip tells the ranks of a communicator that spans hosts who has left, who cannot be
// reached and what has failed, and lets them question each other. It carries no data and has never
// heard of a collective.
//
// Ranks are linked in an overlay of logarithmic degree. What a rank learns goes in its journal, and
// each link has a cursor into that journal: news is sent at once, and ordinary closes go along with
// whatever is sent next. A new link starts at the beginning, so nothing is lost by being early.
//
// A rank has died if a link to it ends with no goodbye. Silence proves nothing until the timeout.
package gossip

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
)

// A Departure says how a rank left.
type Departure uint8

// The ways to leave.
const (
	Closed Departure = iota + 1
	Aborted
	Died
)

func (d Departure) String() string {
	return map[Departure]string{Closed: "closed", Aborted: "aborted", Died: "died"}[d]
}

// MaxBytes is the length at which a report, last words, a question or an answer is cut off.
const MaxBytes = 256 << 10

// A Config describes one rank. Any callback may be nil. Callbacks come one at a time, must return
// promptly and must not call Close, Ask or AskAll. They must not change the slices that they are given.
type Config struct {
	Rank    int
	HostOf  []int         // by rank
	Timeout time.Duration // how long a rank may be silent; 0 is for ever
	Log     *slog.Logger

	// OnDeparture hears of every death and abort, and of the closes of at least the neighbours and
	// the watched ranks. A rank that is gone, nobody knows how, counts as Closed with no last words;
	// only then may a second call follow, to say that it died or aborted.
	OnDeparture func(rank int, how Departure, lastWords []byte)
	// OnUnreachable gets all the unreachable ranks, ascending, whenever there are more. They never
	// include this one. The cause is a failed dial, or nil for mere silence.
	OnUnreachable func(ranks []int, cause error)
	// OnFailure gets the first report that this rank hears or announces.
	OnFailure func(report []byte)
	// Answer may be asked the same question more than once.
	Answer func(question []byte) []byte
}

// A Node is one rank's part in the gossip. Its methods may be called concurrently.
type Node struct {
	cfg     Config
	gate    *gate.Gate
	ring    ring
	life    context.Context // ends late in Close
	end     context.CancelFunc
	workers sync.WaitGroup // grows only under mu, and only while life lasts

	mu        sync.Mutex // guards all else, peers and links included; never held while waiting
	started   bool
	peers     map[int]*peer
	successor int // the next rank on the ring that is thought present; this one if there is none
	callbacks []func()
	calling   bool // a worker is making the callbacks
	knowledge
	questions
	vigil
	parting
}

// New makes a node. It precedes g.Open, and the node must be closed before g is.
func New(g *gate.Gate, cfg Config) *Node {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	n := &Node{
		cfg:       cfg,
		gate:      g,
		ring:      newRing(cfg.HostOf, cfg.Rank),
		peers:     map[int]*peer{},
		successor: cfg.Rank,
		knowledge: knowledge{fates: map[int]fate{}, unreachable: map[int]bool{}, born: time.Now()},
		questions: questions{asks: map[uint32]*ask{}, routes: map[int]route{}},
		vigil:     vigil{clock: clock{step: cfg.Timeout / stepsPerTimeout, ticked: time.Now()}},
		parting:   parting{parted: make(chan struct{}, 1)},
	}
	n.life, n.end = context.WithCancel(context.Background())
	g.Handle(gate.Gossip, func(rank int, conn *net.TCPConn) {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.attach(n.peer(rank), conn, inbound)
	})
	return n
}

// Start follows the gate's Open. It builds the overlay in the background.
func (n *Node) Start() {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.started || n.closing {
		return
	}
	n.started = true
	n.buildOverlay()
	if n.clock.step > 0 {
		n.spawn(n.keepVigil)
	}
}

// Watch makes sure that this rank hears of another's departure or silence, whatever the state of the
// overlay. It takes a connection, unless there is one. It does not block.
func (n *Node) Watch(rank int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.watch(rank)
}

func (n *Node) watch(rank int) {
	if rank == n.cfg.Rank {
		return
	}
	if p := n.peer(rank); !p.watched {
		n.heed(p)
		p.watched = true
		n.connect(p)
	}
}

func (n *Node) size() int { return len(n.cfg.HostOf) }

// Unless they say otherwise, the unexported methods of a Node need mu held.

func (n *Node) spawn(f func()) {
	if n.life.Err() == nil {
		n.workers.Go(f)
	}
}

// after runs f with mu held, unless the node begins to close first.
func (n *Node) after(d time.Duration, f func()) {
	n.spawn(func() {
		select {
		case <-n.life.Done():
		case <-time.After(d):
			n.mu.Lock()
			defer n.mu.Unlock()
			if !n.closing {
				f()
			}
		}
	})
}

// callBack queues f, to be run in order and without mu.
func (n *Node) callBack(f func()) {
	if n.closing {
		return
	}
	n.callbacks = append(n.callbacks, f)
	if n.calling {
		return
	}
	n.calling = true
	n.spawn(func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		for len(n.callbacks) > 0 && !n.closing {
			batch := n.callbacks
			n.callbacks = nil
			n.mu.Unlock()
			for _, f := range batch {
				f()
			}
			n.mu.Lock()
		}
		n.calling = false
	})
}
