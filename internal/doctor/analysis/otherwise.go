package analysis

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// unexplained reports waits that lead nowhere, or returns nil if there are none.
func (v *view) unexplained(waits []*wait) *finding {
	w := busiest(waits, func(w *wait) bool { return len(w.waiting) > 0 && w.ready() })
	if w == nil {
		w = busiest(waits, func(w *wait) bool { return len(w.waiting) > 0 })
	}
	if w == nil {
		return nil
	}
	if f := v.lateComers(w); f != nil {
		return f
	}
	f := &finding{verdict: evidence.Undecided, remedy: dumpAgain}
	f.citeWait(w)
	f.detail = fmt.Sprintf("%s %s in %s", capital(ranks(w.waiting)), verb(w.waiting, "waits", "wait"), w.call.label())
	switch {
	case !w.ready():
		f.suspects = distinct(slices.Concat(w.queued, w.behind, w.unseen))
		f.detail += fmt.Sprintf(" for %s, but the records do not show what holds %s up.", ranks(f.suspects), verb(f.suspects, "it", "them"))
		f.remedy = fmt.Sprintf("Read the output of %s, and see where it stands with py-spy dump if it still runs.", ranks(f.suspects[:1]))
	case len(w.spared) > 0:
		f.detail += ", which was cut short by a failure that the calls do not show."
		f.remedy = "Read the ranks' output for the first error."
	case len(w.passed) > 0 && (!w.blind() || w.call.record.Origin != evidence.GlooDump):
		f.suspects = w.waiting
		f.detail += fmt.Sprintf(", which is over on %s. Either the records were taken at different moments, or a GPU or link stalled.", ranks(w.passed))
		if v.failed && w.call.record.Origin != evidence.ErrorLog {
			f.verdict, f.remedy = evidence.Environment, checkFabric
			f.detail = fmt.Sprintf("All ranks made %s alike, but it never ended on %s. That points to the network or the hardware.", w.call.label(), ranks(w.waiting))
		}
	case w.call.Shape.Kind == evidence.Recv && w.call.track.peer < 0 && w.call.record.Origin == evidence.TuttiDump && !w.call.group.open:
		v.explainAnySender(f, w.call)
	default:
		f.suspects = v.where(func(r *rank) bool { return r.idle() && !holds(w.passed, r.number) })
		f.detail += ". No rank is known to be missing from it, but the records do not say which ranks take part."
		f.remedy = "Check that every rank left a dump, the highest too: one that did not is the likely cause. If all did, check the network."
	}
	return f
}

// explainAnySender completes the finding on a receive from any rank, which every member could end.
func (v *view) explainAnySender(f *finding, c call) {
	others := filter(c.group.members, func(m int) bool { return m != c.rank.number })
	f.suspects = filter(others, func(m int) bool { return v.ranks[m].fate != evidence.Finished })
	f.detail += " for a message from any rank, and none has sent it."
	f.remedy = "Compare the number of messages that the ranks send with the number that this one expects."
	switch {
	case len(f.suspects) == 0:
		f.suspects, f.detail = others, f.detail+" All the others have finished."
	case len(f.suspects) == 1 && v.ranks[f.suspects[0]].unoccupied():
		f.verdict, f.culprits = evidence.Missing, f.suspects
		f.detail += fmt.Sprintf(" Only %s is left to, and it is in no call.", ranks(f.culprits))
		f.remedy = fmt.Sprintf("See what %s does after its last call.", ranks(f.culprits))
		f.citeEnd(&v.ranks[f.culprits[0]])
	}
}

// allWell is the finding when no call is at fault.
func (v *view) allWell() *finding {
	recorded := v.where(func(r *rank) bool { return len(r.calls) > 0 })
	finished := len(v.ranks) > 0 && len(v.where(func(r *rank) bool { return r.fate == evidence.Finished })) == len(v.ranks)
	f := &finding{verdict: evidence.Undecided, remedy: "Collect the flight recorder's dumps of all ranks, and their output."}
	if late := v.lateAtTheEnd(recorded); late != nil {
		return late
	}
	switch missing := filter(v.unseen, func(m int) bool { return v.ranks[m].sight != stale }); {
	case v.failed:
		f.detail = "The job failed, but its recorded calls do not show why."
		if failed := v.where(func(r *rank) bool { return r.error != "" }); len(failed) > 0 {
			f.detail += fmt.Sprintf(" Rank %d reports: %s", failed[0], v.ranks[failed[0]].error)
		}
	case finished && len(recorded) == 0:
		f.verdict, f.detail, f.remedy = evidence.Healthy, "Every rank finished, and none reports an error.", ""
	case len(recorded) == 0 && !v.running:
		f.detail = "The inputs show no failure, but they record no calls either."
	case len(missing) > 0 && !finished && !v.job.Live:
		f.detail = fmt.Sprintf("The calls of %s agree, but there is no whole record of %s.", ranks(recorded), ranks(missing))
		f.remedy = collect(missing)
	case !finished && !v.running && isLog(v.ranks[recorded[0]].record):
		f.detail = "The calls in the logs agree, but logs do not show whether calls ended."
	case v.running:
		f.verdict, f.detail, f.remedy = evidence.Healthy, "The ranks agree on their calls, and none has waited for long.", ""
	default:
		f.verdict, f.remedy = evidence.Healthy, ""
		f.detail = fmt.Sprintf("The calls of %s agree, and none is unfinished.", ranks(recorded))
		if v.ranks[recorded[0]].record.Origin == evidence.GlooDump {
			f.notes = []string{"gloo's dumps show a failed call like a finished one, and no sends or receives. If the job failed, add its output."}
		}
	}
	return f
}

// lateAtTheEnd looks for a timeout behind the last calls of a gloo job, which seem to have ended.
func (v *view) lateAtTheEnd(recorded []int) *finding {
	tried := map[*column]bool{}
	for _, m := range recorded {
		c := v.ranks[m].calls[len(v.ranks[m].calls)-1]
		if col := c.group.columns[c.Seq]; c.State == evidence.Retired && col != nil && !col.proven && !tried[col] && c.form.needsAll() {
			tried[col] = true
			if f := v.cameTooLate(c.group, c.Seq); f != nil {
				return f
			}
		}
	}
	return nil
}
