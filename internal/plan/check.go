package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// MaxCheckedRanks is the most ranks that Check takes: it keeps a set of ranks in one word.
const MaxCheckedRanks = 64

// Check proves a plan correct by running it on symbols in place of numbers, or says what is wrong.
//
// Each input reaches each output exactly once: a chunk's symbol is the set of inputs summed into
// it, sets that meet must be disjoint, and the final sets must be the ones the collective promises.
//
// Nothing deadlocks, even if a send blocks until it is received: every transfer is matched within
// its own step, so the ranks at the earliest unfinished step can always finish it.
//
// It also checks each pattern's Edges and Depth, on which the simulator relies, against its steps.
func Check(p Plan) error {
	if p.Ranks < 1 || p.Ranks > MaxCheckedRanks || len(p.Channels) == 0 {
		return fmt.Errorf("%v: cannot check %d ranks on %d channels: need 1 to %d ranks and a channel",
			p.Collective, p.Ranks, len(p.Channels), MaxCheckedRanks)
	}
	for i, channel := range p.Channels {
		if err := checkChannel(p, channel); err != nil {
			return fmt.Errorf("%v on %d ranks: channel %d: %w", p.Collective, p.Ranks, i, err)
		}
	}
	return nil
}

// A symbol stands for the sum of one chunk of the inputs of some ranks.
type symbol struct {
	chunk int
	ranks uint64 // a bit for each
}

// A cell is a chunk of a rank's buffer.
type cell struct {
	symbol
	depth int // the longest chain of this phase's transfers that led to it
}

// A dryRun holds the buffers of one channel, by position and chunk.
type dryRun struct {
	Channel
	cells [][]cell
}

func checkChannel(p Plan, channel Channel) error {
	sorted := slices.Sorted(slices.Values(channel.Order))
	if len(sorted) != p.Ranks || sorted[0] != 0 || sorted[p.Ranks-1] != p.Ranks-1 || len(slices.Compact(sorted)) != p.Ranks {
		return fmt.Errorf("order %v does not hold each rank once", channel.Order)
	}
	if channel.Chunks < 1 || p.Collective.inBlocks() && channel.Chunks != p.Ranks {
		return fmt.Errorf("the data cannot be cut into %d chunks", channel.Chunks)
	}
	run := dryRun{channel, make([][]cell, p.Ranks)}
	for position := range run.cells {
		run.cells[position] = make([]cell, channel.Chunks)
		for chunk := range channel.Chunks {
			run.cells[position][chunk] = run.input(position, chunk)
		}
	}
	for i, phase := range channel.Phases {
		if err := run.phase(phase); err != nil {
			return fmt.Errorf("phase %d: %w", i, err)
		}
	}
	for position, rank := range channel.Order {
		for chunk, got := range run.cells[position] {
			if want := promised(p, rank, chunk); p.yields(rank, chunk) && got.symbol != want {
				return fmt.Errorf("chunk %d of rank %d ends as chunk %d of ranks %#b, not chunk %d of ranks %#b",
					chunk, rank, got.chunk, got.ranks, want.chunk, want.ranks)
			}
		}
	}
	return nil
}

// promised returns what a chunk of a rank's result must hold.
func promised(p Plan, rank, chunk int) symbol {
	switch p.Collective {
	case AllGather, Gather:
		return symbol{chunk, 1 << chunk}
	case AllToAll:
		return symbol{rank, 1 << chunk}
	case Broadcast, Scatter:
		return symbol{chunk, 1 << p.Root}
	default:
		return symbol{chunk, ^uint64(0) >> (MaxCheckedRanks - p.Ranks)}
	}
}

func (r *dryRun) input(position, chunk int) cell {
	return cell{symbol: symbol{chunk, 1 << r.Order[position]}}
}

func (r *dryRun) phase(phase Phase) error {
	for _, cells := range r.cells {
		for i := range cells {
			cells[i].depth = 0
		}
	}
	carried, depth := map[[2]int]int{}, 0
	inboxes := make([][]message, len(r.cells))
	for step := range phase.Steps() {
		if err := r.send(phase, step, inboxes); err != nil {
			return fmt.Errorf("step %d: %w", step, err)
		}
		for to, inbox := range inboxes {
			for _, m := range inbox {
				carried[[2]int{m.from, to}]++
				depth = max(depth, m.depth)
			}
			if err := r.receive(phase, step, to, inbox); err != nil {
				return fmt.Errorf("step %d: %w", step, err)
			}
			inboxes[to] = inbox[:0]
		}
	}
	stated := map[[2]int]int{}
	for edge := range phase.Edges() {
		stated[[2]int{edge.From, edge.To}] += edge.Chunks
	}
	if !maps.Equal(stated, carried) {
		return errors.New("its edges are not the sum of its steps")
	}
	if depth != phase.Depth() {
		return fmt.Errorf("its depth is %d, not the stated %d", depth, phase.Depth())
	}
	return nil
}

// A message is a chunk on its way.
type message struct {
	cell
	from int
}

func (r *dryRun) send(phase Phase, step int, inboxes [][]message) error {
	var sends []Transfer
	for from := range r.cells {
		sends = phase.Sends(sends[:0], step, from)
		for _, t := range sends {
			if err := r.inRange(from, t); err != nil {
				return err
			}
			sent := r.cells[from][t.Chunk]
			if t.FromInput {
				sent = r.input(from, t.Chunk)
			}
			sent.depth++
			inboxes[t.Peer] = append(inboxes[t.Peer], message{sent, from})
		}
	}
	return nil
}

func (r *dryRun) receive(phase Phase, step, to int, inbox []message) error {
	for _, t := range phase.Receives(nil, step, to) {
		if err := r.inRange(to, t); err != nil {
			return err
		}
		i := slices.IndexFunc(inbox, func(m message) bool { return m.from == t.Peer })
		if i < 0 {
			return fmt.Errorf("deadlock: rank %d waits for a send by rank %d", r.Order[to], r.Order[t.Peer])
		}
		got, own := inbox[i].cell, &r.cells[to][t.Chunk]
		inbox = slices.Delete(inbox, i, i+1)
		if phase.Combine {
			if got.chunk != own.chunk {
				return fmt.Errorf("rank %d adds chunk %d to chunk %d", r.Order[to], got.chunk, own.chunk)
			}
			if twice := got.ranks & own.ranks; twice != 0 {
				return fmt.Errorf("rank %d counts chunk %d of ranks %#b twice", r.Order[to], got.chunk, twice)
			}
			got.ranks |= own.ranks
			got.depth = max(got.depth, own.depth)
		}
		*own = got
	}
	if len(inbox) > 0 {
		return fmt.Errorf("deadlock: rank %d waits for a receive by rank %d", r.Order[inbox[0].from], r.Order[to])
	}
	return nil
}

func (r *dryRun) inRange(position int, t Transfer) error {
	if t.Peer < 0 || t.Peer >= len(r.Order) || t.Peer == position || t.Chunk < 0 || t.Chunk >= r.Chunks {
		return fmt.Errorf("rank %d has the impossible transfer %+v", r.Order[position], t)
	}
	return nil
}
