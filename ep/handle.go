package ep

import (
	"cmp"
	"context"
	"errors"
	"math"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/device"
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/unwrap"
)

// A Handle holds one routing: where each token of every rank goes. Any number of dispatches and combines
// can follow it, until the handle is given another.
//
// Its calls are collective. They return when they have finished or, on a stream, are queued. A queued
// call finds a bad expert id or an overflow only when it runs: it then delivers no rows, a combine
// with that routing gives NaN, and [tutti.Stream.Sync] or [Group.Err] returns the error.
type Handle struct {
	group  *Group
	table  *table
	stream *gpu.Stream
}

// A table is what the views of a handle share.
type table struct {
	words    tutti.Buffer
	routing  uint32 // its number in the group; 0 while there is none
	tokens   int
	rows     int  // as Route returned them, or -1
	inGraph  bool // so the routing can change without a call
	captured bool // a graph has a call of it, with its number of tokens
	staged
}

// NewHandle returns a handle with no routing. It involves no other rank.
func (g *Group) NewHandle() (*Handle, error) {
	if g.closed {
		return nil, tutti.ErrClosed
	}
	words, err := g.alloc(tutti.TypeInt32, g.mover.TableWords())
	if err != nil {
		return nil, err
	}
	if g.device != nil {
		if err := device.ClearTable((*gpu.Device)(g.device), unwrap.Buffer(words)); err != nil {
			return nil, errors.Join(err, g.free(words))
		}
	}
	t := &table{words: words}
	g.tables[t] = true
	return &Handle{g, t, g.stream}, nil
}

// On returns a view of the handle whose calls are ordered on a stream. With nil, they wait for their end.
func (h *Handle) On(stream *tutti.Stream) *Handle {
	return &Handle{h.group, h.table, (*gpu.Stream)(stream)}
}

// Close frees the handle and all its views, after its calls have run. Graphs with its calls must not be
// launched again. The error of a call that was never completed is left for [Group.Err].
func (h *Handle) Close() error {
	g := h.group
	if !g.tables[h.table] {
		return nil
	}
	g.staging.drain()
	if g.device != nil {
		_ = g.comm.Drain() // a failure stays for the next call
	}
	return g.drop(h.table)
}

func (g *Group) drop(t *table) error {
	delete(g.tables, t)
	return errors.Join(g.forget(t), g.free(t.words))
}

// A Batch is one rank's tokens, from none to MaxTokens.
type Batch struct {
	// Tokens has Hidden channels for each. With FP8 they may be quantised already, and then come with Scales.
	Tokens, Scales tutti.Buffer
	// Experts, int64 or int32, has TopK different ids for each token, with -1 for none. If it is the zero
	// Buffer on all ranks, the handle's routing is used again.
	Experts tutti.Buffer
	// Weights, float32, goes with Experts. If it is left out each is 1, unless Combine applies them.
	Weights tutti.Buffer
}

// Route gives the handle a routing ahead of a dispatch, and returns the exact number of rows that this
// rank will receive. Until the next routing, buffers need only be that long, except in a graph, or
// once a graph has routed the handle.
// Route waits for its end even on a stream.
func (h *Handle) Route(ctx context.Context, experts, weights tutti.Buffer) (rows int, err error) {
	s := h.begin(call.Route)
	s.In.Experts, s.In.Weights = unwrap.Buffer(experts), unwrap.Buffer(weights)
	if err := h.run(ctx, s, false); err != nil {
		return 0, err
	}
	h.table.rows = h.group.header.Count()
	return h.table.rows, nil
}

// Dispatch copies each token to the ranks of its experts. A buffer that is shorter than [Group.Shapes]
// says, or than [Handle.Route] has returned, is refused before anything moves.
func (h *Handle) Dispatch(ctx context.Context, dst Received, src Batch) error {
	return h.run(ctx, h.dispatch(dst, src), false)
}

// Combine gives each of this rank's tokens the sum of its rows of src on all ranks. src is laid out
// like [Received.Tokens], and has the tokens' type also with FP8. dst may be longer than the tokens need.
//
// Rows are multiplied by their weights in LowLatency's ExpertMajor, and with [Config.Weighted].
// Otherwise that is up to the experts.
func (h *Handle) Combine(ctx context.Context, dst, src tutti.Buffer) error {
	return h.run(ctx, h.move(call.Combine, dst, src), false)
}

// DispatchGradients is the backward pass of Combine. It copies each token's gradient to that token's rows,
// never in FP8 and never weighted.
func (h *Handle) DispatchGradients(ctx context.Context, dst, src tutti.Buffer) error {
	return h.run(ctx, h.move(call.DispatchGradients, dst, src), false)
}

// CombineGradients is the backward pass of Dispatch. dst gets the plain sum of each token's rows of src.
// srcWeights is laid out like [Received.Weights], and goes back to dstWeights, which is laid out like
// [Batch.Weights] and gets 0 where the id was -1.
func (h *Handle) CombineGradients(ctx context.Context, dst, dstWeights, src, srcWeights tutti.Buffer) error {
	s := h.move(call.CombineGradients, dst, src)
	s.Out.Weights, s.In.Weights = unwrap.Buffer(dstWeights), unwrap.Buffer(srcWeights)
	return h.run(ctx, s, false)
}

// begin returns the group's spare step, which saves an allocation.
func (h *Handle) begin(purpose call.Purpose) *routing.Step {
	s := &h.group.step
	*s = routing.Step{Purpose: purpose}
	return s
}

func (h *Handle) move(purpose call.Purpose, dst, src tutti.Buffer) *routing.Step {
	s := h.begin(purpose)
	s.Out.Rows, s.In.Rows = unwrap.Buffer(dst), unwrap.Buffer(src)
	return s
}

func (h *Handle) dispatch(dst Received, src Batch) *routing.Step {
	s := h.move(call.Dispatch, dst.Tokens, src.Tokens)
	s.In.Scales, s.In.Experts, s.In.Weights = unwrap.Buffer(src.Scales), unwrap.Buffer(src.Experts), unwrap.Buffer(src.Weights)
	s.Out.Scales, s.Out.Weights, s.Out.Experts = unwrap.Buffer(dst.Scales), unwrap.Buffer(dst.Weights), unwrap.Buffer(dst.Experts)
	s.Out.Counts, s.Out.Sources, s.Out.Offsets = unwrap.Buffer(dst.Counts), unwrap.Buffer(dst.Sources), unwrap.Buffer(dst.Offsets)
	return s
}

// run checks a step, notes what it does to the handle, and makes or stages it.
func (h *Handle) run(ctx context.Context, s *routing.Step, staged bool) error {
	g, t := h.group, h.table
	defer func() { *s = routing.Step{} }()
	capturing, err := h.check(s)
	if err == nil {
		err = ctx.Err()
	}
	if err == nil && !staged {
		err = g.staging.join(h.stream)
	}
	if err != nil {
		return g.refuse(s, err)
	}
	t.captured = t.captured || capturing
	if t.inGraph = t.inGraph || (capturing && s.Routes); s.Routes {
		g.routings = g.routings%math.MaxUint32 + 1 // never 0
		t.routing, t.tokens, t.rows = g.routings, s.Tokens, -1
	}
	if s.Routing, s.Table = t.routing, unwrap.Buffer(t.words); staged {
		return h.stage(ctx, s, capturing)
	}
	return t.settle(s.Routes, g.make(ctx, h.stream, s))
}

// settle forgets a routing whose call has failed.
func (t *table) settle(routes bool, err error) error {
	if err != nil && routes {
		t.routing = 0
	}
	return err
}

// refuse tells the other ranks that a call will not be made, so that none waits for it.
func (g *Group) refuse(s *routing.Step, err error) error {
	if !g.closed {
		g.staging.drain()
		skipped := s.Barrier()
		_ = skipped.Check(g.comm.Rank(), g.comm.Size())
		g.comm.Refuse(&skipped, err)
	}
	return err
}

// make runs a step, and waits for its end unless it can stay on a stream.
func (g *Group) make(ctx context.Context, stream *gpu.Stream, s *routing.Step) error {
	switch {
	case g.masking != nil:
		return g.makeMasked(ctx, stream, s)
	case stream != nil && s.Purpose != call.Route:
		stream.Watch(g.watch)
		return g.mover.Run(ctx, stream, s)
	}
	stream = cmp.Or(stream, g.own)
	return g.await(ctx, stream, s.Table, g.mover.Run(ctx, stream, s))
}

// await returns the result of a table's step that was run on a stream, which is nil on the host.
func (g *Group) await(ctx context.Context, stream *gpu.Stream, table call.Buffer, err error) error {
	if stream != nil {
		err = g.comm.Await(ctx, stream, err)
	}
	if err != nil {
		return err
	}
	return g.claimFault(table)
}
