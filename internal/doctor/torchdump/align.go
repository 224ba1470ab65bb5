package torchdump

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/fault"
)

// earlier marks the name of a group that is kept although a later one may have the same.
const earlier = " before the last init_process_group"

// An Alignment is what Align found.
type Alignment struct {
	Notes []string

	floors  map[int]int64   // by rank, the lowest id in NCCL's latest generation
	dropped map[rankID]bool // NCCL's groups that were made again within it
	cut     map[int]bool
	remade  bool // no rank's default group is still its first
}

type rankID struct {
	rank int
	id   int64
}

// Align makes each name stand for one group in the dumps of a job, whose ranks must be numbered. After
// destroy_process_group, new groups take the old names and count their calls from 1 again. The calls
// of the old ones are set aside, unless a rank has yet to leave them.
func Align(dumps []*Dump) *Alignment {
	a := &Alignment{floors: map[int]int64{}, dropped: map[rankID]bool{}, cut: map[int]bool{}}
	for _, origin := range []evidence.Origin{evidence.NCCLDump, evidence.GlooDump} { // each counts its own ids
		var histories []*history
		for _, d := range dumps {
			if d.Rank.Origin == origin && len(d.groups) > 0 {
				histories = append(histories, &history{Dump: d, generations: d.generations()})
			}
		}
		slices.SortFunc(histories, func(a, b *history) int { return a.Rank.Number - b.Rank.Number })
		if behind := laggards(histories); behind != nil {
			histories = a.keepLastGeneration(histories, behind)
		}
		a.keepLastOfEachName(histories)
	}
	return a
}

// Superseded reports whether the NCCL group to which a rank gave an id is one that later groups have
// replaced. With no id, it reports whether it may be, and the rank's dump tells more.
func (a *Alignment) Superseded(rank, id int) bool {
	floor, known := a.floors[rank]
	switch {
	case id == evidence.Unknown:
		return floor > 0 && !a.cut[rank]
	case !known && a.remade:
		return id == 0
	}
	return int64(id) < floor || a.dropped[rankID{rank, int64(id)}]
}

func (a *Alignment) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(a.Notes, text) {
		a.Notes = append(a.Notes, text)
	}
}

// keepLastGeneration returns the histories that reach the latest generation.
func (a *Alignment) keepLastGeneration(histories []*history, behind map[*history]bool) (current []*history) {
	var late []int
	var laggard *history
	for _, h := range histories {
		if !behind[h] {
			current = append(current, h)
		} else if !h.Rank.Cut {
			late, laggard = append(late, h.Rank.Number), h
		}
	}
	ahead := leaders(current)
	a.doubtClocks(current, ahead)
	// What a rank is still in may be why it has not come, unless the others do without it.
	keepPrevious := len(late) > 0 && !slices.ContainsFunc(current, (*history).underWay)
	if keepPrevious { // and all mean the same generation by that
		keepPrevious = !slices.ContainsFunc(histories, func(h *history) bool {
			return behind[h] && !h.Rank.Cut && (h.lags(laggard) || laggard.lags(h) || skipped(h, ahead))
		})
	}
	aside, wrapped := 0, false
	for _, h := range histories {
		wrapped = wrapped || h.Rank.Wrapped
		var now, before generation
		switch n := len(h.generations); {
		case behind[h]:
			before = h.last()
		case n > 1:
			now, before = h.last(), h.generations[n-2]
		default:
			now = h.last()
		}
		if !keepPrevious {
			before = nil
		}
		a.noteFloor(h, now)
		aside += h.keep(now, before)
	}
	a.remade = a.remade || current[0].Rank.Origin == evidence.NCCLDump && !slices.ContainsFunc(current, func(h *history) bool { return h.last()[0].id == 0 })
	if aside > 0 {
		a.note("The job called init_process_group more than once. The %d calls in groups that it had destroyed were set aside.", aside)
	}
	if len(late) > 0 {
		doubt := ""
		if wrapped {
			doubt = " Since rings have wrapped, that rests on the hosts' clocks."
		}
		a.note("The calls of %.80s end before the others' last init_process_group.%s", fault.Ranks(late), doubt)
	}
	return current
}

// doubtClocks tells of ranks that only their counters place in the latest generation.
func (a *Alignment) doubtClocks(current, ahead []*history) {
	var early []int
	for _, h := range current {
		_, lastNs := h.last().span()
		if h.Rank.Wrapped && slices.ContainsFunc(ahead, func(leader *history) bool { return leader.restarted() && lastNs < leader.beganNs() }) {
			early = append(early, h.Rank.Number)
		}
	}
	if len(early) > 0 {
		a.note("The calls of %.80s were taken to follow the last init_process_group, though their times are earlier. "+
			"If the hosts' clocks agree, suspect that they never got that far.", fault.Ranks(early))
	}
}

// skipped reports whether a leader is more than one generation ahead of h.
func skipped(h *history, ahead []*history) bool {
	return slices.ContainsFunc(ahead, func(leader *history) bool {
		n := len(leader.generations)
		return n > 2 && h.lags(&history{Dump: leader.Dump, generations: leader.generations[:n-1]})
	})
}

// underWay reports whether the rank has got beyond a collective in its latest default group.
func (h *history) underWay() bool {
	world := h.last().world()
	return world != nil && slices.ContainsFunc(h.Rank.Calls, func(c evidence.Call) bool {
		return c.Group == world.Group && c.Shape.Kind == evidence.Collective && c.State != evidence.Pending && c.Seq < world.lastSeq
	})
}

func (a *Alignment) noteFloor(h *history, now generation) {
	if h.Rank.Origin != evidence.NCCLDump {
		return
	}
	rank := h.Rank.Number
	a.cut[rank] = h.Rank.Cut
	switch previous := len(h.groups) - len(now); {
	case now != nil && now.world() != nil:
		a.floors[rank] = now[0].id
	case previous > 0:
		a.floors[rank] = h.groups[previous-1].id + 1
	}
}

// keep leaves the rank only the given groups, and returns how many calls that costs it.
func (h *history) keep(now, before generation) int {
	rank := h.Rank
	rank.Groups = nil // those that only pg_config has may be of any generation
	kept := map[*evidence.Group]bool{}
	for _, g := range before {
		g.Name, g.Members, g.Size = g.Name+earlier, nil, 0 // pg_config may describe its successor
	}
	for _, g := range slices.Concat(before, now) {
		kept[g.Group], rank.Groups = true, append(rank.Groups, g.Group)
	}
	aside := h.drop(func(g *evidence.Group) bool { return !kept[g] })
	rank.Wrapped = rank.Wrapped && aside == 0 // else the ring goes back beyond what is kept
	return aside
}

func (d *Dump) drop(is func(*evidence.Group) bool) int {
	count := len(d.Rank.Calls)
	d.Rank.Groups = slices.DeleteFunc(d.Rank.Groups, is)
	d.Rank.Calls = slices.DeleteFunc(d.Rank.Calls, func(c evidence.Call) bool { return is(c.Group) })
	return count - len(d.Rank.Calls)
}

// keepLastOfEachName handles groups that were destroyed singly. One that is named by a hash of its
// members has the same name when it is made again.
func (a *Alignment) keepLastOfEachName(histories []*history) {
	type use struct {
		*Dump
		name string
	}
	repeated, seen := map[string][]*history{}, map[string]bool{}
	for _, h := range histories {
		clear(seen)
		for _, g := range h.last() {
			if seen[g.Name] {
				repeated[g.Name] = nil
			}
			seen[g.Name] = true
		}
	}
	if len(repeated) == 0 {
		return
	}
	uses := map[use]*history{}
	for _, h := range histories {
		for _, g := range h.last() {
			if list, is := repeated[g.Name]; is {
				u := use{h.Dump, g.Name}
				if uses[u] == nil {
					uses[u] = &history{Dump: h.Dump, oneName: true}
					repeated[g.Name] = append(list, uses[u])
				}
				uses[u].generations = append(uses[u].generations, generation{g})
			}
		}
	}
	old := map[*evidence.Group]bool{}
	for _, list := range repeated {
		behind := laggards(list)
		for _, h := range list {
			for i, gen := range h.generations {
				if old[gen[0].Group] = behind[h] || i < len(h.generations)-1; h.Rank.Origin == evidence.NCCLDump {
					a.dropped[rankID{h.Rank.Number, gen[0].id}] = old[gen[0].Group]
				}
			}
		}
	}
	aside := 0
	for _, h := range histories {
		aside += h.drop(func(g *evidence.Group) bool { return old[g] })
	}
	a.note("The job made groups again under the same names. The %d calls in the earlier ones were set aside.", aside)
}
