package plan

import (
	"fmt"
	"iter"
	"slices"
)

// Hierarchical extends a plan among hosts to their ranks. The first rank of each host is its leader.
// Local phases bring the host's inputs to the leader, which reduces them in the order of the ranks,
// and hand out the results. In between the leaders run the given plan, in which a host's block is
// the blocks of all its ranks.
//
// hostOf gives each rank's host, as a rank of between; ranks may be placed in any way, but every host
// needs one. If the collective has a root, its host must be the root of between. An all-to-all cannot
// be extended, since a leader's buffer would not hold its host's inputs.
func Hierarchical(hostOf []int, between Plan, root int) Plan {
	p := Plan{Collective: between.Collective, Ranks: len(hostOf)}
	if p.Collective.hasRoot() {
		p.Root = root
	}
	hosts := ranksByHost(p, hostOf, between)
	for _, channel := range between.Channels {
		p.Channels = append(p.Channels, p.extend(channel, hosts))
	}
	return p
}

// ranksByHost lists each host's ranks in order. It panics unless between can be extended to p.
func ranksByHost(p Plan, hostOf []int, between Plan) [][]int {
	if p.Collective == AllToAll {
		panic("plan: an all-to-all has no hierarchical form")
	}
	hosts := make([][]int, between.Ranks)
	for rank, host := range hostOf {
		if host < 0 || host >= len(hosts) {
			panic(fmt.Sprintf("plan: rank %d is on host %d, but the hosts are 0 to %d", rank, host, len(hosts)-1))
		}
		hosts[host] = append(hosts[host], rank)
	}
	if empty := slices.IndexFunc(hosts, func(ranks []int) bool { return ranks == nil }); empty >= 0 {
		panic(fmt.Sprintf("plan: host %d has no rank", empty))
	}
	if p.Collective.hasRoot() && !slices.Contains(hosts[between.Root], p.Root) {
		panic(fmt.Sprintf("plan: the root, rank %d, is not on the root host %d", p.Root, between.Root))
	}
	return hosts
}

// extend returns the channel among ranks for one among hosts. The leaders keep their hosts'
// positions, and with them the order of operands.
func (p Plan) extend(between Channel, hosts [][]int) Channel {
	c := Channel{Order: make([]int, len(hosts), p.Ranks), Chunks: between.Chunks}
	leaders := amongLeaders{leaders: len(hosts)}
	if p.Collective.inBlocks() {
		c.Chunks, leaders.blocks = p.Ranks, hosts
	}
	starts := make([]int, 0, len(hosts)+1)
	for position, host := range between.Order {
		c.Order[position] = hosts[host][0]
		starts = append(starts, len(c.Order))
		c.Order = append(c.Order, hosts[host][1:]...)
	}
	starts = append(starts, p.Ranks)

	addLocal := func(pattern Pattern, combine bool) {
		if pattern.Steps() > 0 {
			c.Phases = append(c.Phases, Phase{Pattern: pattern, Combine: combine, Local: true})
		}
	}
	addLocal(newToLeaders(c, starts, p.contributes), p.Collective.reduces())
	for _, phase := range between.Phases {
		leaders.Pattern = phase.Pattern
		c.Phases = append(c.Phases, Phase{Pattern: leaders, Combine: phase.Combine})
	}
	addLocal(reversed{newToLeaders(c, starts, p.awaits)}, false)
	return c
}

// contributes reports whether others need a chunk of a rank's input.
func (p Plan) contributes(rank, chunk int) bool {
	switch p.Collective {
	case AllGather, Gather:
		return chunk == rank
	case Broadcast, Scatter:
		return rank == p.Root
	default:
		return true
	}
}

// awaits reports whether a rank needs a chunk from others.
func (p Plan) awaits(rank, chunk int) bool {
	hasIt := !p.Collective.reduces() && p.contributes(rank, chunk)
	return p.Collective == Barrier || p.yields(rank, chunk) && !hasIt
}

// In the one step of toLeaders, the other ranks of a host send some of their chunks to its leader.
type toLeaders struct {
	order  []int
	chunks int
	starts []int // the leader at position p has the followers from starts[p] up to starts[p+1]
	sends  func(rank, chunk int) bool
	steps  int // 0 if nothing is sent
}

func newToLeaders(c Channel, starts []int, sends func(rank, chunk int) bool) toLeaders {
	t := toLeaders{order: c.Order, chunks: c.Chunks, starts: starts, sends: sends}
	for range t.Edges() {
		t.steps = 1
		break
	}
	return t
}

func (t toLeaders) Steps() int { return t.steps }
func (t toLeaders) Depth() int { return t.steps }

func (t toLeaders) transfers(list []Transfer, follower, peer int) []Transfer {
	for chunk := range t.chunks {
		if t.sends(t.order[follower], chunk) {
			list = append(list, Transfer{Peer: peer, Chunk: chunk})
		}
	}
	return list
}

func (t toLeaders) Sends(list []Transfer, _, position int) []Transfer {
	if position < t.starts[0] {
		return list
	}
	next, _ := slices.BinarySearch(t.starts, position+1)
	return t.transfers(list, position, next-1)
}

func (t toLeaders) Receives(list []Transfer, _, position int) []Transfer {
	if position >= t.starts[0] {
		return list
	}
	for follower := t.starts[position]; follower < t.starts[position+1]; follower++ {
		list = t.transfers(list, follower, follower)
	}
	return list
}

func (t toLeaders) Edges() iter.Seq[Edge] { return walkEdges(t, 1, len(t.order)) }

// amongLeaders runs a pattern on the first positions alone.
type amongLeaders struct {
	Pattern
	leaders int
	blocks  [][]int // the chunks that stand for each of the pattern's; nil if they are the same
}

func (a amongLeaders) Sends(list []Transfer, step, position int) []Transfer {
	if position >= a.leaders {
		return list
	}
	return a.widen(list, a.Pattern.Sends(nil, step, position))
}

func (a amongLeaders) Receives(list []Transfer, step, position int) []Transfer {
	if position >= a.leaders {
		return list
	}
	return a.widen(list, a.Pattern.Receives(nil, step, position))
}

func (a amongLeaders) widen(list, transfers []Transfer) []Transfer {
	if a.blocks == nil {
		return append(list, transfers...)
	}
	for _, t := range transfers {
		for _, chunk := range a.blocks[t.Chunk] {
			list = append(list, Transfer{t.Peer, chunk, t.FromInput})
		}
	}
	return list
}

func (a amongLeaders) Edges() iter.Seq[Edge] {
	if a.blocks == nil {
		return a.Pattern.Edges()
	}
	return walkEdges(a, a.Steps(), a.leaders) // with uneven hosts it matters whose blocks an edge carries
}

// walkEdges sums the sends of a pattern that has no formula for its edges.
func walkEdges(p Pattern, steps, positions int) iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		var sends []Transfer
		for from := range positions {
			sends = sends[:0]
			for step := range steps {
				sends = p.Sends(sends, step, from)
			}
			slices.SortFunc(sends, func(a, b Transfer) int { return a.Peer - b.Peer })
			for run := range byPeer(sends) {
				if !yield(Edge{from, run[0].Peer, len(run)}) {
					return
				}
			}
		}
	}
}
