package gpu

import (
	"context"

	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A waiter explains a pending call's wait.
type waiter struct {
	roster *roster.Roster
	pending
}

func (w *waiter) Awaited() (roster.Subject, []int) {
	if w.subject.Signature.Kind.IsTransfer() {
		return w.subject, w.roster.Partners(w.subject.Signature)
	}
	if _, matched := w.Matched(); !matched || w.errand != nil {
		return w.subject, w.roster.Absent(w.subject.Seq)
	}
	var ranks []int
	for i := range w.Slot.Awaited {
		if rank := int(w.Slot.Awaited[i].Load()) - 1; rank >= 0 && rank < w.roster.Size() && rank != w.roster.Rank {
			ranks = append(ranks, rank)
		}
	}
	return w.subject, ranks
}

// A callWait is a goroutine's wait for a pending call to finish or, if untilMatched, to be posted
// by all its ranks.
type callWait struct {
	waiter
	bell         *shm.Bell // the monitor rings it too, when the communicator fails
	untilMatched bool
}

func (w *callWait) wait(ctx context.Context) error {
	var stall roster.Stall
	if err := w.roster.Await(ctx, &stall, w); err != nil {
		return w.roster.Raise(err)
	}
	if w.Phase() == wire.Withdrawn {
		return w.roster.Err() // nil if the call was reaped, and its slot used again
	}
	return nil
}

func (w *callWait) Reached() bool {
	_, matched := w.Matched()
	phase := w.Phase()
	return phase == wire.Complete || phase == wire.Withdrawn || (matched && w.untilMatched)
}

func (w *callWait) Bell() *shm.Bell { return w.bell }

// Obstacle leaves the looking to the monitor.
func (w *callWait) Obstacle() error { return nil }
