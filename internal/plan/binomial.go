package plan

import (
	"iter"
	"math/bits"
)

// BinomialBroadcast doubles the ranks that have the root's data in each step.
func BinomialBroadcast(ranks, root int) Plan {
	return oneChannel(Broadcast, ranks, root, 1, Phase{Pattern: reversed{binomial{positions: ranks}}})
}

// BinomialReduce halves the ranks that hold partial sums in each step.
func BinomialReduce(ranks, root int) Plan {
	return oneChannel(Reduce, ranks, root, 1, Phase{Pattern: binomial{positions: ranks}, Combine: true})
}

// BinomialGather collects blocks up a binomial tree. A rank on the way holds up to half of them.
func BinomialGather(ranks, root int) Plan {
	return oneChannel(Gather, ranks, root, ranks, Phase{Pattern: binomial{ranks, root, true}})
}

// BinomialScatter hands blocks down a binomial tree. A rank on the way holds up to half of them.
func BinomialScatter(ranks, root int) Plan {
	return oneChannel(Scatter, ranks, root, ranks, Phase{Pattern: reversed{binomial{ranks, root, true}}})
}

// In step s of binomial, each position whose lowest set bit is s sends to the one without that bit:
// chunk 0, or the blocks of its subtree, which is itself and the 2^s-1 positions after it.
type binomial struct {
	positions int
	root      int // the rank at position 0, if there are blocks
	blocks    bool
}

func (b binomial) Steps() int { return ceilLog(b.positions) }
func (b binomial) Depth() int { return floorLog(b.positions) }

// sent returns the chunks that a position sends in a step, which may be none.
func (b binomial) sent(step, position int) (first, count int) {
	switch {
	case position >= b.positions || bits.TrailingZeros(uint(position)) != step:
		return 0, 0
	case b.blocks:
		return b.root + position, min(1<<step, b.positions-position)
	default:
		return 0, 1
	}
}

func (b binomial) Sends(list []Transfer, step, position int) []Transfer {
	first, count := b.sent(step, position)
	return appendChunks(list, position-1<<step, first, count, b.positions)
}

func (b binomial) Receives(list []Transfer, step, position int) []Transfer {
	child := position + 1<<step
	first, count := b.sent(step, child)
	return appendChunks(list, child, first, count, b.positions)
}

func (b binomial) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for from := 1; from < b.positions; from++ {
			step := bits.TrailingZeros(uint(from))
			if _, count := b.sent(step, from); !yield(Edge{from, from - 1<<step, count}) {
				return
			}
		}
	}
}
