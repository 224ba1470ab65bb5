package analysis

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

const (
	timedCalls  = 256                    // how many of a group's latest collectives are compared
	smallestLag = 500 * time.Microsecond // less is the scheduler's doing
)

// A tally is a rank's record in the collectives that it could be compared in.
type tally struct {
	compared, decided int
	lags              []int64 // in those that it was clearly last to
	mean, variance    float64 // of len(lags), if it were as likely to be last as any other member
}

// tardyRanks finds the ranks that come last far more often than chance explains. The time that a
// rank spent waiting in its previous call is not held against it, or a slow rank's partners would
// be named with it.
func (v *view) tardyRanks() []evidence.Tardy {
	type meeting struct {
		calls []position
		early []int64 // by how long each was before the last
	}
	var meetings []meeting
	waited := map[*evidence.Call]int64{}
	clocks := v.clockOffsets()
	for _, g := range v.groups {
		v.eachMeeting(g, func(calls []position) {
			if early := arrivals(calls, clocks); early != nil {
				meetings = append(meetings, meeting{calls, early})
				for k, p := range calls {
					if early[k] >= int64(smallestLag) {
						waited[p.call().Call] = early[k]
					}
				}
			}
		})
	}

	tallies := make([]tally, len(v.ranks))
	for _, m := range meetings {
		k := slices.Index(m.early, 0)
		last, lag := m.calls[k], slices.Min(slices.Delete(m.early, k, k+1))
		if last.at > 0 {
			before := last.rank.calls[last.at-1]
			if lag -= waited[before.Call]; before.transfer() {
				continue // a pipeline's later stages are last by design
			}
		}
		decided := lag >= int64(smallestLag)
		chance := 1 / float64(len(m.calls))
		for _, p := range m.calls {
			t := &tallies[p.rank.number]
			if t.compared++; decided {
				t.decided, t.mean, t.variance = t.decided+1, t.mean+chance, t.variance+chance*(1-chance)
			}
		}
		if t := &tallies[last.rank.number]; decided {
			t.lags = append(t.lags, lag)
		}
	}

	var tardy []evidence.Tardy
	for n, t := range tallies {
		if last := len(t.lags); last >= 5 && 2*last >= t.decided && float64(last)-t.mean >= 3.5*math.Sqrt(t.variance) {
			slices.Sort(t.lags)
			tardy = append(tardy, evidence.Tardy{Rank: n, Last: last, Of: t.compared, LagNs: t.lags[last/2]})
		}
	}
	slices.SortStableFunc(tardy, func(a, b evidence.Tardy) int { return cmp.Compare(b.LagNs*int64(b.Last), a.LagNs*int64(a.Last)) })
	return tardy
}

// eachMeeting visits the latest collectives of a group that all its recorded members got through.
func (v *view) eachMeeting(g *group, visit func([]position)) {
	recorded := filter(g.members, func(m int) bool { return len(g.collectives(&v.ranks[m]).calls) > 0 })
	if len(recorded) < 2 || g.blurred {
		return
	}
	newest := g.collectives(&v.ranks[recorded[0]]).last
	for seq := max(newest-timedCalls+1, 1); seq <= newest && seq > 0; seq++ {
		col := g.columns[seq]
		if col == nil || col.made < len(recorded) || col.held || col.mixed || !col.form.needsAll() {
			continue
		}
		calls := make([]position, len(recorded))
		for k, m := range recorded {
			calls[k] = position{&v.ranks[m], g.find(&v.ranks[m], seq)}
		}
		visit(calls)
	}
}

// arrivals returns how long before the last rank each came to a call, or nil if that is not known.
// Tutti records when a call ends, which is about the same moment on all ranks and so needs no
// common clock. PyTorch records only when its watchdog noticed.
func arrivals(calls []position, clocks map[*rank]clock) []int64 {
	early := make([]int64, len(calls))
	byEnds := !slices.ContainsFunc(calls, func(p position) bool {
		c := p.call()
		return c.record.Origin != evidence.TuttiDump || c.EndedNs == 0
	})
	oneHost := !slices.ContainsFunc(calls, func(p position) bool { return p.rank.host == "" || p.rank.host != calls[0].rank.host })
	for k, p := range calls {
		switch c, clock := p.call(), clocks[p.rank]; {
		case c.IssuedNs == 0:
			return nil
		case oneHost:
			early[k] = -c.IssuedNs
		case byEnds:
			early[k] = c.EndedNs - c.IssuedNs
		case clock.reference == nil || clock.reference != clocks[calls[0].rank].reference:
			return nil
		default:
			early[k] = clock.offsetNs - c.IssuedNs
		}
	}
	least := slices.Min(early)
	for k := range early {
		early[k] -= least
	}
	return early
}

// A clock is a rank's, as compared with that of another.
type clock struct {
	reference *rank
	offsetNs  int64
}

// clockOffsets estimates each rank's clock in its widest group. A lag that shows in every call may
// be the clock's, so the offset is the value nearest to zero in the range of the usual lags.
func (v *view) clockOffsets() map[*rank]clock {
	clocks := map[*rank]clock{}
	widest := slices.SortedStableFunc(slices.Values(v.groups), func(a, b *group) int { return len(b.members) - len(a.members) })
	for _, g := range widest {
		if slices.ContainsFunc(g.members, func(m int) bool { return clocks[&v.ranks[m]].reference != nil }) {
			continue
		}
		var members []position
		var lags [][]int64
		v.eachMeeting(g, func(calls []position) {
			if members == nil {
				members, lags = calls, make([][]int64, len(calls))
			}
			for k, p := range calls {
				lags[k] = append(lags[k], p.call().IssuedNs-calls[0].call().IssuedNs)
			}
		})
		for k, p := range members {
			slices.Sort(lags[k])
			tenth := len(lags[k]) / 10
			clocks[p.rank] = clock{members[0].rank, min(max(0, lags[k][tenth]), lags[k][len(lags[k])-1-tenth])}
		}
	}
	return clocks
}
