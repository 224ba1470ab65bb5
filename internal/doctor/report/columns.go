package report

import (
	"cmp"
	"math"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A column is the collectives of one number in a lane, or transfers. Pipeline stages make different
// numbers of transfers, so those line up by their distance from a collective, the anchor.
type column struct {
	columnKey
	id     int
	place  int     // in the grid, or Unknown if it is left out
	moment float64 // which orders the collectives

	time, distance, count float64 // sums over its calls
}

type columnKey struct {
	lane   *lane
	seq    int64   // of a collective
	anchor *column // nil for a collective, and for the transfers of a rank that has none
	offset int     // from the anchor, or else from the end of the record; 0 for a collective
}

func (c *column) transfer() bool { return c.offset != 0 }

func (l *layout) placeCalls(job *evidence.Job) {
	columnFor := remember(func(key columnKey) *column {
		l.columns = append(l.columns, &column{columnKey: key, id: len(l.columns), place: evidence.Unknown})
		return l.columns[len(l.columns)-1]
	})
	for _, rank := range job.Ranks {
		placed, teams := make([]*column, len(rank.Calls)), l.teams[rank]
		l.placed[rank] = placed
		var anchor *column
		anchorAt := len(placed)
		for i := range slices.Backward(rank.Calls) {
			if call := &rank.Calls[i]; call.Shape.Kind == evidence.Collective {
				placed[i] = columnFor(columnKey{lane: teams[call.Group].lane, seq: call.Seq})
				anchor, anchorAt = placed[i], i
			}
		}
		for i := range rank.Calls {
			if placed[i] != nil {
				anchor, anchorAt = placed[i], i
			} else {
				placed[i] = columnFor(columnKey{lane: teams[rank.Calls[i].Group].lane, anchor: anchor, offset: i - anchorAt})
			}
		}
	}
}

// orderColumns sorts the collectives by the mean time of their calls. If some call has no time, its
// distance from the end of its record serves instead.
func (l *layout) orderColumns(job *evidence.Job) {
	origin, timed := int64(0), true
	for _, rank := range job.Ranks {
		for i, c := range l.placed[rank] {
			issued := rank.Calls[i].IssuedNs
			origin, timed = cmp.Or(origin, issued), timed && issued > 0
			c.time, c.distance, c.count = c.time+float64(issued-origin), c.distance+float64(i-len(rank.Calls)), c.count+1
		}
	}
	for _, c := range l.columns {
		if c.moment = c.distance / c.count; timed {
			c.moment = c.time / c.count
		}
	}
	follow := func(before, c *column) *column {
		if c.transfer() {
			return before
		}
		if before != nil {
			c.moment = max(c.moment, math.Nextafter(before.moment, math.Inf(1)))
		}
		return c
	}
	// A mean can put a call before one that precedes it, since pipeline stages run at different times.
	for _, rank := range job.Ranks {
		var before *column
		for _, c := range l.placed[rank] {
			before = follow(before, c)
		}
	}
	// Within a lane the numbers must rise, whatever the clocks say.
	slices.SortStableFunc(l.columns, func(a, b *column) int { return cmp.Compare(a.seq, b.seq) })
	latest := map[*lane]*column{}
	for _, c := range l.columns {
		latest[c.lane] = follow(latest[c.lane], c)
	}
	end := &column{id: -1, moment: math.Inf(1)}
	base := func(c *column) *column {
		if c.transfer() {
			return cmp.Or(c.anchor, end)
		}
		return c
	}
	slices.SortStableFunc(l.columns, func(a, b *column) int {
		return cmp.Or(cmp.Compare(base(a).moment, base(b).moment), base(a).id-base(b).id, a.offset-b.offset)
	})
}
