package analysis

import (
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// retireLateEntries marks the gloo calls that are over although a dump has them pending. A worker
// thread retires an entry only after it has woken the program, which may dump, or make further
// calls, first.
func (v *view) retireLateEntries() {
	if slices.ContainsFunc(v.ranks, func(r rank) bool { return r.sight != whole }) {
		return // a death fails calls at once, which looks like getting through them
	}
	type key struct {
		group *group
		seq   int64
	}
	over := map[key]bool{}
	var late []*call
	for n := range v.ranks {
		r := &v.ranks[n]
		for i := range r.calls {
			c := &r.calls[i]
			if c.State != evidence.Pending || c.record.Origin != evidence.GlooDump || c.transfer() {
				continue
			}
			k := key{c.group, c.Seq}
			if _, known := over[k]; !known {
				over[k] = v.gotThrough(*c)
			}
			if over[k] {
				late, r.presumedOut = append(late, c), i == len(r.calls)-1
			}
		}
	}
	for _, c := range late {
		retired := *c.Call // the job is not ours to change
		retired.State = evidence.Retired
		c.Call = &retired
	}
}

// gotThrough reports whether all members made a collective alike, gloo retired it on one, and one
// made its next call too soon for a timeout to have come between.
func (v *view) gotThrough(c call) bool {
	g := c.group
	pending, last, wentOn := 0, 0, false // last counts those pending with nothing retired after them
	for _, m := range g.members {
		r := &v.ranks[m]
		i := g.find(r, c.Seq)
		if i < 0 || r.calls[i].form != c.form {
			return false
		}
		if r.calls[i].State == evidence.Pending {
			if pending++; i+1 == len(r.calls) || r.calls[i+1].State != evidence.Retired {
				last++
			}
		}
		if i+1 < len(r.calls) {
			next := r.calls[i+1]
			// Programs make a barrier on their way out, as after the death of a highest rank that left no trace.
			wentOn = wentOn || next.IssuedNs-r.calls[i].IssuedNs < g.timeoutNs && (v.sized || next.form.op != "barrier")
		}
	}
	// One end of a rooted call may leave before the others have begun, so it takes two to vouch for a third.
	vouched := c.form.needsAll() || last == 0 || last == 1 && len(g.members) > 2
	return wentOn && vouched && pending < len(g.members) && !g.blurred
}
