package roster

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
)

// stallAfter is when a wait starts to tell Config.Stalled of itself.
const stallAfter = 250 * time.Millisecond

// A bulletin is where a rank that waits shows what for. Its edition is odd while it changes.
type bulletin struct {
	edition   atomic.Uint64
	length    atomic.Uint64
	suspected atomic.Bool // set by any rank
	text      [256<<10 - 128]byte
}

// Publish replaces this rank's bulletin; one that is too long counts as none. It reports whether
// Suspect has named this rank since the last time. Callers take turns.
func (r *Roster) Publish(text []byte) (suspected bool) {
	b := &r.seats[r.Rank].bulletin
	if len(text) > len(b.text) {
		text = nil
	}
	b.edition.Add(1)
	b.length.Store(uint64(copy(b.text[:], text)))
	b.edition.Add(1)
	return b.suspected.Swap(false)
}

// Bulletin returns that of a rank of this host, or nil if it has none or is just changing it.
func (r *Roster) Bulletin(rank int) []byte {
	b := &r.seats[rank].bulletin
	edition := b.edition.Load()
	text := slices.Clone(b.text[:min(b.length.Load(), uint64(len(b.text)))])
	if edition%2 != 0 || b.edition.Load() != edition {
		return nil
	}
	return text
}

// Suspect tells a rank of this host that it seems to be in a cycle of waits.
func (r *Roster) Suspect(rank int) { r.seats[rank].bulletin.suspected.Store(true) }

// Expires reports whether ctx may end a wait while the rank goes on: whether it can end at all, and
// is not the one that the rank joined under, whose end is the job's.
func (r *Roster) Expires(ctx context.Context) bool { return ctx.Done() != nil && ctx.Done() != r.Scope }

func (r *Roster) dawdle() {
	if r.Flight != nil {
		r.Flight.Dawdle()
	}
}

// Outcome returns what has become of a call that has ended with an error. It did no harm if the
// communicator works on, or was closed.
func (r *Roster) Outcome() recorder.State {
	if err := r.Err(); err == nil || errors.Is(err, fault.ErrClosed) {
		return recorder.Withdrawn
	}
	return recorder.Failed
}

// End records the outcome of a call, unless it is one of the library's own.
func (r *Roster) End(mark call.Mark, outcome recorder.State) {
	if mark != 0 {
		r.Flight.End(mark, outcome)
	}
}
