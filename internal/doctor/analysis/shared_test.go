package analysis_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/evidence"
)

// The answers are those of the samples' README.
func TestPyTorchSamples(t *testing.T) {
	const samples = "../../../../shared/data/flight-recorder"
	if _, err := os.Stat(samples); err != nil {
		t.Skip("there are no samples:", err)
	}
	for _, test := range []struct {
		name     string
		verdict  evidence.Verdict
		culprits []int
		says     string
	}{
		{"healthy", evidence.Healthy, nil, "agree"},
		{"straggler", evidence.Missing, []int{1}, "never made all_reduce #7"},
		{"missing-dump", evidence.Missing, []int{2}, "left no record"},
		{"size-mismatch-crash", evidence.Missing, []int{1}, "left no record"},
		{"skipped-collective", evidence.Mismatch, []int{2}, "skipped all_reduce #7"},
		{"size-mismatch", evidence.Mismatch, []int{1}, "size of call #7"},
		{"dtype-mismatch", evidence.Mismatch, []int{3}, "type of call #7"},
		{"different-collective", evidence.Mismatch, []int{0}, "rank 0 made broadcast"},
		{"subgroup-fault", evidence.Mismatch, []int{3}, "rank 3 made all_gather"},
		{"cross-group-deadlock", evidence.Deadlock, []int{2}, "Rank 2 broke the pattern"},
	} {
		for _, form := range []string{"pickle", "json", "nccl-shaped"} {
			c, err := doctor.Examine([]string{filepath.Join(samples, test.name, form)}, doctor.Options{})
			if err != nil {
				t.Fatal(err)
			}
			if d := c.Diagnosis; d.Verdict != test.verdict || !slices.Equal(culpritsOf(d), test.culprits) || !strings.Contains(d.Detail, test.says) {
				t.Errorf("%s/%s: got %s; want %s %v and %q", test.name, form, brief(d), test.verdict, test.culprits, test.says)
			}
		}
	}
}
