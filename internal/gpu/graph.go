package gpu

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
)

// A Graph is captured work.
//
// Calls of ranks that share a process cannot go into a CUDA graph: one rank's graph would hold the
// hardware queue that another's needs. So the capture is cut at such a call, and a launch runs the
// pieces with the call made anew between them.
type Graph struct {
	device *Device
	origin *Stream

	mu      sync.Mutex
	capture uint64 // the driver's id of the piece being captured; 0 afterwards
	steps   []step
	members []*Member // those with calls inside the pieces

	graphPast
}

// A step is a piece and the call that follows it, if any.
type step struct {
	piece cuda.GraphExec
	then  func(context.Context, *Stream) error
}

// Capture records the work that f queues on the stream.
func (s *Stream) Capture(f func() error) (g *Graph, err error) {
	if err := s.Usable("Capture"); err != nil {
		return nil, err
	}
	graph := &Graph{device: s.device, origin: s}
	s.device.capturing.Add(1)
	defer s.device.capturing.Add(-1)
	if err := graph.beginPiece(); err != nil {
		return nil, err
	}
	s.noteGraph(graph)
	defer func() { // also after a panic, or the stream would stay in capture
		graph.mu.Lock()
		err = cmp.Or(err, graph.endPiece(nil))
		graph.mu.Unlock()
		if err != nil || g == nil {
			g, _ = nil, graph.Close()
		}
	}()
	return graph, f()
}

func (g *Graph) beginPiece() error {
	d := g.device
	cur := d.context.Enter()
	defer cur.Exit()
	err := cur.BeginCapture(g.origin.handle)
	if err == nil {
		g.capture, err = cur.CaptureID(g.origin.handle)
	}
	if err != nil {
		return failed("starting a capture", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.captures[g.capture] = g
	return nil
}

func (g *Graph) endPiece(then func(context.Context, *Stream) error) error {
	d := g.device
	if g.capture == 0 {
		return refused("Capture", "return the errors of calls made during a capture", "the capture had already failed")
	}
	d.mu.Lock()
	delete(d.captures, g.capture)
	d.mu.Unlock()
	g.capture = 0
	cur := d.context.Enter()
	defer cur.Exit()
	piece, err := cur.EndCapture(g.origin.handle)
	if err != nil {
		return &fault.DeviceError{
			Problem: "the capture failed", Err: err,
			Remedy: "wait for nothing during a capture, and join other streams with After before it ends",
		}
	}
	g.steps = append(g.steps, step{piece, then})
	return nil
}

// Interpose has each launch run calls at this point of the capture.
func (g *Graph) Interpose(calls func(context.Context, *Stream) error) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.endPiece(calls); err != nil {
		return err
	}
	return g.beginPiece()
}

// graphOf returns the graph that a capture belongs to, or nil if another library makes it.
func (d *Device) graphOf(capture uint64) *Graph {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.captures[capture]
}

func (g *Graph) dependOn(m *Member) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.members, m) {
		g.members = append(g.members, m)
	}
}

// Launch queues the graph's work.
func (g *Graph) Launch(ctx context.Context, s *Stream) error {
	if err := cmp.Or(s.Usable("Launch"), ctx.Err()); err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended.Load() || s.device != g.device {
		return refused("Launch", "launch an open graph on the GPU of its capture", "the graph is closed, or the stream is on another GPU")
	}
	for _, m := range g.members {
		if err := m.replayOn(s); err != nil {
			return err
		}
	}
	if err := g.noteLaunch(s); err != nil {
		return err
	}
	s.Watch(g.origin.watchList()...)
	for _, step := range g.steps {
		cur := g.device.context.Enter()
		err := cur.LaunchGraph(step.piece, s.handle)
		for _, m := range g.members {
			err = cmp.Or(err, m.replayedOn(cur, s))
		}
		cur.Exit()
		if err = failed("launching a graph", err); err == nil && step.then != nil {
			err = step.then(ctx, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Close frees the graph once its launches have finished.
func (g *Graph) Close() (err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	cur := g.device.context.Enter()
	defer cur.Exit()
	for _, step := range g.steps {
		err = cmp.Or(err, failed("destroying a graph", cur.DestroyGraph(step.piece)))
	}
	g.steps, g.members = nil, nil
	g.noteEnd()
	return err
}
