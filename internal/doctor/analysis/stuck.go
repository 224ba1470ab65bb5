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
	full := func(w *wait) bool {
		return len(w.waiting) > 0 && w.ready() && !w.blind() && len(w.passed)+len(w.spared) == 0
	}
	w := busiest(waits, full)
	if w == nil {
		return nil
	}
	var inside []int
	for _, other := range waits {
		if !full(other) {
			continue
		}
		for _, explain := range []func(*wait) *finding{v.lateComers, frozen, unstarted, unbalanced} {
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
	if v.uneven() {
		f.demote(stillMoving, dumpAgain)
	} else if slices.ContainsFunc(waits, (*wait).opensRing) {
		f.demote("But the ranks queued more calls than their records keep, so the fault may be in an earlier one.",
			"Run again with a larger TORCH_FR_BUFFER_SIZE.")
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

// stoppedIn returns the ranks that a signal or a debugger has stopped inside a call, unless all are.
func stoppedIn(w *wait) (stopped []int) {
	for _, c := range w.calls {
		if c.record.Stopped {
			stopped = append(stopped, c.rank.number)
		}
	}
	if len(stopped) == len(w.calls) {
		return nil
	}
	return distinct(stopped)
}

// awaitedIn returns the ranks that all timeouts in a call name. That counts only within a host, where
// each rank sees how far all others are. Between hosts a rank names its neighbour, or a dead link's other end.
func awaitedIn(w *wait) (awaited []int) {
	var inside []int
	for _, c := range w.calls {
		named := distinct(c.record.Awaited)
		if c.rank.host == "" || c.rank.host != w.call.rank.host || (awaited != nil && named != nil && !slices.Equal(named, awaited)) {
			return nil
		}
		if inside = append(inside, c.rank.number); named != nil {
			awaited = named
		}
	}
	if inside = distinct(inside); len(awaited) >= len(inside) || slices.ContainsFunc(awaited, func(m int) bool { return !holds(inside, m) }) {
		return nil
	}
	return awaited
}

// frozen blames the ranks that made a call and then did nothing in it.
func frozen(w *wait) *finding {
	f, how := &finding{verdict: evidence.Missing, culprits: stoppedIn(w)}, "a signal or a debugger has stopped"
	if f.remedy = "Let it continue, or kill it."; len(f.culprits) == 0 {
		f.culprits, how = awaitedIn(w), "the others timed out waiting for"
		f.remedy = "See whether it was stopped, frozen or out of memory. On a GPU, look for earlier work on its stream that does not end."
	}
	if len(f.culprits) == 0 {
		return nil
	}
	f.detail = fmt.Sprintf("%s made %s, but did not get on with it: %s %s.", capital(ranks(f.culprits)), w.call.label(), how, verb(f.culprits, "it", "them"))
	f.cite(w.calls[slices.IndexFunc(w.calls, func(c call) bool { return c.rank.number == f.culprits[0] })], "is where it stands")
	f.citeWait(w)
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
