package ep

import (
	"cmp"
	"sync"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// faults is what no call has returned yet.
//
// A call that waits returns the fault of its own routing, and no other: ranks learn of queued faults at
// different times, but must agree on which calls have failed.
type faults struct {
	mu        sync.Mutex    // a stream may take one on any goroutine
	earlier   routing.Fault // taken from the mover by a call that it does not belong to
	abandoned error         // of a staged call on the host whose handle was closed
}

// takeFault returns the first fault that nothing has returned yet.
func (g *Group) takeFault() error {
	f := &g.faults
	f.mu.Lock()
	defer f.mu.Unlock()
	if g.closed {
		return nil
	}
	fault, err := g.mover.TakeFault()
	err = cmp.Or(err, f.abandoned, g.errorOf(cmp.Or(f.earlier, fault)))
	f.earlier, f.abandoned = routing.Fault{}, nil
	return err
}

// claimFault reads a table's header into g.header, and returns its fault. The table's calls must have ended.
func (g *Group) claimFault(table call.Buffer) error {
	if err := gpu.Copy(call.HostBuffer(g.header[:], dtype.Int32), table.Slice(0, len(g.header))); err != nil {
		return err
	}
	own, f := g.header.Fault(), &g.faults
	if own.Kind == routing.NoFault {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	first, err := g.mover.TakeFault()
	if f.earlier = cmp.Or(f.earlier, first); f.earlier == own {
		f.earlier = routing.Fault{}
	}
	return cmp.Or(err, g.errorOf(own))
}

func (f *faults) abandon(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.abandoned = cmp.Or(f.abandoned, err)
}
