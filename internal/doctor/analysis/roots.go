package analysis

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// rootOfWaits follows the waits to where they end, and returns nil if nothing is amiss. A rank that
// itself waits is a victim, so an end is a rank that waits for nobody, a cycle, or a call that all
// its ranks are in. The explanations that are best borne out are tried first.
func (v *view) rootOfWaits() *finding {
	if f := v.stalledRecovery(); f != nil {
		return f
	}
	overdue := slices.DeleteFunc(slices.Clone(v.waits), func(w *wait) bool { return !v.overdue(w) })
	cycle, proven := v.findCycle(overdue)
	if proven {
		return cycle
	}
	for _, explain := range []func([]*wait) *finding{v.deadRanks, v.idleRanks, v.stuckCall} {
		if f := explain(overdue); f != nil {
			return f
		}
	}
	if f := v.unseenRanks(overdue); f != nil {
		if cycle != nil && len(f.culprits) > 0 {
			f.culprits = append(f.culprits, cycle.cycle...)
			f.demote("It may have died, or only its file may be lost. "+cycle.detail, f.remedy)
		}
		return f
	}
	if cycle != nil {
		return cycle
	}
	return v.unexplained(overdue)
}

// dead returns the ranks that crashed or were killed, unless a failed call came first or the whole
// job was killed.
func (v *view) dead() []int {
	dead := v.where(func(r *rank) bool {
		return r.fate == evidence.Died && !slices.ContainsFunc(r.unfinished, func(i int) bool { return r.calls[i].State == evidence.Failed })
	})
	if len(dead) > 1 && 2*len(dead) > len(v.ranks) {
		return nil
	}
	return dead
}

// deadRanks blames the ranks that died by themselves.
func (v *view) deadRanks(waits []*wait) *finding {
	dead := v.dead()
	if len(dead) == 0 {
		return nil
	}
	first := &v.ranks[dead[0]]
	f := &finding{
		verdict: evidence.Missing, culprits: dead, detail: capital(ranks(dead)) + " died",
		remedy: fmt.Sprintf("Read the end of the output of %s, and the kernel log of its host (dmesg -T) for the out-of-memory killer or an Xid.", ranks(dead[:1])),
	}
	if first.error != "" {
		f.detail += " (" + first.error + ")"
	}
	if len(first.unfinished) > 0 {
		f.detail += " in " + first.calls[first.unfinished[0]].label()
	} else if n := len(first.calls); n > 0 {
		f.detail += " after " + first.calls[n-1].label()
	}
	f.detail += "."
	f.citeEnd(first)
	if w := busiest(waits, func(w *wait) bool { return overlap(dead, slices.Concat(w.behind, w.unseen)) }); w != nil {
		f.detail += " " + v.toll(w, dead)
		f.citeWait(w)
	}
	return f
}

// busiest returns the wait with the most ranks inside among those that satisfy a condition.
func busiest(waits []*wait, is func(*wait) bool) *wait {
	var best *wait
	for _, w := range waits {
		if (best == nil || len(w.waiting) > len(best.waiting)) && is(w) {
			best = w
		}
	}
	return best
}

func filter(numbers []int, keep func(int) bool) []int {
	return slices.DeleteFunc(slices.Clone(numbers), func(n int) bool { return !keep(n) })
}

func (r *rank) indexOf(c call) int {
	return slices.IndexFunc(r.calls, func(other call) bool { return other.Call == c.Call })
}

// demote turns a finding's culprits into suspects, for the reason given.
func (f *finding) demote(reason, remedy string) {
	f.verdict, f.suspects, f.culprits = evidence.Undecided, slices.Concat(f.suspects, f.culprits), nil
	f.detail, f.remedy = f.detail+" "+reason, remedy
}
