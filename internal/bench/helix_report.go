package bench

import (
	"fmt"
	"strings"

	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
)

// A helixReport is the whole result of `tutti bench helix`, as --json prints it.
type helixReport struct {
	conditions
	Type       string     `json:"type"`
	PageTokens int        `json:"page_tokens"`
	Layout     string     `json:"layout"`
	CPUThreads int        `json:"cpu_threads,omitempty"` // of each rank, if they were asked for
	Results    []helixRow `json:"results"`
	Wrong      int64      `json:"wrong"`
}

// A helixRow is the result for one problem and medium.
type helixRow struct {
	Case       string  `json:"case"`
	Heads      int     `json:"heads"`
	KVHeads    int     `json:"kv_heads"`
	HeadSize   int     `json:"head_size"`
	Batch      int     `json:"batch"`
	Context    int     `json:"context"`
	Bytes      int     `json:"kv_bytes"` // on all ranks
	Medium     string  `json:"medium"`   // the one in use
	Micros     float64 `json:"time_us"`
	Rate       float64 `json:"rate_gbs"`
	Floor      float64 `json:"floor_percent,omitempty"` // on GPUs, Rate as a share of the copy rate
	Iterations int     `json:"iterations"`
	Wrong      int64   `json:"wrong"` // elements, over all ranks
}

func (p *helixPlan) report(c conditions) *helixReport {
	r := &helixReport{conditions: c, Type: p.problems[0].Type.String(), PageTokens: p.options.PageTokens, Layout: p.options.Layout}
	if c.Device == "cpu" {
		r.CPUThreads = p.options.CPUThreads
	}
	return r
}

func newHelixRow(p decode.Problem, medium helix.Medium) helixRow {
	return helixRow{
		Case: p.Name, Heads: p.Heads, KVHeads: p.KVHeads, HeadSize: p.HeadSize,
		Batch: len(p.Lengths), Context: p.Lengths[0], Bytes: p.Bytes(), Medium: medium.String(),
	}
}

func (r *helixReport) add(next helixRow) {
	if r.CopyRate > 0 {
		next.Floor = 100 * next.Rate / r.CopyRate
	}
	r.Results, r.Wrong = append(r.Results, next), r.Wrong+next.Wrong
}

const helixColumns = "%-14v  %5v  %5v  %4v  %5v  %8v  %11v  %-10v  %10v  %8v%v  %6v"

// begin, latest and end make the table, in which every line but a result starts with #.
func (r *helixReport) begin() string {
	names := fmt.Sprintf(helixColumns, "# case", "heads", "KV", "size", "batch", "context", "KV read", "medium", "step", "rate", r.withFloor("  of a copy"), "#wrong")
	units := fmt.Sprintf(helixColumns, "#", "", "heads", "", "", "(tokens)", "(B)", "", "(us)", "(GB/s)", r.withFloor("  %9s", "(%)"), "")
	return fmt.Sprintf("%s#\n# %s, in shuffled %s pages of %d tokens%s\n#\n%s\n%s\n", r.heading(), r.Type, r.Layout, r.PageTokens,
		when(r.CPUThreads > 0, fmt.Sprint("; threads on each rank: ", r.CPUThreads)), names, strings.TrimRight(units, " "))
}

func (r *helixReport) latest() string {
	last := r.Results[len(r.Results)-1]
	return fmt.Sprintf(helixColumns+"\n", "  "+last.Case, last.Heads, last.KVHeads, last.HeadSize, last.Batch, last.Context, last.Bytes,
		last.Medium, fit(last.Micros, 10), fit(last.Rate, 8), r.withFloor("  %9.1f", last.Floor), last.Wrong)
}

func (r *helixReport) end() string { return "# Wrong elements : " + verdict(r.Wrong) + "\n" }
