package analysis

import (
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// tabulate fills in the groups' columns.
func (v *view) tabulate() {
	for _, g := range v.groups {
		for _, m := range g.members {
			r := &v.ranks[m]
			for _, i := range g.collectives(r).calls {
				g.enter(r, int(i))
			}
		}
		slices.Sort(g.mixed)
	}
}

func (g *group) enter(r *rank, i int) {
	c := r.calls[i]
	col := g.columns[c.Seq]
	if col == nil {
		col = &column{form: c.form}
		g.columns[c.Seq] = col
	}
	if c.form != col.form && !col.mixed {
		col.mixed, g.mixed = true, append(g.mixed, c.Seq)
	}
	if g.open && g.size == 0 && c.form.op == "all_gather" && gatheredRanks(c.Shape) == len(g.members) && len(g.members) > 1 {
		g.open = false
	}
	col.made++
	col.done = col.done || (c.State == evidence.Done && c.form.needsAll())
	col.held = col.held || c.State == evidence.Pending || c.State == evidence.Failed
	col.wentOn = col.wentOn || i+1 < len(r.calls)
	if c.State == evidence.Retired && !col.proven && c.form.needsAll() {
		col.proven = r.didOtherWork(i)
	}
}

// didOtherWork reports whether a rank carried on after a call that gloo retired, as it would not
// have after an error. More calls of the same kind prove nothing, since DDP starts many before it
// waits for the first; nor does a barrier, which programs make on their way out.
func (r *rank) didOtherWork(i int) bool {
	c := r.calls[i]
	const horizon = 8
	return slices.ContainsFunc(r.calls[i+1:min(i+1+horizon, len(r.calls))], func(next call) bool {
		return next.State == evidence.Retired && next.form.op != "barrier" && (next.group != c.group || next.form.op != c.form.op)
	})
}

// settle works out which records are up to date, and where each rank stands.
func (v *view) settle() {
	for _, g := range v.groups {
		v.markStale(g)
	}
	for i := range v.ranks {
		v.markStaleSenders(&v.ranks[i])
	}
	v.unseen = v.where(func(r *rank) bool { return r.sight != whole && !holds(v.lost, r.number) })
	v.closeGroups()
	fronts := make([]front, len(v.groups))
	for i, g := range v.groups {
		fronts[i] = v.frontOf(g)
	}
	for i := range v.ranks {
		if r := &v.ranks[i]; r.sight == whole {
			v.findUnfinished(r, fronts)
		}
	}
	v.replay()
	v.setAside()
	for i := range v.ranks {
		v.ranks[i].findReached()
	}
}

// closeGroups marks the groups whose members, though not listed, must all be known: no record is
// missing, and the group got through a call that every record goes back to.
func (v *view) closeGroups() {
	if !v.sized || len(v.unseen) > 0 {
		return
	}
	var sinceNs int64
	for i := range v.ranks {
		if r := &v.ranks[i]; r.record == nil || r.record.Wrapped && len(r.calls) == 0 {
			return
		} else if r.record.Wrapped {
			sinceNs = max(sinceNs, r.calls[0].IssuedNs)
		}
	}
	for _, g := range v.groups {
		if g.open && g.size == 0 && len(g.members) > 1 {
			r := &v.ranks[g.members[0]]
			g.open = !slices.ContainsFunc(g.collectives(r).calls, func(i int32) bool {
				return g.columns[r.calls[i].Seq].proven && r.calls[i].IssuedNs > sinceNs
			})
		}
	}
}

// markStale finds the members whose records end before a call that others finished with them.
func (v *view) markStale(g *group) {
	var finished int64
	for seq, col := range g.columns {
		if (col.done || (col.proven && !col.held)) && !col.mixed && !g.blurred {
			finished = max(finished, seq)
		}
	}
	for _, m := range g.members {
		r := &v.ranks[m]
		if t := g.collectives(r); r.sight == whole && t.last < finished && !r.mayHaveDropped(t) && r.fate != evidence.Died {
			r.sight = stale
		}
	}
}

// markStaleSenders finds the ranks whose records lack a send that the given rank received.
func (v *view) markStaleSenders(r *rank) {
	for i, c := range r.calls {
		if c.Shape.Kind != evidence.Recv || c.State != evidence.Done {
			continue
		}
		if sent, paired := v.counterpart(c); paired && len(sent.calls) < len(c.track.calls) && int(c.track.calls[len(sent.calls)]) <= i {
			if sender := &v.ranks[c.track.peer]; sender.sight == whole && sender.fate != evidence.Died {
				sender.sight = stale
			}
		}
	}
}

// mayHaveDropped reports whether a track may be empty only because the record is not complete.
func (r *rank) mayHaveDropped(t track) bool { return len(t.calls) == 0 && r.record.Wrapped }

// A front is how far all the members of a group have got, as far as their records show.
type front struct {
	common int64 // none of them is known to have stopped before this collective
	vague  bool  // but some have no record of the group
	unseen bool  // the end of some member's record is not known
}

func (v *view) frontOf(g *group) front {
	f := front{common: 1<<63 - 1}
	for _, m := range g.members {
		r := &v.ranks[m]
		switch t := g.collectives(r); {
		case r.sight != whole:
			f.unseen = true
		case r.mayHaveDropped(t):
			f.vague = true
		case !g.blurred:
			f.common = min(f.common, t.last)
		}
	}
	return f
}

// findUnfinished lists the calls that a rank did not get through. Where the input does not say, as
// with logs and gloo, those are the calls that some partner never made.
func (v *view) findUnfinished(r *rank, fronts []front) {
	ordinals := map[*track]int{}
	for i, c := range r.calls {
		var unfinished bool
		switch {
		case c.State == evidence.Done:
		case c.State == evidence.Pending || c.State == evidence.Failed:
			unfinished = true
		case c.transfer():
			ordinals[c.track]++
			other, paired := v.counterpart(c)
			unfinished = paired && ordinals[c.track] > len(other.calls) && v.ranks[c.track.peer].sight == whole
		case c.Seq > 0:
			f, last := fronts[c.group.number], i == len(r.calls)-1
			unfinished = c.Seq > f.common && (c.State == evidence.Issued || c.form.needsAll() || !r.didOtherWork(i))
			if col := c.group.columns[c.Seq]; !unfinished && last && c.State == evidence.Retired && col != nil {
				unfinished = f.vague && !col.wentOn
				r.doubtful = v.mayHaveFailed(c, col, f)
			}
		}
		if unfinished {
			r.unfinished = append(r.unfinished, i)
		}
	}
	r.doubtful = r.doubtful && len(r.unfinished) == 0
}

// mayHaveFailed reports whether a rank's last call, which gloo retired, may have lacked a member.
func (v *view) mayHaveFailed(c call, col *column, f front) bool {
	if col.proven || (col.wentOn && !col.held) {
		return false
	}
	g := c.group
	lacking := f.unseen && col.made < len(g.members)
	hidden := g.open && len(g.members) < len(v.ranks) && (len(v.unseen) > 0 || c.Seq == 1)
	return col.held || col.mixed || lacking || hidden
}
