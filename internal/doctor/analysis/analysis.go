// Package analysis finds the root cause of a job's failure in its evidence. It does no I/O and
// reads no clock, and the order of the ranks' records does not matter.
//
// The records are first joined into a view: every rank's calls, and every group's collectives side
// by side. A call that ranks disagree on is the earliest kind of fault, so that is sought first.
// Failing one, the waits of unfinished calls are followed to their root. Where that leaves several
// candidates, their earlier steps and their peers say which of them strayed. Clues from logs come
// last, and may replace a finding by what caused it.
package analysis

import (
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A finding is a Diagnosis in the making.
type finding struct {
	verdict            evidence.Verdict
	culprits, suspects []int
	detail, remedy     string
	citations          []evidence.Citation
	notes              []string
	cycle              []int
	focus              *evidence.CallKey
}

// Diagnose returns the verdict on a job. It leaves the job as it is.
func Diagnose(job *evidence.Job) evidence.Diagnosis {
	var best *view
	var found *finding
	for _, origins := range accounts(job) {
		v := newView(job, origins)
		if f := v.examine(); found == nil || f.displaces(found) {
			best, found = v, f
		}
	}
	found = best.weighClues(found)

	d := evidence.Diagnosis{
		Verdict: found.verdict, Detail: found.detail, Remedy: found.remedy, Citations: found.citations,
		Notes: slices.Concat(found.notes, best.caveats(found)), Cycle: found.cycle, Focus: found.focus,
		Waits: best.listWaits(), Late: best.tardyRanks(),
	}
	for _, number := range distinct(found.culprits) {
		d.Culprits = append(d.Culprits, best.locate(number))
	}
	if len(d.Culprits) == 0 {
		d.Suspects = distinct(found.suspects)
	}
	return d
}

// accounts returns the sets of inputs that can be read together, the most telling first. One call
// may be in several sets, as when PyTorch runs over Tutti, but under names that cannot be matched.
func accounts(job *evidence.Job) [][]evidence.Origin {
	has := map[evidence.Origin]bool{}
	for _, record := range job.Ranks {
		has[record.Origin] = has[record.Origin] || len(record.Calls) > 0
	}
	var sets [][]evidence.Origin
	if has[evidence.TuttiDump] {
		sets = append(sets, []evidence.Origin{evidence.TuttiDump, evidence.GlooDump})
	}
	if has[evidence.NCCLDump] || has[evidence.ErrorLog] || (has[evidence.GlooDump] && sets == nil) {
		sets = append(sets, []evidence.Origin{evidence.NCCLDump, evidence.ErrorLog, evidence.GlooDump})
	}
	if has[evidence.CallLog] {
		sets = append(sets, []evidence.Origin{evidence.CallLog})
	}
	if sets == nil {
		sets = append(sets, []evidence.Origin{evidence.TuttiDump, evidence.NCCLDump, evidence.GlooDump})
	}
	return sets
}

// examine returns what the calls alone say.
func (v *view) examine() *finding {
	hang := v.rootOfWaits()
	f := v.firstMismatch()
	switch {
	case f == nil && hang == nil:
		return v.allWell()
	case f == nil:
		return hang
	case hang != nil && len(f.culprits) == 0 && hang.verdict == evidence.Deadlock && len(hang.culprits) > 0:
		return hang
	case hang != nil && hang.verdict == evidence.Missing && len(hang.culprits) > 0 && !overlap(hang.culprits, f.culprits):
		f.notes = append(f.notes, "Also: "+hang.detail)
	}
	return f
}

// displaces reports whether a finding from a lesser account says more than the one in hand.
func (f *finding) displaces(held *finding) bool {
	if held.verdict == evidence.Healthy { // a log that merely ends early does not contradict it
		return f.verdict == evidence.Mismatch
	}
	return f.strength() > held.strength()
}

func (f *finding) strength() int {
	named := min(len(f.culprits), 1)
	switch f.verdict {
	case evidence.Mismatch, evidence.Deadlock:
		return 3 + named
	case evidence.Missing:
		return 1 + named
	case evidence.Environment:
		return 2
	}
	return 0
}

func distinct(ranks []int) []int { return slices.Compact(slices.Sorted(slices.Values(ranks))) }

func overlap(a, b []int) bool {
	a = distinct(a)
	return slices.ContainsFunc(b, func(n int) bool { return holds(a, n) })
}

// holds reports whether an ascending list has a rank.
func holds(ranks []int, n int) bool {
	_, found := slices.BinarySearch(ranks, n)
	return found
}
