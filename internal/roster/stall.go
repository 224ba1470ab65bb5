package roster

import (
	"context"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

// A Waiter says what it is waiting for, when a warning or an error must name that.
type Waiter interface {
	// Awaited returns the call and the ranks, of this communicator, that hold it up.
	Awaited() (Subject, []int)
}

// LongestNap is how long a wait may go without asking its context for an error, which is the only
// way to hear from a context that has no channel.
const LongestNap = 400 * time.Millisecond

// A Stall times a wait in which nothing moves. Its zero value starts at the first Review.
type Stall struct {
	since    time.Time
	nextWarn time.Duration
}

// Review warns about a long stall, less and less often, and reports when to look again. It returns
// a TimeoutError once ctx has ended or the timeout has passed; raising it is up to the caller.
func (r *Roster) Review(ctx context.Context, s *Stall, w Waiter) (time.Duration, error) {
	now := time.Now()
	if s.since.IsZero() {
		s.since, s.nextWarn = now, r.WarnAfter
	}
	waited, timeout := now.Sub(s.since), r.TimeoutUnder(ctx)
	if ctx.Err() != nil || (timeout > 0 && waited >= timeout) {
		return 0, r.GaveUp(ctx, waited, w)
	}
	if waited >= stallAfter && r.Stalled != nil {
		r.Stalled()
	}
	if r.dawdle(); s.nextWarn > 0 && waited >= s.nextWarn {
		s.nextWarn = 3 * waited
		op, awaited := r.describe(w)
		who := "its own earlier work"
		if len(awaited) > 0 {
			who = fault.Ranks(awaited)
		}
		r.Log.WarnContext(ctx, "tutti: still waiting for "+who,
			"rank", r.Global[r.Rank], "call", op, "waited", waited.Round(time.Millisecond))
	}
	// Looking again now and then finds what rings no bell, such as a call given to the other engine.
	nap := min(max(waited, time.Millisecond), LongestNap)
	for _, limit := range [...]time.Duration{timeout, s.nextWarn} {
		if limit > 0 {
			nap = min(nap, limit-waited)
		}
	}
	return nap, nil
}

// TimeoutUnder returns the timeout, or 0 if there is none or a deadline of ctx replaces it.
func (r *Roster) TimeoutUnder(ctx context.Context) time.Duration {
	if _, replaced := ctx.Deadline(); replaced {
		return 0
	}
	return r.Timeout
}

// GaveUp returns the error for a wait that the timeout or ctx has ended.
func (r *Roster) GaveUp(ctx context.Context, waited time.Duration, w Waiter) error {
	op, awaited := r.describe(w)
	return &fault.TimeoutError{Rank: r.Global[r.Rank], Op: op, Awaited: awaited, Waited: waited, Err: ctx.Err()}
}

func (r *Roster) describe(w Waiter) (op string, global []int) {
	subject, ranks := w.Awaited()
	for _, rank := range ranks {
		global = append(global, r.Global[rank])
	}
	slices.Sort(global)
	return r.Label(subject), slices.Compact(global)
}

// Interrupted returns the error for a call whose context ended while no rank was holding it up.
func (r *Roster) Interrupted(ctx context.Context, s Subject) error {
	return &fault.TimeoutError{Rank: r.Global[r.Rank], Op: r.Label(s), Err: ctx.Err()}
}
