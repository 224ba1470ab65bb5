package core

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/core/accord"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/roster"
)

// To grow, the survivors go back to the meeting where they joined, and there meet the replacements,
// who are in an ordinary Join. Only the survivors agree on the result. A replacement keeps it once
// all of them say that they have; otherwise it leaves, and comes to the meeting again.

// replacing is the generation that a launcher's replacement proposes. Other newcomers propose 0.
const replacing = -1

// Grow returns a communicator with replacements for all lost ranks, and closes c. If none is lost, it
// returns c. After an error c is still open, unless the others may have gone on without this rank.
func (c *Comm) Grow(ctx context.Context) (*Comm, error) {
	switch err := c.Err(); {
	case err != nil:
		return nil, err
	case c.recovery.meeting == nil:
		return nil, &fault.ArgumentError{
			Op: "grow", Problem: "a communicator that was split off has no place where replacements can join",
			Remedy: "grow the one that was joined, and split that again",
		}
	case len(c.recovery.lost) == 0:
		return c, nil
	}
	meeting := *c.recovery.meeting
	meeting.Replacement = false
	task := accord.Task{Op: "grow", Obstacle: c.obstacleToGrowth}
	next, outcome, err := c.agree(ctx, task, func(ctx context.Context, _ []int, _ uint32) (*Comm, error) {
		return convene(ctx, meeting, heritage{lineage: c.lineage, generation: c.generation + 1}, c.cfg)
	})
	switch _, lost := errors.AsType[*fault.PeerError](err); {
	case outcome == accord.Committed:
		accord.Admit(next.forum())
		_ = c.Close() // all members have left it for good, so nothing there matters any more
	case outcome == accord.Stranded:
		c.Abort()
	case lost && c.enter() == nil:
		_ = c.leave(c.roster.Raise(err))
	}
	return next, err
}

func (c *Comm) obstacleToGrowth(members []int) error {
	if err := c.roster.Err(); err != nil || len(members) == c.Size() {
		return err
	}
	rank := 0
	for rank < len(members) && members[rank] == rank {
		rank++
	}
	if c.roster.Presence(rank) != roster.Present {
		return c.roster.Departure(rank, "grow")
	}
	return &fault.PeerError{Peer: c.global[rank], Op: "grow", Cause: "died or left", Remedy: "see that rank's output for the cause"}
}

// tryJoin is one try of Join. A newcomer to a running job must not give up for the trouble of others.
func tryJoin(ctx context.Context, meeting bootstrap.Meeting, inherited heritage, cfg Config) (c *Comm, again bool, err error) {
	if c, err = convene(ctx, meeting, inherited, cfg); err != nil {
		timeout, timedOut := errors.AsType[*fault.TimeoutError](err)
		_, lost := errors.AsType[*fault.PeerError](err)
		return nil, meeting.Replacement && ctx.Err() == nil && (lost || timedOut && timeout.Rank != meeting.Rank), err
	}
	var survivors []int
	for rank, member := range c.party.Members {
		if member.Generation > 0 {
			survivors = append(survivors, rank)
		}
	}
	switch {
	case !slices.ContainsFunc(c.party.Members, func(m bootstrap.Member) bool { return m.Generation != replacing }):
		err = &fault.JoinError{Problem: "every rank is a replacement, so none has the job's state", Remedy: "start the job again"}
	case survivors == nil:
		return c, false, nil
	default:
		began := time.Now()
		limited, cancel := withTimeout(ctx, cfg.Timeout)
		defer cancel()
		admitted, awaited := accord.AwaitAdmission(limited, c.forum(), survivors)
		if admitted {
			return c, false, nil
		}
		if again = awaited == nil; !again {
			err = &fault.TimeoutError{Rank: meeting.Rank, Op: "join", Awaited: awaited, Waited: time.Since(began), Err: ctx.Err()}
		}
	}
	c.Abort()
	return nil, again, err
}
