package plan

import "iter"

// DoublingAllReduce is recursive doubling: pairs of ranks exchange their whole sums, at a distance
// that doubles with each step. Both of a pair reduce the same operands in the same order, so they
// get the same bits. Ranks beyond the largest power of two hand in their input beforehand, and
// are sent the result.
func DoublingAllReduce(ranks int) Plan {
	paired := 1 << floorLog(ranks)
	phases := []Phase{{Pattern: butterfly{positions: paired}, Combine: true}}
	if ranks > paired {
		in := fold{paired, ranks}
		phases = []Phase{{Pattern: in, Combine: true}, phases[0], {Pattern: reversed{in}}}
	}
	return oneChannel(AllReduce, ranks, 0, 1, phases...)
}

// HalvingAllReduce reduce-scatters by recursive halving, and all-gathers by recursive doubling.
// It moves as little as a ring does, in a logarithmic number of steps, for any number of ranks.
func HalvingAllReduce(ranks int) Plan {
	return oneChannel(AllReduce, ranks, 0, ranks, halve(ranks), double(ranks))
}

// HalvingReduceScatter has every rank pass on about half of its unfinished sums in each step.
func HalvingReduceScatter(ranks int) Plan {
	return oneChannel(ReduceScatter, ranks, 0, ranks, halve(ranks))
}

// DoublingAllGather doubles the blocks that every rank has in each step.
func DoublingAllGather(ranks int) Plan {
	return oneChannel(AllGather, ranks, 0, ranks, double(ranks))
}

func halve(ranks int) Phase { return Phase{Pattern: reversed{double(ranks).Pattern}, Combine: true} }

// double pairs the ranks off if they are a power of two. Otherwise it takes the same distances
// around a circle, as Bruck does: folding the surplus ranks in would double the time of long data.
func double(ranks int) Phase {
	if ranks&(ranks-1) == 0 {
		return Phase{Pattern: butterfly{positions: ranks, blocks: true}}
	}
	return Phase{Pattern: circle{positions: ranks, blocks: true}}
}

// In step s of a butterfly, positions that differ in bit s exchange chunk 0, or all the blocks that
// they have so far. Only the first positions take part, a power of two. Positions must be ranks.
type butterfly struct {
	positions int
	blocks    bool
}

func (b butterfly) Steps() int { return floorLog(b.positions) }
func (b butterfly) Depth() int { return b.Steps() }

// held returns the chunks that a position has before a step.
func (b butterfly) held(step, position int) (first, count int) {
	if !b.blocks {
		return 0, 1
	}
	return position >> step << step, 1 << step
}

func (b butterfly) transfers(list []Transfer, step, peer, sender int) []Transfer {
	if sender >= b.positions {
		return list
	}
	first, count := b.held(step, sender)
	return appendChunks(list, peer, first, count, b.positions)
}

func (b butterfly) Sends(list []Transfer, step, position int) []Transfer {
	return b.transfers(list, step, position^1<<step, position)
}

func (b butterfly) Receives(list []Transfer, step, position int) []Transfer {
	peer := position ^ 1<<step
	return b.transfers(list, step, peer, peer)
}

func (b butterfly) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for step := range b.Steps() {
			for from := range b.positions {
				if _, count := b.held(step, from); !yield(Edge{from, from ^ 1<<step, count}) {
					return
				}
			}
		}
	}
}

// In a fold, each position after the first few sends chunk 0 to one of those, and no two to the same.
type fold struct{ few, positions int }

func (fold) Steps() int { return 1 }
func (fold) Depth() int { return 1 }

func (f fold) Sends(list []Transfer, _, position int) []Transfer {
	if position < f.few {
		return list
	}
	return append(list, Transfer{Peer: position - f.few})
}

func (f fold) Receives(list []Transfer, _, position int) []Transfer {
	if position+f.few >= f.positions {
		return list
	}
	return append(list, Transfer{Peer: position + f.few})
}

func (f fold) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for from := f.few; from < f.positions; from++ {
			if !yield(Edge{from, from - f.few, 1}) {
				return
			}
		}
	}
}
