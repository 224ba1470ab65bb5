package report

import (
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/browsertest"
)

// sight is what testdata/driver.html saw of a page.
type sight struct {
	Title, Row, Pixel, Detail   string
	Elements, Foreign, Overflow int
	Ranges                      []string
}

func TestPageInChromium(t *testing.T) {
	t.Parallel()
	seen := browsertest.Browse[sight](t, render(t, pipeline(t, markup, 4, 4, 6).WriteHTML))
	if !strings.HasPrefix(seen.Title, markup) || seen.Row != markup || seen.Foreign != 0 || seen.Overflow != 0 {
		t.Errorf("the name did not stay text within the page: %+v", seen)
	}
	if seen.Pixel != "47,111,192,255" || seen.Detail != "stage 0, rank 0: forward of micro-batch 0, chunk 0 (10.00 µs)" {
		t.Errorf("the first forward pass is drawn as %s and described as %q", seen.Pixel, seen.Detail)
	}
	want := []string{"0 µs to 300 µs", "75 µs to 225 µs", "0 µs to 150 µs", "30 µs to 180 µs", "0 µs to 300 µs"}
	if !slices.Equal(seen.Ranges, want) {
		t.Errorf("zooming, dragging, a key and a reset showed %q, want %q", seen.Ranges, want)
	}
}

func TestPageOfALargeJobStaysSmall(t *testing.T) {
	t.Parallel()
	page := render(t, pipeline(t, "large", 2048, 32, 1024).WriteHTML)
	if len(page) > 2<<20 {
		t.Errorf("the page has %d bytes", len(page))
	}
	if seen := browsertest.Browse[sight](t, page); seen.Elements > 1000 || !strings.Contains(seen.Detail, "forward") || seen.Pixel == "0,0,0,0" {
		t.Errorf("%+v", seen)
	}
}
