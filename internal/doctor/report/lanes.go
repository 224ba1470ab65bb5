package report

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A lane is groups of one purpose that share no rank, such as all the tensor-parallel ones. Their
// calls of one number share a column of the grid, so that ranks which behave alike get equal rows.
type lane struct {
	name    string
	index   int
	layer   evidence.Origin
	purpose string
	ranks   map[int]bool
}

// A team is a group as all of its ranks recorded it.
type team struct {
	lane    *lane
	ranks   []int // those that recorded or list it
	lastSeq int64 // of the latest collective that any of them made
}

// A column is the collectives, or the transfers, of one number in a lane.
type column struct {
	lane     *lane
	transfer bool
	seq      int64
}

// A layout puts the job's calls in columns.
type layout struct {
	teams   map[*evidence.Rank]map[*evidence.Group]*team
	lanes   []*lane
	columns []column // oldest first
}

var layerNames = map[evidence.Origin]string{
	evidence.TuttiDump: "Tutti", evidence.NCCLDump: "NCCL", evidence.GlooDump: "gloo", evidence.CallLog: "log",
}

func newLayout(job *evidence.Job) *layout {
	l := &layout{teams: map[*evidence.Rank]map[*evidence.Group]*team{}}
	l.findTeams(job)
	l.orderColumns(job)
	return l
}

func (l *layout) findTeams(job *evidence.Job) {
	type identity struct {
		layer evidence.Origin
		name  string
		first int // of the members, since groups that were split off together may share a name
	}
	teams := map[identity]*team{}
	var order []identity
	examples := map[*team]*evidence.Group{}
	layers := map[evidence.Origin]bool{}
	for _, rank := range job.Ranks {
		own := map[*evidence.Group]*team{}
		l.teams[rank] = own
		join := func(g *evidence.Group) *team {
			if own[g] != nil {
				return own[g]
			}
			id := identity{rank.Origin, g.Name, evidence.Unknown}
			if id.layer == evidence.ErrorLog {
				id.layer = evidence.NCCLDump // which names groups alike
			}
			if len(g.Members) > 0 {
				id.first = g.Members[0]
			}
			if teams[id] == nil {
				teams[id], order, layers[id.layer] = &team{}, append(order, id), true
				examples[teams[id]] = g
			}
			own[g], teams[id].ranks = teams[id], append(teams[id].ranks, rank.Number)
			return own[g]
		}
		for i := range rank.Calls {
			if call, t := &rank.Calls[i], join(rank.Calls[i].Group); call.Shape.Kind == evidence.Collective {
				t.lastSeq = max(t.lastSeq, call.Seq)
			}
		}
		for _, g := range rank.Groups {
			if slices.Contains(g.Members, rank.Number) {
				join(g)
			}
		}
	}
	for _, id := range order {
		l.seat(teams[id], examples[teams[id]], id.layer, len(layers) > 1)
	}
}

// seat puts a team in the first lane of its purpose that has none of its ranks.
func (l *layout) seat(t *team, g *evidence.Group, layer evidence.Origin, nameLayer bool) {
	i := slices.IndexFunc(l.lanes, func(in *lane) bool {
		return in.layer == layer && in.purpose == g.Purpose && !slices.ContainsFunc(t.ranks, func(rank int) bool { return in.ranks[rank] })
	})
	if i >= 0 {
		if t.lane = l.lanes[i]; g.Purpose == "" {
			t.lane.name = "groups"
		}
	} else {
		t.lane = &lane{name: clip(cmp.Or(g.Purpose, "group "+g.Name), 40), index: len(l.lanes), layer: layer, purpose: g.Purpose, ranks: map[int]bool{}}
		if nameLayer {
			t.lane.name += " (" + layerNames[layer] + ")"
		}
		l.lanes = append(l.lanes, t.lane)
	}
	for _, rank := range t.ranks {
		t.lane.ranks[rank] = true
	}
}

func (l *layout) columnOf(teams map[*evidence.Group]*team, call *evidence.Call) column {
	return column{teams[call.Group].lane, call.Shape.Kind != evidence.Collective, call.Seq}
}

// orderColumns sorts the columns by the mean time of their calls. If some call has no time, its
// distance from the end of its record serves instead.
func (l *layout) orderColumns(job *evidence.Job) {
	type sum struct{ time, distance, count float64 }
	sums := map[column]*sum{}
	origin, timed := int64(0), true
	for _, rank := range job.Ranks {
		teams := l.teams[rank]
		for i := range rank.Calls {
			call := &rank.Calls[i]
			c := l.columnOf(teams, call)
			s := sums[c]
			if s == nil {
				s = &sum{}
				sums[c], l.columns = s, append(l.columns, c)
			}
			origin, timed = cmp.Or(origin, call.IssuedNs), timed && call.IssuedNs > 0
			s.time, s.distance, s.count = s.time+float64(call.IssuedNs-origin), s.distance+float64(i-len(rank.Calls)), s.count+1
		}
	}
	// Within a lane the numbers must rise, whatever the clocks say.
	slices.SortStableFunc(l.columns, func(a, b column) int { return cmp.Compare(a.seq, b.seq) })
	moments, latest := map[column]float64{}, map[column]float64{}
	for _, c := range l.columns {
		moment, series := sums[c].distance/sums[c].count, column{c.lane, c.transfer, 0}
		if timed {
			moment = sums[c].time / sums[c].count
		}
		if before, ok := latest[series]; ok {
			moment = max(moment, before)
		}
		moments[c], latest[series] = moment, moment
	}
	slices.SortStableFunc(l.columns, func(a, b column) int { return cmp.Compare(moments[a], moments[b]) })
}
