package analysis

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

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
	w = v.stoppedBefore(filter(w.behind, idle)[0], waits, w)
	lacking := filter(w.behind, idle)
	first := &v.ranks[lacking[0]]
	f := &finding{verdict: evidence.Missing, culprits: roots}
	f.detail = fmt.Sprintf("%s never made %s, and %s in no other call. %s", capital(ranks(lacking)), w.wanted(), be(lacking), v.toll(w, lacking))
	if others := filter(roots, func(m int) bool { return !holds(lacking, m) }); len(others) > 0 {
		f.detail += fmt.Sprintf(" %s %s missing from other calls in the same way.", capital(ranks(others)), be(others))
	}
	f.remedy = fmt.Sprintf("See what %s does after its last call: py-spy dump if it still runs, else the end of its output. "+
		"Usual causes are a stalled data loader or file system, an exception, and fewer batches than the other ranks.", ranks(lacking[:1]))
	f.citeEnd(first)
	f.citeWait(w)
	f.mentionAside(first)
	if first.presumedOut {
		f.notes = append(f.notes, fmt.Sprintf("The dump of rank %d has %s as unfinished, but others got through it, and gloo marks calls late. "+
			"If py-spy shows the rank inside that call, check the network.", first.number, first.calls[len(first.calls)-1].label()))
	}

	left := !slices.ContainsFunc(roots, func(m int) bool { return v.ranks[m].fate != evidence.Finished })
	outnumbered := len(w.waiting) > 0 && len(lacking) > len(w.waiting)+len(w.queued)+len(w.passed)+len(w.unseen)
	switch origin := first.record.Origin; {
	case left && outnumbered:
		f = &finding{
			verdict: evidence.Mismatch, culprits: w.waiting, remedy: sameCalls(w.waiting),
			detail: fmt.Sprintf("%s made an extra call, %s. %s finished without it.", capital(ranks(w.waiting)), w.call.label(), capital(ranks(lacking))),
		}
		f.citeWait(w)
		f.citeEnd(first)
	case left:
		f.detail = fmt.Sprintf("%s finished without making %s. %s", capital(ranks(lacking)), w.wanted(), v.toll(w, lacking))
		f.remedy = "Give every rank the same number of steps, and make no collective under a condition that differs between ranks."
	case v.inMotion(waits):
		f.demote(stillMoving, dumpAgain)
	case outnumbered && (!v.running || len(w.waiting) == 1):
		f.culprits = append(f.culprits, w.waiting...)
		f.demote(fmt.Sprintf("Either they all stalled, or %s %s more calls to make than they.", ranks(w.waiting), verb(w.waiting, "has", "have")),
			"Compare the ranks' numbers of batches. If they are equal, look for what the waited-for ranks share, such as a file system.")
	case origin == evidence.GlooDump || (origin == evidence.CallLog && (!w.call.transfer() || !first.endsInExchange())):
		v.doubtIdleness(f, lacking, origin)
	}
	return f
}

// stoppedBefore returns the wait for the call that an idle rank would have made next, going by its
// earlier steps, or else the fallback. More ranks may wait for it in a later call.
func (v *view) stoppedBefore(m int, waits []*wait, fallback *wait) *wait {
	r := &v.ranks[m]
	for at := range grains {
		if h, n := v.historyOf(r, at), len(r.calls); n > 0 && h.run[n-1] > 0 {
			next := r.calls[h.expected(n)]
			return cmp.Or(busiest(waits, func(w *wait) bool {
				return w.call.group == next.group && len(w.waiting) > 0 && holds(w.behind, m)
			}), fallback)
		}
	}
	return fallback
}

// doubtIdleness allows for inputs in which a rank that is held up may seem to be in no call. Ranks
// stay blamed only if all that seem so lack one call, and their partners got past their last.
func (v *view) doubtIdleness(f *finding, lacking []int, origin evidence.Origin) {
	why := "gloo's dumps have no sends or receives, and show a failed call like a finished one"
	if origin == evidence.CallLog {
		why = "A log shows when calls were made, and not whether they ended"
	}
	seeming := v.where((*rank).unoccupied)
	several := len(lacking) > 1 && (len(v.unseen) > 0 || origin == evidence.CallLog)
	if several || len(seeming) > len(lacking) || slices.ContainsFunc(lacking, v.mayBeInLastCall) {
		f.culprits = append(f.culprits, seeming...)
		f.demote(why+", so some of these ranks may be held up themselves.", "See where they stand with py-spy dump, or read the end of their output.")
	} else if len(lacking) > 1 || len(v.unseen) > 0 || origin == evidence.CallLog {
		f.notes = append(f.notes, why+", so a rank may be held up in a call without it showing.")
	}
}

// mayBeInLastCall reports whether no partner is seen to have got past a rank's last call.
func (v *view) mayBeInLastCall(m int) bool {
	r := &v.ranks[m]
	if len(r.calls) == 0 {
		return false
	}
	c := r.calls[len(r.calls)-1]
	if c.transfer() {
		return c.track.peer < 0 || v.ranks[c.track.peer].sight != whole
	}
	col := c.group.columns[c.Seq]
	return col != nil && !col.wentOn
}

// endsInExchange reports whether a rank's last calls are transfers with more peers than a stage of a
// pipeline has. Those are made as one batch, so one that is lacking was left out, not yet to come.
func (r *rank) endsInExchange() bool {
	peers := map[int]bool{}
	for i := len(r.calls) - 1; i >= 0 && r.calls[i].transfer() && len(peers) <= 2; i-- {
		peers[r.calls[i].track.peer] = true
	}
	return len(peers) > 2
}

const stillMoving = "But the records were taken at different moments of a job that was still moving, so this may be no fault."

// inMotion reports whether the records show calls getting through while they were being taken.
func (v *view) inMotion(waits []*wait) bool {
	return v.uneven() || (!v.failed && !v.running && slices.ContainsFunc(waits, func(w *wait) bool {
		return len(w.waiting) > 0 && w.ready() && !w.blind() && w.call.State == evidence.Pending
	}))
}

// uneven reports whether some records are older than others, with nothing to say that the job failed.
func (v *view) uneven() bool {
	return !v.failed && !v.running && slices.ContainsFunc(v.unseen, func(m int) bool { return v.ranks[m].sight == stale })
}
