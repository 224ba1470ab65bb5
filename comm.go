package tutti

import (
	"context"
	"io"

	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
)

// A Comm is one rank's end of a communicator.
//
// It is safe for concurrent use. Sends and receives of different goroutines advance independently.
// Collectives are paired across ranks in the order in which each rank makes them, so goroutines
// that make them concurrently should each have a communicator of their own, from [Comm.Split].
//
// A context governs only its own call, and its deadline replaces the default timeout. Other ranks
// cannot go on without a collective that has begun, so ending its context fails the communicator.
// A failure is final: every later call, on every rank, returns it. [Comm.Shrink] makes a new
// communicator of the ranks that are left.
type Comm struct {
	core   *core.Comm
	stream *gpu.Stream
}

func init() {
	core.Unwrap = func(comm any) (*core.Comm, *gpu.Stream) { return comm.(*Comm).core, comm.(*Comm).stream }
	core.Wrap = func(comm *core.Comm) any { return &Comm{core: comm} }
}

// Rank returns this rank's number, from 0 to Size-1.
func (c *Comm) Rank() int { return c.core.Rank() }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.core.Size() }

// GlobalRank returns this rank's number in the communicator that it joined, which stays the same
// through [Comm.Split]. Errors and warnings use these numbers.
func (c *Comm) GlobalRank() int { return c.core.GlobalRank() }

// On returns a view of the communicator whose calls take GPU buffers, are ordered on stream, and
// return once they are queued. Their failures surface in [Stream.Sync] and in later calls.
// When ranks share a process, a call on a stream may wait until its peers have made theirs.
//
// Without a stream, or with a nil one, a call on GPU buffers needs them ready and returns when
// its results are.
func (c *Comm) On(stream *Stream) *Comm {
	return &Comm{core: c.core, stream: (*gpu.Stream)(stream)}
}

// NoColor is the colour with which a rank stays out of every new communicator in [Comm.Split].
const NoColor = -1

// Split is a collective that returns a new communicator of the ranks that give the same colour,
// ordered by key and then by their rank here. A negative colour gives nil. The new communicator is
// independent of this one, is on no stream, and must be closed too.
func (c *Comm) Split(ctx context.Context, color, key int) (*Comm, error) {
	child, err := c.core.Split(ctx, color, key)
	if child == nil {
		return nil, err
	}
	return &Comm{core: child}, nil
}

// Err returns nil while the communicator is usable, and otherwise the reason why it is not.
// It does not block, and reports a dead rank even if no call is waiting for it.
func (c *Comm) Err() error { return c.core.Err() }

// Dump writes this rank's flight recorder, its latest calls on all its communicators, in the form that
// `tutti doctor` reads. It works while calls wait and after a failure, but not after Close.
func (c *Comm) Dump(w io.Writer) error { return c.core.Dump(w) }

// Close frees this rank's end of the communicator, and of all its views. It waits for calls that
// are queued on streams, and ends all other unfinished calls with [ErrClosed]. Ranks that still
// wait for this one get a [PeerError]. Close returns a failure that no call has returned yet,
// or else a lease that was never released; closing again does nothing. If a GPU's engine takes more
// than a few seconds to answer, the freeing goes on in the background.
func (c *Comm) Close() error { return c.core.Close() }

// Abort is like Close, but gives up queued calls too and frees the streams that wait for them.
// It needs nothing from other ranks and returns within a few seconds whatever they do.
func (c *Comm) Abort() { c.core.Abort() }
