package report

import (
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"html/template"
	"io"
	"sync"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

var (
	//go:embed page.html
	pageMarkup string
	//go:embed page.css
	pageStyle string
	//go:embed grid.js
	pageScript string
)

var pageTemplate = sync.OnceValue(func() *template.Template { return template.Must(template.New("page").Parse(pageMarkup)) })

// pageItems bounds each list in the page.
const pageItems = 200

type page struct {
	Verdict                          evidence.Verdict
	Meaning, Culprit, Detail, Remedy string
	Suspects, Cycle, Summary         string
	Citations                        listing[pageCitation]
	Waits, Notes, Problems           listing[string]
	Graph                            *graph
	Grid                             *grid

	Style      template.CSS
	Script     template.JS
	ScriptHash string
}

type pageCitation struct {
	Place, Text, Site string
	Stack             []string
}

// A listing is the first items of a list, and the number of the others.
type listing[T any] struct {
	Items []T
	More  int
}

func listed[From, To any](items []From, show func(From) To) listing[To] {
	shown := items[:min(len(items), pageItems)]
	return listing[To]{each(shown, show), len(items) - len(shown)}
}

// WriteHTML writes one page that needs no other file and no network.
func (c *Case) WriteHTML(w io.Writer) error {
	d, hash := &c.Diagnosis, sha256.Sum256([]byte(pageScript))
	p := page{
		Verdict: d.Verdict, Meaning: meanings[d.Verdict], Culprit: culpritLine(d.Culprits),
		Detail: clip(d.Detail, 2000), Remedy: clip(d.Remedy, 2000), Suspects: c.suspectLine(), Summary: c.summary(),
		Citations: listed(d.Citations, toPageCitation), Waits: listed(nearestWaits(d), waitLine),
		Notes:    listed(append(each(d.Late, lateLine), c.notes()...), func(note string) string { return clip(note, 1000) }),
		Problems: listed(c.Problems, func(r Remark) string { return clipPath(r.File, 200) + ": " + clip(r.Cause, 300) }),
		Graph:    c.graph(), Grid: c.grid(),
		Style: template.CSS(pageStyle), Script: template.JS(pageScript), ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	if len(d.Cycle) > 0 {
		p.Cycle = cycleLine(d.Cycle)
	}
	return pageTemplate().Execute(w, p)
}

func toPageCitation(c evidence.Citation) pageCitation {
	shown := pageCitation{Place: place(c), Text: clip(c.Text, 1000), Site: siteLine(c.Site)}
	if c.Site != nil {
		shown.Stack = each(c.Site.Frames, func(f evidence.Frame) string { return frameLine(f, 200) })
	}
	return shown
}
