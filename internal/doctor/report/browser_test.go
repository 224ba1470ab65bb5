package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/browsertest"
	"github.com/tutti/tutti/internal/doctor/evidence"
)

// sight is what testdata/driver.html saw of a page.
type sight struct {
	Cause, Range, Glyphs                  string
	Boxes, Details                        []string
	Elements, Foreign, Overflow           int
	PendingAtFault, PendingInAll, Differs int // pixels
}

func TestPageOfALargeJobInChromium(t *testing.T) {
	steps := 1000
	if testing.Short() {
		steps = 50
	}
	page := render(t, stuck(1024, steps, hostile).WriteHTML)
	if len(page) > 100<<10 {
		t.Errorf("the page has %d bytes", len(page))
	}
	seen := browsertest.Browse[sight](t, page)
	if !strings.HasPrefix(seen.Cause, "</script><img src=x") || seen.Foreign != 0 || seen.Overflow != 0 || seen.Elements > 200 {
		t.Errorf("the name did not stay text within a small page: %+v", seen)
	}
	if want := []string{"rank 1 · culprit", "ranks 0, 2, 3", "ranks 4-1023"}; !slices.Equal(seen.Boxes, want) {
		t.Errorf("the graph shows %q, want %q", seen.Boxes, want)
	}
	if seen.PendingAtFault < 1000 || seen.PendingInAll < 50 || !strings.HasPrefix(seen.Range, "Columns 1 to ") {
		t.Errorf("the pending calls do not show at every zoom: %+v", seen)
	}
	if seen.Glyphs != "AG all_gather · AR all_reduce." || seen.Differs != 0 {
		t.Errorf("the key is %q, and %d pixels say that a call differs", seen.Glyphs, seen.Differs)
	}
	for i, want := range [][]string{
		{"rank 1, collective #", "not made"},                                          // the page opens at the fault
		{"rank 0, ", "[4×256]; pending", "Called from /app/train.py:42 in </script>"}, // an arrow key
		{"ranks 4-1023, ", "[4×256]; done"},                                           // a search
		{"rank 1, ", "; done"},                                                        // the pointer
	} {
		if slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(seen.Details[i], part) }) {
			t.Errorf("step %d shows %q, want %q", i, seen.Details[i], want)
		}
	}
}

func TestTheOddCallOfAMismatchStandsOutInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("starts Chromium again")
	}
	c := stuck(8, 2, "x")
	c.Diagnosis.Verdict, c.Diagnosis.Culprits[0].Rank = evidence.Mismatch, 0
	if seen := browsertest.Browse[sight](t, render(t, c.WriteHTML)); seen.Differs < 500 {
		t.Errorf("the culprit's call has %d pixels of its colour", seen.Differs)
	}
}
