package analysis

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// unseenRanks explains waits that end at ranks whose records are missing. A rank that dies leaves
// none, but neither does one whose file was not collected, so only a sole such rank is blamed.
func (v *view) unseenRanks(waits []*wait) *finding {
	candidates := filter(v.unseen, func(m int) bool { return v.ranks[m].fate != evidence.GaveUp })
	if len(candidates) == 0 {
		return nil
	}
	lacks := func(w *wait) []int {
		if w.blind() && w.ready() && len(w.call.group.members) < len(v.ranks) {
			return candidates
		}
		return filter(w.unseen, func(m int) bool { return holds(candidates, m) })
	}
	w := busiest(waits, func(w *wait) bool {
		return len(w.waiting) > 0 && len(w.queued) == 0 && !slices.ContainsFunc(w.behind, v.isBusy) && len(lacks(w)) > 0
	})
	if w == nil {
		return v.lostAtTheEnd(candidates, waits)
	}
	f := v.blameUnseen(lacks(w), candidates, v.toll(w, lacks(w)))
	f.citeWait(w)
	if len(f.culprits) > 0 {
		v.seekOtherCause(f, waits)
	}
	return f
}

// seekOtherCause withdraws the blame from a rank that has no record if it may be the victim of one
// that has: of a rank that strayed, that is in no call, or that is stuck for another reason.
func (v *view) seekOtherCause(f *finding, waits []*wait) {
	unseen := f.culprits
	var alone []int // several that agree vouch for each other
	for _, w := range waits {
		if len(w.waiting) == 1 {
			alone = append(alone, w.waiting...)
		}
	}
	const recent = 8 // an older break in a rank's own pattern was more likely meant
	for _, m := range distinct(alone) {
		r := &v.ranks[m]
		p := party{r, r.unfinished[r.reached-1], func(*group) bool { return true }}
		for at := range grains {
			if s := v.findStray(p, at); s != nil && (s.outvoted || (p.at-s.at < recent && v.historyOf(r, at).loops(s.at-1))) {
				f.culprits = append(f.culprits, r.number)
				f.demote("It may have died, or only its file may be lost. "+s.String(), collect(unseen))
				f.citeStray(s)
				return
			}
		}
	}
	others := v.where((*rank).unoccupied)
	for _, w := range waits {
		if w.opensRing() || (w.ready() && !w.blind() && !overlap(unseen, w.passed)) {
			others = append(others, w.waiting...)
		}
	}
	if others = distinct(others); len(others) > 0 {
		f.culprits = append(f.culprits, others...)
		f.demote(fmt.Sprintf("It may have died, or be waiting itself: its death would not explain why %s stopped.", ranks(others)), collect(unseen))
	}
}

// isBusy reports whether a rank is known to be held up itself.
func (v *view) isBusy(m int) bool { return len(v.ranks[m].unfinished) > 0 }

// lostAtTheEnd handles gloo's way of hiding a death: it fails the survivors' calls and retires them
// as if they had finished. A job that stops at a barrier is more likely just to have ended.
func (v *view) lostAtTheEnd(candidates []int, waits []*wait) *finding {
	doubtful := v.where(func(r *rank) bool { return r.doubtful })
	if len(doubtful) == 0 || (v.running && !v.failed) {
		return nil
	}
	r := &v.ranks[doubtful[0]]
	last := r.calls[len(r.calls)-1]
	f := v.blameUnseen(candidates, candidates,
		fmt.Sprintf("The calls of rank %d end at %s, which gloo shows as over whether it finished or failed.", r.number, last.label()))
	f.citeEnd(r)
	f.focus = last.key()
	if last.form.op == "barrier" && len(waits) == 0 && !v.failed && f.verdict == evidence.Missing {
		f.demote("The job may well have ended there.", collect(candidates))
	}
	return f
}

// blameUnseen makes the finding on awaited ranks that are among the candidates with no record.
func (v *view) blameUnseen(awaited, candidates []int, consequence string) *finding {
	first := &v.ranks[awaited[0]]
	what := "left no record"
	if len(awaited) == 1 {
		what = [...]string{absent: what, cut: "left only a damaged record", stale: "left only an older record"}[first.sight]
	} else if slices.ContainsFunc(awaited, func(m int) bool { return v.ranks[m].sight != absent }) {
		what = "left no whole record"
	}
	f := &finding{verdict: evidence.Missing, culprits: awaited, detail: fmt.Sprintf("%s %s. %s", capital(ranks(awaited)), what, consequence)}
	f.remedy = fmt.Sprintf("Read the end of the output of %s, and the kernel log of its host (dmesg -T): it most likely crashed or was killed. "+
		"If it has a dump that was not collected, add that.", ranks(awaited[:1]))
	f.citeEnd(first)

	onlyErrors := !slices.ContainsFunc(v.where(func(r *rank) bool { return r.record != nil }), func(m int) bool { return !isLog(v.ranks[m].record) })
	switch {
	case !v.failed && slices.ContainsFunc(awaited, func(m int) bool { return v.ranks[m].sight == stale }):
		f.demote("The records were taken at different moments, so this may be no fault.", dumpAgain)
	case len(candidates) > 1 && 2*len(candidates) >= len(v.ranks):
		f.demote("Too many records are missing to tell which rank is at fault.", collect(candidates))
	case onlyErrors:
		f.demote("The logs may just be incomplete.", collect(awaited))
	case len(candidates) > 1 && !v.shareHost(candidates):
		f.suspects, f.culprits = candidates, nil
		f.detail += fmt.Sprintf(" One or more of %s died or never came; the others' files may just be missing.", ranks(candidates))
		f.remedy = collect(candidates) + " If they all ran on one host, check that host."
	}
	return f
}

// shareHost reports whether the ranks are all those of one host.
func (v *view) shareHost(numbers []int) bool {
	host := v.ranks[numbers[0]].host
	return host != "" && slices.Equal(numbers, v.where(func(r *rank) bool { return r.host == host }))
}

// caveats says what the evidence lacks, unless that is the finding.
func (v *view) caveats(f *finding) []string {
	var notes []string
	if !slices.ContainsFunc(v.ranks, func(r rank) bool { return len(r.calls) > 0 }) {
		return nil
	}
	for s, text := range [...]string{
		absent: "There is no record of the calls of %s.",
		cut:    "The record of %s is damaged, so later calls may be lost.",
		stale:  "The record of %s is older than the others.",
	} {
		if list := filter(v.unseen, func(m int) bool { return v.ranks[m].sight == sight(s) }); len(list) > 0 && !slices.Equal(list, f.culprits) {
			notes = append(notes, fmt.Sprintf(text, ranks(list)))
		}
	}
	if len(v.lost) > 0 && !slices.Equal(v.lost, f.culprits) {
		notes = append(notes, fmt.Sprintf("The job had gone on without %s.", ranks(v.lost)))
	}
	if len(v.strays) > 0 {
		notes = append(notes, fmt.Sprintf("Calls of %s were left out, as the rank is not in their group. Are the files named after the right ranks?", ranks(distinct(v.strays))))
	}
	return notes
}
