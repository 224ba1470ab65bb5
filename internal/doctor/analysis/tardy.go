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
	fewestLags  = 5                      // that make a habit
	smallestLag = 500 * time.Microsecond // less is the scheduler's doing
	clockError  = 50 * time.Millisecond  // how far apart the clocks of hosts are taken to be
)

// A tally is a rank's record in the collectives that it could be compared in.
type tally struct {
	compared, decided int
	lags              []int64 // in those that it was clearly last to, largest first
	mean, variance    float64 // of len(lags), if it were as likely to be last as any other member
}

// A meeting is a collective that all its ranks got through.
type meeting struct {
	calls   []position
	early   []int64 // by how long each came before the last
	leastNs int64   // the least lag that means anything

	last  *rank
	lagNs int64 // by which it came after all others, through its own doing
}

// meetings returns the latest collectives that can be timed. The time that a rank spent waiting in
// its previous call is not held against it, or a slow rank's partners would be named with it.
func (v *view) meetings() []*meeting {
	var meetings []*meeting
	waited := map[*evidence.Call]int64{}
	for _, g := range v.groups {
		v.eachMeeting(g, func(calls []position) {
			if early, least := arrivals(calls); early != nil {
				meetings = append(meetings, &meeting{calls: calls, early: early, leastNs: least})
				for k, p := range calls {
					if early[k] >= least {
						waited[p.call().Call] = early[k]
					}
				}
			}
		})
	}
	return slices.DeleteFunc(meetings, func(m *meeting) bool {
		k := slices.Index(m.early, 0)
		last := m.calls[k]
		if m.last, m.lagNs = last.rank, slices.Min(slices.Delete(m.early, k, k+1)); last.at == 0 {
			return true
		}
		before := last.rank.calls[last.at-1]
		sinceNs := last.call().IssuedNs - before.IssuedNs
		wrongClock := m.leastNs == int64(clockError) && m.lagNs > sinceNs+m.leastNs // it had no time to fall so far behind
		m.lagNs = min(m.lagNs, sinceNs-waited[before.Call])
		return wrongClock || before.transfer() // a pipeline's later stages are last by design
	})
}

// tardyRanks finds the ranks that come last far more often than chance explains. Lags that are
// small beside the job's large ones are left out, as they would drown one long lag a step.
func (v *view) tardyRanks() []evidence.Tardy {
	meetings := v.meetings()
	slices.SortFunc(meetings, func(a, b *meeting) int { return cmp.Compare(b.lagNs, a.lagNs) })
	tallies := make([]tally, len(v.ranks))
	for _, m := range meetings {
		large := meetings[min(max(len(meetings)/50, fewestLags), len(meetings))-1].lagNs
		decided := m.lagNs >= max(m.leastNs, large/10)
		chance := 1 / float64(len(m.calls))
		for _, p := range m.calls {
			t := &tallies[p.rank.number]
			if t.compared++; decided {
				t.decided, t.mean, t.variance = t.decided+1, t.mean+chance, t.variance+chance*(1-chance)
			}
		}
		if t := &tallies[m.last.number]; decided {
			t.lags = append(t.lags, m.lagNs)
		}
	}

	var tardy []evidence.Tardy
	for n, t := range tallies {
		if last := len(t.lags); last >= fewestLags && 2*last >= t.decided && float64(last)-t.mean >= 4*math.Sqrt(t.variance) {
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

// arrivals returns how long before the last rank each came to a call, and the least lag that means
// anything; or nil. Tutti records when a call ends, which is about the same moment on all ranks and
// so needs no common clock. PyTorch records only when its watchdog noticed, and names no hosts.
func arrivals(calls []position) (early []int64, leastNs int64) {
	byEnds := !slices.ContainsFunc(calls, func(p position) bool {
		c := p.call()
		return c.record.Origin != evidence.TuttiDump || c.EndedNs == 0
	})
	oneHost := !slices.ContainsFunc(calls, func(p position) bool { return p.rank.host == "" || p.rank.host != calls[0].rank.host })
	early = make([]int64, len(calls))
	for k, p := range calls {
		c := p.call()
		if c.IssuedNs == 0 {
			return nil, 0
		}
		if early[k] = -c.IssuedNs; byEnds && !oneHost {
			early[k] += c.EndedNs
		}
	}
	last := slices.Min(early)
	for k := range early {
		early[k] -= last
	}
	if byEnds || oneHost {
		return early, int64(smallestLag)
	}
	return early, int64(clockError)
}
