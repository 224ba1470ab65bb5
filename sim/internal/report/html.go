package report

import (
	"cmp"
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/sim/internal/outcome"
)

var (
	//go:embed page.html
	pageMarkup string
	//go:embed page.css
	pageStyle string
	//go:embed timeline.js
	pageScript string
)

// The page's tables and charts have a fixed size whatever the job's. Only the timeline grows, and
// it is drawn on a canvas.
const (
	pageLinks    = 100
	pageRows     = 20
	profileSteps = 200
)

var pageTemplate = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"duration": duration, "percent": percent, "size": size, "grouped": grouped,
	}).Parse(pageMarkup))
})

type page struct {
	summary
	Setup, Yield []fact
	Parts        []part
	Profiles     []profile
	Scale        float64 // the utilization at the top of every profile
	Rows         []rowTotal
	Lanes        []lane
	Truncated    bool
	Style        template.CSS
	Script       template.JS
	ScriptHash   string
}

// A lane holds its spans as [kind, micro-batch, chunk, start, end], which keeps the page small.
type lane struct {
	Stage int          `json:"stage"`
	Rank  int          `json:"rank"`
	Spans [][5]float64 `json:"spans"`
}

// A profile draws a tier's links side by side, busiest first, as a path in a box of 100 by 100.
type profile struct {
	tier
	Path string
}

// A rowTotal adds up the workload's rows of one name.
type rowTotal struct {
	Name                   string
	Count                  int
	Compute, Comm, Exposed float64
}

// WriteHTML writes one page that needs no other file and no network.
func (s *Step) WriteHTML(w io.Writer) error {
	sum, hash := s.summarize(pageLinks), sha256.Sum256([]byte(pageScript))
	p := page{
		summary: sum, Setup: sum.setup(), Yield: sum.yield(), Parts: sum.parts(), Rows: costliestRows(s.Result.Rows),
		Truncated: s.Result.Timeline.Truncated,
		Style:     template.CSS(pageStyle), Script: template.JS(pageScript), ScriptHash: base64.StdEncoding.EncodeToString(hash[:]),
	}
	for _, t := range sum.Tiers {
		p.Scale = scaleFor(sum.Tiers[0].utilizations[0])
		p.Profiles = append(p.Profiles, profile{t, t.outline(p.Scale)})
	}
	for _, l := range s.Result.Timeline.Lanes {
		spans := make([][5]float64, len(l.Spans))
		for i, span := range l.Spans {
			spans[i] = [5]float64{float64(span.Kind), float64(span.Microbatch), float64(span.Chunk), round(span.Start), round(span.End)}
		}
		p.Lanes = append(p.Lanes, lane{l.Stage, l.Rank, spans})
	}
	return pageTemplate().Execute(w, p)
}

// scaleFor returns a round share above the peak, so that only a saturated link fills a chart.
func scaleFor(peak float64) float64 {
	for _, scale := range []float64{0.01, 0.05, 0.25, 0.5} {
		if peak < 0.8*scale {
			return scale
		}
	}
	return 1
}

// outline gives each step the height of its busiest link, so that one hot link among thousands shows.
func (t tier) outline(scale float64) string {
	var path strings.Builder
	path.WriteString("M0 100")
	steps := min(t.Links, profileSteps)
	for i := 0; i < steps && i*t.Links/steps < t.Used; i++ {
		fmt.Fprintf(&path, "V%.1fH%.2f", 100-100*share(t.utilizations[i*t.Links/steps], scale), 100*float64(i+1)/float64(steps))
	}
	return path.String() + "V100Z"
}

func costliestRows(rows []outcome.Row) []rowTotal {
	var totals []rowTotal
	index := map[string]int{}
	for _, row := range rows {
		if _, ok := index[row.Name]; !ok {
			index[row.Name] = len(totals)
			totals = append(totals, rowTotal{Name: usertext.Printable(row.Name)})
		}
		t := &totals[index[row.Name]]
		t.Count++
		for _, p := range []outcome.Phase{row.Forward, row.InputGrad, row.WeightGrad} {
			t.Compute, t.Comm, t.Exposed = t.Compute+p.Compute, t.Comm+p.Comm, t.Exposed+p.Exposed
		}
	}
	slices.SortStableFunc(totals, func(a, b rowTotal) int { return cmp.Compare(b.Compute+b.Exposed, a.Compute+a.Exposed) })
	return totals[:min(len(totals), pageRows)]
}
