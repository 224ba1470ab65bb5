// Package plan describes collective algorithms as data, for an engine to execute and for the
// simulator to time. It does no I/O and reads no clock. Equal inputs give equal plans, so ranks
// agree without talking and floating-point sums keep one order from run to run.
//
// A plan splits the data evenly among channels, which run independently. A channel cuts its share
// into chunks and moves them in phases, each a number of steps. In a step a rank posts all its
// sends and receives, then waits for them; sends carry what a chunk held before the step.
//
// Steps are computed on demand by a Pattern, so a plan takes memory in proportion to its ranks,
// not to its transfers. A new algorithm is a new Pattern, or a new sequence of phases, and
// Check proves it correct.
//
// An engine asks Choose for an algorithm and Build for its plan, and runs its own rank's Schedule.
package plan

import (
	"iter"
	"math/bits"
)

// A Plan is an algorithm for one collective on a fixed number of ranks. It is never modified.
//
// Each rank works in a buffer that starts as a copy of its input. Where a collective deals in
// one block per rank, chunk r is rank r's block: all-gather and gather need no other chunk of r's
// input, and reduce-scatter and scatter leave no other chunk of r's buffer meaningful.
// A barrier has one chunk, which is empty.
type Plan struct {
	Collective Collective
	Ranks      int
	Root       int // of a broadcast, reduce, gather or scatter
	Channels   []Channel
}

// A Collective is the result that a plan promises.
type Collective uint8

// The collectives.
const (
	AllReduce Collective = iota
	AllGather
	ReduceScatter
	AllToAll
	Broadcast
	Reduce
	Gather
	Scatter
	Barrier
)

func (c Collective) String() string {
	return [...]string{
		"all-reduce", "all-gather", "reduce-scatter", "all-to-all", "broadcast", "reduce", "gather", "scatter", "barrier",
	}[c]
}

// inBlocks reports whether the collective deals in one block per rank.
func (c Collective) inBlocks() bool {
	return c == AllGather || c == ReduceScatter || c == AllToAll || c == Gather || c == Scatter
}

func (c Collective) hasRoot() bool {
	return c == Broadcast || c == Reduce || c == Gather || c == Scatter
}
func (c Collective) reduces() bool { return c == AllReduce || c == ReduceScatter || c == Reduce }

// yields reports whether a chunk of a rank's buffer is part of the result.
func (p Plan) yields(rank, chunk int) bool {
	switch p.Collective {
	case ReduceScatter, Scatter:
		return chunk == rank
	case Reduce, Gather:
		return rank == p.Root
	default:
		return p.Collective != Barrier
	}
}

// oneChannel returns a plan whose positions are the ranks in order, starting from the root.
func oneChannel(c Collective, ranks, root, chunks int, phases ...Phase) Plan {
	return Plan{Collective: c, Ranks: ranks, Root: root, Channels: []Channel{{rotation(ranks, root), chunks, phases}}}
}

func rotation(ranks, first int) []int {
	order := make([]int, ranks)
	for position := range order {
		order[position] = (first + position) % ranks
	}
	return order
}

// A Channel carries its share of the data through its phases, in order.
type Channel struct {
	// Order gives the rank at each position. Patterns speak of positions, so one pattern serves
	// every way of threading the ranks.
	Order  []int
	Chunks int
	Phases []Phase
}

// A Phase is a pattern of transfers and what is done with their data.
type Phase struct {
	Pattern

	// Combine has receivers reduce a chunk into their own, rather than overwrite it. The operand of
	// the lower position goes first, and the receives of one step apply in the order listed.
	Combine bool

	// Local marks a phase that stays within hosts: an engine does it in shared memory or in a kernel.
	Local bool
}

// A Pattern says who sends which chunks to whom in each step of a phase.
type Pattern interface {
	Steps() int

	// Sends and Receives append a position's transfers in one step to list. Transfers between
	// two positions pair up in the order listed.
	Sends(list []Transfer, step, position int) []Transfer
	Receives(list []Transfer, step, position int) []Transfer

	// Edges sums the transfers of all steps by sender and receiver, if it can without walking the steps.
	Edges() iter.Seq[Edge]

	// Depth is the length of the longest chain of transfers that each forward the one before.
	// At depth 1 all steps may run at once.
	Depth() int
}

// A Transfer is one end of the movement of a chunk.
type Transfer struct {
	Peer      int  // the position at the other end
	Chunk     int  // the chunk that is read or written at this end
	FromInput bool // a send reads the untouched input, rather than the buffer
}

// An Edge is all that one position sends to another in a phase.
type Edge struct {
	From, To int
	Chunks   int
}

// floorLog and ceilLog return the binary logarithm of a positive number, rounded.
func floorLog(n int) int { return bits.Len(uint(n)) - 1 }
func ceilLog(n int) int  { return bits.Len(uint(n - 1)) }

// wrap returns i modulo n, from 0 to n-1.
func wrap(i, n int) int { return (i%n + n) % n }

// byPeer cuts a list of transfers wherever the peer changes.
func byPeer(transfers []Transfer) iter.Seq[[]Transfer] {
	return func(yield func([]Transfer) bool) {
		start := 0
		for end := 1; end <= len(transfers); end++ {
			if end < len(transfers) && transfers[end].Peer == transfers[start].Peer {
				continue
			}
			if !yield(transfers[start:end]) {
				return
			}
			start = end
		}
	}
}

// appendChunks appends transfers of count consecutive chunks, which wrap around at the given number.
func appendChunks(list []Transfer, peer, first, count, chunks int) []Transfer {
	for i := range count {
		list = append(list, Transfer{Peer: peer, Chunk: (first + i) % chunks})
	}
	return list
}
