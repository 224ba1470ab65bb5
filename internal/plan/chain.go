package plan

import (
	"iter"
	"slices"
)

// ChainBroadcast streams the root's data along each ring, as the given number of chunks.
// More chunks fill the chain sooner and cost more steps.
func ChainBroadcast(rings [][]int, root, chunks int) Plan {
	return onChains(Broadcast, rings, root, chunks)
}

// ChainReduce streams a running sum along each ring to the root, as the given number of chunks.
func ChainReduce(rings [][]int, root, chunks int) Plan {
	return onChains(Reduce, rings, root, chunks)
}

func onChains(c Collective, rings [][]int, root, chunks int) Plan {
	p := Plan{Collective: c, Ranks: len(rings[0]), Root: root}
	for _, order := range rings {
		first := slices.Index(order, root)
		if c == Reduce {
			first++ // which makes the root the last
		}
		p.Channels = append(p.Channels, Channel{
			Order:  slices.Concat(order[first:], order[:first]),
			Chunks: chunks,
			Phases: []Phase{{Pattern: chain{p.Ranks, chunks}, Combine: c == Reduce}},
		})
	}
	return p
}

// In a chain, chunk k leaves position p for position p+1 in step p+k.
type chain struct{ positions, chunks int }

func (c chain) Steps() int { return c.chunks + c.positions - 2 }
func (c chain) Depth() int { return c.positions - 1 }

func (c chain) sends(step, position int) bool {
	return position >= 0 && position < c.positions-1 && step >= position && step < position+c.chunks
}

func (c chain) Sends(list []Transfer, step, position int) []Transfer {
	if !c.sends(step, position) {
		return list
	}
	return append(list, Transfer{Peer: position + 1, Chunk: step - position})
}

func (c chain) Receives(list []Transfer, step, position int) []Transfer {
	sender := position - 1
	if !c.sends(step, sender) {
		return list
	}
	return append(list, Transfer{Peer: sender, Chunk: step - sender})
}

func (c chain) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for from := range c.positions - 1 {
			if !yield(Edge{from, from + 1, c.chunks}) {
				return
			}
		}
	}
}
