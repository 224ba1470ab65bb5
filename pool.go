package tutti

import (
	"context"
	"errors"

	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/lease"
)

// A Pool lends windows for short terms, so that a step which needs them allocates nothing.
//
// Each rank chooses its windows alone, so all must take and release the same leases in the same order, from one
// goroutine at a time. Only those calls change a pool; the garbage collector never does. Ranks whose pools have
// drifted apart get a [MismatchError] from their next allocation, or from the next all-reduce, reduce-scatter,
// all-gather or all-to-all on a lease. In those four, either all ranks pass the same leases or none does.
type Pool lease.Pool

// NewPool is a collective that makes a pool of windows on the device or, if that is nil, on the host.
// They take at most limitBytes on each rank. Closing the communicator closes the pool.
func (c *Comm) NewPool(ctx context.Context, device *Device, limitBytes int) (*Pool, error) {
	p, err := lease.New(ctx, c.core, device.inner(), limitBytes)
	return (*Pool)(p), err
}

func (p *Pool) inner() *lease.Pool { return (*lease.Pool)(p) }

// Begin opens an outermost scope, which must be ended. On a GPU, its leases are for work on stream: one is ready
// for whatever is queued there after Take, and a user on another stream waits for all that is on this one.
// On the host, stream is nil. A bad stream is reported by the scope's calls.
//
//go:noinline
func (p *Pool) Begin(stream *Stream) Scope {
	return Scope{p.inner().Begin(stream.inner(), lease.Origin{PC: lease.Caller()})}
}

// Scope runs f in an outermost scope, and ends that with f's error or panic.
//
//go:noinline
func (p *Pool) Scope(stream *Stream, f func(Scope) error) error {
	return Scope{p.inner().Begin(stream.inner(), lease.Origin{PC: lease.Caller()})}.run(f)
}

// PoolStats counts the work of a pool, and its memory.
type PoolStats struct {
	Hits      uint64 // leases of a window that was free
	Misses    uint64 // leases of a new window
	Fallbacks uint64 // leases of ordinary memory
	Evictions uint64 // free windows that were closed to make room
	Bytes     int    // the size of all windows now

	// What the pool has now, by its state.
	Free, Leased, Quarantined, InGraphs int
}

// Stats returns the pool's counters, which are the same on all ranks.
func (p *Pool) Stats() PoolStats { return PoolStats(p.inner().Stats()) }

// Close frees the pool's memory, and involves no other rank. A lease that was never released, or that an open graph
// owns, is a [LeaseError] and keeps its memory. Closing again does nothing.
func (p *Pool) Close() error { return p.inner().Close() }

// A Scope owns leases, and releases them when it ends. It is a small value, and allocates nothing.
type Scope struct {
	scope lease.Scope
}

// Take leases count uninitialised elements: the smallest free window that is large enough. If there is none, it
// is a collective that allocates one, and free windows may be closed to stay within the limit. If that is not
// enough, or if any rank's allocation fails, all ranks get ordinary memory instead.
//
// A graph that [Stream.Capture] records owns the leases that its calls use and, on the scope's stream, all that exist
// meanwhile. After their release, the memory is lent to nothing outside that capture until the graph is closed.
//
//go:noinline
func (s Scope) Take(ctx context.Context, t Type, count int) (Lease, error) {
	l, err := s.scope.Take(ctx, dtype.Type(t), count, lease.Origin{PC: lease.Caller()})
	return Lease{l}, err
}

// Adopt makes this the scope of a lease, such as an input that has escaped from an earlier one.
func (s Scope) Adopt(l Lease) error { return s.scope.Adopt(l.lease) }

// Escape has a lease pass to the parent when this scope ends. From an outermost scope it passes to none, and must
// then be released or adopted. A lease that outlives this scope anyway, such as the parent's, is left as it is.
func (s Scope) Escape(l Lease) error { return s.scope.Escape(l.lease) }

// Begin opens a scope within this one, on the same stream. It must end first.
//
//go:noinline
func (s Scope) Begin() Scope { return Scope{s.scope.Begin(lease.Origin{PC: lease.Caller()})} }

// Scope runs f in a scope within this one, and ends that with f's error or panic.
//
//go:noinline
func (s Scope) Scope(f func(Scope) error) error {
	return Scope{s.scope.Begin(lease.Origin{PC: lease.Caller()})}.run(f)
}

// End releases the scope's leases. If failure is not nil it quarantines them instead, those that were to escape
// too: other ranks may not have failed, so the memory is never lent again. It returns the failure, joined with
// any misuse of leases that no call has reported.
func (s Scope) End(failure error) error { return s.scope.End(failure) }

var errUnwound = errors.New("tutti: the scope's function did not return")

func (s Scope) run(f func(Scope) error) (err error) {
	err = errUnwound
	defer func() { err = s.End(err) }()
	return f(s)
}

// A Lease is the use of some of a pool's memory. It is a small value, and all its copies end together.
type Lease struct {
	lease lease.Lease
}

// Buffer returns the memory. Once the lease has ended, calls refuse it and its slices with a [LeaseError].
func (l Lease) Buffer() Buffer { return Buffer{l.lease.Buffer()} }

// Pooled reports whether the memory is a window, rather than the ordinary memory that stands in for one.
func (l Lease) Pooled() bool { return l.lease.Pooled() }

// Release ends the lease before its scope does.
func (l Lease) Release() error { return l.lease.Release() }

// Clone returns a copy that does not belong to the pool. On a GPU the copy is queued on the scope's stream, and its
// memory is freed with [Device.Free].
func (l Lease) Clone() (Buffer, error) {
	b, err := l.lease.Clone()
	return Buffer{b}, err
}
