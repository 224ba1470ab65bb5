// Package analysis finds the root cause of a job's failure in its evidence. It does no I/O and
// reads no clock, and the order of the inputs does not matter.
package analysis

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/fault"
)

// Diagnose returns the verdict on a job. It leaves the job as it is.
func Diagnose(job *evidence.Job) evidence.Diagnosis {
	for _, clue := range job.Clues {
		if clue.Role == evidence.Cause {
			d := evidence.Diagnosis{Verdict: clue.Verdict, Detail: clue.Summary, Remedy: clue.Remedy, Citations: clue.Citations}
			for _, r := range clue.Culprits {
				d.Culprits = append(d.Culprits, evidence.Culprit{Rank: r, Host: clue.Host, GPU: clue.GPU})
			}
			return d
		}
	}
	pending := map[int]bool{}
	for _, r := range job.Ranks {
		if slices.ContainsFunc(r.Calls, func(c evidence.Call) bool { return c.State == evidence.Pending }) {
			pending[r.Number] = true
		}
	}
	if len(pending) == 0 {
		return evidence.Diagnosis{Verdict: evidence.Healthy, Detail: "No call is pending."}
	}
	detail := fmt.Sprintf("Calls are pending on %s.", fault.Ranks(slices.Sorted(maps.Keys(pending))))
	return evidence.Diagnosis{Verdict: evidence.Undecided, Detail: detail}
}
