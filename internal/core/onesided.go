package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// WindowOver is a collective that makes an exposed window of GPU memory that the caller keeps owning.
// Ranks may give different sizes.
func (c *Comm) WindowOver(ctx context.Context, op string, b call.Buffer) (*Window, error) {
	w := c.numberWindow()
	w.loan.Memory = b
	w.buffer = w.loan.Buffer(w.loan.Begin(0, 0), 0, b.Type, b.Count)
	if err := w.Expose(ctx, op); err != nil {
		return nil, err
	}
	return w, nil
}

// Expose is a collective after which a window takes one-sided calls. If it fails, the window is closed.
func (w *Window) Expose(ctx context.Context, op string) (err error) {
	c := w.comm
	if w.shared != nil {
		return nil
	}
	problem := c.enter()
	if problem == nil {
		w.conceal, problem = c.gpu.Expose(ctx, w.number, w.loan.Memory)
		problem = c.leave(problem)
	}
	if err = c.Vote(ctx, op, problem); err == nil {
		w.sizes, err = c.Gather(ctx, int64(w.buffer.Bytes()))
	}
	if err != nil {
		_ = w.Close() // the first error says more
	}
	return err
}

// Aim points a put or a get at an offset, in bytes, of its peer's part. It refuses one that does not fit there.
func (w *Window) Aim(k *call.Call, offset uint64) error {
	room, nbytes := uint64(w.buffer.Bytes()), uint64(k.Src.Bytes()+k.Dst.Bytes())
	if w.sizes != nil {
		room = uint64(w.sizes[k.Peer])
	}
	if offset > room || nbytes > room-offset {
		return k.Refuse(fmt.Sprintf("stay within its %d bytes", room),
			"%d bytes at offset %d do not fit in the window of rank %d", nbytes, offset, w.comm.global[k.Peer])
	}
	k.Tag, k.Scalar = w.number, offset
	return nil
}

// Copy makes a Put or a Get, between a buffer and the elements of a peer's part from an offset on.
func (w *Window) Copy(ctx context.Context, stream *gpu.Stream, kind call.Kind, b call.Buffer, peer, offset int) error {
	k := call.Call{Kind: kind, Peer: peer, Src: b}
	if kind == call.Get {
		k.Dst, k.Src = b, call.Buffer{}
	}
	if err := w.check(&k, stream); err != nil {
		return err
	}
	switch own := &w.buffer; {
	case b.Type != own.Type:
		return k.Refuse("use the window's element type", "the buffer holds %v, but the window %v", b.Type, own.Type)
	case b.Device != own.Device:
		return k.Refuse("copy it there first", "the buffer is not in the same memory as the window")
	case offset < 0 || offset > own.Count:
		return k.Refuse(fmt.Sprintf("use one from 0 to %d", own.Count), "offset %d is outside the window", offset)
	}
	if err := w.Aim(&k, uint64(offset*b.Type.Size())); err != nil {
		return err
	}
	if far := w.buffer.Slice(offset, offset+b.Count); peer == w.comm.Rank() && call.Overlap(&far, &b) {
		return k.Refuse("copy through a third buffer", "the buffer overlaps its place in this rank's own window")
	}
	return w.do(ctx, stream, &k)
}

// Signal sends a peer one signal.
func (w *Window) Signal(ctx context.Context, stream *gpu.Stream, peer int) error {
	k := call.Call{Kind: call.Signal, Peer: peer, Tag: w.number, Src: w.nothing()}
	if err := w.check(&k, stream); err != nil {
		return err
	}
	return w.do(ctx, stream, &k)
}

// Wait waits for one signal of a peer, and uses it up.
func (w *Window) Wait(ctx context.Context, stream *gpu.Stream, peer int) error {
	k := call.Call{Kind: call.GetSignal, Peer: peer, Tag: w.number, Scalar: 1, Dst: w.nothing()}
	if err := w.check(&k, stream); err != nil {
		return err
	}
	return w.do(ctx, stream, &k)
}

func (w *Window) nothing() call.Buffer {
	return call.Buffer{Device: w.buffer.Device, Type: dtype.Uint8, Given: true}
}

func (w *Window) check(k *call.Call, stream *gpu.Stream) error {
	c := w.comm
	switch err := cmp.Or(w.buffer.Usable(k.Kind.String()), k.Check(c.Rank(), c.Size())); {
	case err != nil:
		return err
	case !slices.Contains(c.party.Local, k.Peer):
		return gpu.RefuseFar(k, c.global[k.Peer])
	case stream != nil && w.shared != nil:
		return k.Refuse("make the call on the window itself", "a window on the host cannot be ordered on a stream")
	}
	return nil
}

func (w *Window) do(ctx context.Context, stream *gpu.Stream, k *call.Call) error {
	if w.shared == nil {
		return w.comm.Do(ctx, stream, k)
	}
	return w.doOnHost(ctx, k)
}

func (w *Window) closedBy(peer int, op string) error {
	return &fault.PeerError{
		Peer: w.comm.global[peer], Op: op, Cause: fmt.Sprintf("has closed window %d", w.number),
		Remedy: "keep a window open until all ranks have finished with it, for example until a barrier",
	}
}
