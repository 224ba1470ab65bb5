package tutti

import (
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A Window is a buffer that every rank has allocated together, and that the ranks of a host reach directly.
// Collectives on its memory stage nothing, and a rank can write and read a peer's with no call on the peer's side.
// It is safe for concurrent use.
//
// Nothing orders a put or a get with the peer's own accesses; signals and collectives do. Those three calls
// and [Window.Wait] are refused for a peer on another host.
type Window struct {
	core   *core.Window
	stream *gpu.Stream
}

// NewWindow is a collective that allocates count uninitialised elements on every rank: on the device or, if that
// is nil, on the host. If any rank cannot, all get an error, and the communicator goes on working.
// If c is a stream's view, a window on a GPU is on that stream.
func (c *Comm) NewWindow(ctx context.Context, device *Device, t Type, count int) (*Window, error) {
	w, err := c.core.NewWindow(ctx, device.inner(), dtype.Type(t), count)
	if err == nil {
		err = w.Expose(ctx, call.AllocateWindow.String())
	}
	switch {
	case err != nil:
		return nil, err
	case device == nil:
		return &Window{core: w}, nil
	}
	return &Window{w, c.stream}, nil
}

// Buffer returns this rank's memory.
func (w *Window) Buffer() Buffer { return Buffer{w.core.Buffer()} }

// On returns a view of a window on a GPU whose calls are ordered on stream, as [Comm.On] does.
// Without a stream, each call returns when it has finished.
func (w *Window) On(stream *Stream) *Window { return &Window{w.core, stream.inner()} }

// Put copies src into a peer's window, from the element at offset on.
func (w *Window) Put(ctx context.Context, peer, offset int, src Buffer) error {
	return w.core.Copy(ctx, w.stream, call.Put, src.buffer, peer, offset)
}

// Get fills dst from a peer's window, from the element at offset on.
func (w *Window) Get(ctx context.Context, dst Buffer, peer, offset int) error {
	return w.core.Copy(ctx, w.stream, call.Get, dst.buffer, peer, offset)
}

// Signal sends a peer a signal, which arrives after the puts and gets that have returned or, on a stream, are queued there.
// Signals are counted for each pair of ranks and each window.
func (w *Window) Signal(ctx context.Context, peer int) error {
	return w.core.Signal(ctx, w.stream, peer)
}

// Wait waits for one signal from a peer, and uses it up. If the peer has left without sending it, that is a
// [PeerError]. On the host, a wait whose context ends does not fail the communicator, and can be made again.
func (w *Window) Wait(ctx context.Context, peer int) error { return w.core.Wait(ctx, w.stream, peer) }

// Close frees this rank's memory, which until then outlives even the communicator. It involves no other rank, so
// they must have finished their puts and gets. On a GPU it first waits for all work there, like [Device.Free].
// Calls refuse the window's buffers afterwards, and closing again does nothing.
func (w *Window) Close() error { return w.core.Close() }
