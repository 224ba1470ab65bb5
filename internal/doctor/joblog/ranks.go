package joblog

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// ranks returns a record of each rank's calls, and another of what its watchdog reported.
func (q *inquest) ranks() (ranks []*evidence.Rank) {
	groups, reported := q.communicators(), q.reportedCalls()
	for rank := range reported {
		q.places[rank] = cmp.Or(q.places[rank], &place{})
	}
	for rank := 0; q.succeeded && rank < q.size; rank++ {
		q.places[rank] = cmp.Or(q.places[rank], &place{})
	}
	shapes := map[form]*evidence.Shape{}
	for _, number := range slices.Sorted(maps.Keys(q.places)) {
		p := q.places[number]
		base := evidence.Rank{Number: number, Host: p.host, PID: p.pid, File: p.file, Origin: evidence.ErrorLog, Wrapped: true}
		base.Fate, base.Error = q.fate(number)
		if p.seat != nil {
			base.GPU = p.seat.gpu()
			if r := base; groups.fill(&r, p.seat, shapes) {
				if ranks = append(ranks, &r); reported[number] == nil {
					continue
				}
			}
		}
		if r := reported[number]; r != nil {
			base.File, base.Groups, base.Calls = r.File, r.Groups, r.Calls
		}
		ranks = append(ranks, &base)
	}
	return ranks
}

func (s *seat) gpu() string {
	switch {
	case s.device == none:
		return ""
	case s.bus == 0:
		return fmt.Sprint(s.device)
	}
	return fmt.Sprintf("%d (%s)", s.device, busName(s.bus))
}

func (q *inquest) fate(rank int) (evidence.Fate, string) {
	if f := q.deaths[rank]; f != nil {
		return evidence.Died, f.text
	}
	if f := q.complaints[subject{rank: rank}]; f != nil {
		return evidence.GaveUp, f.text
	}
	if s := q.places[rank].seat; q.succeeded || s != nil && s.finished() && !q.partial {
		return evidence.Finished, ""
	}
	return evidence.FateUnknown, ""
}

// keepLastGroups forgets the reports on groups that were destroyed, whose names and sequence numbers
// later groups use again. A process numbers its groups as it makes them, the default group first.
func (q *inquest) keepLastGroups(superseded func(rank, id int) bool) {
	type name struct {
		rank  int
		group string
	}
	latest, world, remade := map[name]int{}, map[int]int{}, false
	for _, r := range q.reports {
		latest[name{r.global, r.group}] = max(latest[name{r.global, r.group}], r.id)
		if r.purpose == evidence.WorldPurpose {
			world[r.global], remade = max(world[r.global], r.id), remade || r.id > 0
		}
	}
	q.reports = slices.DeleteFunc(q.reports, func(r *report) bool {
		if r.global == none {
			return false
		}
		replaced := r.id != none && r.id < max(latest[name{r.global, r.group}], world[r.global])
		return replaced || remade && r.id == 0 || superseded != nil && superseded(r.global, r.id)
	})
}

// reportedCalls returns, by rank, the calls that watchdogs name, in groups that can be told apart.
func (q *inquest) reportedCalls() map[int]*evidence.Rank {
	groups, ranks := q.reportedGroups(), map[int]*evidence.Rank{}
	for _, r := range q.reports {
		g := groups[r.group]
		if g == nil || r.global == none || (r.seq > 0 && r.op == "") {
			continue
		}
		rank := ranks[r.global]
		if rank == nil {
			rank = &evidence.Rank{File: r.voice.log.name}
			ranks[r.global] = rank
		}
		if slices.Contains(rank.Groups, g) { // a later call, which waits behind the first; or a copy of the line
			continue
		}
		rank.Groups = append(rank.Groups, g)
		add := func(seq int64, state evidence.State, shape *evidence.Shape) {
			rank.Calls = append(rank.Calls, evidence.Call{Group: g, Shape: shape, Seq: seq, State: state, Place: int32(min(r.line, math.MaxInt32))})
		}
		unknown := &evidence.Shape{Peer: none, Tag: none, Uneven: true}
		if r.completed > 0 && (r.seq == 0 || r.completed < r.seq) {
			add(r.completed, evidence.Done, unknown)
		}
		if r.seq > 0 {
			add(r.seq, evidence.Failed, r.shape())
		} else if r.enqueued > r.completed {
			add(r.completed+1, evidence.Pending, unknown)
		}
	}
	return ranks
}

func (r *report) shape() *evidence.Shape {
	s := &evidence.Shape{Op: r.op, Peer: none, Tag: none, Uneven: r.in < 0}
	if r.in >= 0 && r.op != "scatter" {
		s.Inputs = [][]int64{{r.in}}
	}
	if r.in >= 0 && r.op != "gather" {
		s.Outputs = [][]int64{{r.out}}
	}
	return s
}

// reportedGroups describes the groups of reports by their names there. A name that may stand for
// several groups is left out, unless its ranks are those of the job.
func (q *inquest) reportedGroups() map[string]*evidence.Group {
	type slot struct {
		group string
		rank  int
	}
	groups, holders, renumbered, worlds := map[string]*evidence.Group{}, unique[slot]{}, map[string]bool{}, map[string]bool{}
	for _, r := range q.reports {
		if r.global != none {
			holders.set(slot{r.group, r.groupRank}, r.global)
			renumbered[r.group] = renumbered[r.group] || r.groupRank != r.global
		}
	}
	for _, r := range q.reports {
		if groups[r.group] == nil {
			groups[r.group] = &evidence.Group{Name: r.group, Purpose: r.purpose}
		}
		if r.purpose == evidence.WorldPurpose {
			worlds[r.group] = true
		}
	}
	counts := map[string]int{}
	for s, holder := range holders {
		counts[s.group]++
		if holder == disputed || renumbered[s.group] && (s.group == "" || strings.HasPrefix(s.group, localGroup)) {
			delete(groups, s.group)
		}
	}
	for name, g := range groups {
		if q.stated && (worlds[name] || counts[name] == q.size) {
			if g.Size = q.size; !renumbered[name] {
				g.Members = others(nil, q.size)
			}
		}
	}
	if g := groups[""]; g != nil { // lines that name no group belong to the only one that is named
		if g.Name = "0"; len(groups) == 2 {
			for name, other := range groups {
				if name != "" && !renumbered[name] {
					groups[""] = other
				}
			}
		} else if len(groups) > 2 {
			delete(groups, "")
		}
	}
	return groups
}
