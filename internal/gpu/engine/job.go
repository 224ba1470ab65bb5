package engine

import (
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A job is a wire.Job from its first packet until it has landed.
type job struct {
	wire.Job
	moves   []wire.Move
	scalars []uint64
	posts   []*post // those that it has claimed, the sender's first
	plan    work.Plan
	buffers []work.Buffer // scratch
}

func (e *engine) takeJob(c *client, packet []byte) error {
	if len(packet) < shm.SizeOf[wire.Job](1) {
		return errMalformed
	}
	header := shm.View[wire.Job](packet, 1)[0]
	packet = packet[shm.SizeOf[wire.Job](1):]
	scalarBytes := shm.SizeOf[uint64](int(header.Scalars))
	if header.Moves == 0 || len(packet) != scalarBytes+shm.SizeOf[wire.Move](int(header.Moves)) {
		return errMalformed
	}
	m := c.members[header.Member]
	if m == nil || m.pads[header.Pad] == nil { // its rank has failed, or is about to hear that it has
		return nil
	}
	p := m.pads[header.Pad]
	if p.busy {
		return errMalformed
	}
	j := &p.job
	if !j.More {
		j.moves = j.moves[:0]
	}
	j.Job, j.scalars = header, append(j.scalars[:0], shm.View[uint64](packet, int(header.Scalars))...)
	if j.moves = append(j.moves, shm.View[wire.Move](packet[scalarBytes:], int(header.Moves))...); j.More {
		return nil
	}
	if err := p.prepare(); err != nil {
		j.release()
		if errors.Is(err, errGivenUp) {
			return nil
		}
		return err
	}
	f := e.newFlight(c.device, slices.ContainsFunc(j.posts, func(p *post) bool { return p.Staged() }))
	f.pad, p.busy = p, true
	e.takeOff(f)
	return nil
}

// prepare claims the calls that the pad's job needs, and plans it.
func (p *pad) prepare() error {
	j, group := &p.job, p.owner.comm
	if j.claim(group, p.owner.rank) == nil {
		return errGivenUp
	}
	for _, move := range j.moves {
		ranks := group.local
		if move.Rank != wire.AllRanks {
			ranks = []int{int(move.Rank)}
		}
		if len(ranks) == 0 || uint64(move.At)+uint64(move.Bytes) > uint64(len(p.Bytes)) {
			return errMalformed
		}
		j.buffers = j.buffers[:0]
		for _, rank := range ranks {
			post := j.claim(group, rank)
			if post == nil {
				return errGivenUp
			}
			b, ok := post.piece(move)
			if !ok {
				return errMalformed
			}
			if j.buffers = append(j.buffers, b); j.reduces(move) && j.Op == dtype.PreMulSum && len(j.scalars) < len(ranks) {
				j.scalars = append(j.scalars, post.Scalar)
			}
		}
		switch at := uint64(move.At); {
		case j.reduces(move):
			j.plan.FetchReduced(&p.Pinned, at, j.buffers, dtype.Reduction{Type: j.Type, Op: j.Op, Scalars: j.scalars})
		case move.Fetch:
			j.plan.Fetch(&p.Pinned, at, j.buffers[0])
		default:
			j.plan.Deliver(j.buffers, &p.Pinned, at)
		}
	}
	return nil
}

func (*job) reduces(move wire.Move) bool { return move.Fetch && move.Rank == wire.AllRanks }

// claim stops a rank from withdrawing its call until the job is over. It returns nil if the rank
// has given the call up.
func (j *job) claim(group *comm, rank int) *post {
	p := group.parked[parkKey{rank, j.Seq, j.Transfer}]
	if p == nil || p.running { // a call has one job at a time
		return p
	}
	if p.abandoned || p.ticket.GivenUp.Load() != 0 || !p.ticket.Move(wire.Armed, wire.Running) {
		return nil
	}
	if p.running, j.posts = true, append(j.posts, p); p.scalarInSlot {
		p.Scalar = p.ticket.Scalar.Load()
	}
	return p
}

// piece returns the part of the post's buffers that a move names, if there is one.
func (p *post) piece(move wire.Move) (b work.Buffer, ok bool) {
	list, nbytes := p.Dsts, uint64(move.Bytes)
	if move.Fetch {
		list = p.Srcs
	}
	if int(move.Buffer) >= len(list) {
		return b, false
	}
	b = list[move.Buffer]
	ok = nbytes > 0 && move.Offset <= b.Bytes && nbytes <= b.Bytes-move.Offset
	b.Offset, b.Bytes = b.Offset+move.Offset, nbytes
	return b, ok
}

// release hands the calls back to their ranks. The sender's goes last, since that ends its wait.
func (j *job) release() {
	for _, p := range slices.Backward(j.posts) {
		p.running = false
		p.ticket.Move(wire.Running, wire.Armed)
	}
	clear(j.posts)
	clear(j.buffers)
	j.posts = j.posts[:0]
	j.plan.Reset()
}

func (e *engine) finishJob(p *pad, err error) {
	sender := p.job.posts[0]
	if err == nil {
		sender.ticket.Runs.Add(1)
	} else if !errors.Is(err, errGivenUp) {
		p.owner.client.report(p.owner.id, err)
	}
	p.job.release()
	p.owner.client.flags.Bell.Ring()
	if p.busy = false; p.dropped {
		p.free()
		e.unpark(p.owner.comm) // which tidy no longer knows if all its members have left
	}
}
