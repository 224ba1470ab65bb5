package plan

import "iter"

// BruckAllGather doubles the blocks that every rank has in each step, for any number of ranks.
// Blocks go straight to their places, so nothing is rotated afterwards.
func BruckAllGather(ranks int) Plan {
	return oneChannel(AllGather, ranks, 0, ranks, Phase{Pattern: circle{positions: ranks, blocks: true}})
}

// BruckAllToAll relays each block by the binary digits of its distance. It takes a logarithmic
// number of steps and connections, and moves about half of the data in each step.
func BruckAllToAll(ranks int) Plan {
	return oneChannel(AllToAll, ranks, 0, ranks, Phase{Pattern: relay{ranks}})
}

// DisseminationBarrier doubles the ranks that every rank has heard from in each step.
func DisseminationBarrier(ranks int) Plan {
	return oneChannel(Barrier, ranks, 0, 1, Phase{Pattern: circle{positions: ranks}})
}

// In step s of a circle, every position sends to the one 2^s behind: chunk 0, or those of its own
// and the following blocks that it has and the receiver lacks. Positions must be ranks.
type circle struct {
	positions int
	blocks    bool
}

func (c circle) Steps() int { return ceilLog(c.positions) }

func (c circle) Depth() int {
	if c.blocks {
		return floorLog(c.positions) // a block takes a hop for each one in the digits of its distance
	}
	return c.Steps()
}

func (c circle) sent(step, position int) (first, count int) {
	if !c.blocks {
		return 0, 1
	}
	return position, min(1<<step, c.positions-1<<step)
}

func (c circle) Sends(list []Transfer, step, position int) []Transfer {
	first, count := c.sent(step, position)
	return appendChunks(list, wrap(position-1<<step, c.positions), first, count, c.positions)
}

func (c circle) Receives(list []Transfer, step, position int) []Transfer {
	peer := wrap(position+1<<step, c.positions)
	first, count := c.sent(step, peer)
	return appendChunks(list, peer, first, count, c.positions)
}

func (c circle) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for step := range c.Steps() {
			for from := range c.positions {
				if _, count := c.sent(step, from); !yield(Edge{from, wrap(from-1<<step, c.positions), count}) {
					return
				}
			}
		}
	}
}

// In step s of a relay, every position sends the one 2^s ahead the blocks whose distance from source
// to destination has bit s set. Wherever a block of distance d rests, it takes the chunk d behind
// that position. At its destination that is its place in the result. Positions must be ranks.
type relay struct{ positions int }

func (r relay) Steps() int { return ceilLog(r.positions) }
func (r relay) Depth() int { return floorLog(r.positions) }

// moved counts the distances that have a step's bit set.
func (r relay) moved(step int) int {
	return r.positions>>(step+1)<<step + max(0, r.positions&(2<<step-1)-1<<step)
}

func (r relay) Sends(list []Transfer, step, position int) []Transfer {
	bit := 1 << step
	peer := wrap(position+bit, r.positions)
	for distance := bit; distance < r.positions; distance = (distance + 1) | bit {
		if firstHop := distance&(bit-1) == 0; firstHop {
			list = append(list, Transfer{Peer: peer, Chunk: wrap(position+distance, r.positions), FromInput: true})
		} else {
			list = append(list, Transfer{Peer: peer, Chunk: wrap(position-distance, r.positions)})
		}
	}
	return list
}

func (r relay) Receives(list []Transfer, step, position int) []Transfer {
	bit := 1 << step
	peer := wrap(position-bit, r.positions)
	for distance := bit; distance < r.positions; distance = (distance + 1) | bit {
		list = append(list, Transfer{Peer: peer, Chunk: wrap(position-distance, r.positions)})
	}
	return list
}

func (r relay) Edges() iter.Seq[Edge] {
	return func(yield func(Edge) bool) {
		for step := range r.Steps() {
			for from := range r.positions {
				if !yield(Edge{from, wrap(from+1<<step, r.positions), r.moved(step)}) {
					return
				}
			}
		}
	}
}
