package gossip

import (
	"sync"
	"time"
)

// partingTime bounds Close's wait for its peers. It allows for a retransmission.
const partingTime = 500 * time.Millisecond

type parting struct {
	closeOnce sync.Once
	closing   bool
	hasHeir   bool          // a rank that was not itself closing has taken over the journal
	greeted   bool          // some peer has answered the goodbye, if only with its own
	parted    chan struct{} // gets a token when nothing is left to wait for
}

// Close says goodbye, after all that this rank has heard or announced. how is Closed or Aborted. It
// waits for its peers for at most half a second, and no callback follows it. Only the first call counts.
func (n *Node) Close(how Departure, lastWords []byte) {
	n.closeOnce.Do(func() {
		n.sayGoodbye(how, lastWords)
		select {
		case <-n.parted:
		case <-time.After(partingTime):
		}
		n.hangUp()
	})
}

// sayGoodbye takes mu itself.
func (n *Node) sayGoodbye(how Departure, lastWords []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	goodbye := frame{kind: kindClosed, rank: n.cfg.Rank, payload: lastWords}
	if how != Closed {
		goodbye.kind = kindAborted
	}
	n.record(goodbye)
	n.closing = true
	for _, p := range n.peers {
		for _, l := range p.links {
			n.flush(l)
		}
	}
	n.checkParted()
}

// needsHeir reports whether Close should go on along the ring to find a rank that listens. News must
// outlive this rank even if all its neighbours are closing too; a mere goodbye is worth less effort.
func (n *Node) needsHeir() bool {
	return n.successor != n.cfg.Rank && !n.hasHeir && (n.hasNews || !n.greeted)
}

func (n *Node) checkParted() {
	if !n.closing || n.needsHeir() {
		return
	}
	for _, p := range n.peers {
		if len(p.links) > 0 && n.present(p.rank) {
			return
		}
	}
	select {
	case n.parted <- struct{}{}:
	default:
	}
}

func (n *Node) hearGoodbye(l *link) {
	n.detach(l)
	if n.closing {
		n.greeted = true
	} else {
		l.backlog = frame{kind: kindFarewell}.appendTo(l.backlog)
	}
	if l.writing || len(l.backlog) > 0 {
		_ = l.conn.SetWriteDeadline(time.Now().Add(partingTime)) // it is open
		n.wakeWriter(l)
		return
	}
	_ = l.conn.Close() // nobody is left to care
}

func (n *Node) hearFarewell(l *link) {
	n.hasHeir, n.greeted = n.closing, n.closing
	n.detach(l)
	reset(l.conn) // all has been read, and this leaves no socket in TIME_WAIT
}

// hangUp takes mu itself. However late the writers are, it gives the goodbye to the kernel.
func (n *Node) hangUp() {
	n.mu.Lock()
	n.end()
	var links []*link
	for _, p := range n.peers {
		links = append(links, p.links...)
	}
	n.mu.Unlock()
	for _, l := range links {
		_ = l.conn.SetDeadline(time.Now()) // it is open
	}
	n.workers.Wait()
	for _, l := range links {
		finish(l.conn, l.backlog)
	}
}
