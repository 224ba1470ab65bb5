package tutti

import (
	"context"

	"github.com/tutti/tutti/internal/core"
)

// Shrink returns a communicator of the ranks that have not died, closed or aborted. They keep their
// order and their global ranks, and [Comm.Lost] lists the others. Every rank that is left must call
// it, usually after a [PeerError]. If the communicator has not failed yet, Shrink fails it, so that
// the other ranks come out of their calls.
//
// The ranks agree: all get the same members, or all get an error, even if more die meanwhile. One that
// dies at the last moment may still be a member, and the next call fails. If a live rank does not call
// Shrink, the error is a [TimeoutError] that names it. If the network is cut, only the larger side
// goes on.
//
// Shrink ends c as [Comm.Abort] does, whatever the result. The new communicator is on no stream.
// A collective that was under way may have finished on some ranks and failed on others, so the ranks
// must next compare how far they have come.
func (c *Comm) Shrink(ctx context.Context) (*Comm, error) { return wrap(c.core.Recover(ctx)) }

// Lost returns, ascending, the global ranks that [Comm.Shrink] has left out on the way to this
// communicator, and [Comm.Grow] has not replaced. It is the same on all ranks.
func (c *Comm) Lost() []int { return c.core.Lost() }

// Grow waits for a replacement for each lost rank, returns a communicator of the original size and
// closes c. Every rank of c must call it. A replacement calls [Join] just as the lost rank did: with
// its variables, or with the same id or store. If no rank is lost, the result is c's communicator.
//
// After an error c is still open. If replacements did not come in time, all ranks get a [TimeoutError]
// and can go on with c. After a [PeerError] it has failed, and needs [Comm.Shrink].
// A communicator from [Comm.Split] cannot grow.
func (c *Comm) Grow(ctx context.Context) (*Comm, error) { return wrap(c.core.Grow(ctx)) }

func wrap(c *core.Comm, err error) (*Comm, error) {
	if err != nil {
		return nil, err
	}
	return &Comm{core: c}, nil
}
