package nccl

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/hotline"
)

// A comm is an ncclComm_t. It exists before its ranks have met, so that it can be aborted.
type comm struct {
	device   *gpu.Device
	blocking bool
	cfg      core.Config
	streams  capi.Streams

	core    atomic.Pointer[core.Comm] // nil until the ranks have met
	state   atomic.Int32
	busy    atomic.Int32          // runs in the background
	failure atomic.Pointer[error] // of such a run
	// ended is cancelled when the program revokes or frees the communicator.
	ended    context.Context
	end      context.CancelFunc
	reported sync.Once

	mu         sync.Mutex
	operators  map[int32]operator
	ownStream  *gpu.Stream // stands in for the per-thread stream
	overlapped bool        // has been warned about
}

// The states of a communicator.
const (
	open int32 = iota
	suspended
	finalized
	revoked
)

var stateNames = [...]string{suspended: "suspended", finalized: "finalized", revoked: "revoked"}

func (l *Library) find(op string, handle uintptr) (*comm, error) {
	if c := l.comms.Get(handle); c != nil {
		return c, nil
	}
	if handle == 0 {
		return nil, capi.RefuseNull(op, "the communicator")
	}
	return nil, capi.Refuse(op, "pass one that this library made and has not freed", "%#x is not a communicator", handle)
}

// ready returns a communicator that has formed and has nothing under way.
func (l *Library) ready(op string, handle uintptr) (*comm, error) {
	c, err := l.find(op, handle)
	switch {
	case err != nil:
		return nil, err
	case c.busy.Load() == 0 && c.core.Load() != nil:
		return c, nil
	case c.failure.Load() != nil:
		return nil, *c.failure.Load()
	}
	return nil, capi.Refuse(op, "end the group, and poll ncclCommGetAsyncError until it is not ncclInProgress", "the communicator's previous operation has not finished")
}

// usable is ready for a communicator that also takes new work.
func (l *Library) usable(op string, handle uintptr) (*comm, error) {
	c, err := l.ready(op, handle)
	if err != nil {
		return nil, err
	}
	if state := c.state.Load(); state != open {
		return nil, misused(op, "", "the communicator is %s", stateNames[state])
	}
	return c, nil
}

// Place is ncclCommUserRank, ncclCommCount and ncclCommCuDevice.
func (l *Library) Place(handle uintptr) (rank, size, device int, err error) {
	c, err := l.ready("", handle)
	if err != nil {
		return 0, 0, 0, err
	}
	return c.core.Load().Rank(), c.core.Load().Size(), c.device.Ordinal(), nil
}

// AsyncError is ncclCommGetAsyncError.
func (l *Library) AsyncError(handle uintptr) (state, err error) {
	c, err := l.find("ncclCommGetAsyncError", handle)
	if err != nil {
		return nil, err
	}
	busy := c.busy.Load() > 0 // a run stores its failure first
	switch inner := c.core.Load(); {
	case c.state.Load() == revoked && !busy:
		return nil, nil
	case c.failure.Load() != nil:
		return *c.failure.Load(), nil
	case busy || inner == nil:
		return ErrInProgress, nil
	default:
		return inner.Err(), nil
	}
}

// recoveryGrace is how long a program has to answer a peer's departure by leaving too.
const recoveryGrace = 500 * time.Millisecond

// report tells the launcher of a failure, since the program may be stuck behind a held stream.
func (c *comm) report(err error) {
	c.reported.Do(func() {
		go func() {
			// Ranks that abort together, to shrink or start afresh, see each other go.
			if peer, ok := errors.AsType[*fault.PeerError](err); ok && peer.Left {
				select {
				case <-c.ended.Done():
					return
				case <-time.After(recoveryGrace):
				}
			}
			hotline.Report(c.cfg.Job, c.cfg.Secret, bootstrap.JobRank(), err)
		}()
	})
}

// Finalize is ncclCommFinalize.
func (l *Library) Finalize(g *Group, handle uintptr) error {
	c, err := l.usable("ncclCommFinalize", handle)
	if err != nil {
		return g.refuse(err)
	}
	c.state.Store(finalized)
	return g.do(task{comm: c, run: c.core.Load().Drain})
}

// Destroy is ncclCommDestroy. The handle lasts until the end, so that another thread can abort.
func (l *Library) Destroy(handle uintptr) error {
	if handle == 0 {
		return nil
	}
	c, err := l.find("ncclCommDestroy", handle)
	if err != nil {
		return err
	}
	for c.busy.Load() > 0 {
		time.Sleep(time.Millisecond)
	}
	if inner := c.core.Load(); inner != nil && c.state.Load() != revoked { // which has given up its calls
		err = inner.Close()
	}
	_ = l.Abort(handle) // which only fails if another thread was first
	return err
}

// Abort is ncclCommAbort.
func (l *Library) Abort(handle uintptr) error {
	c := l.comms.Take(handle)
	if c == nil && handle != 0 {
		_, err := l.find("ncclCommAbort", handle)
		return err
	} else if c == nil {
		return nil
	}
	c.end() // before the load: whoever stores the core looks at this afterwards
	if inner := c.core.Load(); inner != nil {
		inner.Abort()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ownStream != nil {
		return c.ownStream.Close()
	}
	return nil
}

// Revoke is ncclCommRevoke.
func (l *Library) Revoke(handle uintptr, flags int) error {
	const op = "ncclCommRevoke"
	c, err := l.find(op, handle)
	switch {
	case err != nil:
		return err
	case flags != 0:
		return capi.Refuse(op, "pass NCCL_REVOKE_DEFAULT", "%d is no flag", flags)
	case c.core.Load() == nil:
		return misused(op, "abort it instead", "the communicator has not formed")
	}
	c.revoke()
	return nil
}

func (c *comm) revoke() {
	c.state.Store(revoked)
	c.core.Load().Revoke()
	c.end()
}

// Suspend is ncclCommSuspend. A communicator has no GPU memory to give back, so it only goes idle.
func (l *Library) Suspend(g *Group, handle uintptr, flags int) error {
	const op = "ncclCommSuspend"
	c, err := l.usable(op, handle)
	if err == nil && flags&^SuspendMemory != 0 {
		err = capi.Refuse(op, "pass NCCL_SUSPEND_MEM", "%d is no flag", flags)
	}
	if err != nil || flags == 0 {
		return g.refuse(err)
	}
	c.state.Store(suspended)
	return g.do(task{comm: c, run: c.core.Load().Drain})
}

// Resume is ncclCommResume.
func (l *Library) Resume(handle uintptr) error {
	c, err := l.ready("ncclCommResume", handle)
	if err == nil && !c.state.CompareAndSwap(suspended, open) {
		return misused("ncclCommResume", "", "the communicator is not suspended")
	}
	return err
}

// MemoryStat is ncclCommMemStats.
func (l *Library) MemoryStat(handle uintptr, stat int) (uint64, error) {
	const op = "ncclCommMemStats"
	c, err := l.ready(op, handle)
	switch {
	case err != nil:
		return 0, err
	case stat < 0 || stat > LastStat:
		return 0, capi.Refuse(op, "use one of the header's constants", "%d is no statistic", stat)
	case stat == StatSuspended && c.state.Load() == suspended:
		return 1, nil
	}
	return 0, nil
}
