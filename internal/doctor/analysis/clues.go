package analysis

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// weighClues sets what the logs say against what the calls show. The clues come best first.
func (v *view) weighClues(f *finding) *finding {
	causes, symptoms := v.clues(evidence.Cause), v.clues(evidence.Symptom)
	switch {
	case len(causes) > 0 && f.verdict == evidence.Healthy: // so all are from outside the job
		f.notes = append(f.notes, "The kernel's log has this, of which the calls show no effect: "+causes[0].Summary)
	case len(causes) > 0:
		f = v.withCause(f, causes[0])
		causes = slices.CompactFunc(causes, func(a, b evidence.Clue) bool { return a.Summary == b.Summary }) // as ranks repeat one error
		for _, later := range causes[1:min(len(causes), 3)] {
			if !overlap(later.Culprits, f.culprits) {
				f.notes = append(f.notes, "The logs also show: "+later.Summary)
			}
		}
	case len(symptoms) > 0:
		first := symptoms[0]
		if f.verdict == evidence.Undecided && f.focus == nil {
			f.detail, f.remedy = first.Summary, cmp.Or(first.Remedy, f.remedy)
		}
		if len(f.suspects) == 0 && f.verdict == evidence.Undecided {
			f.suspects = first.Culprits
		}
		f.citations = append(f.citations, first.Citations[:min(len(first.Citations), 2)]...)
	}
	if f.verdict == evidence.Undecided || f.verdict == evidence.Environment || f.verdict == evidence.Healthy {
		for _, hint := range v.clues(evidence.Hint) {
			f.notes = append(f.notes, sentences(hint.Summary, hint.Remedy))
		}
	}
	return f
}

func (v *view) clues(role evidence.Role) []evidence.Clue {
	return slices.DeleteFunc(slices.Clone(v.job.Clues), func(c evidence.Clue) bool { return c.Role != role })
}

// withCause decides between a finding and a cause in the logs. A crash explains why a rank is
// missing or a call is stuck, but not why ranks disagree: there the error is the consequence.
func (v *view) withCause(f *finding, cause evidence.Clue) *finding {
	if cause.Verdict == evidence.Deadlock { // it names the ranks of a cycle, of which most are victims
		if len(f.culprits)+len(f.suspects) == 0 {
			f.suspects = cause.Culprits
		}
		cause.Culprits = nil
	}
	disagree := f.verdict == evidence.Mismatch || f.verdict == evidence.Deadlock
	// Transfers in wrapped records cannot be paired, so one that a broken link lost may look like a cycle.
	brokenLink := f.verdict == evidence.Deadlock && cause.Verdict == evidence.Environment
	if disagree && (len(f.culprits) > 0 || (len(cause.Culprits) == 0 && !brokenLink)) {
		if cause.Verdict != f.verdict {
			f.notes = append(f.notes, "The logs also show: "+cause.Summary)
		}
		f.citations = append(f.citations, cause.Citations[:min(len(cause.Citations), 2)]...)
		return f
	}
	out := &finding{
		verdict: cmp.Or(cause.Verdict, evidence.Undecided), culprits: cause.Culprits, detail: cause.Summary, remedy: cmp.Or(cause.Remedy, f.remedy),
		citations: slices.Clone(cause.Citations), focus: f.focus, cycle: f.cycle,
	}
	if len(out.culprits) == 0 && cause.Host != "" && cause.Verdict != evidence.Mismatch {
		there := v.where(func(r *rank) bool { return r.host == cause.Host })
		if onGPU := filter(there, func(m int) bool { return cause.GPU != "" && v.ranks[m].gpu == cause.GPU }); len(onGPU) > 0 {
			out.culprits = onGPU
		} else if out.suspects = there; overlap(there, f.culprits) {
			out.culprits = filter(f.culprits, func(m int) bool { return holds(there, m) })
		}
	}
	if len(out.culprits) == 0 && len(out.suspects) == 0 {
		// The calls name a rank and the logs a reason. Nothing ties them together but that a job fails once.
		out.culprits, out.suspects = f.culprits, f.suspects
		if cause.Verdict == evidence.Environment || cause.Host != "" && slices.ContainsFunc(f.culprits, func(m int) bool { return v.ranks[m].host != "" }) {
			out.culprits, out.suspects = nil, slices.Concat(f.culprits, f.suspects)
		}
	}
	switch {
	case f.focus == nil:
	case overlap(out.culprits, slices.Concat(f.culprits, f.suspects)) || len(f.culprits) == 0:
		out.citations = append(out.citations, f.citations...)
		if f.verdict == evidence.Missing {
			out.notes = append(out.notes, "The calls bear this out. "+f.detail)
		}
	default:
		out.notes = append(out.notes, "The calls alone suggest otherwise. "+f.detail)
	}
	return out
}
