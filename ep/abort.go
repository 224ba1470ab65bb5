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
	if g.masking != nil {
		g.staging.drain() // a staged call may replace the communicator
	}
	g.comm.Abort()
	_ = g.Close()
}
