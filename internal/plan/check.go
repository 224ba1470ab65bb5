package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// MaxCheckedRanks is the most ranks that Check takes: it keeps a set of ranks in one word.
const MaxCheckedRanks = 64

// Check proves a plan correct, or says what is wrong. It runs the very schedules that an engine
// runs, on symbols in place of numbers, with separate buffers and in place.
//
// Each input reaches each output exactly once: a chunk's symbol is the set of inputs summed into
// it, sets that meet must be disjoint, and the final sets must be the ones the collective promises.
// In a barrier, every rank hears from every other, directly or not.
//
// All ranks of an all-reduce get the same bits: their symbols are the same expression, with the
// same brackets and the same order of operands.
//
// Nothing deadlocks, even if a send blocks until it is received. That holds if channels run
// independently, since every transfer is matched within its own step; and it holds if they run in
// lock step and share one queue for each pair of ranks, where every message meets the right receive.
//
// It also checks each pattern's Edges and Depth, on which the simulator relies, against its steps.
func Check(p Plan) error {
	if p.Ranks < 1 || p.Ranks > MaxCheckedRanks || len(p.Channels) == 0 {
		return fmt.Errorf("%v: cannot check %d ranks on %d channels: need 1 to %d ranks and a channel",
			p.Collective, p.Ranks, len(p.Channels), MaxCheckedRanks)
	}
	if err := check(p); err != nil {
		return fmt.Errorf("%v on %d ranks: %w", p.Collective, p.Ranks, err)
	}
	return nil
}

func check(p Plan) error {
	if p.Root < 0 || p.Root >= p.Ranks {
		return fmt.Errorf("the root %d is no rank", p.Root)
	}
	for i, channel := range p.Channels {
		if err := checkChannel(p, channel); err != nil {
			return fmt.Errorf("channel %d: %w", i, err)
		}
	}
	return checkSchedules(p, schedulesOf(p))
}

func schedulesOf(p Plan) []Schedule {
	schedules := make([]Schedule, p.Ranks)
	for rank := range schedules {
		schedules[rank] = p.Schedule(rank)
	}
	return schedules
}

// checkChannel checks the form of a channel, and leaves what it computes to checkSchedules.
func checkChannel(p Plan, channel Channel) error {
	if !slices.Equal(slices.Sorted(slices.Values(channel.Order)), rotation(p.Ranks, 0)) {
		return fmt.Errorf("order %v does not hold each rank once", channel.Order)
	}
	if channel.Chunks < 1 || p.Collective.inBlocks() && channel.Chunks != p.Ranks {
		return fmt.Errorf("the data cannot be cut into %d chunks", channel.Chunks)
	}
	for i, phase := range channel.Phases {
		if err := checkPhase(channel, phase); err != nil {
			return fmt.Errorf("phase %d: %w", i, err)
		}
	}
	return nil
}

// A survey walks the steps of one phase.
type survey struct {
	Channel
	Phase
	depths    []int   // by position and chunk: the longest chain of transfers that led to it
	inboxes   [][]hop // by position: this step's transfers that it has yet to receive
	transfers []Transfer

	carried map[[2]int]int
	deepest int
}

// A hop is a transfer on its way.
type hop struct{ from, depth int }

func checkPhase(channel Channel, phase Phase) error {
	positions := len(channel.Order)
	s := survey{
		Channel: channel, Phase: phase,
		depths: make([]int, positions*channel.Chunks), inboxes: make([][]hop, positions), carried: map[[2]int]int{},
	}
	for step := range phase.Steps() {
		for _, half := range []func(step, position int) error{s.send, s.receive} {
			for position := range positions {
				if err := half(step, position); err != nil {
					return fmt.Errorf("step %d: %w", step, err)
				}
			}
		}
	}
	stated := map[[2]int]int{}
	for edge := range phase.Edges() {
		stated[[2]int{edge.From, edge.To}] += edge.Chunks
	}
	if !maps.Equal(stated, s.carried) {
		return errors.New("its edges are not the sum of its steps")
	}
	if s.deepest != phase.Depth() {
		return fmt.Errorf("its depth is %d, not the stated %d", s.deepest, phase.Depth())
	}
	return nil
}

func (s *survey) send(step, from int) error {
	s.transfers = s.Sends(s.transfers[:0], step, from)
	for _, t := range s.transfers {
		if err := s.inRange(from, t); err != nil {
			return err
		}
		depth := 1
		if !t.FromInput {
			depth += s.depths[from*s.Chunks+t.Chunk]
		}
		s.inboxes[t.Peer] = append(s.inboxes[t.Peer], hop{from, depth})
		s.deepest = max(s.deepest, depth)
	}
	for run := range byPeer(s.transfers) {
		s.carried[[2]int{from, run[0].Peer}] += len(run)
	}
	return nil
}

func (s *survey) receive(step, to int) error {
	inbox := s.inboxes[to]
	s.inboxes[to] = inbox[:0]
	s.transfers = s.Receives(s.transfers[:0], step, to)
	for _, t := range s.transfers {
		if err := s.inRange(to, t); err != nil {
			return err
		}
		i := slices.IndexFunc(inbox, func(h hop) bool { return h.from == t.Peer })
		if i < 0 {
			return fmt.Errorf("deadlock: rank %d waits for a send by rank %d", s.Order[to], s.Order[t.Peer])
		}
		if depth := &s.depths[to*s.Chunks+t.Chunk]; s.Combine {
			*depth = max(*depth, inbox[i].depth)
		} else {
			*depth = inbox[i].depth
		}
		copy(inbox[1:], inbox[:i]) // closes the gap from the front, where it nearly always is
		inbox = inbox[1:]
	}
	if len(inbox) > 0 {
		return fmt.Errorf("deadlock: rank %d waits for a receive by rank %d", s.Order[inbox[0].from], s.Order[to])
	}
	return nil
}

func (s *survey) inRange(position int, t Transfer) error {
	if t.Peer < 0 || t.Peer >= len(s.Order) || t.Peer == position || t.Chunk < 0 || t.Chunk >= s.Chunks {
		return fmt.Errorf("rank %d has the impossible transfer %+v", s.Order[position], t)
	}
	return nil
}
