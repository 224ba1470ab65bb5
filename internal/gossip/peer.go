package gossip

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/transport/gate"
)

// redialPause keeps a peer whose links keep breaking from costing a core.
const redialPause = 10 * time.Millisecond

// A peer is a rank with which this one has, or wants, a link.
type peer struct {
	rank    int
	links   []*link // oldest first; frames go on the last
	watched bool
	heard   time.Duration // on the node's clock

	// It has spoken on a link, so it would say goodbye there, and nothing suggests a lost packet.
	owesGoodbye bool

	dialling  bool
	sought    bool          // an outbound dial has begun, and none has succeeded since
	soughtAt  time.Duration // on the node's clock
	dialError error         // the last of those dials'
	lastDial  time.Time
}

func (n *Node) peer(rank int) *peer {
	p := n.peers[rank]
	if p == nil {
		p = &peer{rank: rank}
		n.peers[rank] = p
	}
	return p
}

// unheard reports whether something from p waits for its reader. In a busy process timers overtake
// readers, and no conclusion about p may.
func (p *peer) unheard() bool {
	return slices.ContainsFunc(p.links, func(l *link) bool { return readable(l.conn) })
}

// connect makes sure that there is a link to p, or will be.
func (n *Node) connect(p *peer) {
	if len(p.links) == 0 {
		n.dial(p, outbound, n.clock.dialPatience())
	}
}

// dial tries for a new link for as long as patience, or for ever if that is 0. An outbound dial is
// repeated until it succeeds or p is given up.
func (n *Node) dial(p *peer, from origin, patience time.Duration) {
	if !n.started || !n.present(p.rank) || n.closing && (p.rank != n.successor || !n.needsHeir()) {
		return
	}
	if from == outbound && !p.sought {
		p.sought, p.soughtAt = true, n.clock.now()
	}
	if p.dialling {
		return
	}
	pause := redialPause - time.Since(p.lastDial)
	p.dialling, p.lastDial = true, time.Now()
	n.spawn(func() {
		time.Sleep(pause)
		ctx := n.life
		if patience > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, patience)
			defer cancel()
		}
		conn, err := n.gate.Dial(ctx, p.rank, gate.Gossip)

		n.mu.Lock()
		defer n.mu.Unlock()
		p.dialling = false
		switch {
		case err == nil:
			p.sought, p.dialError, p.heard = false, nil, n.clock.now()
			n.attach(p, conn, from)
		case errors.Is(err, gate.ErrRefused):
			n.refused(p, err)
		case p.sought && !errors.Is(err, net.ErrClosed):
			p.dialError = err
			n.dial(p, outbound, n.clock.dialPatience())
		}
		n.checkParted()
	})
}

// prune ends the links that this rank dialled and no longer needs: one that a later dial replaces,
// and the higher rank's if both dialled at once. The peer has spoken on the link that stays, so it
// will not take the end of the other for a death.
func (n *Node) prune(p *peer) {
	for i, l := range p.links {
		replaced := slices.ContainsFunc(p.links[i+1:], func(m *link) bool { return m.spoke && m.origin != inbound })
		crossed := l.origin == outbound && n.cfg.Rank > p.rank &&
			slices.ContainsFunc(p.links, func(m *link) bool { return m.spoke && m.origin == inbound })
		if l.origin != inbound && (replaced || crossed) {
			n.detach(l)
			reset(l.conn)
			n.prune(p)
			return
		}
	}
}

// broken draws the conclusions from a link that ended with no goodbye.
func (n *Node) broken(l *link, err error) {
	p := l.peer
	finished, retransmitting := howEnded(l.conn)
	n.detach(l)
	reset(l.conn)
	n.cfg.Log.Debug("a gossip link ended", "peer", p.rank, "error", err)
	if retransmitting {
		// A goodbye that the network held up is lost once our retransmission finds its socket closed.
		p.owesGoodbye = false
	}
	switch {
	case finished && l.spoke && !n.closing && !errors.Is(err, errBadFrame):
		// All that it wrote has arrived. A live node ends a link with a goodbye or a reset.
		n.learn(frame{kind: kindDied, rank: p.rank})
	case n.fates[p.rank].standing == present:
		n.connect(p)
	case len(p.links) == 0 && p.owesGoodbye && !n.closing: // its gate is known to be gone
		n.learn(frame{kind: kindSuspected, rank: p.rank, by: n.cfg.Rank})
	}
}
