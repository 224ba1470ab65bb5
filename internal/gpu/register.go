package gpu

import (
	"context"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/roster"
)

func nothing() {}

// Register keeps a buffer mapped in the engine until release is called. That unmaps it at once,
// so that a free which follows gives the memory back before the sweep would.
func (m *Member) Register(ctx context.Context, b call.Buffer) (release func(), err error) {
	if b.Device == nil {
		return nothing, nil
	}
	kind, segments, err := m.admit("Register", b)
	if err != nil || m.cfg.OneProcess {
		return nothing, err
	}
	a, err := m.attach(ctx, roster.Subject{})
	if err != nil || !exportable(kind) {
		return nothing, err
	}
	region, err := a.client.cache.Hold(segments)
	return sync.OnceFunc(func() {
		a.client.cache.Unhold(region)
		a.client.flush()
	}), err
}

// Expose makes a GPU buffer this rank's part of a window, which other ranks may put into from when
// it returns until conceal is called.
func (m *Member) Expose(ctx context.Context, window int, b call.Buffer) (conceal func(), err error) {
	const op = "window registration"
	kind, segments, err := m.admit(op, b)
	if err != nil || b.Count == 0 {
		return nothing, err
	}
	if !exportable(kind) {
		return nothing, refusePrivate(op)
	}
	a, err := m.attach(ctx, roster.Subject{})
	if err != nil {
		return nothing, err
	}
	c := a.client
	region, err := c.cache.Acquire(segments)
	if err != nil {
		return nothing, err
	}
	defer c.cache.Release(region)
	ref := wire.Ref{Key: region.Key, Offset: b.Addr - region.Base, Bytes: uint64(b.Bytes())}
	c.send(wire.Message{Kind: wire.Expose, Member: a.id, Window: window, Ref: ref})
	c.catchUp(ctx) // a peer's put comes by another socket
	return sync.OnceFunc(func() {
		c.send(wire.Message{Kind: wire.Conceal, Member: a.id, Window: window})
		c.dirty.Store(true)
	}), nil
}

// admit looks up a GPU buffer and binds the member to its GPU.
func (m *Member) admit(op string, b call.Buffer) (cuda.MemoryKind, []regcache.Segment, error) {
	d := b.Device.(*Device)
	kind, segments, err := d.Locate(op, b)
	if err == nil {
		err = m.bind(op, d)
	}
	return kind, segments, err
}

func exportable(kind cuda.MemoryKind) bool { return kind == cuda.Legacy || kind == cuda.Shareable }

// refusePrivate is for one-sided calls, which staging would put out of order.
func refusePrivate(op string) error {
	return refused(op, "use cudaMalloc, or virtual memory with POSIX handles", "the memory cannot be shared between processes")
}
