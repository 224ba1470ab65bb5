package gpu

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/work"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// graceSpins, of about 25 ns each, is how long a rank leaves its call to the meeting's clerk.
const graceSpins = 600

// A visitor is a call at a meeting.
type visitor struct {
	post     work.Post
	buffers  []work.Buffer
	seat     *seat
	roster   *roster.Roster
	record   call.Mark
	on       cuda.Stream
	visiting bool
	earlier  *visitor // at the door

	// Set by the rank that queues the work; served publishes the others.
	sender int
	err    error
	served atomic.Bool
}

func (v *visitor) Posted() *work.Post { return &v.post }

// arrive leaves a call at the door. Either enter or abandon must follow.
func (s *seat) arrive(r *request) {
	v, c := &r.visitor, r.call
	v.seat, v.roster, v.on, v.visiting, v.err = s, r.member.roster, cmp.Or(r.stream, s.stream).handle, true, nil
	v.record = c.Mark
	v.served.Store(false)
	v.buffers = v.buffers[:0]
	for _, l := range r.located {
		b := work.Buffer{Post: &v.post, Reach: work.Home, Offset: l.addr, Bytes: l.nbytes}
		if l.kind == cuda.Legacy || l.nbytes == 0 {
			b.Reach, b.Memory = work.Peers, s.place.GPU
		}
		v.buffers = append(v.buffers, b)
	}
	op, _ := c.Operation.(*work.Operation)
	v.post = work.Post{
		Rank: v.roster.Rank, Signature: c.Signature, Seq: c.Seq, Tag: c.Tag, Scalar: c.Scalar,
		Dsts: v.buffers[:r.dsts], Srcs: v.buffers[r.dsts:], Place: s.place, Operation: op,
	}
	for door := &s.meeting.door; ; {
		if v.earlier = door.Load(); door.CompareAndSwap(v.earlier, v) {
			return
		}
	}
}

// enter sees to it that the call does not stay at the door. With linger it first gives the clerk a
// moment to come for it.
func (v *visitor) enter(linger bool) {
	if crowding := v.roster.Crowding; linger && !crowding.Cores && !crowding.Goroutines {
		for i := 0; i < graceSpins && !v.served.Load() && v.hasOtherClerk(); i++ {
			shm.Pause()
		}
	}
	if !v.served.Load() {
		v.seat.meeting.serve(v)
	}
}

func (v *visitor) hasOtherClerk() bool {
	clerk := v.seat.meeting.clerk.Load()
	return clerk != nil && clerk != v.seat
}

// abandon ends the visit of a call that has failed. Afterwards nobody touches the visitor and, if
// the caller was waiting for the result, no kernel touches its buffers.
func (s *seat) abandon(r *request) {
	v := &r.visitor
	s.meeting.mu.Lock()
	if s.meeting.takeIn(v); !v.served.Load() {
		s.meeting.matcher.Drop(func(other *visitor) bool { return other == v })
	}
	s.meeting.mu.Unlock()
	if r.stream == nil && v.served.Load() {
		_ = s.stream.Sync(context.Background()) // all that it waits for is queued, so this ends
	}
}

func (r *request) awaitMeeting(ctx context.Context) error {
	v := &r.visitor
	var stall roster.Stall
	if err := v.roster.Await(ctx, &stall, v); err != nil {
		return v.roster.Raise(err)
	}
	if r.call.From != nil {
		*r.call.From = v.sender
	}
	return v.err
}

// Reached also lets a waiting clerk take in those who come after it.
func (v *visitor) Reached() bool {
	if m := v.seat.meeting; !v.served.Load() && m.clerk.Load() == v.seat {
		m.serve(v)
	}
	return v.served.Load()
}

func (v *visitor) Bell() *shm.Bell { return v.roster.Inbox(v.roster.Rank) }
func (v *visitor) subject() roster.Subject {
	return roster.Subject{Signature: v.post.Signature, Seq: v.post.Seq, Tag: v.post.Tag}
}

func (v *visitor) Obstacle() error {
	gone := v.roster.Missed(v.post.Signature)
	if err := v.roster.Disagreement(v.subject()); err != nil {
		return err
	}
	if gone < 0 {
		return nil
	}
	v.seat.meeting.mu.Lock() // a rank that was served first can leave while the rest still are
	defer v.seat.meeting.mu.Unlock()
	if v.served.Load() {
		return nil
	}
	return v.roster.Departure(gone, v.roster.Label(v.subject()))
}

func (v *visitor) Awaited() (roster.Subject, []int) {
	if v.post.Signature.Kind.IsTransfer() {
		return v.subject(), v.roster.Partners(v.post.Signature)
	}
	return v.subject(), v.roster.Absent(v.post.Seq)
}
