package gpu

import (
	"github.com/tutti/tutti/internal/cuda"
)

// A Mark is a point in a stream that other streams can wait for, again and again without
// allocating. It serves one goroutine at a time.
type Mark struct {
	device  *Device
	event   cuda.Event
	members []*Member // those whose calls come before it
}

// NewMark returns a mark that must be closed.
func (d *Device) NewMark() (*Mark, error) {
	cur := d.context.Enter()
	defer cur.Exit()
	event, err := cur.NewEvent()
	if err != nil {
		return nil, failed("creating an event", err)
	}
	return &Mark{device: d, event: event}, nil
}

// Set moves the mark behind the work that is now on a stream of its GPU.
func (m *Mark) Set(s *Stream) error {
	if err := s.Usable("After"); err != nil {
		return err
	}
	s.mu.Lock()
	m.members = append(m.members[:0], s.members...)
	s.mu.Unlock()
	cur := m.device.context.Enter()
	defer cur.Exit()
	return failed("ordering two streams", cur.Record(m.event, s.handle))
}

// Precede makes later work on a stream wait for the mark.
func (m *Mark) Precede(s *Stream) error {
	if err := s.Usable("After"); err != nil {
		return err
	}
	for _, member := range m.members {
		s.dependOn(member)
	}
	cur := s.device.context.Enter()
	defer cur.Exit()
	return failed("ordering two streams", cur.WaitEvent(s.handle, m.event))
}

// Close frees the mark. Waits for it stay good.
func (m *Mark) Close() error {
	cur := m.device.context.Enter()
	defer cur.Exit()
	return failed("destroying an event", cur.DestroyEvent(m.event))
}

// Device returns the stream's GPU.
func (s *Stream) Device() *Device { return s.device }

// Capturing reports whether the stream's work goes into a graph.
func (s *Stream) Capturing() (bool, error) {
	if err := s.Usable("a call"); err != nil {
		return false, err
	}
	cur := s.device.context.Enter()
	defer cur.Exit()
	capture, err := cur.CaptureID(s.handle)
	return capture != 0, failed("inspecting a stream", err)
}
