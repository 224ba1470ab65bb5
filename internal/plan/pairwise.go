package plan

import "iter"

// PairwiseAllToAll sends every block straight to the rank that it is for. In each step every rank
// has one receiver and one sender, so an engine that runs few steps at once causes no incast.
func PairwiseAllToAll(ranks int) Plan {
	return oneChannel(AllToAll, ranks, 0, ranks, Phase{Pattern: pairwise{ranks}})
}

// In step s of pairwise, every position sends to the one s+1 ahead. Positions must be ranks.
type pairwise struct{ positions int }

func (p pairwise) Steps() int { return p.positions - 1 }
func (p pairwise) Depth() int { return min(1, p.Steps()) }

func (p pairwise) Sends(list []Transfer, step, position int) []Transfer {
	peer := wrap(position+step+1, p.positions)
	return append(list, Transfer{Peer: peer, Chunk: peer, FromInput: true})
}

func (p pairwise) Receives(list []Transfer, step, position int) []Transfer {
	peer := wrap(position-step-1, p.positions)
	return append(list, Transfer{Peer: peer, Chunk: peer})
}

func (p pairwise) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for from := range p.positions {
			for to := range p.positions {
				if to != from && !yield(Edge{from, to, 1}) {
					return
				}
			}
		}
	}
}
