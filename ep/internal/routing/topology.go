package routing

import "slices"

// A Topology is one rank's view of how tokens travel.
//
// A token goes once to each other island that has an expert of it. There a relay, one of that
// island's ranks, keeps it for the others, and later returns their sum. A masked rank has a relay on
// every island, which stands in for it with zeros.
type Topology struct {
	Rank     int
	IslandOf []int // by rank, for the life of the group
	Peer     []int // by rank: its number in the communicator, or -1 if it is masked
	Mates    []int // the ranks on this island that are not masked
	Keeper   []int // by rank: the mate that has its tokens, which a mate is for itself

	// Parcels between islands pass through boxes: one for each of Outward, and then of Relayed.
	Outward []int // this rank's relays, in the order of their islands
	Relayed []int // the ranks whose relay it is
	Box     []int // by island: the index in Outward, or -1
}

// NewTopology returns a rank's view. members lists the ranks that are not masked, ascending.
func NewTopology(rank int, islandOf, members []int) *Topology {
	t := &Topology{Rank: rank, IslandOf: islandOf, Peer: slices.Repeat([]int{-1}, len(islandOf))}
	islands := make([][]int, slices.Max(islandOf)+1)
	for peer, member := range members {
		t.Peer[member] = peer
		islands[islandOf[member]] = append(islands[islandOf[member]], member)
	}
	t.Box = slices.Repeat([]int{-1}, len(islands))
	for island, mates := range islands {
		if island == islandOf[rank] {
			t.Mates, t.Keeper = mates, keepers(mates, len(islandOf))
		} else if len(mates) > 0 {
			t.Box[island], t.Outward = len(t.Outward), append(t.Outward, keepers(mates, len(islandOf))[rank])
		}
	}
	for sender, keeper := range t.Keeper {
		if keeper == rank && sender != rank {
			t.Relayed = append(t.Relayed, sender)
		}
	}
	return t
}

// keepers deals the other ranks to an island's in turn.
func keepers(mates []int, ranks int) []int {
	keeper, dealt := make([]int, ranks), 0
	for rank := range keeper {
		if _, own := slices.BinarySearch(mates, rank); own {
			keeper[rank] = rank
		} else {
			keeper[rank] = mates[dealt%len(mates)]
			dealt++
		}
	}
	return keeper
}

// Masked reports whether a rank is left out.
func (t *Topology) Masked(rank int) bool { return t.Peer[rank] < 0 }

// IsMate reports whether a rank is one of Mates.
func (t *Topology) IsMate(rank int) bool { return t.Keeper[rank] == rank }

// MostBoxes returns the most boxes that a rank has while none is masked.
func MostBoxes(islandOf []int) int {
	sizes := make([]int, slices.Max(islandOf)+1)
	for _, island := range islandOf {
		sizes[island]++
	}
	least := slices.Min(sizes)
	return len(sizes) - 1 + divideUp(len(islandOf)-least, least)
}
