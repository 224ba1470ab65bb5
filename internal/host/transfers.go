package host

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Transfers runs one rank's sends and receives, any number at a time.
//
// There is no progress thread. Of the goroutines that wait for a batch, one drives all transfers
// and the others park until their batch is done or the driver leaves.
type Transfers struct {
	copier // its mutable parts are guarded by mu
	limits limits

	mu     sync.Mutex
	links  []*link // to the host's ranks, and to the others that transfers have named or that have sent
	byRank []*link
	network
	posted   []*transfer // receives without a message, in order
	anyRank  int         // how many of them take any sender
	rotation int         // the link served first, so that no sender starves
	spare    [][]byte    // for messages that arrive before their receive
	batches  []*Batch    // the unfinished ones
	driver   *Batch
}

// A Batch is transfers that advance independently and are waited for together.
type Batch struct {
	// Steadfast lets transfers that a peer has seen outlive their context, rather than fail the communicator.
	Steadfast bool

	owner     *Transfers
	transfers []transfer
	pending   int             // guarded by owner.mu, like ctx
	ctx       context.Context // while Wait runs
	moved     atomic.Bool     // since the waiter last looked
	wake      chan struct{}
	timer     *time.Timer
}

// A transfer is one send or receive.
type transfer struct {
	call     *call.Call
	batch    *Batch
	rest     block // what is still to be copied
	id       uint32
	source   uint64 // an offered send's address in its own process
	pulling  bool
	seen     bool // by the peer, or matched with it: too late to withdraw
	finished bool
}

// subject names the transfer. A receive from any rank that has been matched is from that rank.
func (x *transfer) subject() roster.Subject {
	s := roster.SubjectOf(x.call)
	if x.seen && x.call.From != nil {
		s.Signature.Root = int16(*x.call.From)
	}
	return s
}

// Reset empties the batch.
func (b *Batch) Reset() {
	clear(b.transfers)
	b.transfers = b.transfers[:0]
}

// Add appends a checked call, which must stay put until the batch is reset.
func (b *Batch) Add(c *call.Call) { b.transfers = append(b.transfers, transfer{call: c}) }

// Len returns the number of calls.
func (b *Batch) Len() int { return len(b.transfers) }

// Post starts a batch, and reports whether it has already finished. If not, Wait must follow.
func (t *Transfers) Post(b *Batch) (finished bool) {
	t.lock()
	defer t.mu.Unlock()
	b.owner, b.pending = t, len(b.transfers)
	// Sends go first, so that the peers can work while this rank looks for their messages.
	for i := range b.transfers {
		x := &b.transfers[i]
		*x = transfer{call: x.call, batch: b}
		if x.call.Kind == call.Send {
			t.postSend(x)
		}
	}
	for i := range b.transfers {
		if x := &b.transfers[i]; x.call.Kind == call.Recv {
			t.postRecv(x)
		}
	}
	if b.pending > 0 {
		t.advance()
	}
	if b.pending == 0 {
		return true
	}
	t.batches = append(t.batches, b)
	if t.driver != nil && t.roster.Departures() > 0 { // only the driver looks for obstacles, and it may be asleep
		t.roster.Inbox(t.roster.Rank).Ring()
	}
	return false
}

// Wait returns when the batch has finished or failed; either way its buffers are free again.
// If ctx ends before any peer can have noticed the remaining transfers, they are withdrawn and the
// communicator stays usable.
func (t *Transfers) Wait(ctx context.Context, b *Batch) error {
	var stall roster.Stall
	for {
		t.lock()
		if b.pending == 0 {
			t.leave(b)
			t.mu.Unlock()
			return nil
		}
		if b.ctx = ctx; t.driver == nil {
			t.driver = b
		}
		driving := t.driver == b
		if !driving && b.wake == nil {
			b.wake, b.timer = make(chan struct{}, 1), time.NewTimer(time.Hour)
		}
		t.mu.Unlock()

		err := t.roster.Err()
		switch {
		case err != nil:
		case driving && ctx.Err() == nil:
			err = t.roster.Await(ctx, &stall, b)
		default:
			err = t.park(ctx, &stall, b)
		}
		if err != nil {
			if over, err := t.abandon(b, err); over {
				return err
			}
			ctx = context.WithoutCancel(ctx)
		}
		if b.moved.Swap(false) {
			stall = roster.Stall{}
		}
	}
}

func (t *Transfers) park(ctx context.Context, stall *roster.Stall, b *Batch) error {
	nap, err := t.roster.Review(ctx, stall, b)
	if err != nil {
		return err
	}
	b.timer.Reset(nap)
	select {
	case <-b.wake:
	case <-b.timer.C:
	case <-ctx.Done():
	}
	b.timer.Stop()
	return nil
}

// leave takes b off the list and finds another driver.
func (t *Transfers) leave(b *Batch) {
	t.batches, b.ctx = remove(t.batches, b), nil
	if t.driver == b {
		t.driver = nil
	}
	if t.driver != nil {
		return
	}
	// A batch that has never parked has no channel, and will see the vacancy for itself.
	for _, other := range t.batches {
		if other.wake != nil {
			other.signal()
		}
	}
}

func (b *Batch) signal() {
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// abandon ends a batch after an error, unless that is steadfast and must go on.
func (t *Transfers) abandon(b *Batch, err error) (over bool, _ error) {
	t.lock()
	defer t.mu.Unlock()
	timeout, _ := errors.AsType[*fault.TimeoutError](err)
	cancelled := t.roster.Err() == nil && timeout != nil && timeout.Err != nil
	seen := b.committed()
	switch {
	case b.pending == 0:
		err = nil
	case cancelled && seen && b.Steadfast:
		return false, nil
	case cancelled && !seen:
		for i := range b.transfers {
			if x := &b.transfers[i]; !x.finished {
				t.withdraw(x)
			}
		}
	default:
		if err = t.roster.Raise(err); t.lane != nil { // from here on advance does nothing
			t.lane.Abandon()
		}
	}
	t.leave(b)
	return true, err
}

func (t *Transfers) finish(x *transfer) {
	b := x.batch
	x.finished = true
	t.roster.End(x.call.Mark, recorder.Done)
	if b.pending--; b.pending == 0 && b.wake != nil && t.driver != b {
		b.signal()
	}
}

// Reached drives all transfers, and reports whether this batch has moved.
func (b *Batch) Reached() bool {
	b.owner.lock()
	defer b.owner.mu.Unlock()
	b.owner.advance()
	return b.pending == 0 || b.moved.Load()
}

// Bell returns the bell that peers ring when they write to or read from this rank's pipes.
func (b *Batch) Bell() *shm.Bell { return b.owner.roster.Inbox(b.owner.roster.Rank) }

// Obstacle looks for a transfer, of any batch, whose peer has left, and for one of this batch whose
// other half is on a GPU.
func (b *Batch) Obstacle() error {
	t := b.owner
	t.lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(b.transfers, func(x transfer) bool { return !x.finished }); i >= 0 {
		if err := t.roster.Disagreement(roster.SubjectOf(b.transfers[i].call)); err != nil {
			return err
		}
	}
	for _, batch := range t.batches {
		for i := range batch.transfers {
			x := &batch.transfers[i]
			if x.finished {
				continue
			}
			err := t.lost(x.subject())
			if err == nil {
				continue
			}
			for !x.finished && t.advance() { //nolint:revive // takes in what the rank wrote before it left
			}
			if !x.finished {
				return err
			}
		}
	}
	return nil
}

// Awaited returns the first unfinished transfer and the peers of all of them.
func (b *Batch) Awaited() (subject roster.Subject, ranks []int) {
	b.owner.lock()
	defer b.owner.mu.Unlock()
	subject = roster.SubjectOf(b.transfers[0].call)
	for _, x := range slices.Backward(b.transfers) {
		if !x.finished {
			subject = x.subject()
			ranks = append(ranks, b.owner.roster.Partners(subject.Signature)...)
		}
	}
	return subject, ranks
}

func remove[T comparable](list []T, item T) []T {
	i := slices.Index(list, item)
	return slices.Delete(list, i, i+1)
}
