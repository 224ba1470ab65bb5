package nccl

import (
	"cmp"
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
)

// A window is an ncclWindow_t. Collectives have no use for it, since they reach any buffer in place.
type window struct {
	*core.Window
	comm *comm
}

// RegisterWindow is ncclCommWindowRegister. It succeeds on all ranks or on none.
func (l *Library) RegisterWindow(g *Group, handle, addr uintptr, nbytes uint64, out *uintptr) error {
	const op = "ncclCommWindowRegister"
	c, err := l.usable(op, handle)
	if err == nil && out == nil {
		err = capi.RefuseNull(op, "the place for the window")
	}
	if err = cmp.Or(err, checkSize(op, nbytes)); err != nil {
		return g.refuse(err)
	}
	*out = 0
	return g.do(task{comm: c, run: func() error {
		w, err := c.core.Load().WindowOver(context.Background(), op, c.buffer(addr, int(nbytes), dtype.Uint8))
		if err == nil {
			*out = l.windows.Add(&window{w, c})
		}
		return err
	}})
}

func (l *Library) window(op string, c *comm, handle uintptr) (*window, error) {
	if w := l.windows.Get(handle); w != nil && w.comm == c {
		return w, nil
	}
	return nil, capi.Refuse(op, "pass one from ncclCommWindowRegister", "%#x is no window of this communicator", handle)
}

// DeregisterWindow is ncclCommWindowDeregister.
func (l *Library) DeregisterWindow(handle, windowHandle uintptr) error {
	const op = "ncclCommWindowDeregister"
	c, err := l.find(op, handle)
	if err != nil || windowHandle == 0 {
		return err
	}
	w, err := l.window(op, c, windowHandle)
	if err != nil {
		return err
	}
	l.windows.Take(windowHandle)
	return w.Close()
}

// WindowAddress is ncclWinGetUserPtr.
func (l *Library) WindowAddress(handle, windowHandle uintptr) (uintptr, error) {
	const op = "ncclWinGetUserPtr"
	c, err := l.find(op, handle)
	if err != nil {
		return 0, err
	}
	w, err := l.window(op, c, windowHandle)
	if err != nil {
		return 0, err
	}
	own := w.Buffer()
	return uintptr(own.Addr), nil
}

// A Put is ncclPutSignal or, without elements, ncclSignal.
type Put struct {
	Call            // its Send, Count, Type, Peer, Comm and Stream
	Window          uintptr
	Offset          uint64 // in bytes
	Signal, Context int32
	Flags           uint32
}

// Put queues a put.
func (l *Library) Put(g *Group, p *Put) error {
	var e entry
	if err := l.translatePut(&e, p); err != nil {
		return g.refuse(err)
	}
	return g.queue(&e)
}

func (l *Library) translatePut(e *entry, p *Put) error {
	p.Kind = call.PutSignal
	op := p.Kind.String()
	element, err := l.address(e, &p.Call)
	if err = cmp.Or(err, checkSignal(op, p.Signal, p.Context, p.Flags)); err != nil {
		return err
	}
	k := &e.call
	if k.Src = e.comm.buffer(p.Send, int(p.Count), element); p.Count == 0 {
		return nil
	}
	w, err := l.window(op, e.comm, p.Window)
	if err != nil {
		return err
	}
	return w.Aim(k, p.Offset)
}

func checkSignal(op string, signal, context int32, flags uint32) error {
	if signal != 0 || context != 0 || flags != 0 {
		return capi.Refuse(op, "pass 0 for each", "there is no signal %d in context %d with flags %d", signal, context, flags)
	}
	return nil
}

// A SignalWait is an ncclWaitSignalDesc_t.
type SignalWait struct{ Count, Peer, Signal, Context int32 }

// WaitSignals is ncclWaitSignal.
func (l *Library) WaitSignals(g *Group, waits []SignalWait, handle, stream uintptr) error {
	if g == nil {
		g = NewGroup()
		_ = l.WaitSignals(g, waits, handle, stream)
		return g.End()
	}
	op := call.GetSignal.String()
	if _, err := l.usable(op, handle); err != nil {
		return g.refuse(err)
	}
	for _, wait := range waits {
		var e entry
		_, err := l.address(&e, &Call{Kind: call.GetSignal, Peer: wait.Peer, Comm: handle, Stream: stream})
		if err == nil && wait.Count < 1 {
			err = capi.Refuse(op, "wait for one or more", "nobody can wait for %d signals", wait.Count)
		}
		if err = cmp.Or(err, checkSignal(op, wait.Signal, wait.Context, 0)); err != nil {
			return g.refuse(err)
		}
		e.call.Dst, e.call.Scalar = e.comm.buffer(0, 0, dtype.Uint8), uint64(wait.Count)
		g.entries = append(g.entries, e)
	}
	return nil
}
