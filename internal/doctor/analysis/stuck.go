package analysis

import (
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

const checkFabric = "Check the hosts of these ranks: Xid lines in dmesg, nvidia-smi, and the links' state and error counters. " +
	"If it is the job's first call, run with NCCL_DEBUG=INFO and compare the interfaces that the ranks chose."

// stuckCall explains a call that all its ranks are in, alike, and that does not end.
func (v *view) stuckCall(waits []*wait) *finding {
	full := func(w *wait) bool { return len(w.waiting) > 0 && w.ready() && !w.blind() && len(w.passed) == 0 }
	w := busiest(waits, full)
	if w == nil {
		return nil
	}
	var inside []int
	for _, other := range waits {
		if !full(other) {
			continue
		}
		for _, explain := range []func(*wait) *finding{v.lateComers, unstarted, unbalanced} {
			if f := explain(other); f != nil {
				return f
			}
		}
		inside = append(inside, other.waiting...)
	}
	var members []int
	for _, c := range w.calls {
		members = append(members, c.rank.number)
	}
	f := &finding{
		verdict: evidence.Environment, remedy: checkFabric,
		detail: fmt.Sprintf("%s made matching calls, %s, and it never ended. That points to the network or the hardware, not to the program.",
			capital(ranks(distinct(members))), w.call.label()),
	}
	if inside = distinct(inside); len(inside) < len(v.ranks) {
		f.suspects = inside
	}
	f.citeWait(w)
	if origin := w.call.record.Origin; origin != evidence.TuttiDump && origin != evidence.CallLog && (w.call.form.rooted() || w.call.form.op == "all_to_all") {
		f.notes = append(f.notes, "PyTorch records no roots or split sizes, so check also that the ranks agree on those.")
	}
	if !v.failed && !v.running && slices.ContainsFunc(v.unseen, func(m int) bool { return v.ranks[m].sight == stale }) {
		f.culprits = f.suspects
		f.demote("But the records were taken at different moments of a job that was still moving, so this may be no fault.", dumpAgain)
	}
	return f
}

// lateComers blames the ranks that came to a call only after the others had given it up.
func (v *view) lateComers(w *wait) *finding {
	if w.call.transfer() {
		return nil
	}
	return v.cameTooLate(w.call.group, w.call.Seq)
}

// cameTooLate measures each rank's arrival from its previous call in the group, which cancels the
// difference between clocks, and by the clocks themselves. Both must say that it was late.
func (v *view) cameTooLate(g *group, seq int64) *finding {
	type arrival struct {
		call
		sinceLast int64
	}
	var arrivals []arrival
	for _, m := range g.members {
		r := &v.ranks[m]
		if i := g.find(r, seq); i >= 0 && r.calls[i].IssuedNs > 0 {
			a := arrival{r.calls[i], r.calls[i].IssuedNs}
			if before := g.find(r, seq-1); before >= 0 {
				a.sinceLast -= r.calls[before].IssuedNs
			} else if seq > 1 || r.host == "" || r.host != v.ranks[g.members[0]].host {
				return nil
			}
			arrivals = append(arrivals, a)
		}
	}
	if len(arrivals) < 2 {
		return nil
	}
	first := slices.MinFunc(arrivals, func(a, b arrival) int { return int(one(a.IssuedNs > b.IssuedNs) - one(a.IssuedNs < b.IssuedNs)) })
	limit := g.timeoutNs
	if first.State == evidence.Failed && first.EndedNs > first.IssuedNs+int64(patience/4) {
		limit = first.EndedNs - first.IssuedNs
	}
	late := slices.DeleteFunc(arrivals, func(a arrival) bool {
		return limit <= 0 || a.IssuedNs-first.IssuedNs <= limit || a.sinceLast-first.sinceLast <= limit/2
	})
	if len(late) == 0 {
		return nil
	}
	f := &finding{verdict: evidence.Missing, focus: first.key()}
	for _, a := range late {
		f.culprits = append(f.culprits, a.rank.number)
	}
	f.detail = fmt.Sprintf("%s came to %s %v after rank %d, which had given up after %v.", capital(ranks(f.culprits)), first.label(),
		rounded(time.Duration(late[0].IssuedNs-first.IssuedNs)), first.rank.number, rounded(time.Duration(limit)))
	f.remedy = fmt.Sprintf("See what %s does before that call. If it is meant to take so long, as a checkpoint may, raise the timeout.", ranks(f.culprits[:1]))
	f.cite(late[0].call, "came too late")
	f.cite(first.call, "came first")
	return f
}

// unstarted blames the ranks whose GPU never got to a call that the others' GPUs are in.
func unstarted(w *wait) *finding {
	late := slices.DeleteFunc(slices.Clone(w.calls), func(c call) bool { return c.Started || c.record.Origin != evidence.NCCLDump })
	if len(late) == 0 || !slices.ContainsFunc(w.calls, func(c call) bool { return c.Started }) {
		return nil
	}
	f := &finding{verdict: evidence.Missing, focus: w.call.key()}
	for _, c := range late {
		f.culprits = append(f.culprits, c.rank.number)
	}
	f.detail = fmt.Sprintf("%s queued %s, but its GPU never started it, while the other ranks' GPUs did.", capital(ranks(f.culprits)), w.call.label())
	f.remedy = "Look for a kernel that hangs before that call, and for Xid lines in the host's dmesg."
	f.cite(late[0], "never started")
	return f
}

// unbalanced finds an all-to-all whose ranks do not expect as much as they send.
func unbalanced(w *wait) *finding {
	if w.call.form.op != "all_to_all" || w.call.record.Origin == evidence.CallLog {
		return nil
	}
	var sent, expected int64
	for _, c := range w.calls {
		in, out := elements(c.Shape.Inputs), elements(c.Shape.Outputs)
		if in < 0 || out < 0 {
			return nil
		}
		sent, expected = sent+in, expected+out
	}
	if sent == expected {
		return nil
	}
	f := &finding{
		verdict: evidence.Mismatch, suspects: w.waiting,
		detail: fmt.Sprintf("In %s the ranks send %d elements in all, but expect %d. The records do not show which pair disagrees.", w.call.label(), sent, expected),
		remedy: "Exchange the split sizes first, and size each rank's output from what it receives.",
	}
	f.citeWait(w)
	return f
}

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
	case len(w.passed) > 0 && (!w.blind() || w.call.record.Origin != evidence.GlooDump):
		f.suspects = w.waiting
		f.detail += fmt.Sprintf(", which is over on %s. Either the records were taken at different moments, or a GPU or link stalled.", ranks(w.passed))
		if v.failed && w.call.record.Origin != evidence.ErrorLog {
			f.verdict, f.remedy = evidence.Environment, checkFabric
			f.detail = fmt.Sprintf("All ranks made %s alike, but it never ended on %s. That points to the network or the hardware.", w.call.label(), ranks(w.waiting))
		}
	default:
		f.suspects = v.where(func(r *rank) bool { return r.idle() && !holds(w.passed, r.number) })
		f.detail += ". No rank is known to be missing from it, but the records do not say which ranks take part."
		f.remedy = "Check that every rank left a dump, the highest too: one that did not is the likely cause. If all did, check the network."
	}
	return f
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
	case len(missing) > 0 && !finished && !v.running:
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
