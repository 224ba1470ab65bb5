package plan

import "iter"

// DirectGather has every rank send its block straight to the root, in one step.
func DirectGather(ranks, root int) Plan {
	return oneChannel(Gather, ranks, root, ranks, Phase{Pattern: star{ranks, root}})
}

// DirectScatter has the root send every block straight to its rank, in one step.
func DirectScatter(ranks, root int) Plan {
	return oneChannel(Scatter, ranks, root, ranks, Phase{Pattern: reversed{star{ranks, root}}})
}

// In a star, every other position sends its block to position 0.
type star struct {
	positions int
	root      int // the rank at position 0
}

func (s star) Steps() int { return min(1, s.positions-1) }
func (s star) Depth() int { return s.Steps() }

func (s star) block(position int) int { return (s.root + position) % s.positions }

func (s star) Sends(list []Transfer, _, position int) []Transfer {
	if position == 0 {
		return list
	}
	return append(list, Transfer{Peer: 0, Chunk: s.block(position)})
}

func (s star) Receives(list []Transfer, _, position int) []Transfer {
	if position != 0 {
		return list
	}
	for peer := 1; peer < s.positions; peer++ {
		list = append(list, Transfer{Peer: peer, Chunk: s.block(peer)})
	}
	return list
}

func (s star) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for from := 1; from < s.positions; from++ {
			if !yield(Edge{from, 0, 1}) {
				return
			}
		}
	}
}
