package gpu

import (
	"cmp"
	"context"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/roster"
)

// A Batch is the GPU calls of a group, of any members and streams. Each run is Check, Post and,
// unless Post says that it is finished, Wait.
type Batch struct {
	requests []*request // those past len are kept for reuse
	err      error

	// Scratch for calls that go to an engine.
	packet  []byte
	regions []regcache.Region
	ops     []cuda.MemOp
	goal    callWait
	held    bool // the streams' waits are queued
}

// A request is one call of a batch.
type request struct {
	member *Member
	call   *call.Call
	stream *Stream // nil if the caller waits

	// Set by Check.
	capture  uint64
	located  []located // the destinations, then the sources
	dsts     int
	segments []regcache.Segment

	// Set by Post.
	at      *attachment // nil if the call goes to the meeting
	claim   claim       // at the engine; zero if the call has none
	errand  *errand     // if it involves other hosts
	visitor             // at a meeting
}

// Add appends a checked call, which must stay put until the batch is reset.
func (b *Batch) Add(m *Member, c *call.Call, s *Stream) {
	n := len(b.requests)
	b.requests = slices.Grow(b.requests, 1)[:n+1]
	if b.requests[n] == nil {
		b.requests[n] = new(request)
	}
	r := b.requests[n]
	r.member, r.call, r.stream = m, c, s
}

// Len returns the number of calls.
func (b *Batch) Len() int { return len(b.requests) }

// Reset empties the batch.
func (b *Batch) Reset() {
	for _, r := range b.requests {
		r.member, r.call, r.stream = nil, nil, nil
	}
	b.requests = b.requests[:0]
}

func (r *request) subject() roster.Subject { return roster.SubjectOf(r.call) }

// Post makes the numbered calls known to their peers, and reports whether that is all it takes.
func (b *Batch) Post(ctx context.Context) (finished bool) {
	b.err, b.held = nil, false
	for _, r := range b.requests {
		r.at, r.claim, r.errand, r.visiting = nil, claim{}, nil, false
		if b.err == nil {
			b.err = r.route(ctx)
		}
	}
	if b.err == nil {
		b.err = b.postToEngines(ctx)
	}
	finished = b.err == nil
	for _, r := range b.requests {
		if r.errand != nil {
			r.at.proxy.submit(r.errand)
		}
		switch {
		case b.err != nil:
		case r.at == nil:
			r.member.seat.Load().arrive(r)
			finished = false
		case r.stream == nil || r.needsMatch():
			finished = false
		}
	}
	if b.err != nil {
		b.fail(b.err)
	}
	return finished
}

// needsEngine reports whether the call is not for a meeting. That needs every rank of a call on the
// host at once, so it can serve neither a one-sided call nor a graph that ranks replay by themselves.
func (r *request) needsEngine() bool {
	m, c := r.member, r.call
	replayed := r.capture != 0 && (m.roster.Size() > 1 || c.ScalarAt != 0)
	return !m.cfg.OneProcess || replayed || c.Kind.IsOneSided()
}

// route readies the meeting or the engine for the call.
func (r *request) route(ctx context.Context) (err error) {
	m, c := r.member, r.call
	if r.needsEngine() {
		r.at, err = m.attach(ctx, r.subject())
		return err
	}
	if c.ScalarAt != 0 {
		var scalar [8]byte
		cur := r.stream.device.context.Enter()
		err = cur.Download(r.stream.handle, scalar[:c.ScalarType.Size()], cuda.Ptr(c.ScalarAt))
		cur.Exit()
		c.Scalar = c.ScalarType.Load(scalar[:], 0)
	}
	return cmp.Or(failed("reading a scalar", err), m.sit())
}

// fail fails every communicator of the batch, whose peers expect calls that will not come.
func (b *Batch) fail(err error) {
	for i, r := range b.requests {
		if first := r.member.roster.Raise(err); i == 0 && b.err == nil {
			b.err = first
		}
	}
}

// Wait returns when each call has finished or, on a stream, is queued.
func (b *Batch) Wait(ctx context.Context) error {
	for i, r := range b.requests {
		if r.visiting && b.err == nil {
			r.enter(i == 0)
		}
	}
	// Nothing is waited for to its end before everything is queued, since it may depend on that.
	for _, step := range [...]func(*Batch, context.Context, *request) error{(*Batch).awaitPeers, (*Batch).awaitEnd} {
		for _, r := range b.requests {
			if b.err == nil {
				b.err = step(b, ctx, r)
			}
		}
		b.err = cmp.Or(b.err, b.holdStreams())
	}
	if b.err != nil {
		b.fail(b.err)
	}
	for _, r := range b.requests {
		if r.errand != nil && r.awaitsErrand() {
			<-r.errand.done // it has the caller's context
		}
		if r.visiting && b.err != nil {
			r.member.seat.Load().abandon(r)
		} else if r.claim.Slot != nil && r.claim.kind == onHost {
			r.at.client.withdraw(r.claim.Ticket)
			r.at.remove(r.claim)
		}
	}
	return b.err
}

func (b *Batch) awaitPeers(ctx context.Context, r *request) error {
	if r.visiting {
		return r.awaitMeeting(ctx)
	}
	if r.stream != nil && r.needsMatch() {
		return b.awaitEngine(ctx, r, true)
	}
	return nil
}

func (b *Batch) awaitEnd(ctx context.Context, r *request) error {
	switch {
	case r.stream != nil:
		return nil
	case !r.visiting:
		return b.awaitEngine(ctx, r, false)
	}
	err := r.member.seat.Load().stream.Sync(ctx)
	if err != nil && ctx.Err() != nil {
		return r.member.roster.Interrupted(ctx, r.subject())
	}
	return err
}
