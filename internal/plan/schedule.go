package plan

import "slices"

// A Schedule is one rank's part in a plan, worked out for an engine. The channels run in lock step,
// and the messages between two ranks pair up in the order of the steps and of their lists.
//
// The buffer need not start as a copy of the input: each Part says where its data is.
type Schedule struct {
	Chunks []int  // by channel
	Steps  []Step // without those in which the rank is idle

	// Unwritten lists the chunks of the rank's result that no receive writes. They equal the input's.
	Unwritten []Place

	// RereadsInput says that a send reads a chunk of the input after an earlier step has written that
	// chunk of the buffer. A call in place must then work from a copy of its input.
	RereadsInput bool
}

// A Place names a chunk.
type Place struct{ Channel, Chunk int }

// A Step is messages that may all be under way at once. The next step starts when they are done.
// Receives that write the same chunk apply in the order listed.
type Step struct {
	Sends, Receives []Message
}

// A Message is what goes to or comes from one peer in one step of one channel. Both ends list the same
// number of parts in the same order, so an engine may send the parts together or one by one.
type Message struct {
	Peer    int // a rank
	Channel int
	Parts   []Part

	// Contiguous says that the parts are consecutive chunks with equal flags, so that they can be
	// handled as one long chunk. That may hold at one end only.
	Contiguous bool

	Combine   bool // the receiver reduces the parts into its own chunks, rather than overwrite them
	PeerFirst bool // of a receive that combines: the peer's operand is the first, and the own the second
	Local     bool // as in Phase
}

// A Part is a chunk in a message.
type Part struct {
	Chunk int

	// FromInput says that the rank's own data for the chunk is in the input, not in the buffer. A send
	// reads it there. A receive is the chunk's first write, and finds its own operand there.
	FromInput bool

	// Busy marks a receive whose chunk a send of the same step reads, so the write must wait for that
	// send. The receive itself must not, since the peer may be waiting likewise: it goes to scratch
	// space. If the receive is FromInput then so is the send, and only a call in place need wait.
	Busy bool
}

// Schedule returns a rank's part in the plan. It takes time and memory in proportion to the rank's
// transfers and the plan's steps, so an engine should keep it.
func (p Plan) Schedule(rank int) Schedule {
	var s Schedule
	p.compile(&s, rank)
	s.Steps = slices.DeleteFunc(s.Steps, func(step Step) bool { return len(step.Sends)+len(step.Receives) == 0 })
	return s
}

// compile fills in a rank's schedule, idle steps included.
func (p Plan) compile(s *Schedule, rank int) {
	for index, channel := range p.Channels {
		c := compiler{Channel: channel, index: index, position: slices.Index(channel.Order, rank)}
		c.compile(s)
		s.Chunks = append(s.Chunks, channel.Chunks)
		for chunk, state := range c.chunks {
			if !state.written && p.yields(rank, chunk) {
				s.Unwritten = append(s.Unwritten, Place{index, chunk})
			}
		}
	}
}

// A compiler follows one position through one channel.
type compiler struct {
	Channel
	index    int // of the channel
	position int
	chunks   []chunkState
}

type chunkState struct {
	written   bool
	freeAfter int // the number of steps up to and including its latest send
}

// compile adds the channel's messages to the schedule's steps.
func (c *compiler) compile(s *Schedule) {
	c.chunks = make([]chunkState, c.Chunks)
	var transfers []Transfer
	now := 0 // counts steps across phases
	for _, phase := range c.Phases {
		if missing := now + phase.Steps() - len(s.Steps); missing > 0 {
			s.Steps = append(s.Steps, make([]Step, missing)...)
		}
		for step := range phase.Steps() {
			to := &s.Steps[now]
			transfers = phase.Sends(transfers[:0], step, c.position)
			to.Sends = c.appendMessages(to.Sends, phase, transfers, func(t Transfer, state *chunkState) Part {
				s.RereadsInput = s.RereadsInput || t.FromInput && state.written
				state.freeAfter = now + 1
				return Part{Chunk: t.Chunk, FromInput: t.FromInput || !state.written}
			})
			transfers = phase.Receives(transfers[:0], step, c.position)
			to.Receives = c.appendMessages(to.Receives, phase, transfers, func(t Transfer, state *chunkState) Part {
				first := !state.written
				state.written = true
				return Part{Chunk: t.Chunk, FromInput: first, Busy: state.freeAfter > now}
			})
			now++
		}
	}
}

// appendMessages makes a message of each run of transfers with one peer.
func (c *compiler) appendMessages(list []Message, phase Phase, transfers []Transfer, partOf func(Transfer, *chunkState) Part) []Message {
	for run := range byPeer(transfers) {
		peer, parts := run[0].Peer, make([]Part, len(run))
		for i, t := range run {
			parts[i] = partOf(t, &c.chunks[t.Chunk])
		}
		list = append(list, Message{
			Peer: c.Order[peer], Channel: c.index, Parts: parts, Contiguous: contiguous(parts),
			Combine: phase.Combine, PeerFirst: peer < c.position, Local: phase.Local,
		})
	}
	return list
}

func contiguous(parts []Part) bool {
	next := parts[0]
	for _, part := range parts {
		if part != next {
			return false
		}
		next.Chunk++
	}
	return true
}
