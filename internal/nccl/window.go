package nccl

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
)

// A window is an ncclWindow_t. Collectives have no use for it, since they reach any buffer in place.
type window struct {
	comm    *comm
	number  int // the same on all ranks
	addr    uintptr
	parts   []windowPart // by rank
	conceal func()
}

type windowPart struct {
	nbytes     int64 // negative if the rank could not register
	globalRank int64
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
	c.mu.Lock()
	c.windows++
	w := &window{comm: c, number: c.windows, addr: addr}
	c.mu.Unlock()
	return g.do(task{comm: c, run: func() error {
		if err := w.expose(op, int(nbytes)); err != nil {
			return err
		}
		*out = l.windows.Add(w)
		return nil
	}})
}

func (w *window) expose(op string, nbytes int) error {
	ctx, inner := context.Background(), w.comm.core.Load()
	mine := windowPart{int64(nbytes), int64(inner.GlobalRank())}
	conceal, refusal := inner.Expose(ctx, w.number, w.comm.buffer(w.addr, nbytes, dtype.Uint8))
	if refusal != nil {
		mine.nbytes = -1
	}
	parts, err := allGather(ctx, inner, mine)
	if failed := slices.IndexFunc(parts, func(p windowPart) bool { return p.nbytes < 0 }); err == nil && failed >= 0 {
		err = &fault.PeerError{Peer: int(parts[failed].globalRank), Op: op, Cause: "refused its own window", Remedy: "see that rank's error"}
	}
	if err != nil && refusal == nil {
		conceal()
	}
	w.parts, w.conceal = parts, conceal
	return cmp.Or(refusal, err)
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
	if err == nil {
		l.windows.Take(windowHandle)
		w.conceal()
	}
	return err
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
	return w.addr, nil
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
	p.Kind = call.Put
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
	if room, nbytes := uint64(w.parts[p.Peer].nbytes), uint64(k.Src.Bytes()); p.Offset > room || nbytes > room-p.Offset {
		return capi.Refuse(op, fmt.Sprintf("stay within the %d bytes that it registered", room),
			"%d bytes at offset %d do not fit in the window of rank %d", nbytes, p.Offset, w.parts[p.Peer].globalRank)
	}
	k.Tag, k.Scalar = w.number, p.Offset
	return nil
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
