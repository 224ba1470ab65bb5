package analysis_test

import (
	"fmt"
	"testing"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/analysis/jobgen"
	"github.com/tutti/tutti/internal/doctor/evidence"
)

// BenchmarkDiagnose times jobs whose ranks each keep 2,000 calls.
func BenchmarkDiagnose(b *testing.B) {
	for _, fault := range []jobgen.Fault{jobgen.None, jobgen.Stall, jobgen.Death, jobgen.Extra, jobgen.Size} {
		for _, dp := range []int{13, 128} {
			spec := jobgen.Spec{Seed: 2, Origin: evidence.NCCLDump, TP: 2, DP: dp, PP: 4, Steps: 250, Layers: 3, Sites: true, Ring: 2000, Fault: fault, Culprit: 43, Step: 248}
			b.Run(fmt.Sprintf("%s/%d", fault, spec.Ranks()), func(b *testing.B) {
				job := spec.Make().Job
				for b.Loop() {
					if d := analysis.Diagnose(job); (d.Verdict == evidence.Healthy) != (fault == jobgen.None) {
						b.Fatal(d.Detail)
					}
				}
			})
		}
	}
}
