package capi

import (
	"cmp"
	"context"
	"structs"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/unwrap"
)

// Values of EPCall.Operation.
const (
	EPRoute = iota + 1
	EPDispatch
	EPCombine
	EPDispatchGradients
	EPCombineGradients
	EPComplete
)

// EPMaxHandles is TUTTI_EP_MAX_HANDLES.
const EPMaxHandles = 1 << 16

// EPBuffers is tutti_ep_buffers.
type EPBuffers [len(epBufferNames)]Buffer

// The places in EPBuffers.
const (
	EPTokens = iota
	EPScales
	EPWeights
	EPExperts
	EPCounts
	EPSources
	EPOffsets
)

var epBufferNames = [...]string{"tokens", "scales", "weights", "experts", "counts", "sources", "offsets"}

// EPCall is tutti_ep_call.
type EPCall struct {
	_                 structs.HostLayout
	Operation, Handle int32
	Dst, Src          EPBuffers
	Stream            uintptr
	Rows              *int64
	SendOnly          int64
	Reserved          [16]uint64
}

// epOperations has a bit for each buffer that an operation takes.
var epOperations = [...]struct {
	name     string
	dst, src uint
}{
	EPRoute:             {call.Route.String(), 0, 1<<EPWeights | 1<<EPExperts},
	EPDispatch:          {call.Dispatch.String(), 1<<len(epBufferNames) - 1, 1<<EPTokens | 1<<EPScales | 1<<EPWeights | 1<<EPExperts},
	EPCombine:           {call.Combine.String(), 1 << EPTokens, 1 << EPTokens},
	EPDispatchGradients: {call.DispatchGradients.String(), 1 << EPTokens, 1 << EPTokens},
	EPCombineGradients:  {call.CombineGradients.String(), 1<<EPTokens | 1<<EPWeights, 1<<EPTokens | 1<<EPWeights},
	EPComplete:          {"complete", 0, 0},
}

// An epStep is a call in Go's terms.
type epStep struct {
	EPCall
	handle   ep.Handle
	dst, src [len(epBufferNames)]tutti.Buffer
}

// EPRun is tutti_ep_run, by a thread as CalledFrom names it.
func (l *Library) EPRun(handle uintptr, c *EPCall, thread uintptr) error {
	return l.withGroup(handle, func(g *epGroup) error {
		if g.thread != thread {
			g.thread = thread
			g.comm.CalledFrom(thread)
		}
		s := &g.step
		if err := g.translate(s, c); err != nil {
			if c.Operation != EPComplete {
				g.Refuse(err)
			}
			return err
		}
		switch onHost := g.device == nil; {
		case onHost && c.SendOnly != 0: // its context outlives this call
			return s.run(context.Background())
		case g.masking || (onHost && c.Operation == EPComplete): // these wait for other goroutines
			return g.comm.interrupt.run(s.run)
		}
		g.ctx = g.comm.interrupt.polled()
		return s.run(&g.ctx)
	})
}

func (g *epGroup) translate(s *epStep, c *EPCall) (err error) {
	if c.Operation < EPRoute || c.Operation > EPComplete {
		return refuseOperation(c.Operation)
	}
	op := epOperations[c.Operation]
	switch s.EPCall = *c; {
	case c.Reserved != [len(c.Reserved)]uint64{}:
		return refuseReserved(op.name)
	case c.Handle < 0 || c.Handle >= EPMaxHandles:
		return Refuse(op.name, "use handles again once their routings are done with", "the handle is %d, but a group has only those from 0 to %d", c.Handle, EPMaxHandles-1)
	case c.SendOnly != 0 && c.Operation != EPDispatch && c.Operation != EPCombine:
		return Refuse(op.name, "leave it 0", "send_only is set, but it is only for a dispatch or a combine")
	case g.device != nil && c.Stream == PerThreadStream && (g.masking || g.comm.SharesProcess()):
		return Refuse(op.name, "create a stream", "ranks that mask or share a process cannot use the per-thread default stream")
	}
	if err := cmp.Or(g.buffers(op.name, "dst", op.dst, s.dst[:], &c.Dst), g.buffers(op.name, "src", op.src, s.src[:], &c.Src)); err != nil {
		return err
	}
	var stream *gpu.Stream
	if g.device != nil {
		if stream, err = g.streams.Get(g.device, c.Stream); err != nil {
			return err
		}
	}
	handle := g.handles[c.Handle]
	if handle == nil {
		if handle, err = g.NewHandle(); err != nil {
			return err
		}
		g.handles[c.Handle] = handle
	}
	s.handle = *handle.On((*tutti.Stream)(stream))
	return nil
}

func (g *epGroup) buffers(op, side string, taken uint, into []tutti.Buffer, from *EPBuffers) error {
	for i := range from {
		if taken>>i&1 == 0 && from[i] != (Buffer{}) {
			return Refuse(op, "leave it out", "%s.%s is given, but this operation does not use it", side, epBufferNames[i])
		}
		if err := g.buffer(op, unwrap.InPlace(&into[i]), &from[i]); err != nil {
			return err
		}
	}
	return nil
}

func (s *epStep) run(ctx context.Context) error {
	h, dst, src := &s.handle, &s.dst, &s.src
	switch s.Operation {
	case EPRoute:
		rows, err := h.Route(ctx, src[EPExperts], src[EPWeights])
		if s.Rows != nil {
			*s.Rows = int64(rows)
		}
		return err
	case EPDispatch:
		batch := ep.Batch{Tokens: src[EPTokens], Scales: src[EPScales], Weights: src[EPWeights], Experts: src[EPExperts]}
		received := ep.Received{
			Tokens: dst[EPTokens], Scales: dst[EPScales], Weights: dst[EPWeights], Experts: dst[EPExperts],
			Counts: dst[EPCounts], Sources: dst[EPSources], Offsets: dst[EPOffsets],
		}
		if s.SendOnly != 0 {
			return h.StartDispatch(ctx, received, batch)
		}
		return h.Dispatch(ctx, received, batch)
	case EPCombine:
		if s.SendOnly != 0 {
			return h.StartCombine(ctx, dst[EPTokens], src[EPTokens])
		}
		return h.Combine(ctx, dst[EPTokens], src[EPTokens])
	case EPDispatchGradients:
		return h.DispatchGradients(ctx, dst[EPTokens], src[EPTokens])
	case EPCombineGradients:
		return h.CombineGradients(ctx, dst[EPTokens], dst[EPWeights], src[EPTokens], src[EPWeights])
	}
	return h.Complete(ctx)
}
