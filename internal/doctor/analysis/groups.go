package analysis

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A group is a communicator, as all its members' records show it.
type group struct {
	number        int
	name, purpose string
	size          int   // as stated, or 0
	order         []int // the members by their rank in the group, if listed
	members       []int // ascending
	open          bool  // it may have members that are not known
	blurred       bool  // it is several groups of one name, which cannot be told apart
	aside         bool  // it is gloo's, in a job that also uses another library
	broken        bool  // a fault failed it, not a wait
	timeoutNs     int64

	tracks  map[lane]*track
	columns map[int64]*column
	mixed   []int64 // the columns whose calls are not all alike, ascending
}

// A lane is the calls of one rank that are paired in order with those of others.
type lane struct {
	rank      int
	kind      evidence.Kind
	peer, tag int // of transfers; the peer is a global rank
}

// A track is the calls of a lane. Of collectives it has one for each number.
type track struct {
	lane
	calls []int32 // indexes in the rank's timeline
	last  int64   // the number of the last
}

// A column sums up one collective over the ranks that recorded it.
type column struct {
	form   *form
	mixed  bool
	made   int  // by how many ranks
	done   bool // it ended well on a rank, in a way that took all members
	held   bool // it is pending or has failed on a rank
	wentOn bool // a rank made a later call
	proven bool // gloo retired it on a rank which then got through other work
}

// gatheredRanks returns the number of ranks that an all-gather's sizes imply, or 0.
func gatheredRanks(s *evidence.Shape) int {
	in, out := elements(s.Inputs), elements(s.Outputs)
	if s.Uneven || in <= 0 || out < in || out%in != 0 || out/in > maxRanks {
		return 0
	}
	return int(out / in)
}

// A groupName is unique but for groups that were split off together.
type groupName struct {
	library evidence.Origin
	name    string
}

func nameOf(record *evidence.Rank, g *evidence.Group) groupName {
	if record.Origin == evidence.ErrorLog {
		return groupName{evidence.NCCLDump, g.Name}
	}
	return groupName{record.Origin, g.Name}
}

// A directory gives the group that each description in a record stands for.
type directory map[*evidence.Rank]map[*evidence.Group]*group

// findGroups makes the view's groups: first those whose members are listed, then the others.
func (v *view) findGroups(records [][]*evidence.Rank) directory {
	type seat struct {
		groupName
		rank int
	}
	found := directory{}
	seats := map[seat][]*group{}
	unlisted := map[groupName]*group{}
	all := slices.Concat(records...)
	mixed := slices.ContainsFunc(all, func(r *evidence.Rank) bool { return r.Origin != evidence.GlooDump && !isLog(r) && len(r.Calls) > 0 })
	for _, listed := range []bool{true, false} {
		for _, record := range all {
			if listed {
				found[record] = groupsOf(record)
			}
			for _, d := range sortedGroups(found[record], listed) {
				name := nameOf(record, d)
				known := seats[seat{name, record.Number}]
				i := slices.IndexFunc(known, func(g *group) bool { return !listed || sameList(g.order, d.Members) })
				var g *group
				switch {
				case i >= 0:
					g = known[i]
				case listed && slices.Contains(d.Members, record.Number):
					g = v.newGroup(d)
					for _, m := range g.members {
						seats[seat{name, m}] = append(seats[seat{name, m}], g)
					}
				case listed:
					continue
				default:
					if unlisted[name] == nil {
						unlisted[name] = v.newGroup(d)
					}
					g = unlisted[name]
					g.members = append(g.members, record.Number)
				}
				g.size, g.timeoutNs = max(g.size, d.Size), max(g.timeoutNs, d.TimeoutNs)
				g.aside, g.broken = mixed && record.Origin == evidence.GlooDump, g.broken || d.Broken
				found[record][d] = g
			}
		}
	}
	for _, g := range unlisted {
		v.inferMembers(g)
	}
	return found
}

// sameList is quick for the lists that readers share.
func sameList(a, b []int) bool {
	return len(a) == len(b) && len(a) > 0 && (&a[0] == &b[0] || slices.Equal(a, b))
}

// groupsOf returns a map whose keys are the groups that a record describes or uses.
func groupsOf(record *evidence.Rank) map[*evidence.Group]*group {
	groups := map[*evidence.Group]*group{}
	for _, g := range record.Groups {
		groups[g] = nil
	}
	for i := range record.Calls {
		if i == 0 || record.Calls[i].Group != record.Calls[i-1].Group {
			groups[record.Calls[i].Group] = nil
		}
	}
	return groups
}

func sortedGroups(groups map[*evidence.Group]*group, listed bool) []*evidence.Group {
	var list []*evidence.Group
	for g := range groups {
		if listed == (len(g.Members) > 0) {
			list = append(list, g)
		}
	}
	slices.SortFunc(list, func(a, b *evidence.Group) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), slices.Compare(a.Members, b.Members), cmp.Compare(a.Purpose, b.Purpose))
	})
	return list
}

func (v *view) newGroup(d *evidence.Group) *group {
	g := &group{
		number: len(v.groups), name: d.Name, purpose: d.Purpose, size: len(d.Members), order: d.Members,
		tracks: map[lane]*track{}, columns: map[int64]*column{},
	}
	g.members = slices.DeleteFunc(distinct(d.Members), func(m int) bool { return m < 0 || m >= len(v.ranks) })
	v.groups = append(v.groups, g)
	return g
}

// inferMembers completes a group whose members are known only by their records.
func (v *view) inferMembers(g *group) {
	g.members = distinct(g.members)
	if g.purpose == evidence.WorldPurpose || (v.sized && g.size == len(v.ranks)) {
		g.members = v.where(func(*rank) bool { return true })
		g.order = g.members
	}
	if v.sized && len(g.members) == len(v.ranks) {
		g.size = len(g.members)
	}
	g.open = g.size == 0 || len(g.members) < g.size
	g.blurred = g.size > 0 && len(g.members) > g.size
}

func (g *group) trackFor(rank int, shape *evidence.Shape) *track {
	l := lane{rank: rank, kind: shape.Kind}
	if shape.Kind != evidence.Collective {
		l.peer, l.tag = evidence.Unknown, shape.Tag
		if shape.Peer >= 0 && shape.Peer < len(g.order) && holds(g.members, g.order[shape.Peer]) {
			l.peer = g.order[shape.Peer]
		}
	}
	if g.tracks[l] == nil {
		g.tracks[l] = &track{lane: l}
	}
	return g.tracks[l]
}

// collectives returns a member's track of collectives, which may be empty.
func (g *group) collectives(r *rank) track {
	if t := g.tracks[lane{rank: r.number}]; t != nil {
		return *t
	}
	return track{}
}

// find returns the index in a member's timeline of a collective, or -1.
func (g *group) find(r *rank, seq int64) int {
	t := g.collectives(r)
	if i := int64(len(t.calls)-1) - (t.last - seq); i >= 0 && i < int64(len(t.calls)) && r.calls[t.calls[i]].Seq == seq {
		return int(t.calls[i]) // as always, unless numbers are missing
	}
	i, ok := slices.BinarySearchFunc(t.calls, seq, func(at int32, seq int64) int { return cmp.Compare(r.calls[at].Seq, seq) })
	if !ok {
		return -1
	}
	return int(t.calls[i])
}
