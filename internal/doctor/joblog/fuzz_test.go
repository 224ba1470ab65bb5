package joblog_test

import (
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/joblog"
	"github.com/tutti/tutti/internal/doctor/report"
)

func FuzzRead(f *testing.F) {
	cases := excerpts(f)
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		delete(cases[name], "want")
		f.Add(strings.Join(slices.Sorted(maps.Values(cases[name])), ""))
	}
	for i, s := range scenarios {
		j := &job{bad: 1, peer: perHost}
		s.play(j)
		for rank := range size { // the fuzzer is slow on long inputs
			if rank != j.bad && rank != j.peer {
				j.streams[rank] = nil
			}
		}
		f.Add(j.text(wrappers[i%len(wrappers)], rand.New(rand.NewPCG(0, 0))))
	}
	f.Add(tuttiLog(f, "text", tuttiScenarios[0].play))
	f.Add(tuttiLog(f, "json", tuttiScenarios[0].play))
	f.Fuzz(func(t *testing.T, text string) {
		logs, c := joblog.New(), &report.Case{Job: &evidence.Job{}}
		if _, err := logs.Read("job.log", strings.NewReader(text)); err != nil {
			t.Fatal(err)
		}
		logs.AddTo(c.Job)
		c.Diagnosis = analysis.Diagnose(c.Job)
		for _, culprit := range c.Diagnosis.Culprits {
			if culprit.Rank < 0 {
				t.Errorf("the culprit is rank %d", culprit.Rank)
			}
		}
		lines := 1 + strings.Count(text, "\n") + strings.Count(text, "\r")
		for _, citation := range c.Diagnosis.Citations {
			if citation.Line > lines {
				t.Errorf("line %d of %d is cited", citation.Line, lines)
			}
		}
		for _, write := range []func(io.Writer) error{c.WriteText, c.WriteJSON, c.WriteHTML} {
			if err := write(io.Discard); err != nil {
				t.Error(err)
			}
		}
	})
}
