package capi

import (
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// OnHost is TUTTI_ON_HOST and TUTTI_EP_HOST.
const OnHost = -1

// A member is what windows, pools and helix groups have in common: a communicator, and a place.
type member struct {
	translator
	device  *gpu.Device // nil on the host
	streams *Streams
	thread  atomic.Uintptr // of the latest call
}

// enrol comes before a member's first collective. If this rank has a problem, the others get that in its place.
func (m *member) enrol(l *Library, op string, handle uintptr, device int, first call.Call, problem error) (err error) {
	if m.comm, err = l.comm(op, handle); err != nil {
		return err
	}
	m.library, m.streams = l, new(Streams)
	if problem == nil && device != OnHost {
		m.device, problem = l.Device(device)
	}
	if problem != nil {
		m.comm.Refuse(&first, problem)
	}
	return problem
}

// stream returns nil on the host.
func (m *member) stream(op string, handle uintptr) (*gpu.Stream, error) {
	if m.device != nil {
		if err := m.admitStream(op, handle); err != nil {
			return nil, err
		}
	}
	return m.streams.on(op, m.device, handle)
}

func (s *Streams) on(op string, d *gpu.Device, handle uintptr) (*gpu.Stream, error) {
	if d != nil {
		return s.Get(d, handle)
	}
	if handle != 0 {
		return nil, Refuse(op, "pass NULL", "a call on the host has no use for a stream")
	}
	return nil, nil
}

func (m *member) calledFrom(thread uintptr) {
	if m.thread.Swap(thread) != thread {
		m.comm.CalledFrom(thread)
	}
}

// A sole lock is never waited for, since an interrupt handler may run on the thread that holds it.
type sole struct{ sync.Mutex }

func (s *sole) acquire(op, what string) error {
	if !s.TryLock() {
		return Refuse(op, "make a "+what+"'s calls from one thread at a time", "another call of the %s is under way", what)
	}
	return nil
}

// A staleError is [fault.ErrClosed] for something other than a communicator.
type staleError struct{ op, what string }

func (e staleError) Error() string {
	return "tutti: " + e.op + ": the " + e.what + " has been closed or ended, or its handle is of another kind"
}

func (staleError) Unwrap() error { return fault.ErrClosed }

// find is Get, with an error in place of nil.
func (h *Handles[T]) find(op, what string, handle uintptr) (*T, error) {
	if v := h.Get(handle); v != nil {
		return v, nil
	}
	if handle == 0 {
		return nil, RefuseNull(op, "the "+what)
	}
	return nil, staleError{op, what}
}

// describe is the reverse of translator.buffer.
func describe(b call.Buffer, d *gpu.Device) Buffer {
	described := Buffer{Data: uintptr(b.Start()), Count: uint64(b.Count), Type: int32(b.Type), Memory: Host}
	if d != nil {
		described.Memory, described.Device = GPU, int16(d.Ordinal())
	}
	return described
}
