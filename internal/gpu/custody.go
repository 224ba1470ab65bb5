package gpu

import (
	"cmp"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
)

// The methods here tell a pool which streams and graphs may still touch its memory. While nothing is being
// captured and one stream does all the work, they make no call to the driver.

// streamPast is what a stream keeps for pools.
type streamPast struct {
	remembered atomic.Bool // Follow must work after Close
	farewell   atomic.Pointer[Mark]
	shown      atomic.Bool   // another library has the handle, and may begin a capture
	captures   atomic.Uint32 // how many Capture has begun
	graphs     []*Graph      // those of them that are open, guarded by Stream.mu
}

// graphPast is what a graph keeps for pools.
type graphPast struct {
	number   uint32    // among its stream's captures
	after    []*Stream // for the next launch to follow, guarded by Graph.mu
	launched atomic.Pointer[Stream]
	ended    atomic.Bool
}

// NotePool says that a pool lends this GPU's memory.
func (d *Device) NotePool() { d.pooled.Store(true) }

// Show notes that another library is getting the stream's handle.
func (s *Stream) Show() { s.shown.Store(true) }

// Remember refuses a stream that cannot be used, and keeps Follow working for it once it is closed.
func (s *Stream) Remember(op string) error {
	err := s.Usable(op)
	if err == nil && !s.remembered.Load() {
		s.remembered.Store(true)
	}
	return err
}

// A Custodian is a lender that must know which streams and graphs use its memory.
type Custodian interface {
	// UsedOn comes before work on a stream that uses the memory.
	UsedOn(s *Stream) error
}

// Uses tells a buffer's custodian, if it has one, that work which uses it is about to be queued.
func (s *Stream) Uses(b *call.Buffer) error {
	if b.Loan != nil && b.Device != nil && !s.closed.Load() {
		if custodian, ok := b.Loan.Lender.(Custodian); ok {
			return custodian.UsedOn(s)
		}
	}
	return nil
}

// bidFarewell leaves no mark in a capture, where it would be the graph's.
func (s *Stream) bidFarewell() error {
	if !s.remembered.Load() {
		return nil
	}
	if capture, _, err := s.CaptureNow(); capture != 0 || err != nil {
		return err
	}
	mark, err := s.device.NewMark()
	if err != nil {
		return err
	}
	runtime.AddCleanup(s, func(m *Mark) { _ = m.Close() }, mark)
	if err = mark.Set(s); err == nil {
		s.farewell.Store(mark)
	}
	return err
}

// Lost reports whether the stream was closed at a moment when its work could not be marked.
func (s *Stream) Lost() bool { return s.closed.Load() && s.farewell.Load() == nil }

// Follow is After for a stream that may be s itself, or may have been closed since it was remembered.
func (s *Stream) Follow(other *Stream) error {
	if mark := other.farewell.Load(); mark != nil {
		defer runtime.KeepAlive(other)
		return mark.Precede(s)
	}
	if other == s || (other.Lost() && other.handle == s.handle) {
		return nil
	}
	capture, _, err := other.CaptureNow()
	if capture != 0 {
		err = refused("a pool", "end that capture first", "memory was last used on a stream that is now being captured")
	}
	if err != nil {
		return err
	}
	return s.After(other)
}

// CaptureNow returns the driver's id of the capture that the stream's work goes into, or 0. The graph
// is nil if another library makes it.
func (s *Stream) CaptureNow() (capture uint64, g *Graph, err error) {
	if s.closed.Load() || (s.owned && !s.shown.Load() && s.device.capturing.Load() == 0) {
		return 0, nil, nil
	}
	cur := s.device.context.Enter()
	defer cur.Exit()
	if capture, err = cur.CaptureID(s.handle); capture != 0 {
		g = s.device.graphOf(capture)
	}
	return capture, g, failed("inspecting a stream", err)
}

// Captures returns how many graphs have begun on the stream.
func (s *Stream) Captures() uint32 { return s.captures.Load() }

// GraphsSince returns the open graphs that have begun on the stream since Captures returned a count.
func (s *Stream) GraphsSince(count uint32) []*Graph {
	if s.captures.Load() == count {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.graphs), func(g *Graph) bool { return g.number <= count })
}

func (s *Stream) noteGraph(g *Graph) {
	s.mu.Lock()
	defer s.mu.Unlock()
	g.number, s.graphs = s.captures.Add(1), append(s.graphs, g)
}

func (g *Graph) noteEnd() {
	g.ended.Store(true)
	g.origin.mu.Lock()
	defer g.origin.mu.Unlock()
	g.origin.graphs = slices.DeleteFunc(g.origin.graphs, func(other *Graph) bool { return other == g })
}

// Follow has the graph's launches wait for the work that is on some streams at the first of them.
func (g *Graph) Follow(streams []*Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, s := range streams {
		if !slices.Contains(g.after, s) {
			g.after = append(g.after, s)
		}
	}
}

// noteLaunch comes before a launch. CUDA runs the launches of one graph in order, whatever their streams.
func (g *Graph) noteLaunch(s *Stream) (err error) {
	if !g.device.pooled.Load() {
		return nil
	}
	for _, other := range g.after {
		err = cmp.Or(err, s.Follow(other))
	}
	if err = cmp.Or(err, s.Remember("Launch")); err == nil {
		g.after = nil
		g.launched.Store(s)
	}
	return err
}

// Ended reports whether the graph is closed, and returns the stream of its last launch, if it had any.
func (g *Graph) Ended() (last *Stream, ended bool) { return g.launched.Load(), g.ended.Load() }
