package gpu

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A Stream is a CUDA stream.
type Stream struct {
	device *Device
	handle cuda.Stream
	owned  bool
	closed atomic.Bool

	mu      sync.Mutex
	members []*Member // those that have held this stream on a flag, and so can give up a call on it
	watches []*Watch

	streamPast
}

// NewStream returns a stream that does not synchronise with the default stream.
func (d *Device) NewStream() (*Stream, error) {
	cur := d.context.Enter()
	defer cur.Exit()
	handle, err := cur.NewStream()
	if err != nil {
		return nil, failed("creating a stream", err)
	}
	return &Stream{device: d, handle: handle, owned: true}, nil
}

// WrapStream returns a Stream that something else owns.
func (d *Device) WrapStream(handle cuda.Stream) (*Stream, error) {
	cur := d.context.Enter()
	defer cur.Exit()
	ordinal, err := cur.StreamDevice(handle)
	if err != nil {
		return nil, failed("inspecting a stream", err)
	}
	if ordinal != d.Ordinal() {
		return nil, refused("WrapStream", "use the Device that the stream is on", "the stream is on GPU %d, not GPU %d", ordinal, d.Ordinal())
	}
	return &Stream{device: d, handle: handle}, nil
}

// Handle returns the driver's name for the stream.
func (s *Stream) Handle() cuda.Stream { return s.handle }

// Usable refuses a stream that is nil or closed, which would crash the driver.
func (s *Stream) Usable(op string) error {
	if s == nil || s.closed.Load() {
		return refused(op, "use an open one", "the stream is nil or closed")
	}
	return nil
}

// Close frees the stream, if it is ours.
func (s *Stream) Close() error {
	var err error
	if !s.closed.Load() {
		err = s.bidFarewell()
	}
	if s.closed.Swap(true) || !s.owned {
		return err
	}
	cur := s.device.context.Enter()
	defer cur.Exit()
	return cmp.Or(err, failed("destroying a stream", cur.DestroyStream(s.handle)))
}

// Fill queues setting every byte of dst.
func (s *Stream) Fill(dst call.Buffer, value byte) error {
	if err := s.Usable("Fill"); err != nil {
		return err
	}
	if dst.Device != call.Device(s.device) {
		return refused("Fill", "pass a buffer of that GPU", "the buffer is not on the stream's GPU %d", s.device.Ordinal())
	}
	if err := cmp.Or(dst.Usable("Fill"), s.device.check("Fill", &dst), s.Uses(&dst)); err != nil || dst.Count == 0 {
		return err
	}
	cur := s.device.context.Enter()
	defer cur.Exit()
	return failed("filling GPU memory", cur.Fill(s.handle, cuda.Ptr(dst.Addr), value, uint64(dst.Bytes())))
}

func checkCopy(dst, src *call.Buffer) error {
	if dst.Type != src.Type || dst.Count != src.Count {
		return refused("Copy", "pass buffers of one type and length",
			"the destination has %d elements of %v, but the source %d of %v", dst.Count, dst.Type, src.Count, src.Type)
	}
	for _, b := range [...]*call.Buffer{dst, src} {
		if err := b.Usable("Copy"); err != nil {
			return err
		}
		if d, ok := b.Device.(*Device); ok {
			if err := d.check("Copy", b); err != nil {
				return err
			}
		}
	}
	if dst.Device != nil && dst.Addr != src.Addr && call.Overlap(dst, src) {
		return refused("Copy", "copy through a third buffer", "the GPU buffers overlap")
	}
	return nil
}

// Copy queues a copy.
func (s *Stream) Copy(dst, src call.Buffer) error {
	if err := errors.Join(s.Usable("Copy"), checkCopy(&dst, &src)); err != nil || dst.Count == 0 {
		return err
	}
	if err := cmp.Or(s.Uses(&dst), s.Uses(&src)); err != nil {
		return err
	}
	return s.copy(&dst, &src)
}

func (s *Stream) copy(dst, src *call.Buffer) (err error) {
	cur := s.device.context.Enter()
	defer cur.Exit()
	switch {
	case dst.Device == nil && src.Device == nil:
		return refused("Copy", "use the built-in copy", "a stream cannot copy from host memory to host memory")
	case dst.Device == nil:
		err = cur.Download(s.handle, dst.HostBytes(), cuda.Ptr(src.Addr))
	case src.Device == nil:
		err = cur.Upload(s.handle, cuda.Ptr(dst.Addr), src.HostBytes())
	case dst.Addr != src.Addr:
		err = cur.Copy(s.handle, cuda.Ptr(dst.Addr), cuda.Ptr(src.Addr), uint64(dst.Bytes()))
	}
	if err == nil && dst.Device == nil { // the results are now the user's, so they must not be a failed call's
		if err = s.lost(); err == nil {
			err = s.watched()
		}
		return err
	}
	return failed("copying GPU memory", err)
}

// Copy copies between any two buffers and waits for it.
func Copy(dst, src call.Buffer) error {
	d, _ := cmp.Or(dst.Device, src.Device).(*Device)
	if err := checkCopy(&dst, &src); err != nil || dst.Count == 0 {
		return err
	}
	if d == nil {
		copy(dst.HostBytes(), src.HostBytes())
		return nil
	}
	s, err := d.copyStream()
	if err != nil {
		return err
	}
	if err := s.copy(&dst, &src); err != nil {
		return err
	}
	cur := d.context.Enter()
	defer cur.Exit()
	return failed("copying GPU memory", cur.SyncStream(s.handle))
}

// After makes later work on s wait for the work now on other.
func (s *Stream) After(other *Stream) error {
	if err := errors.Join(s.Usable("After"), other.Usable("After")); err != nil {
		return err
	}
	outer := other.device.context.Enter()
	defer outer.Exit()
	event, err := outer.NewEvent()
	if err != nil {
		return failed("creating an event", err)
	}
	defer outer.DestroyEvent(event) //nolint:errcheck // the wait below outlives the event
	if err = outer.Record(event, other.handle); err == nil {
		cur := s.device.context.Enter()
		err = cur.WaitEvent(s.handle, event)
		cur.Exit()
	}
	other.mu.Lock()
	members := slices.Clone(other.members)
	other.mu.Unlock()
	for _, m := range members {
		s.dependOn(m)
	}
	s.Watch(other.watchList()...)
	return failed("ordering two streams", err)
}

// Sync is Wait, and then asks the stream's watches.
func (s *Stream) Sync(ctx context.Context) error {
	if err := s.Wait(ctx); err != nil {
		return err
	}
	return s.watched()
}

// Wait waits for the stream's work and returns the failure of any call on it that was given up.
func (s *Stream) Wait(ctx context.Context) error {
	if err := s.Usable("Sync"); err != nil {
		return err
	}
	// The driver's own wait cannot be cancelled. This one is late by a small part of its length.
	noted := false
	for start := time.Now(); ; {
		if idle, err := s.idle(); idle || err != nil {
			return cmp.Or(s.lost(), err)
		}
		if ctx.Err() != nil {
			return s.interrupted(ctx, time.Since(start))
		}
		if waited := time.Since(start); waited > 20*time.Millisecond {
			if !noted {
				noted = true
				defer s.noteSync(ctx)()
			}
			time.Sleep(min(waited/32, 10*time.Millisecond))
		} else if shm.Yield(); waited > 50*time.Microsecond {
			runtime.Gosched()
		}
	}
}

// idle answers false while another goroutine is asking the driver about this GPU. Threads that
// contend for the driver's lock sleep on it, and wake tens of microseconds late.
func (s *Stream) idle() (bool, error) {
	if !s.device.polling.CompareAndSwap(false, true) {
		return false, nil
	}
	defer s.device.polling.Store(false)
	cur := s.device.context.Enter()
	defer cur.Exit()
	idle, err := cur.StreamIdle(s.handle)
	return idle, failed("waiting for a stream", err)
}

// interrupted names the ranks that hold the stream up, if any do.
func (s *Stream) interrupted(ctx context.Context, waited time.Duration) error {
	s.mu.Lock()
	members := slices.Clone(s.members)
	s.mu.Unlock()
	for _, m := range members {
		if err := m.heldUp(ctx, waited); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (s *Stream) dependOn(m *Member) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.members, m) {
		s.members = append(s.members, m)
	}
}

// lost returns the failure of a member that has freed this stream early. It forgets that member and
// those that have ended well, so the stream can serve another communicator.
func (s *Stream) lost() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.members = slices.DeleteFunc(s.members, func(m *Member) bool {
		closed := m.closed.Load()
		if loss := m.loss.Load(); loss != nil {
			err = cmp.Or(err, *loss)
			m.reported.Store(true)
			return true
		}
		return closed
	})
	return err
}
