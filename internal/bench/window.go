package bench

import (
	"context"

	"github.com/tutti/tutti"
)

// A windowed is memory in a window. That has one element type, so a change of type replaces it, which all
// ranks must therefore ask for together.
type windowed struct {
	*station
	nbytes int
	window *tutti.Window
}

func (w *windowed) as(ctx context.Context, t tutti.Type) (b tutti.Buffer, err error) {
	if w.window == nil || w.window.Buffer().Type() != t {
		if err := w.close(); err != nil {
			return b, err
		}
		if w.window, err = w.comm.NewWindow(ctx, w.device.handle(), t, w.nbytes/t.Size()); err != nil {
			return b, err
		}
	}
	return w.window.Buffer(), nil
}

func (w *windowed) close() error {
	if w.window == nil {
		return nil
	}
	return w.window.Close()
}

// allocate returns memory for collectives, of the kind that the options ask for.
func (w *worker) allocate(ctx context.Context, nbytes int) (memory, error) {
	if !w.plan.Window {
		return w.device.allocate(nbytes)
	}
	next := &windowed{station: w.station, nbytes: nbytes}
	w.windows = append(w.windows, next)
	return func(t tutti.Type) (tutti.Buffer, error) { return next.as(ctx, t) }, nil
}
