package engine

import (
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A post is a rank's call, which pins its client and its regions until it is retired.
type post struct {
	work.Post
	member       *member
	ticket       wire.Ticket
	buffers      []work.Buffer // backs Dsts and Srcs
	scalarInSlot bool
	due          uint64 // of a wait for signals: how many its link has been asked for, these included
	running      bool
	abandoned    bool // its member has left
}

func (p *post) Posted() *work.Post { return &p.Post }

// An operation is a match. A post in it becomes nil when its rank gives it up, and then the
// operation can never run.
type operation struct {
	comm    *comm
	match   *work.Match[*post]
	reached bool // by all its streams, when launch last looked
}

var errMalformed = errors.New("the GPU engine got a malformed call")

func (e *engine) takePosts(c *client, packet []byte) error {
	for len(packet) > 0 {
		if len(packet) < shm.SizeOf[wire.Post](1) {
			return errMalformed
		}
		header := &shm.View[wire.Post](packet, 1)[0]
		packet = packet[shm.SizeOf[wire.Post](1):]
		count := int(header.Dsts) + int(header.Srcs)
		if len(packet) < shm.SizeOf[wire.Ref](count) || header.Slot >= wire.NumSlots {
			return errMalformed
		}
		// A member that has just failed may leave before its last post is sent.
		if m := c.members[header.Member]; m != nil {
			e.takePost(m, header, shm.View[wire.Ref](packet, count))
		}
		packet = packet[shm.SizeOf[wire.Ref](count):]
	}
	return nil
}

func (e *engine) takePost(m *member, header *wire.Post, refs []wire.Ref) {
	c, p := m.client, e.newPost()
	c.refs++
	p.member, p.ticket = m, wire.Ticket{Slot: &c.flags.Slots[header.Slot], Use: header.Use}
	p.Post = work.Post{
		Rank: m.rank, Signature: header.Signature, Seq: header.ID.Seq, Tag: int(header.Tag), Scalar: header.Scalar,
		Place: m.home.Place, Stager: p,
	}
	p.scalarInSlot = header.ScalarInSlot
	if header.Signature.Kind == call.Custom {
		p.Operation = c.operations[header.Signature.Fingerprint()]
	}
	for _, ref := range refs {
		b := work.Buffer{Post: &p.Post, Offset: ref.Offset, Bytes: ref.Bytes}
		switch r := c.regions[ref.Key]; {
		case r != nil:
			r.refs++
			b.Memory = r
		case ref.Key != 0:
			c.report(m.id, &fault.DeviceError{Problem: "a buffer was freed during the call that used it", Remedy: "free it after the call has finished"})
			e.retire(p)
			return
		case ref.Bytes > 0:
			b.Reach = work.Owner
		}
		p.buffers = append(p.buffers, b)
	}
	p.Dsts, p.Srcs = p.buffers[:header.Dsts], p.buffers[header.Dsts:]
	if header.Parked {
		e.park(p, p.Rank)
	} else if p.Signature.Kind.IsOneSided() {
		e.admitOneSided(p)
	} else if match := m.comm.matcher.Add(p); match != nil {
		e.admit(operation{comm: m.comm, match: match})
	}
}

func (e *engine) admit(op operation) {
	if err := op.match.Err; err != nil {
		op.fail(err)
		e.discard(op)
		return
	}
	for _, p := range op.match.Posts {
		p.setMatched(op.match.Posts[0].Rank)
	}
	e.waiting = append(e.waiting, op)
}

func (p *post) setMatched(sender int) {
	p.ticket.SetMatched(sender)
	p.member.client.flags.Bell.Ring()
}

// fail tells the ranks of an operation, which then free their own streams.
func (op operation) fail(err error) {
	for _, p := range op.match.Posts {
		p.member.client.report(p.member.id, err)
	}
}

func (e *engine) discard(op operation) {
	for _, p := range op.match.Posts {
		if p != nil {
			e.retire(p)
		}
	}
	op.comm.matcher.Recycle(op.match)
}

func (e *engine) newPost() *post {
	if len(e.spare) == 0 {
		return new(post)
	}
	p := e.spare[len(e.spare)-1]
	e.spare = e.spare[:len(e.spare)-1]
	return p
}

func (e *engine) retire(p *post) {
	for _, b := range p.buffers {
		if r, ok := b.Memory.(*region); ok {
			r.release()
		}
	}
	p.member.client.release()
	clear(p.buffers)
	*p = post{buffers: p.buffers[:0]}
	e.spare = append(e.spare, p)
}

// tidy retires the posts that ranks have given up, and tells waiting ranks whom they wait for.
func (e *engine) tidy() {
	if e.parked > 0 {
		for _, group := range e.comms {
			e.unpark(group)
		}
	}
	e.waiting = slices.DeleteFunc(e.waiting, func(op operation) bool {
		left, collective := 0, false
		for i, p := range op.match.Posts {
			if p != nil && !p.running && (p.abandoned || p.ticket.Phase() == wire.Withdrawn) {
				e.retire(p)
				op.match.Posts[i] = nil
			} else if p != nil {
				left, collective = left+1, !p.Signature.Kind.IsTransfer()
			}
		}
		if left == 0 {
			e.discard(op)
		} else if wait := op.signalWait(); wait != nil {
			wait.publishStarved()
		} else if collective {
			op.publishAwaited()
		}
		return left == 0
	})
}

// publishAwaited is for collectives, which have a post for each rank of this host. The ends of a transfer know each other.
func (op operation) publishAwaited() {
	var awaited [len(wire.Slot{}.Awaited)]uint32
	n := 0
	for i, p := range op.match.Posts {
		if n < len(awaited) && (p == nil || p.ticket.Ready.Load() == 0) {
			awaited[n] = uint32(op.comm.matcher.Local()[i]) + 1
			n++
		}
	}
	for _, p := range op.match.Posts {
		if p != nil && p.ticket.Ready.Load() != 0 && p.ticket.Phase() == wire.Armed {
			for i, rank := range awaited {
				p.ticket.Awaited[i].Store(rank)
			}
		}
	}
}
