package capi

import (
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
)

type window struct {
	member
	*core.Window
}

// WindowCreate is tutti_window_create.
func (l *Library) WindowCreate(comm uintptr, device int, element int32, count int, memory *Buffer) (uintptr, error) {
	w, op := new(window), call.AllocateWindow.String()
	*memory = Buffer{}
	t, err := TypeOf(op, element)
	if err := w.enrol(l, op, comm, device, call.Call{Kind: call.Barrier, Purpose: call.AllocateWindow}, err); err != nil {
		return 0, err
	}
	err = w.comm.interrupt.run(func(ctx context.Context) (err error) {
		if w.Window, err = w.comm.NewWindow(ctx, w.device, t, count); err != nil {
			return err
		}
		return w.Expose(ctx, op)
	})
	if err != nil {
		return 0, err
	}
	if w.device != nil { // so that tutti_sync serves the window's calls too
		w.streams = &w.comm.streams
		w.comm.device.Store(w.device)
	}
	*memory = describe(w.Buffer(), w.device)
	return l.windows.Add(w), nil
}

// A WindowCall is the arguments of a put, a get, a signal or a wait.
type WindowCall struct {
	Kind         call.Kind
	Peer, Offset int
	Buffer       *Buffer // of a put or a get
	Stream       uintptr
}

// WindowRun makes such a call, by a thread as CalledFrom names it.
func (l *Library) WindowRun(handle uintptr, c WindowCall, thread uintptr) error {
	op := c.Kind.String()
	w, err := l.windows.find(op, "window", handle)
	if err != nil {
		return err
	}
	stream, err := w.stream(op, c.Stream)
	if err != nil {
		return err
	}
	w.calledFrom(thread)
	ctx := new(w.comm.interrupt.polled())
	switch c.Kind {
	case call.Signal:
		return w.Signal(ctx, stream, c.Peer)
	case call.GetSignal:
		return w.Wait(ctx, stream, c.Peer)
	}
	var b call.Buffer
	if err := w.buffer(op, &b, c.Buffer); err != nil {
		return err
	}
	return w.Copy(ctx, stream, c.Kind, b, c.Peer, c.Offset)
}

// WindowClose is tutti_window_close.
func (l *Library) WindowClose(handle uintptr) error {
	w, err := l.windows.find("Window.Close", "window", handle)
	if err != nil {
		return err
	}
	if err = w.Close(); StatusOf(err) != ErrorArgument { // which means that a call still uses it
		l.windows.Take(handle)
	}
	return err
}
