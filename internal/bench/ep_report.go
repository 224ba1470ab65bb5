package bench

import (
	"fmt"
	"strings"
)

// An epReport is the whole result of `tutti bench ep`, as --json prints it.
type epReport struct {
	conditions
	Algorithm   string `json:"algorithm"`
	Layout      string `json:"layout"`
	Tokens      int    `json:"tokens"` // the most on a rank
	Hidden      int    `json:"hidden"`
	TopK        int    `json:"top_k"`
	Experts     int    `json:"experts"`
	Type        string `json:"type"`
	FP8         string `json:"fp8"`
	RoundScales bool   `json:"round_scales"`
	Alignment   int    `json:"alignment"`
	Weighted    bool   `json:"weighted"`
	Routing     string `json:"routing"`
	Uneven      bool   `json:"uneven"`
	Gaps        bool   `json:"gaps"`
	Rows        int    `json:"rows"` // that hold tokens, on all ranks

	Dispatch  epFigures `json:"dispatch"`
	Combine   epFigures `json:"combine"`
	RoundTrip epFigures `json:"round_trip"`
	Wrong     int64     `json:"wrong"` // elements, over all ranks
}

// epFigures is the result for one step.
type epFigures struct {
	Micros     float64 `json:"time_us"`
	Bytes      int     `json:"bytes"` // that must be read or written, on all ranks
	Rate       float64 `json:"rate_gbs"`
	Floor      float64 `json:"floor_percent"` // Rate as a share of the copy rate
	Iterations int     `json:"iterations"`
}

// report returns all that is known before any call.
func (p *epPlan) report(c conditions) *epReport {
	o, t := &p.options, p.traffic
	return &epReport{
		conditions: c, Algorithm: o.Algorithm, Layout: o.Layout, Tokens: o.Tokens, Hidden: o.Hidden, TopK: o.TopK, Experts: o.Experts,
		Type: p.config.Type.String(), FP8: o.FP8, RoundScales: o.RoundScales, Alignment: p.timed.Alignment, Weighted: o.Weighted,
		Routing: o.Routing, Uneven: o.Uneven, Gaps: o.Gaps, Rows: t.Rows,
		Dispatch: epFigures{Bytes: t.DispatchBytes}, Combine: epFigures{Bytes: t.CombineBytes},
		RoundTrip: epFigures{Bytes: t.DispatchBytes + t.CombineBytes},
	}
}

// table starts every line but a result with #.
func (r *epReport) table() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s#\n# Algorithm %s, layout %s%s%s\n", r.heading(), r.Algorithm, r.Layout,
		when(r.Alignment > 1, fmt.Sprint(", alignment ", r.Alignment)), when(r.Weighted, ", weighted"))
	fmt.Fprintf(&text, "# %s%d tokens a rank, hidden %d, %s%s%s\n", when(r.Uneven, "Up to "), r.Tokens, r.Hidden, r.Type,
		when(r.FP8 != "none", ", dispatched in "+r.FP8), when(r.RoundScales, " with rounded scales"))
	fmt.Fprintf(&text, "# Top-%d of %d experts, routing %s%s: %d rows in all\n#\n", r.TopK, r.Experts, r.Routing, when(r.Gaps, " with gaps"), r.Rows)

	const columns = "%-12v  %10v  %12v  %8v  %9v\n"
	fmt.Fprintf(&text, columns, "# step", "time", "must move", "rate", "of a copy")
	fmt.Fprintf(&text, columns, "#", "(us)", "(B)", "(GB/s)", "(%)")
	line := func(name string, f epFigures) {
		fmt.Fprintf(&text, columns, "  "+name, fit(f.Micros, 10), f.Bytes, fit(f.Rate, 8), fmt.Sprintf("%.1f", f.Floor))
	}
	line("dispatch", r.Dispatch)
	line("combine", r.Combine)
	line("round_trip", r.RoundTrip)
	return text.String() + "# Wrong elements : " + verdict(r.Wrong) + "\n"
}
