package core

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
)

// order numbers a rank's calls, and lets its host collectives run one at a time in that order.
type order struct {
	mu                     sync.Mutex
	collectives, transfers uint64
	busy                   bool          // a host collective has the turn
	queue                  []*turn       // those waiting for it
	passes                 atomic.Uint64 // how often it has been handed on
}

// A turn is signalled once, when the host collectives before it have ended.
type turn struct {
	come  chan struct{}
	timer *time.Timer
}

var turns = sync.Pool{New: func() any { return &turn{make(chan struct{}, 1), time.NewTimer(time.Hour)} }}

// number gives k the next number and records it. The caller holds c.order.mu.
func (c *Comm) number(k *call.Call) {
	counter := &c.order.collectives
	if k.Kind.IsTransfer() {
		counter = &c.order.transfers
	}
	*counter++
	k.Seq = *counter
	c.roster.Record(k)
}

// Refuse uses up the number of a collective that will not be made. Otherwise this rank's next call
// would be paired with the one that the other ranks are still in.
func (c *Comm) Refuse(k *call.Call, err error) {
	if k.Kind.IsTransfer() || c.enter() != nil {
		return
	}
	defer c.leave(nil) //nolint:errcheck // it returns its argument
	reason := err.Error()
	if misuse, ok := errors.AsType[*fault.LeaseError](err); ok {
		reason = strings.TrimPrefix(misuse.Error(), "tutti: "+misuse.Op+": ")
	}
	if refusal, ok := errors.AsType[*fault.ArgumentError](err); ok {
		reason = refusal.Problem + "; " + refusal.Remedy
	}
	c.order.mu.Lock()
	defer c.order.mu.Unlock()
	c.order.collectives++
	k.Seq = c.order.collectives
	c.roster.RecordRefusal(k, reason)
	k.Signature.Kind = k.Kind // which it lacks if it was never checked
	c.recordWhole(k, recorder.Refused)
}

// requestTurn returns nil if the turn is the caller's already. The caller holds o.mu.
func (o *order) requestTurn() *turn {
	if !o.busy {
		o.busy = true
		return nil
	}
	t := turns.Get().(*turn)
	o.queue = append(o.queue, t)
	return t
}

// awaitTurn always ends with the turn held: failing the communicator ends the calls before it.
// One of those may have just failed half way through a step, after which no other may start.
func (c *Comm) awaitTurn(ctx context.Context, t *turn, k *call.Call) error {
	if t != nil {
		if start := time.Now(); !c.turnComes(ctx, t) {
			_ = c.roster.Raise(c.roster.GaveUp(ctx, time.Since(start), queued{c.roster, roster.SubjectOf(k)}))
			<-t.come
		}
		t.timer.Stop()
		turns.Put(t)
	}
	return c.roster.Err()
}

// turnComes gives up when ctx ends, or when no earlier call has ended within the timeout.
// Warnings are left to the call that has the turn.
func (c *Comm) turnComes(ctx context.Context, t *turn) bool {
	timeout, nap := c.roster.TimeoutUnder(ctx), roster.LongestNap
	if timeout > 0 {
		nap = min(nap, timeout)
	}
	for since, passes := time.Now(), c.order.passes.Load(); ctx.Err() == nil; {
		t.timer.Reset(nap)
		select {
		case <-t.come:
			return true
		case <-ctx.Done():
		case <-t.timer.C:
			if now := c.order.passes.Load(); now != passes {
				since, passes = time.Now(), now
			} else if timeout > 0 && time.Since(since) >= timeout {
				return false
			}
		}
	}
	return false
}

// queued explains the wait of a collective that has not had its turn.
type queued struct {
	roster  *roster.Roster
	subject roster.Subject
}

func (q queued) Awaited() (roster.Subject, []int) { return q.subject, q.roster.Absent(q.subject.Seq) }

func (o *order) passTurn() {
	o.mu.Lock()
	if o.busy = len(o.queue) > 0; o.busy {
		o.passes.Add(1)
		o.queue[0].come <- struct{}{}
		o.queue = slices.Delete(o.queue, 0, 1)
	}
	o.mu.Unlock()
}
