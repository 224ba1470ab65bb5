package gpu

import (
	"cmp"
	"context"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/gpu/work"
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
	visitor             // at a meeting
}

// A located is a buffer and the allocations that hold it.
type located struct {
	addr, nbytes uint64
	kind         cuda.MemoryKind // Unknown if the buffer is empty
	from, to     int             // in request.segments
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

// Check validates the buffers and streams as they are now, and completes the signatures. If it
// returns a graph, the calls are being captured and must be interposed there rather than posted.
func (b *Batch) Check() (*Graph, error) {
	var graph *Graph
	for _, r := range b.requests {
		if err := r.check(); err != nil {
			return nil, err
		}
		if cfg := &r.member.cfg; r.capture != 0 && cfg.SharesProcess && !cfg.ForeignGraphs {
			if graph = r.stream.device.graphOf(r.capture); graph == nil {
				return nil, r.call.Refuse("capture with Stream.Capture, or give each rank a process",
					"ranks that share a process cannot be captured in another library's graph")
			}
		}
	}
	if graph != nil && slices.ContainsFunc(b.requests, func(r *request) bool { return r.stream != graph.origin }) {
		return nil, b.requests[0].call.Refuse("make the calls on that stream",
			"ranks that share a process can capture calls only on the stream where the capture began")
	}
	return graph, nil
}

func (r *request) check() error {
	c, op := r.call, r.call.Kind.String()
	var d *Device
	if b := c.AnyBuffer(); b != nil {
		d = b.Device.(*Device)
	}
	if r.stream != nil {
		if err := r.stream.usable(op); err != nil {
			return err
		}
		if d = cmp.Or(d, r.stream.device); d != r.stream.device {
			return c.Refuse("use a stream of the buffers' GPU", "the buffers are on GPU %d, but the stream is on GPU %d", d.Ordinal(), r.stream.device.Ordinal())
		}
	}
	if err := r.checkLimits(); err != nil {
		return err
	}
	cur := d.context.Enter()
	defer cur.Exit()
	if err := r.locateAll(d, cur); err != nil {
		return err
	}
	if c.Kind == call.Put && r.located[r.dsts].kind == cuda.Private {
		return refusePrivate(op)
	}
	if c.ScalarAt != 0 {
		if err := d.check(op, &call.Buffer{Addr: c.ScalarAt, Count: 1, Type: c.ScalarType}); err != nil {
			return err
		}
	}
	r.capture, c.Signature.Memory = 0, call.GPU
	if r.stream != nil {
		var err error
		if r.capture, err = cur.CaptureID(r.stream.handle); err != nil {
			return failed("inspecting a stream", err)
		}
	}
	if r.capture != 0 {
		c.Signature.Memory = call.Captured
		if c.From != nil {
			return c.Refuse("name the sender", "a receive from any rank cannot be captured in a graph")
		}
	}
	return r.member.bind(op, d)
}

func (r *request) checkLimits() error {
	c, limit := r.call, kernels.MaxRanks
	if op, ok := c.Operation.(*work.Operation); ok {
		if limit = op.MaxRanks(); len(c.Dsts) != op.Dsts || len(c.Srcs) != op.Srcs {
			return c.Refuse("pass what the operation defines", "%s takes %d destinations and %d sources", op.Entry, op.Dsts, op.Srcs)
		}
	}
	if size := r.member.roster.Size(); size > limit && !c.Kind.IsTransfer() {
		return c.Refuse("split the communicator", "a collective on GPUs takes at most %d ranks, not %d", limit, size)
	}
	return nil
}

func (r *request) locateAll(d *Device, cur cuda.Current) error {
	c := r.call
	r.located, r.segments = r.located[:0], r.segments[:0]
	if err := r.locateList(d, cur, &c.Dst, c.Dsts); err != nil {
		return err
	}
	r.dsts = len(r.located)
	return r.locateList(d, cur, &c.Src, c.Srcs)
}

func (r *request) locateList(d *Device, cur cuda.Current, one *call.Buffer, list []call.Buffer) error {
	if len(list) == 0 && r.call.Kind != call.Custom {
		return r.locate(d, cur, one)
	}
	for i := range list {
		if err := r.locate(d, cur, &list[i]); err != nil {
			return err
		}
	}
	return nil
}

func (r *request) locate(d *Device, cur cuda.Current, b *call.Buffer) (err error) {
	l := located{addr: b.Addr, nbytes: uint64(b.Bytes()), from: len(r.segments)}
	// Buffers of one call often lie in one allocation, which need not be looked up again.
	if n := len(r.located); n > 0 && l.nbytes > 0 && r.located[n-1].kind == cuda.Legacy {
		last := r.located[n-1]
		if s := r.segments[last.from]; s.Base <= l.addr && l.addr+l.nbytes <= s.Base+s.Size {
			l.kind, l.from, l.to = last.kind, last.from, last.to
			r.located = append(r.located, l)
			return nil
		}
	}
	l.kind, r.segments, err = d.locate(cur, r.call.Kind.String(), b, r.segments)
	l.to = len(r.segments)
	r.located = append(r.located, l)
	return err
}

func (r *request) subject() roster.Subject { return roster.SubjectOf(r.call) }

// Post makes the numbered calls known to their peers, and reports whether that is all it takes.
func (b *Batch) Post(ctx context.Context) (finished bool) {
	b.err, b.held = nil, false
	for _, r := range b.requests {
		r.at, r.claim, r.visiting = nil, claim{}, false
		if b.err == nil {
			b.err = r.route(ctx)
		}
	}
	if b.err == nil {
		b.err = b.postToEngines(ctx)
	}
	finished = b.err == nil
	for _, r := range b.requests {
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

// route chooses between the meeting and the engine. A meeting needs every rank of a call on the host
// at once, so it can serve neither a one-sided call nor a graph that ranks replay by themselves.
func (r *request) route(ctx context.Context) (err error) {
	m, c := r.member, r.call
	replayed := r.capture != 0 && (m.roster.Size() > 1 || c.ScalarAt != 0)
	if !m.cfg.OneProcess || replayed || c.Kind.IsOneSided() {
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
