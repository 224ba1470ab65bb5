package ep

import (
	"cmp"
	"context"
	"sync"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/unwrap"
)

// StartDispatch sends off a Dispatch, which goes on beside the caller's work or its stream's. The call
// borrows its buffers until [Handle.Complete]. ctx governs all of it.
func (h *Handle) StartDispatch(ctx context.Context, dst Received, src Batch) error {
	return h.run(ctx, h.dispatch(dst, src), true)
}

// StartCombine is to Combine what StartDispatch is to Dispatch.
func (h *Handle) StartCombine(ctx context.Context, dst, src tutti.Buffer) error {
	return h.run(ctx, h.move(call.Combine, dst, src), true)
}

// Complete waits for the handle's staged call or, on a stream, has the stream's later work wait for it.
// It does nothing if there is none. If ctx ends first on the host, the call stays staged. If the handle
// was closed first, Complete returns [tutti.ErrClosed].
func (h *Handle) Complete(ctx context.Context) error {
	g, t := h.group, h.table
	switch {
	case !t.pending:
		return nil
	case !g.tables[t]:
		return tutti.ErrClosed
	case g.device == nil:
		select {
		case err := <-t.result:
			t.pending = false
			return t.settle(t.routes, err)
		case <-ctx.Done():
			return ctx.Err()
		}
	case !t.marked:
	case h.stream != nil:
		h.stream.Watch(g.watch)
		if err := t.end.Precede(h.stream); err != nil {
			return err
		}
	default:
		g.staging.unmark(t)
		return t.settle(t.routes, g.await(ctx, g.own, unwrap.Buffer(t.words), nil))
	}
	g.staging.unmark(t)
	return nil
}

// staged is a handle's call between its start and Complete.
type staged struct {
	pending, routes bool

	// On the host.
	ctx    context.Context
	step   routing.Step
	result chan error

	// On a GPU.
	end    *gpu.Mark
	marked bool // the call is on the group's own stream, and end is behind it
}

// staging keeps staged calls in order: on the host by one goroutine, and on a GPU by the group's own stream.
type staging struct {
	queue    chan *table
	underWay sync.WaitGroup
	worker   sync.WaitGroup

	start, latest *gpu.Mark // where the last staged call could start, and its end
	marked        int
}

// maxStaged is how many calls on the host can wait their turn before a start blocks.
const maxStaged = 64

func (h *Handle) stage(ctx context.Context, s *routing.Step, capturing bool) (err error) {
	g, t := h.group, h.table
	switch {
	case g.device == nil:
		g.stageOnHost(ctx, t, s)
	case g.masking != nil || (capturing && g.comm.SharesProcess()): // such a capture cannot fork
		err = g.make(ctx, h.stream, s)
	default:
		err = g.stageOnGPU(ctx, h.stream, t, s)
	}
	t.pending, t.routes = err == nil, s.Routes
	return t.settle(s.Routes, err)
}

func (g *Group) stageOnHost(ctx context.Context, t *table, s *routing.Step) {
	q := &g.staging
	if q.queue == nil {
		q.queue = make(chan *table, maxStaged)
		q.worker.Go(func() {
			for t := range q.queue {
				err := g.make(t.ctx, nil, &t.step)
				t.ctx, t.step = nil, routing.Step{}
				t.result <- err
				roster.Background.Add(-1)
				q.underWay.Done()
			}
		})
	}
	if t.result == nil {
		t.result = make(chan error, 1)
	}
	t.ctx, t.step = ctx, *s
	roster.Background.Add(1)
	q.underWay.Add(1)
	q.queue <- t
}

func (g *Group) stageOnGPU(ctx context.Context, stream *gpu.Stream, t *table, s *routing.Step) (err error) {
	q := &g.staging
	for _, mark := range [...]**gpu.Mark{&q.start, &q.latest, &t.end} {
		if *mark == nil {
			if *mark, err = g.own.Device().NewMark(); err != nil {
				return g.refuse(s, err)
			}
		}
	}
	if stream != nil {
		if err := cmp.Or(q.start.Set(stream), q.start.Precede(g.own)); err != nil {
			return g.refuse(s, err)
		}
	}
	if err := cmp.Or(g.mover.Run(ctx, g.own, s), t.end.Set(g.own), q.latest.Set(g.own)); err != nil {
		return err
	}
	t.marked = true
	q.marked++
	return nil
}

func (q *staging) unmark(t *table) {
	if t.marked {
		q.marked--
	}
	t.pending, t.marked = false, false
}

// drain waits for the staged calls on the host.
func (q *staging) drain() { q.underWay.Wait() }

// join puts an ordinary call behind the staged ones. One with no stream shares theirs.
func (q *staging) join(stream *gpu.Stream) error {
	if q.drain(); q.marked > 0 && stream != nil {
		return q.latest.Precede(stream)
	}
	return nil
}

// forget leaves a call pending, so that Complete cannot report it as done.
func (g *Group) forget(t *table) error {
	pending := t.pending
	if pending && g.device == nil {
		g.faults.abandon(<-t.result)
	}
	g.staging.unmark(t)
	t.pending = pending
	return closeMarks(t.end)
}

func (q *staging) close() error {
	if q.queue != nil {
		close(q.queue)
		q.worker.Wait()
	}
	return closeMarks(q.start, q.latest)
}

func closeMarks(marks ...*gpu.Mark) (err error) {
	for _, mark := range marks {
		if mark != nil {
			err = cmp.Or(err, mark.Close())
		}
	}
	return err
}
