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
	overdue := slices.DeleteFunc(slices.Clone(v.waits), func(w *wait) bool { return !v.overdue(w) })
	cycle, proven := v.findCycle(overdue)
	if proven {
		return cycle
	}
	for _, explain := range []func([]*wait) *finding{v.deadRanks, v.idleRanks, v.stuckCall, v.unseenRanks} {
		if f := explain(overdue); f != nil {
			return f
		}
	}
	if cycle != nil {
		return cycle
	}
	return v.unexplained(overdue)
}

// deadRanks blames the ranks that crashed or were killed, unless a failed call came first or the
// whole job was killed.
func (v *view) deadRanks(waits []*wait) *finding {
	dead := v.where(func(r *rank) bool {
		return r.fate == evidence.Died && !slices.ContainsFunc(r.unfinished, func(i int) bool { return r.calls[i].State == evidence.Failed })
	})
	if len(dead) == 0 || (len(dead) > 1 && 2*len(dead) > len(v.ranks)) {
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

// idleRanks blames the ranks that others wait for, and that are in no call.
func (v *view) idleRanks(waits []*wait) *finding {
	idle := func(m int) bool { return v.ranks[m].idle() && !v.ranks[m].doubtful }
	var roots []int
	for _, w := range waits {
		roots = append(roots, filter(w.behind, idle)...)
	}
	if roots = distinct(roots); len(roots) == 0 {
		return nil
	}
	w := busiest(waits, func(w *wait) bool { return slices.ContainsFunc(w.behind, idle) })
	lacking := filter(w.behind, idle)
	first := &v.ranks[lacking[0]]
	if f := v.extraCall(w, lacking); f != nil {
		return f
	}
	f := &finding{verdict: evidence.Missing, culprits: roots}
	f.detail = fmt.Sprintf("%s never made %s, and %s in no other call. %s", capital(ranks(lacking)), w.wanted(), be(lacking), v.toll(w, lacking))
	if others := filter(roots, func(m int) bool { return !holds(lacking, m) }); len(others) > 0 {
		f.detail += fmt.Sprintf(" %s %s missing from other calls in the same way.", capital(ranks(others)), be(others))
	}
	f.remedy = fmt.Sprintf("See what %s does after its last call: py-spy dump if it still runs, else the end of its output. "+
		"Usual causes are a stalled data loader or file system, an exception, and fewer batches than the other ranks.", ranks(lacking[:1]))
	if first.fate == evidence.Finished {
		f.detail = fmt.Sprintf("%s finished without making %s. %s", capital(ranks(lacking)), w.wanted(), v.toll(w, lacking))
		f.remedy = "Give every rank the same number of steps, and make no collective under a condition that differs between ranks."
	}
	f.citeEnd(first)
	f.citeWait(w)

	switch origin := first.record.Origin; {
	case !v.failed && !v.running && v.inMotion(waits):
		f.demote("But the records were taken at different moments of a job that was still moving, so this may be no fault.", dumpAgain)
	case len(w.waiting) == 1 && len(lacking) > 1 && len(w.behind) == len(lacking) && len(w.unseen) == 0 && !v.running:
		f.culprits = append(f.culprits, w.waiting...)
		f.demote(fmt.Sprintf("Either they all stalled, or %s has more steps to make than they.", ranks(w.waiting)),
			"Compare the ranks' numbers of batches. If they are equal, look for what the waited-for ranks share, such as a file system.")
	case origin == evidence.GlooDump && len(roots) > 1:
		f.notes = append(f.notes, "gloo records no sends or receives, so a rank that waits in one for another also seems to be in no call.")
	case origin == evidence.CallLog:
		f.notes = append(f.notes, "A log shows when calls were made, not whether they ended; one that was cut short would look the same.")
	}
	return f
}

// inMotion reports whether the records show calls getting through while they were being taken.
func (v *view) inMotion(waits []*wait) bool {
	return slices.ContainsFunc(v.unseen, func(m int) bool { return v.ranks[m].sight == stale }) ||
		slices.ContainsFunc(waits, func(w *wait) bool {
			return len(w.waiting) > 0 && w.ready() && !w.blind() && w.call.State == evidence.Pending
		})
}

// extraCall blames the ranks that wait, if the call is theirs alone and the others were right not
// to make it.
func (v *view) extraCall(w *wait, lacking []int) *finding {
	if len(w.waiting) == 0 || len(w.queued)+len(w.passed) > 0 || len(w.waiting) > len(w.behind) {
		return nil
	}
	outvoted := len(w.waiting) < len(w.behind)
	left := !slices.ContainsFunc(lacking, func(m int) bool { return v.ranks[m].fate != evidence.Finished })
	for _, c := range w.calls {
		s := v.findStray(c.rank, c.rank.indexOf(c), coarse, func(g *group) bool { return g == c.group })
		strayed := s != nil && (s.outvoted || (outvoted && s.at == c.rank.indexOf(c)))
		if !strayed && !(outvoted && left) {
			return nil
		}
	}
	f := &finding{
		verdict: evidence.Mismatch, culprits: w.waiting, remedy: sameCalls(w.waiting),
		detail: fmt.Sprintf("%s made an extra call, %s, which %s did not make.", capital(ranks(w.waiting)), w.call.label(), ranks(w.behind)),
	}
	f.citeWait(w)
	f.citeEnd(&v.ranks[lacking[0]])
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
	f.verdict, f.suspects, f.culprits = evidence.Undecided, f.culprits, nil
	f.detail, f.remedy = f.detail+" "+reason, remedy
}
