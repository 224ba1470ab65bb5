package plan

import (
	"fmt"
	"slices"
	"strings"
)

// An Algorithm is a family of plans. Each serves only some collectives.
type Algorithm uint8

// The algorithms.
const (
	Auto     Algorithm = iota // none: the model chooses
	Ring                      // all-reduce, all-gather and reduce-scatter; as a chain, broadcast and reduce
	Doubling                  // all-reduce and all-gather
	Halving                   // all-reduce, reduce-scatter, and all-gather, where it is Doubling
	Tree                      // all-reduce (double binary); broadcast, reduce, gather and scatter (binomial)
	Bruck                     // all-gather and all-to-all; as dissemination, barrier
	Pairwise                  // all-to-all
	Direct                    // gather and scatter

	// NumAlgorithms is one more than the largest Algorithm.
	NumAlgorithms = iota
)

var algorithmNames = [NumAlgorithms]string{"auto", "ring", "doubling", "halving", "tree", "bruck", "pairwise", "direct"}

func (a Algorithm) String() string { return algorithmNames[a] }

// ParseAlgorithm returns the algorithm with a name, in any case. No name at all means Auto.
// As an override, an algorithm leaves the collectives that it does not serve to the model.
func ParseAlgorithm(text string) (Algorithm, error) {
	if text == "" {
		return Auto, nil
	}
	i := slices.Index(algorithmNames[:], strings.ToLower(text))
	if i < 0 {
		return Auto, fmt.Errorf("unknown algorithm %q: use one of %s", text, strings.Join(algorithmNames[:], ", "))
	}
	return Algorithm(i), nil
}

// served lists the algorithms of each collective. Of those that cost the same, the first is chosen.
var served = [...][]Algorithm{
	AllReduce:     {Doubling, Ring, Halving, Tree},
	AllGather:     {Ring, Doubling, Halving, Bruck},
	ReduceScatter: {Ring, Halving},
	AllToAll:      {Pairwise, Bruck},
	Broadcast:     {Tree, Ring},
	Reduce:        {Tree, Ring},
	Gather:        {Direct, Tree},
	Scatter:       {Direct, Tree},
	Barrier:       {Bruck},
}

// Serves reports whether the algorithm has a plan for a collective.
func (a Algorithm) Serves(c Collective) bool { return slices.Contains(served[c], a) }

// The chunks of pipelined plans are few, because an engine also overlaps the slices of long data.
const (
	chainChunks = 4
	treeChunks  = 2 // for each of the two trees
)

// Build returns an algorithm's plan, which has one channel, or two for the double binary tree.
// The algorithm must serve the collective, as those from Choose do. root is a rank, and is ignored
// by collectives that have none.
func Build(c Collective, a Algorithm, ranks, root int) Plan {
	type pair struct {
		Collective
		Algorithm
	}
	ring := func() [][]int { return [][]int{rotation(ranks, 0)} }
	switch (pair{c, a}) {
	case pair{AllReduce, Ring}:
		return RingAllReduce(ring())
	case pair{AllReduce, Doubling}:
		return DoublingAllReduce(ranks)
	case pair{AllReduce, Halving}:
		return HalvingAllReduce(ranks)
	case pair{AllReduce, Tree}:
		return DoubleTreeAllReduce(ranks, treeChunks)
	case pair{AllGather, Ring}:
		return RingAllGather(ring())
	case pair{AllGather, Doubling}, pair{AllGather, Halving}:
		return DoublingAllGather(ranks)
	case pair{AllGather, Bruck}:
		return BruckAllGather(ranks)
	case pair{ReduceScatter, Ring}:
		return RingReduceScatter(ring())
	case pair{ReduceScatter, Halving}:
		return HalvingReduceScatter(ranks)
	case pair{AllToAll, Pairwise}:
		return PairwiseAllToAll(ranks)
	case pair{AllToAll, Bruck}:
		return BruckAllToAll(ranks)
	case pair{Broadcast, Ring}:
		return ChainBroadcast(ring(), root, chainChunks)
	case pair{Broadcast, Tree}:
		return BinomialBroadcast(ranks, root)
	case pair{Reduce, Ring}:
		return ChainReduce(ring(), root, chainChunks)
	case pair{Reduce, Tree}:
		return BinomialReduce(ranks, root)
	case pair{Gather, Direct}:
		return DirectGather(ranks, root)
	case pair{Gather, Tree}:
		return BinomialGather(ranks, root)
	case pair{Scatter, Direct}:
		return DirectScatter(ranks, root)
	case pair{Scatter, Tree}:
		return BinomialScatter(ranks, root)
	case pair{Barrier, Bruck}:
		return DisseminationBarrier(ranks)
	}
	panic(fmt.Sprintf("plan: algorithm %v does not serve %v", a, c))
}
