package cudafake

import "github.com/tutti/tutti/internal/cuda"

type stream struct {
	ctx              *context
	queue            *queue
	queued, finished uint64  // counts of operations
	branch           *branch // not nil while the stream is part of a capture
}

// A point is a place in a stream. The zero point has always been passed.
type point struct {
	stream *stream
	count  uint64
}

func (p point) passed() bool { return p.stream == nil || p.stream.finished >= p.count }

func (s *stream) end() point { return point{s, s.queued} }

type event struct {
	ctx      *context
	at       point          // the latest record, unless that was captured
	captured *capturedPoint // the latest record, if it was
}

func (c *context) newStream() *stream {
	if c.m.cfg.Shuffle != 0 {
		return &stream{ctx: c, queue: c.newQueue()}
	}
	return &stream{ctx: c, queue: c.hardware}
}

// anyStream returns a stream of any of the process's contexts.
func (c *context) anyStream(handle cuda.Stream) (*stream, error) {
	if handle == 0 {
		return c.defaultStream, nil
	}
	if s := c.p.streams[handle]; s != nil {
		return s, nil
	}
	return nil, refuse(cuda.ErrInvalidHandle, "this process has no stream %#x", handle)
}

func (c *context) stream(handle cuda.Stream) (*stream, error) {
	s, err := c.anyStream(handle)
	if err == nil && s.ctx != c {
		return nil, refuse(cuda.ErrInvalidHandle, "stream %#x belongs to another context", handle)
	}
	return s, err
}

// uncapturedStream is stream for a call that a capture does not survive.
func (c *context) uncapturedStream(handle cuda.Stream, what string) (*stream, error) {
	s, err := c.stream(handle)
	if err != nil {
		return nil, err
	}
	return s, s.forbidCapture(what)
}

func (c *context) event(handle cuda.Event) (*event, error) {
	if e := c.p.events[handle]; e != nil {
		return e, nil
	}
	return nil, refuse(cuda.ErrInvalidHandle, "this process has no event %#x", handle)
}

// submit queues w, or records it if s is being captured.
func (s *stream) submit(w work) error {
	if s.branch != nil {
		return s.branch.add(w)
	}
	s.push(w)
	return nil
}

func (c *context) NewStream() (cuda.Stream, error) {
	return query(c, func() (cuda.Stream, error) {
		handle := cuda.Stream(c.m.newHandle())
		c.p.streams[handle] = c.newStream()
		return handle, nil
	})
}

func (c *context) DestroyStream(handle cuda.Stream) error {
	return c.call(func() error {
		if handle == 0 {
			return refuse(cuda.ErrInvalidHandle, "the default stream cannot be destroyed")
		}
		_, err := c.stream(handle)
		if err == nil {
			c.p.destroyStream(handle)
		}
		return err
	})
}

// destroyStream leaves the stream's queued work to finish, and abandons a capture that began on it.
func (p *Process) destroyStream(handle cuda.Stream) {
	if b := p.streams[handle].branch; b != nil && b.index == 0 {
		b.capture.end().release()
	}
	delete(p.streams, handle)
}

func (c *context) StreamDevice(handle cuda.Stream) (int, error) {
	return query(c, func() (int, error) {
		s, err := c.anyStream(handle)
		if err != nil {
			return 0, err
		}
		return s.ctx.info.Ordinal, nil
	})
}

func (c *context) StreamIdle(handle cuda.Stream) (bool, error) {
	return query(c, func() (bool, error) {
		s, err := c.uncapturedStream(handle, "StreamIdle")
		return err == nil && s.end().passed(), err
	})
}

func (c *context) SyncStream(handle cuda.Stream) error {
	return c.call(func() error {
		s, err := c.uncapturedStream(handle, "SyncStream")
		if err != nil {
			return err
		}
		return c.await(s.end().passed)
	})
}

func (c *context) SyncAll() error {
	return c.call(func() error { return c.await(func() bool { return c.pending == 0 }) })
}

func (c *context) MemOps(handle cuda.Stream, ops []cuda.MemOp) error {
	return c.queueOn(handle, func(s *stream) error {
		for i, o := range ops {
			if aligned := o.Kind == cuda.Write32 && o.Addr%4 == 0 || o.Kind == cuda.WaitAny64 && o.Addr%8 == 0; !aligned {
				return refuse(cuda.ErrInvalidValue, "memory operation %d, %+v, is unknown or misaligned", i, o)
			}
		}
		for _, o := range ops {
			w := work{kind: writeWord, dst: o.Addr, value: o.Value}
			if o.Kind == cuda.WaitAny64 {
				w = work{kind: waitWord, src: o.Addr, value: o.Value}
			}
			if err := s.submit(w); err != nil {
				return err
			}
		}
		return nil
	})
}

func (c *context) NewEvent() (cuda.Event, error) {
	return query(c, func() (cuda.Event, error) {
		handle := cuda.Event(c.m.newHandle())
		c.p.events[handle] = &event{ctx: c}
		return handle, nil
	})
}

func (c *context) DestroyEvent(handle cuda.Event) error {
	return c.call(func() error {
		_, err := c.event(handle)
		delete(c.p.events, handle)
		return err
	})
}

func (c *context) Record(handle cuda.Event, on cuda.Stream) error {
	return c.queueOn(on, func(s *stream) error {
		e, err := c.event(handle)
		switch {
		case err != nil:
			return err
		case e.ctx != c:
			return refuse(cuda.ErrInvalidHandle, "event %#x belongs to another context", handle)
		case s.branch != nil:
			return s.branch.record(e)
		}
		e.at, e.captured = s.push(work{kind: marker}), nil
		return nil
	})
}

func (c *context) WaitEvent(on cuda.Stream, handle cuda.Event) error {
	return c.queueOn(on, func(s *stream) error {
		e, err := c.event(handle)
		switch {
		case err != nil:
			return err
		case e.captured != nil:
			return s.waitCaptured(e.captured)
		case e.at.stream == nil:
			return nil // never recorded
		case s.branch != nil:
			return s.branch.capture.invalidate(captureIsolation, "a capturing stream waited for an event recorded outside its capture")
		}
		s.push(work{kind: waitPoint, after: e.at})
		return nil
	})
}

func (c *context) EventDone(handle cuda.Event) (bool, error) {
	return query(c, func() (bool, error) {
		e, err := c.event(handle)
		switch {
		case err != nil:
			return false, err
		case e.captured != nil:
			return false, e.captured.branch.capture.invalidate(capturedEvent, "EventDone on an event last recorded in a capture")
		case e.ctx.err != nil:
			return false, e.ctx.err
		}
		return e.at.passed(), nil
	})
}
