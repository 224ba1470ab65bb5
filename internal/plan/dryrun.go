package plan

import (
	"fmt"
	"math/bits"
	"slices"
)

// checkSchedules runs the schedules of a plan's ranks as an engine would.
func checkSchedules(p Plan, schedules []Schedule) error {
	if err := newDryRun(p, schedules, false).run(); err != nil {
		return err
	}
	if err := newDryRun(p, schedules, true).run(); err != nil {
		return fmt.Errorf("in place: %w", err)
	}
	return nil
}

// A dryRun has each rank go through its steps at its own pace, with no buffering: a step ends only when
// the peers of all its messages have begun the steps that hold the other ends. Ending a step never keeps
// another from ending, so if the ranks finish in the order tried here, they finish in any.
type dryRun struct {
	Plan
	players []player
	algebra algebra
}

// A player is a rank in a dry run.
type player struct {
	Schedule
	input, buffer [][]symbol // by channel and chunk
	inPlace       bool       // the two are the same
	heard         uint64     // the ranks that it knows to have started

	step     int        // the one that it has begun
	inbox    [][]parcel // by sender, in the order sent, until the step that receives them ends
	expected []int      // by sender: its receives in this step
	unmet    int        // this step's sends and receives whose other end has not begun
}

// A parcel is a message on its way.
type parcel struct {
	channel int
	symbols []symbol
	heard   uint64
}

func newDryRun(p Plan, schedules []Schedule, inPlace bool) *dryRun {
	r := &dryRun{Plan: p, players: make([]player, p.Ranks), algebra: algebra{}}
	for rank, s := range schedules {
		me := player{
			Schedule: s, inPlace: inPlace && !s.RereadsInput, heard: 1 << rank,
			inbox: make([][]parcel, p.Ranks), expected: make([]int, p.Ranks),
		}
		for _, chunks := range s.Chunks {
			input := make([]symbol, chunks)
			for chunk := range input {
				input[chunk] = inputOf(rank, chunk)
			}
			buffer := input
			if !me.inPlace {
				buffer = make([]symbol, chunks)
			}
			me.input, me.buffer = append(me.input, input), append(me.buffer, buffer)
		}
		r.players[rank] = me
	}
	return r
}

func (p *player) done() bool { return p.step == len(p.Steps) }

// own returns the player's data for a part.
func (p *player) own(channel int, part Part) symbol {
	if part.FromInput {
		return p.input[channel][part.Chunk]
	}
	return p.buffer[channel][part.Chunk]
}

func (r *dryRun) run() error {
	for rank := range r.players {
		r.begin(rank)
	}
	for moved := true; moved; {
		moved = false
		for rank := range r.players {
			if me := &r.players[rank]; !me.done() && me.unmet == 0 {
				if err := r.end(me); err != nil {
					return fmt.Errorf("step %d: rank %d %w", me.step, rank, err)
				}
				me.step++
				r.begin(rank)
				moved = true
			}
		}
	}
	if rank := slices.IndexFunc(r.players, func(p player) bool { return !p.done() }); rank >= 0 {
		return fmt.Errorf("deadlock in lock step: rank %d never ends its step %d", rank, r.players[rank].step)
	}
	return r.judge()
}

// begin posts the receives and sends of a rank's step, if it has one left.
func (r *dryRun) begin(rank int) {
	me := &r.players[rank]
	if me.done() {
		return
	}
	step := me.Steps[me.step]
	for _, m := range step.Receives {
		if me.expected[m.Peer]++; me.expected[m.Peer] <= len(me.inbox[m.Peer]) {
			r.players[m.Peer].unmet--
		} else {
			me.unmet++
		}
	}
	for _, m := range step.Sends {
		sent := parcel{m.Channel, make([]symbol, len(m.Parts)), me.heard}
		for i, part := range m.Parts {
			sent.symbols[i] = me.own(m.Channel, part)
		}
		peer := &r.players[m.Peer]
		if peer.inbox[rank] = append(peer.inbox[rank], sent); len(peer.inbox[rank]) <= peer.expected[rank] {
			peer.unmet--
		} else {
			me.unmet++
		}
	}
}

// end applies the receives of a player's step.
func (r *dryRun) end(me *player) error {
	step := me.Steps[me.step]
	if err := me.checkHazards(step); err != nil {
		return err
	}
	for _, m := range step.Receives {
		got := me.inbox[m.Peer][0]
		me.inbox[m.Peer] = slices.Delete(me.inbox[m.Peer], 0, 1)
		me.expected[m.Peer]--
		if got.channel != m.Channel || len(got.symbols) != len(m.Parts) {
			return fmt.Errorf("takes a message of %d chunks on channel %d from rank %d for one of %d on channel %d",
				len(got.symbols), got.channel, m.Peer, len(m.Parts), m.Channel)
		}
		me.heard |= got.heard
		for i, part := range m.Parts {
			value := got.symbols[i]
			if m.Combine {
				first, second := me.own(m.Channel, part), value
				if m.PeerFirst {
					first, second = second, first
				}
				var err error
				if value, err = r.algebra.add(first, second); err != nil {
					return err
				}
			}
			me.buffer[m.Channel][part.Chunk] = value
		}
	}
	return nil
}

// checkHazards finds writes that an engine would not know to hold back until a send is done.
func (p *player) checkHazards(step Step) error {
	for _, receive := range step.Receives {
		for _, written := range receive.Parts {
			if written.Busy && (p.inPlace || !written.FromInput) {
				continue
			}
			reads := func(part Part) bool { return part.Chunk == written.Chunk && (p.inPlace || !part.FromInput) }
			for _, send := range step.Sends {
				if send.Channel == receive.Channel && slices.ContainsFunc(send.Parts, reads) {
					return fmt.Errorf("writes chunk %d while it sends it", written.Chunk)
				}
			}
		}
	}
	return nil
}

// judge compares the results with the collective's promise.
func (r *dryRun) judge() error {
	for rank, me := range r.players {
		if unheard := everyone(r.Ranks) &^ me.heard; r.Collective == Barrier && unheard != 0 {
			return fmt.Errorf("rank %d leaves without hearing from rank %d", rank, bits.TrailingZeros64(unheard))
		}
		for _, at := range me.Unwritten {
			me.buffer[at.Channel][at.Chunk] = me.input[at.Channel][at.Chunk]
		}
		for channel, chunks := range me.buffer {
			for chunk, got := range chunks {
				if !r.yields(rank, chunk) {
					continue
				}
				if want := promised(r.Plan, rank, chunk); got.chunk != want.chunk || got.ranks != want.ranks {
					return fmt.Errorf("channel %d: chunk %d of rank %d ends as %v, not %v", channel, chunk, rank, got, want)
				}
				if r.Collective == AllReduce && got.form != r.players[0].buffer[channel][chunk].form {
					return fmt.Errorf("channel %d: ranks 0 and %d sum chunk %d in different orders, so their bits may differ",
						channel, rank, chunk)
				}
			}
		}
	}
	return nil
}
