package gossip

import (
	"cmp"
	"slices"
	"time"
)

// callerPatience is how long a neighbour that should dial is waited for, before it is dialled.
const callerPatience = 2 * time.Second

// A ring puts the ranks in a circle, host after host. Each is linked to those a half, a quarter, an
// eighth... of the circle away in either direction, down to the next one. A host is an arc, so its
// loss leaves the rest connected; and if it has at most half of the ranks, each of them has a
// neighbour elsewhere.
type ring struct {
	order []int32
	place int // this rank's
}

func newRing(hostOf []int, rank int) ring {
	order := make([]int32, len(hostOf))
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(hostOf[a], hostOf[b]) })
	return ring{order, slices.Index(order, int32(rank))}
}

// ahead returns the rank at a distance of -len(order) or more.
func (r ring) ahead(distance int) int {
	return int(r.order[(r.place+distance+len(r.order))%len(r.order)])
}

// neighbours returns the ranks that this one dials, and those that dial it.
func (r ring) neighbours() (callees, callers []int) {
	size := len(r.order)
	for distance := size / 2; distance > 0; distance /= 2 {
		opposite := 2*distance == size // one rank, both ahead and behind
		if !opposite || r.place < distance {
			callees = append(callees, r.ahead(distance))
		}
		if !opposite || r.place >= distance {
			callers = append(callers, r.ahead(-distance))
		}
	}
	return callees, callers
}

func (n *Node) buildOverlay() {
	// Dialled even if it has called, so that every rank's address is tried by somebody.
	if next := n.ring.ahead(1); next != n.cfg.Rank {
		n.dial(n.peer(next), outbound, n.clock.dialPatience())
	}
	n.mendRing()
	for _, p := range n.peers {
		if p.watched {
			n.connect(p)
		}
	}
	callees, callers := n.ring.neighbours()
	for _, rank := range callees {
		n.connect(n.peer(rank))
	}
	n.after(callerPatience, func() {
		for _, rank := range callers {
			n.connect(n.peer(rank))
		}
	})
}

// mendRing links this rank to the next that is present. That alone keeps the ranks connected, and
// each of them watched, however many have left.
func (n *Node) mendRing() {
	if !n.started || n.successor != n.cfg.Rank && n.present(n.successor) {
		return
	}
	for distance := 1; distance < n.size(); distance++ {
		if rank := n.ring.ahead(distance); n.present(rank) {
			n.heed(n.peer(rank))
			n.successor = rank
			n.connect(n.peer(rank))
			return
		}
	}
	n.successor = n.cfg.Rank
}

// precedes reports whether no rank that is present lies between this one and another on the ring.
func (n *Node) precedes(rank int) bool {
	for distance := 1; ; distance++ {
		if next := n.ring.ahead(distance); next == rank || n.present(next) {
			return next == rank
		}
	}
}

// Neighbours returns, ascending, this rank's neighbours in the overlay that it thinks present.
func (n *Node) Neighbours() []int {
	n.mu.Lock()
	defer n.mu.Unlock()
	callees, callers := n.ring.neighbours()
	ranks := slices.Concat(callees, callers, []int{n.successor})
	slices.Sort(ranks)
	return slices.DeleteFunc(slices.Compact(ranks), func(rank int) bool { return rank == n.cfg.Rank || !n.present(rank) })
}
