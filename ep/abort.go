package ep

import (
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
)

// Refuse takes the place of a call that this rank finds it cannot make. The ranks that make it get the
// reason as an error, rather than wait. If all refuse, the group goes on working.
func (g *Group) Refuse(reason error) { _ = g.refuse(&routing.Step{Purpose: call.Dispatch}, reason) }

// Abort is like Close, but gives up queued and staged calls, and needs nothing from other ranks.
func (g *Group) Abort() {
	if g.closed {
		return
	}
	if g.device == nil { // a staged call uses the communicator's memory, which must outlive it
		g.revoke()
		g.staging.drain()
	}
	g.comm.Abort()
	_ = g.Close()
}

func (g *Group) revoke() {
	if m := g.masking; m != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.aborted = true; m.recovering { // which only an abort ends, and which needs no shelves
			g.comm.Abort()
			return
		}
	}
	g.comm.Revoke()
}
