// Package accord lets the ranks of a communicator agree on its successor while any of them may die.
// It only reads and writes statements; its caller makes the communicators.
//
// Ranks go through stages, each a set of members and a number. A rank states that it has entered one.
// When all members have, it forms that communicator and says so; when all have said so, it commits.
// If a member goes, a formation fails or a member has moved on, it enters a later stage. It listens
// only to the members of its stage, and follows any of them that commits or quits.
//
// A rank that has committed enters no later stage. So once all members have entered a stage, none of
// them has committed an earlier one, or ever will. Until then a rank that has formed a communicator
// must keep it and may not quit. Hence all ranks that stay either commit the same stage, or all quit.
package accord

import (
	"context"
	"errors"
	"log/slog"
	"math/big"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/fault"
)

// A Task is what one rank brings to an agreement. Ranks are those of the forum, except in errors.
type Task struct {
	Forum  Forum
	Rank   int
	Global []int
	Op     string // for messages
	// Last marks the agreement after which the forum closes, whatever the outcome. All others count
	// on every rank making equally many.
	Last bool

	// Form makes and holds a communicator, together with the other members. After a PeerError or
	// a TimeoutError the ranks try again.
	Form func(ctx context.Context, members []int, attempt uint32) error
	// Drop frees what Form holds. If disown is set, no rank may go on with it: see Disown.
	Drop func(disown bool)
	// Obstacle, if set, gives a reason for all ranks to quit. It is polled, also while Form runs.
	Obstacle func(members []int) error
	// Ended is like Obstacle, but for this rank alone to leave. The others count it as lost.
	Ended func() error

	WarnAfter time.Duration
	Log       *slog.Logger
}

// grace is how long past the end of its context a rank that may not quit waits for the others. They
// are all in the agreement by then, so only one that is stopped or cut off takes so long.
const grace = 3 * time.Second

// An Outcome says how an agreement ended for one rank.
type Outcome uint8

// The outcomes. All but the first come with an error.
const (
	Committed Outcome = iota // to what Form made last
	Quit                     // like all other ranks
	Stranded                 // the others may go on without this rank, which must leave the forum
)

type agreement struct {
	Task
	own   statement
	held  *stage // of the communicator that Form holds
	began time.Time
}

// Reach runs one agreement to its end. Only after Committed does the task still hold a communicator.
func Reach(ctx context.Context, t Task) (Outcome, error) {
	previous, everyone := decode(t.Forum.Survey()[t.Rank].Statement), big.NewInt(1)
	everyone.Lsh(everyone, uint(len(t.Global))).Sub(everyone, big.NewInt(1))
	a := &agreement{Task: t, began: time.Now()}
	a.own = statement{session: previous.session + 1, stage: stage{members: everyone}, failure: previous.failure}
	if t.Last {
		a.own.session = lastSession
	}
	return a.run(ctx)
}

func (a *agreement) run(ctx context.Context) (Outcome, error) {
	var expired time.Time
	for moved, nextWarning := a.began, a.WarnAfter; ; {
		n := a.listen()
		switch {
		case n.exclusion != nil:
			a.drop(false)
			return Stranded, n.exclusion
		case n.failure != nil:
			return Quit, a.quit(n.failure)
		case n.committed:
			return a.commit()
		case a.own.phase == silent || !n.stage.equal(a.own.stage):
			a.say(entered, n.stage)
			moved = time.Now()
			continue
		case len(n.awaited) == 0 && a.own.phase == formed:
			return a.commit()
		case len(n.awaited) == 0:
			a.drop(true)
		}

		if n.obstacle == nil && ctx.Err() != nil {
			n.obstacle = a.gaveUp(ctx, a.globals(n.awaited))
		}
		if ctx.Err() != nil && expired.IsZero() {
			expired = time.Now()
		}
		switch {
		case n.obstacle != nil && a.held == nil:
			return Quit, a.quit(n.obstacle)
		case !expired.IsZero() && time.Since(expired) > grace:
			return Stranded, a.quit(n.obstacle)
		case len(n.awaited) == 0:
			if err := a.form(ctx); err != nil {
				return Quit, a.quit(err)
			}
			moved = time.Now()
		default:
			if waited := time.Since(a.began); nextWarning > 0 && waited >= nextWarning {
				nextWarning = 3 * waited
				a.Log.WarnContext(ctx, "tutti: still waiting for "+fault.Ranks(a.globals(n.awaited)),
					"rank", a.Global[a.Rank], "call", a.Op, "waited", waited.Round(time.Millisecond))
			}
			time.Sleep(pause(moved, len(a.Global)))
		}
	}
}

// pause grows with the wait, which keeps a short one prompt and a long one cheap. It also grows with the
// number of ranks, or those that wait would take the cores from those that they wait for.
func pause(since time.Time, size int) time.Duration {
	return max(min(time.Since(since)/16, 10*time.Millisecond), time.Duration(size)*100*time.Microsecond)
}

func (a *agreement) say(p phase, s stage) {
	a.own.phase, a.own.stage = p, s
	a.Forum.State(a.own.encode())
}

func (a *agreement) drop(disown bool) {
	if a.held != nil {
		a.held = nil
		a.Drop(disown)
	}
}

func (a *agreement) commit() (Outcome, error) {
	a.say(committed, *a.held)
	return Committed, nil
}

func (a *agreement) quit(err error) error {
	a.own.failure = fault.Encode(err, a.Global[a.Rank])
	a.say(quit, a.own.stage)
	a.drop(true)
	return err
}

// form returns an error only if another try would not help. A member that dies before it reaches
// the meeting is invisible there, so the forum is watched meanwhile.
func (a *agreement) form(ctx context.Context) error {
	forming, cancel := context.WithCancelCause(ctx)
	overtaken := make(chan bool)
	go func() {
		defer cancel(nil)
		for began := time.Now(); ; {
			select {
			case overtaken <- false:
				return
			case <-time.After(4 * pause(began, len(a.Global))): // seldom, since news is rare
			}
			if a.listen().ends(a.own.stage) {
				cancel(bootstrap.ErrAbandoned)
				overtaken <- true
				return
			}
		}
	}()
	current := a.own.stage
	err := a.Form(forming, current.ranks(), current.attempt)
	interrupted := <-overtaken
	timeout, timedOut := errors.AsType[*fault.TimeoutError](err)
	_, lost := errors.AsType[*fault.PeerError](err)
	switch {
	case err == nil:
		a.held = &current
		a.say(formed, current)
	case interrupted:
	case timedOut && ctx.Err() != nil:
		return a.gaveUp(ctx, timeout.Awaited)
	case timedOut, lost:
		a.say(entered, stage{current.attempt + 1, current.members})
	default:
		return err
	}
	return nil
}

func (a *agreement) gaveUp(ctx context.Context, awaited []int) error {
	return &fault.TimeoutError{Rank: a.Global[a.Rank], Op: a.Op, Awaited: awaited, Waited: time.Since(a.began), Err: ctx.Err()}
}
