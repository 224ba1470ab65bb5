// Package core is a communicator: it checks and numbers calls, hands them to the host or the GPU
// engine, and owns the shared memory that both use. The root package is a thin face on it, and
// features reach it through that face with Unwrap.
package core

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/span"
)

// Unwrap gives a feature the insides of the root package's communicator. That package sets it.
var Unwrap func(comm any) (*Comm, *gpu.Stream)

// Wrap is the reverse of Unwrap, for those who join here and then call a feature.
var Wrap func(comm *Comm) any

// A Comm is one rank's end of a communicator. It is safe for concurrent use.
type Comm struct {
	cfg         Config
	party       *bootstrap.Party
	roster      *roster.Roster
	collectives *host.Collectives // nil if the ranks span hosts
	span        *span.Engine      // nil unless they do
	transfers   *host.Transfers
	gpu         *gpu.Member
	kernels     *simd.Kernels
	heritage
	tracker *tracker
	index   uint32 // in the tracker's flight
	group   debuglog.Group
	order   order
	lending lending
	shrinks sync.Map // *atomic.Uint64 by the list of survivors; see Shrink

	// users counts the calls that may touch shared memory, plus closedBit once no more may start.
	users    atomic.Int64
	unused   chan struct{} // signalled when only closedBit is left
	ending   atomic.Pointer[error]
	reported atomic.Bool // a call has returned the communicator's failure
	cutShort atomic.Bool // this rank has aborted calls
	failed   atomic.Bool // set by noteFailure
	noted    sync.Once   // see noteFailure
	gone     chan struct{}

	mapping  sync.RWMutex // held to touch shared memory without being a user
	unmapped bool
}

const closedBit = 1 << 62

// closeWait bounds the wait for a GPU that does not answer. What is left is then freed later.
const closeWait = 3 * time.Second

// Rank returns this rank's number.
func (c *Comm) Rank() int { return c.roster.Rank }

// Size returns the number of ranks.
func (c *Comm) Size() int { return c.roster.Size() }

// GlobalRank returns this rank's number in the communicator that it joined.
func (c *Comm) GlobalRank() int { return c.roster.Global[c.roster.Rank] }

// enter admits a call, which must then leave, unless the communicator has ended or failed.
func (c *Comm) enter() error {
	if c.users.Add(1)&closedBit != 0 {
		return c.leave(*c.ending.Load())
	}
	if err := c.roster.Err(); err != nil {
		return c.leave(err)
	}
	return nil
}

// leave ends a call and passes on its result.
func (c *Comm) leave(err error) error {
	if err != nil && c.users.Load()&closedBit == 0 && c.roster.Err() != nil {
		c.reported.Store(true)
		c.noteFailure(c.roster.Err())
	}
	if c.users.Add(-1) == closedBit {
		select {
		case c.unused <- struct{}{}:
		default:
		}
	}
	return err
}

// Err returns the failure that ended the communicator, counting a crash that no call has met yet.
func (c *Comm) Err() error {
	if err := c.enter(); err != nil {
		return err
	}
	if rank := c.roster.Fatal(); rank >= 0 {
		return c.leave(c.roster.Raise(c.roster.Departure(rank, "")))
	}
	return c.leave(nil)
}

// Transport names what carries data between hosts, or is empty if there is one host.
func (c *Comm) Transport() string {
	if c.span == nil {
		return ""
	}
	return c.span.Transport()
}

// SharesProcess reports whether a call on a stream may wait for other ranks to make theirs.
func (c *Comm) SharesProcess() bool { return c.sharesProcess }

// Drain waits for the calls queued on streams.
func (c *Comm) Drain() error {
	if err := c.enter(); err != nil {
		return err
	}
	c.gpu.Drain()
	return c.leave(c.roster.Err())
}

// Revoke ends every call as Abort does, but leaves the freeing to a later Close or Abort.
func (c *Comm) Revoke() {
	if c.stop(fault.ErrAborted, roster.Aborted); c.span != nil { // whose goodbye must wait, since a shrink needs the gossip
		c.roster.Far.Announce(fault.Encode(fault.Aborted(c.GlobalRank(), ""), c.GlobalRank()))
	}
}

// Close waits for the calls queued on streams, ends all others and frees the communicator.
// It returns a failure that no call has returned yet, or else a lease that was never released.
func (c *Comm) Close() error {
	if !c.end(fault.ErrClosed) {
		c.awaitGone()
		return nil
	}
	c.gpu.Drain()
	err := c.roster.Err()
	c.stop(fault.ErrClosed, roster.Closed)
	leak := c.lending.outstanding() // for when a GPU holds up the closing of the pools
	go c.free()
	if c.awaitGone() {
		leak = c.lending.leak()
	}
	if c.reported.Load() || c.gpu.Reported() || errors.Is(err, fault.ErrAborted) {
		return nil
	}
	return cmp.Or(err, leak)
}

// Abort ends every call and frees the communicator, without waiting for any other rank.
func (c *Comm) Abort() {
	first := c.end(fault.ErrAborted)
	c.stop(fault.ErrAborted, roster.Aborted) // also cuts short a Close that is waiting
	if first {
		go c.free()
	}
	c.awaitGone()
}

// end turns later calls away, and reports whether it is the first to do so.
func (c *Comm) end(reason error) bool {
	if !c.ending.CompareAndSwap(nil, &reason) {
		return false
	}
	c.users.Or(closedBit)
	return true
}

func (c *Comm) stop(reason error, how roster.Presence) {
	c.whileMapped(func() {
		if how == roster.Aborted && !c.roster.Left() && c.hasPendingCalls() {
			c.cutShort.Store(true)
		}
		c.roster.Leave(how, reason)
	})
}

// whileMapped runs f, unless the communicator has been freed, and keeps it from that meanwhile.
func (c *Comm) whileMapped(f func()) {
	c.mapping.RLock()
	defer c.mapping.RUnlock()
	if !c.unmapped {
		f()
	}
}

// free unmaps the shared memory after its last user has left.
func (c *Comm) free() {
	for c.users.Load() != closedBit {
		<-c.unused
	}
	c.mapping.Lock() // waits for the tracker to look away from the engines
	c.tracker.remove(c)
	c.mapping.Unlock()
	if c.gpu.Close(); c.span != nil {
		c.span.Close()
	}
	state := dump.Closed
	if c.roster.Presence(c.Rank()) == roster.Aborted {
		state = dump.Aborted
	}
	c.noteFailure(c.roster.Err())
	c.tracker.flight.Leave(c.index, state)
	c.mapping.Lock()
	c.unmapped = true
	c.mapping.Unlock()
	c.endLending()
	c.cfg.debugLog.Free(sharedBlock("segment", c.party.Segment))
	c.party.Close()
	c.tracker.release()
	c.cfg.debugLog.Left(&c.group, state == dump.Aborted)
	close(c.gone)
}

func (c *Comm) awaitGone() (gone bool) {
	timer := time.NewTimer(closeWait)
	defer timer.Stop()
	select {
	case <-c.gone:
		return true
	case <-timer.C:
		return false
	}
}

// Bind fixes the communicator's GPU and does now what its first call there would have to.
func (c *Comm) Bind(ctx context.Context, d *gpu.Device) error {
	if err := c.enter(); err != nil {
		return err
	}
	return c.leave(c.gpu.Bind(ctx, d))
}

// Register keeps a GPU buffer mapped until the returned function is called.
func (c *Comm) Register(ctx context.Context, b call.Buffer) (release func(), err error) {
	if err := c.enter(); err != nil {
		return nil, err
	}
	release, err = c.gpu.Register(ctx, b)
	return release, c.leave(err)
}

// CacheStats returns the counters of the registration cache that this communicator uses.
func (c *Comm) CacheStats() regcache.Stats { return c.gpu.CacheStats() }
