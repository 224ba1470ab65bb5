package bench

import (
	"encoding/json"
	"fmt"
	"strings"
)

// conditions says how a benchmark ran.
type conditions struct {
	Ranks      int      `json:"ranks"`
	Threads    bool     `json:"threads"`
	Device     string   `json:"device"`
	Transport  string   `json:"transport"`
	Method     string   `json:"method"`
	Interleave bool     `json:"interleave"`
	Graph      bool     `json:"graph"`
	Window     bool     `json:"window,omitempty"`
	Members    []member `json:"devices"`
	CopyRate   float64  `json:"copy_rate_gbs,omitempty"` // reads plus writes, of all GPUs in use
}

// A report is the whole result of a run, as --json prints it.
type report struct {
	conditions
	Results    []row   `json:"results"`
	Validated  bool    `json:"validated"`
	Wrong      int64   `json:"wrong"`
	AverageBus float64 `json:"average_busbw_gbs"`

	measured int // how many figures AverageBus covers
}

// A member says where one rank runs.
type member struct {
	Rank   int    `json:"rank"`
	PID    int    `json:"pid"`
	Device string `json:"device"`
}

// A row is the result for one size.
type row struct {
	Collective string   `json:"collective"`
	Bytes      int      `json:"size"`
	Count      int      `json:"count"`
	Type       string   `json:"type"`
	Reduction  string   `json:"redop"`
	Root       int      `json:"root"`
	OutOfPlace *figures `json:"out_of_place"`
	InPlace    *figures `json:"in_place"`                // nil if not measured
	Floor      float64  `json:"floor_percent,omitempty"` // the least possible time as a share of OutOfPlace's
}

// figures is the result for one placement of the buffers.
type figures struct {
	Micros     float64 `json:"time_us"`
	Algorithm  float64 `json:"algbw_gbs"`
	Bus        float64 `json:"busbw_gbs"`
	Wrong      *int64  `json:"wrong"` // elements, over all ranks; nil if not checked
	Iterations int     `json:"iterations"`
}

// add records a row, and updates the totals.
func (r *report) add(next row) {
	r.Results = append(r.Results, next)
	for _, f := range []*figures{next.OutOfPlace, next.InPlace} {
		if f == nil {
			continue
		}
		r.measured++
		r.AverageBus += (f.Bus - r.AverageBus) / float64(r.measured)
		if f.Wrong != nil {
			r.Wrong += *f.Wrong
		}
	}
}

// A format returns the text to print at each stage of a run, so that rows appear as they are measured.
type format interface {
	begin(r *report) string
	latest(r *report) string // after a row is added
	end(r *report) string
}

type jsonFormat struct{}

func (jsonFormat) begin(*report) string  { return "" }
func (jsonFormat) latest(*report) string { return "" }

func (jsonFormat) end(r *report) string { return asJSON(r) }

func asJSON(report any) string {
	text, err := json.MarshalIndent(report, "", "  ")
	if err != nil {
		panic(err) // every figure is finite
	}
	return string(text) + "\n"
}

type csvFormat struct{}

func (csvFormat) begin(r *report) string {
	return "peer,transport,ranks,collective,bytes,time_us" + r.withFloor(",floor_percent") + "\n"
}

func (csvFormat) latest(r *report) string {
	last := r.Results[len(r.Results)-1]
	return fmt.Sprintf("tutti%s,%s,%d,%s,%d,%.3f%s\n", when(r.Window, "-window"), r.Transport, r.Ranks, last.Collective, last.Bytes,
		last.OutOfPlace.Micros, r.withFloor(",%.1f", last.Floor))
}

func (csvFormat) end(*report) string { return "" }

func when(condition bool, words string) string {
	if condition {
		return words
	}
	return ""
}

// withFloor formats text that appears only when the floor was measured.
func (c *conditions) withFloor(format string, args ...any) string {
	if c.CopyRate == 0 {
		return ""
	}
	return fmt.Sprintf(format, args...)
}

// tableFormat has the columns of nccl-tests. Every line but a result starts with #.
type tableFormat struct{}

func (tableFormat) begin(r *report) string { return r.heading() }

func (c *conditions) heading() string {
	kind := "processes"
	if c.Threads {
		kind = "goroutines"
	}
	text := fmt.Sprintf("# tutti bench: ranks %d (%s), device %s, transport %s", c.Ranks, kind, c.Device, c.Transport)
	text += when(c.Window, ", buffers in windows") + when(c.Interleave, ", a small kernel before each call") + when(c.Graph, ", replayed from a graph")
	text += "\n# Time: " + c.Method + "\n#\n# Using devices\n"
	for _, m := range c.Members {
		text += fmt.Sprintf("#  Rank %2d Pid %6d on %s\n", m.Rank, m.PID, m.Device)
	}
	return text + c.withFloor("# Device copy rate: %.0f GB/s, reads plus writes\n", c.CopyRate)
}

const (
	callColumns   = "%11v  %12v  %8v  %6v  %6v"
	figureColumns = "  %7v  %6v  %6v  %6v"
)

func (tableFormat) latest(r *report) string {
	var text strings.Builder
	n := len(r.Results)
	last := r.Results[n-1]
	if n == 1 || r.Results[n-2].Collective != last.Collective {
		fmt.Fprintf(&text, "#\n# Collective test starting: %s\n#%73s%31s\n", last.Collective, "out-of-place", "in-place")
		fmt.Fprintf(&text, "#"+callColumns+"%s%s\n", "size", "count", "type", "redop", "root",
			strings.Repeat(fmt.Sprintf(figureColumns, "time", "algbw", "busbw", "#wrong"), 2), r.withFloor("   floor"))
		units := fmt.Sprintf("#"+callColumns+"%s%s", "(B)", "(elements)", "", "", "",
			strings.Repeat(fmt.Sprintf(figureColumns, "(us)", "(GB/s)", "(GB/s)", ""), 2), r.withFloor("     (%%)"))
		fmt.Fprintln(&text, strings.TrimRight(units, " "))
	}
	fmt.Fprintf(&text, " "+callColumns+"%s%s%s\n", last.Bytes, last.Count, last.Type, last.Reduction, last.Root,
		last.OutOfPlace.columns(), last.InPlace.columns(), r.withFloor("  %6.1f", last.Floor))
	return text.String()
}

func (f *figures) columns() string {
	if f == nil {
		return fmt.Sprintf(figureColumns, "N/A", "N/A", "N/A", "N/A")
	}
	var wrong any = "N/A"
	if f.Wrong != nil {
		wrong = *f.Wrong
	}
	return fmt.Sprintf(figureColumns, fit(f.Micros, 7), fit(f.Algorithm, 6), fit(f.Bus, 6), wrong)
}

// fit writes x with two decimals, or as many as the width allows.
func fit(x float64, width int) string {
	for decimals := 2; ; decimals-- {
		if text := fmt.Sprintf("%.*f", decimals, x); len(text) <= width || decimals == 0 {
			return text
		}
	}
}

func (tableFormat) end(r *report) string {
	outcome := "not checked"
	if r.Validated {
		outcome = verdict(r.Wrong)
	}
	return fmt.Sprintf("# Out of bounds values : %s\n# Avg bus bandwidth    : %.6g\n", outcome, r.AverageBus)
}

func verdict(wrong int64) string {
	if wrong > 0 {
		return fmt.Sprint(wrong, " FAILED")
	}
	return "0 OK"
}
