package deadlock

import (
	"slices"

	"github.com/tutti/tutti/internal/call"
)

// A node is something of a rank's that may be stuck.
type node struct {
	rank int
	kind nodeKind
	id   uint64
}

type nodeKind uint8

const (
	program  nodeKind = iota // it makes no further call
	thread                   // the waiter id never returns
	stream                   // the stream id never moves
	finish                   // Calls[id] never finishes
	pairing                  // its peers never make theirs
	nobodyTo                 // no rank ever sends to the receive from any rank that is Calls[id]
)

// A need is what a node waits for. It is stuck if any of those is or, with all, only if all are.
// Without any it is free.
type need struct {
	nodes []node
	all   bool
}

// A graph holds what can be reached from some nodes. It fetches reports as it comes to their ranks.
type graph struct {
	fetch   func(ranks []int) map[int]*Report
	reports map[int]*Report // nil for a rank that has none
	needs   map[node]need
}

func newGraph(own *Report, fetch func(ranks []int) map[int]*Report) *graph {
	return &graph{fetch: fetch, reports: map[int]*Report{own.Rank: own}, needs: map[node]need{}}
}

func (g *graph) load(ranks ...int) {
	unknown := slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool { _, known := g.reports[rank]; return known })
	if len(unknown) > 0 {
		fetched := g.fetch(unknown)
		for _, rank := range unknown {
			g.reports[rank] = fetched[rank]
		}
	}
}

// roots returns a rank's calls that it must look into. Of the ranks that wait in one collective, only
// those next to an absent one do, or all would ask all whenever one is slow.
func (g *graph) roots(r *Report) (roots []node) {
	for i, c := range r.Calls {
		if c.Waiter == 0 && !c.Reached {
			continue
		}
		if group := r.Groups[c.Group]; !c.Signature.Kind.IsTransfer() {
			size := len(group.Members)
			before := group.Members[(slices.Index(group.Members, r.Rank)+size-1)%size]
			if g.load(before); g.reports[before] != nil {
				if theirs := g.reports[before].collective(group.Name, c.Seq); theirs != nil && (theirs.Reached || (theirs.Waiter != 0 && !theirs.behind())) {
					continue
				}
			}
		}
		roots = append(roots, node{r.Rank, finish, uint64(i)})
	}
	return roots
}

func (g *graph) explore(pending []node) {
	for pending = slices.Clone(pending); len(pending) > 0; pending = pending[1:] {
		if _, seen := g.needs[pending[0]]; !seen {
			n := g.needOf(pending[0])
			g.needs[pending[0]], pending = n, append(pending, n.nodes...)
		}
	}
}

func (g *graph) needOf(of node) (n need) {
	r := g.reports[of.rank]
	add := func(kind nodeKind, id uint64) { n.nodes = append(n.nodes, node{of.rank, kind, id}) }
	switch of.kind {
	case program:
		for _, waiter := range r.waiters() {
			add(thread, uint64(waiter))
		}
		n.all = true
	case thread:
		for i, c := range r.Calls {
			if uint64(c.Waiter) == of.id && c.UntilMade {
				add(pairing, uint64(i))
			} else if uint64(c.Waiter) == of.id {
				add(finish, uint64(i))
			}
		}
	case stream:
		for i, c := range r.Calls {
			if c.Stream == of.id && c.Reached {
				add(finish, uint64(i))
			}
		}
	case nobodyTo:
		return g.senders(r, &r.Calls[of.id])
	default:
		return g.needOfCall(r, of)
	}
	return n
}

func (g *graph) needOfCall(r *Report, of node) (n need) {
	c := &r.Calls[of.id]
	switch s := c.Signature; {
	case of.kind == finish && c.behind():
		n.nodes = []node{{r.Rank, stream, c.Stream}}
	case s.Kind == call.GetSignal && s.Memory == call.Host && c.Unanswered:
		peer := r.Groups[c.Group].Members[s.Root]
		if g.load(peer); g.reports[peer] != nil {
			n.nodes = []node{{peer, program, 0}}
		}
	case s.Kind.IsOneSided() || s.Kind == call.Custom: // which need not involve every rank
	case !s.Kind.IsTransfer():
		n.nodes = g.absentees(r, c, of.kind == finish)
	case s.Root == call.AnyRank:
		n.nodes = []node{{r.Rank, nobodyTo, of.id}}
	default:
		return g.partner(r, c, r.Groups[c.Group].Members[s.Root], of.kind == finish)
	}
	return n
}

// absentees returns what keeps other ranks from making a collective or, with streams, from reaching it.
func (g *graph) absentees(r *Report, c *Call, streams bool) (nodes []node) {
	group := &r.Groups[c.Group]
	g.load(group.Members...)
	for _, rank := range group.Members {
		peer := g.reports[rank]
		if rank == r.Rank || peer == nil || peer.group(group.Name) == nil {
			continue
		}
		if peer.group(group.Name).Collectives < c.Seq {
			nodes = append(nodes, node{rank, program, 0})
		} else if theirs := peer.collective(group.Name, c.Seq); streams && theirs != nil && theirs.behind() {
			nodes = append(nodes, node{rank, stream, theirs.Stream})
		}
	}
	return nodes
}

// partner returns what keeps one rank from doing the other half of a transfer.
func (g *graph) partner(r *Report, c *Call, rank int, streams bool) (n need) {
	g.load(rank)
	group, peer, kind := &r.Groups[c.Group], g.reports[rank], c.Signature.Kind
	if peer == nil || peer.group(group.Name) == nil {
		return need{}
	}
	if c.Lane != 0 && peer.group(group.Name).link(c.Lane, r.Rank).Sent != group.link(c.Lane, rank).Taken {
		return need{}
	}
	halves := peer.transfers(group.Name, kind.Opposite(), r.Rank, c.Tag)
	if len(halves) == 0 && c.Unanswered {
		return need{nodes: []node{{rank, program, 0}}}
	}
	// Which half belongs to this call is not known, so all must be stuck, and so must any yet to come.
	for _, half := range halves {
		if !streams || !half.behind() || (c.Lane != 0 && !c.Unanswered) {
			return need{}
		}
		n.nodes = append(n.nodes, node{rank, stream, half.Stream})
	}
	if len(halves) > 0 && len(halves) < len(r.transfers(group.Name, kind, rank, c.Tag)) {
		n.nodes = append(n.nodes, node{rank, program, 0})
	}
	n.all = true
	return n
}

// senders returns what keeps every rank, this one last, from sending to a receive from any rank.
func (g *graph) senders(r *Report, c *Call) need {
	members := r.Groups[c.Group].Members
	g.load(members...)
	n := need{all: true}
	for _, rank := range append(slices.DeleteFunc(slices.Clone(members), func(rank int) bool { return rank == r.Rank }), r.Rank) {
		one := g.partner(r, c, rank, false)
		if len(one.nodes) == 0 {
			return need{}
		}
		n.nodes = append(n.nodes, one.nodes...)
	}
	return n
}

// stuck returns the largest set of nodes that keep each other stuck, leaving out those that are free.
func (g *graph) stuck(free func(node) bool) map[node]bool {
	stuck, holders, dependants := map[node]bool{}, map[node]int{}, map[node][]node{}
	var freed []node
	for of, n := range g.needs {
		if holders[of] = len(n.nodes); len(n.nodes) == 0 || free(of) {
			freed = append(freed, of)
		} else {
			stuck[of] = true
		}
		for _, needed := range n.nodes {
			dependants[needed] = append(dependants[needed], of)
		}
	}
	for ; len(freed) > 0; freed = freed[1:] {
		for _, of := range dependants[freed[0]] {
			if holders[of]--; stuck[of] && (holders[of] == 0 || g.needs[of].all) {
				delete(stuck, of)
				freed = append(freed, of)
			}
		}
	}
	return stuck
}

// doubt says why a node that looks stuck may not be.
func (g *graph) doubt(of node) string {
	switch r := g.reports[of.rank]; {
	case of.kind == program && !r.Examined:
		return "it has not said whether it has other threads"
	case of.kind == program:
		return r.Doubt
	case of.kind == thread && slices.ContainsFunc(r.Calls, func(c Call) bool { return uint64(c.Waiter) == of.id && c.Expires }):
		return "its wait has a context of its own, which may end it"
	}
	return ""
}

// cycle returns a loop of stuck nodes that one of the roots leads to, or nil.
func (g *graph) cycle(roots []node, stuck map[node]bool) []node {
	isStuck := func(of node) bool { return stuck[of] }
	var path []node
	place := map[node]int{}
	for next := roots; ; next = g.needs[path[len(path)-1]].nodes {
		i := slices.IndexFunc(next, isStuck)
		if i < 0 { // only among the roots, since a stuck node needs another
			return nil
		}
		if start, seen := place[next[i]]; seen {
			return path[start:]
		}
		place[next[i]], path = len(path), append(path, next[i])
	}
}
