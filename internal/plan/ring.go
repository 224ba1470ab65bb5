package plan

import "iter"

// Rings returns the orders of the channels of a ring, given the host of each rank. Every ring
// visits the hosts in turn, so it enters and leaves each once. Ring c starts at each host's c-th
// rank, which spreads the traffic between hosts over all their network ports. There are as many
// rings as the smallest host has ranks, but at most limit.
func Rings(hostOf []int, limit int) [][]int {
	var hosts [][]int
	index := map[int]int{}
	for rank, host := range hostOf {
		i, seen := index[host]
		if !seen {
			i, index[host] = len(hosts), len(hosts)
			hosts = append(hosts, nil)
		}
		hosts[i] = append(hosts[i], rank)
	}
	for _, ranks := range hosts {
		limit = min(limit, len(ranks))
	}
	rings := make([][]int, max(limit, 1))
	for c := range rings {
		rings[c] = make([]int, 0, len(hostOf))
		for _, ranks := range hosts {
			rings[c] = append(append(rings[c], ranks[c:]...), ranks[:c]...)
		}
	}
	return rings
}

// RingAllReduce reduce-scatters and then all-gathers, with a channel for each ring.
// Each chunk is summed once, so all ranks get the same bits.
func RingAllReduce(rings [][]int) Plan {
	return onRings(AllReduce, rings, func(order []int) []Phase { return []Phase{scatter(order), gather(order)} })
}

// RingAllGather passes every rank's chunk once around each ring.
func RingAllGather(rings [][]int) Plan {
	return onRings(AllGather, rings, func(order []int) []Phase { return []Phase{gather(order)} })
}

// RingReduceScatter passes a running sum of every chunk around each ring, ending at its owner.
func RingReduceScatter(rings [][]int) Plan {
	return onRings(ReduceScatter, rings, func(order []int) []Phase { return []Phase{scatter(order)} })
}

func onRings(c Collective, rings [][]int, phases func(order []int) []Phase) Plan {
	p := Plan{Collective: c, Ranks: len(rings[0])}
	for _, order := range rings {
		p.Channels = append(p.Channels, Channel{Order: order, Chunks: p.Ranks, Phases: phases(order)})
	}
	return p
}

func scatter(order []int) Phase { return Phase{Pattern: ring{order, 1}, Combine: true} }
func gather(order []int) Phase  { return Phase{Pattern: ring{order, 0}} }

// In a ring, every position sends its successor the chunk that it received in the step before.
type ring struct {
	order []int
	lag   int // a position starts with the chunk of the rank this far behind it
}

func (r ring) Steps() int { return len(r.order) - 1 }
func (r ring) Depth() int { return r.Steps() }

func (r ring) chunkSent(step, position int) int {
	return r.order[wrap(position-step-r.lag, len(r.order))]
}

func (r ring) Sends(list []Transfer, step, position int) []Transfer {
	return append(list, Transfer{Peer: wrap(position+1, len(r.order)), Chunk: r.chunkSent(step, position)})
}

func (r ring) Receives(list []Transfer, step, position int) []Transfer {
	return append(list, Transfer{Peer: wrap(position-1, len(r.order)), Chunk: r.chunkSent(step, position-1)})
}

func (r ring) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		n := len(r.order)
		for from := range n {
			if n == 1 || !yield(Edge{from, (from + 1) % n, n - 1}) {
				return
			}
		}
	}
}
