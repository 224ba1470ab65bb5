package gossip

import (
	"bytes"
	"maps"
	"slices"
	"time"
)

// A standing is what is known of a rank's departure. It only rises.
type standing uint8

const (
	present   standing = iota
	refusing           // its gate refused this rank, which has not yet said so
	missing            // an inquiry is on
	presumed           // it found nothing, so the rank counts as closed
	suspected          // an inquiry is on, and if it finds nothing the rank has died
	departed           // it is known how
)

type fate struct {
	standing standing
	reported bool // to OnDeparture
}

type knowledge struct {
	journal     []byte // facts, as frames; it only grows, and ends with this rank's goodbye
	hasNews     bool   // the journal holds something that every rank must hear
	failed      bool   // it holds a report
	fates       map[int]fate
	unreachable map[int]bool
	statements  map[int]frame // each rank's latest
	born        time.Time
}

func (k *knowledge) present(rank int) bool {
	return k.fates[rank].standing == present && !k.unreachable[rank]
}

func (k *knowledge) left(rank int) bool { return k.fates[rank].reported }

// Announce gives a report to every rank that has not heard one. It does not block, but the report
// is on its way over the links that exist, so the process may exit at once.
func (n *Node) Announce(report []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.learn(frame{kind: kindFailure, payload: bytes.Clone(clip(report))})
	for _, p := range n.peers {
		for _, l := range p.links {
			l.push()
		}
	}
}

// hear learns a fact from a link, and spares that link the echo if it can.
func (n *Node) hear(l *link, f frame) {
	upToDate := l.cursor == len(n.journal)
	urgent := n.consider(f)
	if upToDate && f.rank != n.cfg.Rank { // a fact about this rank is answered, not recorded
		l.cursor = len(n.journal)
	}
	if urgent {
		n.spread()
	}
}

func (n *Node) learn(f frame) {
	if n.consider(f) {
		n.spread()
	}
}

func (n *Node) spread() {
	for _, p := range n.peers {
		if len(p.links) > 0 && !n.left(p.rank) {
			n.flush(p.links[len(p.links)-1])
		}
	}
}

func (n *Node) record(f frame) {
	if !n.closing {
		n.journal = f.appendTo(n.journal)
		n.hasNews = n.hasNews || f.kind != kindClosed && f.kind != kindMissing && f.kind != kindPresumed
	}
}

// consider acts on a fact, and reports whether the journal should now be spread.
func (n *Node) consider(f frame) (urgent bool) {
	switch {
	case f.kind == kindFailure:
		return n.considerFailure(f)
	case f.kind == kindStatement:
		return n.considerStatement(f)
	case f.kind == kindUnreachable:
		ranks, cause := f.unreachable(n.size())
		return n.considerUnreachable(f.by, ranks, cause)
	case f.kind == kindMissing || f.kind == kindSuspected:
		return n.considerInquiry(f)
	case f.rank == n.cfg.Rank:
		return false
	case f.kind == kindPresumed:
		return n.considerPresumption(f)
	}
	before := n.fates[f.rank]
	if before.standing == departed {
		return false
	}
	n.record(f)
	n.raise(f.rank, departed)
	if !before.reported || f.kind != kindClosed {
		n.report(f.rank, Departure(f.kind), f.payload)
	}
	return f.kind != kindClosed || before.standing >= missing
}

func (n *Node) considerFailure(f frame) (urgent bool) {
	if n.failed {
		return false
	}
	n.failed = true
	n.record(f)
	if n.cfg.OnFailure != nil {
		n.callBack(func() { n.cfg.OnFailure(f.payload) })
	}
	return true
}

// considerUnreachable takes in that a rank cannot reach others. To those, it is the one out of reach.
func (n *Node) considerUnreachable(by int, ranks []int, cause error) (urgent bool) {
	lost := ranks
	if slices.Contains(ranks, n.cfg.Rank) {
		lost = []int{by}
	}
	before := len(n.unreachable)
	for _, rank := range lost {
		if rank != n.cfg.Rank && n.fates[rank].standing != departed {
			n.unreachable[rank] = true
		}
	}
	if len(n.unreachable) == before {
		return false
	}
	n.record(unreachableFrame(n.size(), by, ranks, cause))
	if all := slices.Sorted(maps.Keys(n.unreachable)); n.cfg.OnUnreachable != nil {
		n.callBack(func() { n.cfg.OnUnreachable(all, cause) })
	}
	for _, rank := range lost {
		n.excuse(rank)
	}
	n.mendRing()
	return true
}

// raise reports whether a rank's standing was lower.
func (n *Node) raise(rank int, to standing) bool {
	f := n.fates[rank]
	if f.standing >= to {
		return false
	}
	n.fates[rank] = fate{to, f.reported}
	for _, a := range n.asks {
		if a.question.kind == kindPoll {
			a.settle(rank)
		}
	}
	if rank == n.successor {
		n.mendRing()
	}
	return true
}

func (n *Node) report(rank int, how Departure, lastWords []byte) {
	n.fates[rank] = fate{n.fates[rank].standing, true}
	if n.cfg.OnDeparture != nil {
		n.callBack(func() { n.cfg.OnDeparture(rank, how, lastWords) })
	}
	n.excuse(rank)
}
