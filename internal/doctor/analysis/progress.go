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
	v.unseen = v.where(func(r *rank) bool { return r.sight != whole })
	fronts := make([]front, len(v.groups))
	for i, g := range v.groups {
		fronts[i] = v.frontOf(g)
	}
	for i := range v.ranks {
		if r := &v.ranks[i]; r.sight == whole {
			v.findUnfinished(r, fronts)
			r.findReached()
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

// findReached counts the unfinished calls that are under way: all up to the first that holds the
// rank up, with those that were made in one batch with it.
func (r *rank) findReached() {
	lastEnded := -1
	for i, c := range slices.Backward(r.calls) {
		if c.State == evidence.Done || c.Started {
			lastEnded = i
			break
		}
	}
	for k, i := range r.unfinished {
		if k > 0 && i > lastEnded {
			if before := r.unfinished[k-1]; before >= lastEnded && r.blocks(before) && !batched(r.calls[before], r.calls[i]) {
				break
			}
		}
		r.reached++
	}
}

// blocks reports whether a call keeps the rank's later calls from starting. gloo's calls block the
// program itself, so one that another follows did not.
func (r *rank) blocks(i int) bool {
	c := r.calls[i]
	return !c.Async && (c.record.Origin != evidence.GlooDump || i == len(r.calls)-1)
}

func batched(a, b call) bool {
	if a.record.Origin == evidence.TuttiDump {
		return a.IssuedNs == b.IssuedNs
	}
	return a.group == b.group && a.transfer() == b.transfer() && a.Seq == b.Seq
}

// standing says where a rank stands with one of its calls.
type standing uint8

const (
	passed standing = iota
	inside
	queued
)

func (r *rank) standing(i int) standing {
	k, ok := slices.BinarySearch(r.unfinished, i)
	switch {
	case !ok:
		return passed
	case k < r.reached:
		return inside
	}
	return queued
}

// counterpart returns the track at the other end of a transfer, and whether the two can be paired
// by counting from their starts.
func (v *view) counterpart(c call) (other track, paired bool) {
	t := c.track
	if t.peer < 0 {
		return track{}, false
	}
	l := lane{t.peer, evidence.Send + evidence.Recv - t.kind, t.rank, t.tag}
	if found := c.group.tracks[l]; found != nil {
		other = *found
	}
	receiver := l
	if t.kind == evidence.Recv {
		receiver = t.lane
	}
	receiver.peer = evidence.Unknown
	peer := v.ranks[t.peer].record
	return other, peer != nil && !peer.Wrapped && !c.record.Wrapped && c.group.tracks[receiver] == nil
}
