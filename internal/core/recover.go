package core

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/core/accord"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/roster"
)

// recovery is what a communicator needs to make its successor.
type recovery struct {
	board    []byte             // the memory of the forum, on one host
	meeting  *bootstrap.Meeting // where replacements join; nil after a split
	lost     []int              // global ranks, ascending
	agreeing sync.Mutex
}

// Lost returns the global ranks that Recover has left out, and Grow has not replaced.
func (c *Comm) Lost() []int { return append([]int(nil), c.recovery.lost...) }

// Generation counts the shrinks and growths between the join and this communicator.
func (c *Comm) Generation() uint32 { return c.generation }

// Recover returns a communicator of the ranks that are left, on whom they all agree. Unlike Shrink it
// needs no list and outlasts further deaths. It ends c, whatever the result.
func (c *Comm) Recover(ctx context.Context) (*Comm, error) {
	if c.Err() == nil { // which has raised any death
		c.interrupt()
	}
	next, _, err := c.agree(ctx, accord.Task{Op: "shrink", Last: true}, func(ctx context.Context, members []int, attempt uint32) (*Comm, error) {
		next, err := c.meetChild(ctx, c.deriveID("recover", members, attempt), members, c.generation+1, c.cfg)
		if err != nil {
			return nil, err
		}
		lost := slices.DeleteFunc(slices.Concat(c.recovery.lost, c.global), func(rank int) bool { return slices.Contains(next.global, rank) })
		slices.Sort(lost)
		next.recovery.meeting, next.recovery.lost = c.recovery.meeting, lost
		return next, nil
	})
	c.Abort()
	return next, err
}

// interrupt ends the calls in which other ranks may be waiting for this one.
func (c *Comm) interrupt() {
	if c.enter() != nil {
		return
	}
	cause := accord.Interruption(c.GlobalRank(), "")
	for rank := range c.Size() {
		if rank != c.Rank() && c.roster.Presence(rank) != roster.Present {
			cause = c.roster.Departure(rank, "")
			break
		}
	}
	_ = c.leave(c.roster.Raise(cause))
}

// agree completes a task that has its name, and runs it. form makes one try at the successor.
func (c *Comm) agree(
	ctx context.Context, task accord.Task, form func(ctx context.Context, members []int, attempt uint32) (*Comm, error),
) (next *Comm, outcome accord.Outcome, err error) {
	c.recovery.agreeing.Lock()
	defer c.recovery.agreeing.Unlock()
	// Unlike enter, this admits a call after a failure.
	if c.users.Add(1)&closedBit != 0 {
		return nil, accord.Quit, c.leave(*c.ending.Load())
	}
	defer c.leave(nil) //nolint:errcheck // it returns its argument

	limited, cancel := withTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	task.Forum, task.Rank, task.Global, task.WarnAfter, task.Log = c.forum(), c.Rank(), c.global, c.cfg.WarnAfter, c.cfg.Log
	task.Form = func(ctx context.Context, members []int, attempt uint32) (err error) {
		next, err = form(ctx, members, attempt)
		return err
	}
	task.Drop = func(disown bool) {
		if disown {
			accord.Disown(next.forum())
		}
		next.Abort()
		next = nil
	}
	task.Ended = func() error { return *cmp.Or(c.ending.Load(), new(error)) }
	c.tracker.flight.Recover(c.index, task.Op)
	outcome, err = accord.Reach(limited, task)
	timeout, timedOut := errors.AsType[*fault.TimeoutError](err)
	if timedOut && timeout.Err != nil {
		timeout.Err = ctx.Err() // the default timeout is no error of the caller's context
	}
	if timedOut && task.Last {
		c.noteFailure(c.roster.Err()) // now, or it would later take the place of this one
		c.recordFailure(err)
	} else {
		c.tracker.flight.Recover(c.index, "")
	}
	if err != nil {
		return nil, outcome, err
	}
	if device := c.gpu.Attached(); device != nil {
		// The engine would exit with its last client, and a new one takes seconds to start.
		_ = next.Bind(limited, device) // the first call on the GPU meets any error again
	}
	return next, outcome, nil
}

// forum may be used only while c's memory is mapped.
func (c *Comm) forum() accord.Forum {
	if c.span != nil {
		return c.span.Gossip()
	}
	return accord.NewBoard(c.recovery.board, c.Rank(), c.Size(), func(rank int) bool { return c.roster.Presence(rank) != roster.Present })
}
