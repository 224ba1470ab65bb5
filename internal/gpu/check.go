package gpu

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/gpu/work"
)

// A located is a buffer and the allocations that hold it.
type located struct {
	addr, nbytes uint64
	kind         cuda.MemoryKind // Unknown if the buffer is empty
	from, to     int             // in request.segments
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
	c, op := r.call, r.call.Signature.Name()
	var d *Device
	if b := c.AnyBuffer(); b != nil {
		d = b.Device.(*Device)
	}
	if r.stream != nil {
		if err := r.stream.Usable(op); err != nil {
			return err
		}
		if d = cmp.Or(d, r.stream.device); d != r.stream.device {
			return c.Refuse("use a stream of the buffers' GPU", "the buffers are on GPU %d, but the stream is on GPU %d", d.Ordinal(), r.stream.device.Ordinal())
		}
	}
	if err := cmp.Or(r.checkSpan(), r.checkLimits()); err != nil {
		return err
	}
	cur := d.context.Enter()
	defer cur.Exit()
	if err := r.checkCapture(cur); err != nil {
		return err
	}
	if err := r.locateAll(d, cur); err != nil {
		return err
	}
	if c.Kind.IsOneSided() && slices.ContainsFunc(r.located, func(l located) bool { return l.kind == cuda.Private }) {
		return refusePrivate(op)
	}
	if c.ScalarAt != 0 {
		if err := d.check(op, &call.Buffer{Addr: c.ScalarAt, Count: 1, Type: c.ScalarType}); err != nil {
			return err
		}
	}
	return r.member.bind(op, d)
}

func (r *request) checkCapture(cur cuda.Current) (err error) {
	c := r.call
	r.capture, c.Signature.Memory = 0, call.GPU
	if r.stream != nil {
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
	return nil
}

func (r *request) checkLimits() error {
	c, limit := r.call, kernels.MaxRanks
	if op, ok := c.Operation.(*work.Operation); ok && (len(c.Dsts) != op.Dsts || len(c.Srcs) != op.Srcs) {
		return c.Refuse("pass what the operation defines", "it takes %d destinations and %d sources", op.Dsts, op.Srcs)
	}
	if size := len(r.member.roster.Local); size > limit && !c.Kind.IsTransfer() {
		return c.Refuse("split the communicator", "a collective on GPUs takes at most %d ranks of a host, not %d", limit, size)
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
	if recent := &r.member.recent; !r.member.cfg.TrustRecent || l.nbytes == 0 || r.needsEngine() {
		l.kind, r.segments, err = d.locate(cur, r.call.Signature.Name(), b, r.segments)
	} else if s, ok := recent.find(l.addr, l.nbytes); ok {
		l.kind, r.segments = cuda.Legacy, append(r.segments, s)
	} else if l.kind, r.segments, err = d.locate(cur, r.call.Signature.Name(), b, r.segments); err == nil && l.kind == cuda.Legacy {
		recent.add(r.segments[l.from])
	}
	l.to = len(r.segments)
	r.located = append(r.located, l)
	return err
}
