package report

import (
	"cmp"
	"fmt"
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
	groups  int
	size    int // of each group, or 0 if they differ or do not tell
}

// A team is a group as all of its ranks recorded it.
type team struct {
	lane    *lane
	ranks   []int // those that recorded or list it
	lastSeq int64 // of the latest collective that any of them made
}

// A layout puts the job's calls in columns.
type layout struct {
	teams   map[*evidence.Rank]map[*evidence.Group]*team
	lanes   []*lane
	columns []*column                    // oldest first
	placed  map[*evidence.Rank][]*column // for each call
}

var layerNames = map[evidence.Origin]string{
	evidence.TuttiDump: "Tutti", evidence.NCCLDump: "NCCL", evidence.GlooDump: "gloo", evidence.CallLog: "log",
}

func newLayout(job *evidence.Job) *layout {
	l := &layout{teams: map[*evidence.Rank]map[*evidence.Group]*team{}, placed: map[*evidence.Rank][]*column{}}
	l.findTeams(job)
	l.placeCalls(job)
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
		l.seat(teams[id], examples[teams[id]], id.layer)
	}
	l.nameLanes(len(layers) > 1)
}

// seat puts a team in the first lane of its purpose that has none of its ranks.
func (l *layout) seat(t *team, g *evidence.Group, layer evidence.Origin) {
	i := slices.IndexFunc(l.lanes, func(in *lane) bool {
		return in.layer == layer && in.purpose == g.Purpose && !slices.ContainsFunc(t.ranks, func(rank int) bool { return in.ranks[rank] })
	})
	size := max(g.Size, len(g.Members))
	if i < 0 {
		i = len(l.lanes)
		l.lanes = append(l.lanes, &lane{
			name: clip(cmp.Or(g.Purpose, "group "+g.Name), 40), index: i, layer: layer, purpose: g.Purpose, ranks: map[int]bool{}, size: size,
		})
	}
	t.lane = l.lanes[i]
	if t.lane.groups++; t.lane.size != size {
		t.lane.size = 0
	}
	for _, rank := range t.ranks {
		t.lane.ranks[rank] = true
	}
}

// nameLanes gives lanes names that differ at their start, since a narrow column shows no more.
func (l *layout) nameLanes(withLayers bool) {
	namesakes := map[string][]*lane{}
	for _, in := range l.lanes {
		if in.purpose == "" && in.groups > 1 {
			if in.name = "groups"; in.size > 0 {
				in.name = fmt.Sprintf("%d-rank groups", in.size)
			}
		}
		if withLayers {
			in.name += " (" + layerNames[in.layer] + ")"
		}
		namesakes[in.name] = append(namesakes[in.name], in)
	}
	for name, lanes := range namesakes {
		for i := 0; i < len(lanes) && len(lanes) > 1; i++ {
			lanes[i].name = fmt.Sprintf("set %d of %s", i+1, name)
		}
	}
}
