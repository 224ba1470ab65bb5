// Package report writes a simulated training step as text, JSON, SimAI's CSV, a Perfetto trace and
// an HTML page. It reads no clock, so equal steps give equal bytes. Names that come from users'
// files stay text in every format: they are never markup, a formula or a terminal's command.
package report

import (
	"encoding/json"
	"io"
	"math"
	"slices"

	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/sim/internal/outcome"
	"github.com/tutti/tutti/sim/internal/topology"
	"github.com/tutti/tutti/sim/internal/workload"
)

// A Step is a result and what it was computed from.
type Step struct {
	Workload *workload.Workload
	Result   *outcome.Result
	Network  *topology.Network // nil if the times come from a table of bus bandwidths
	Model    *Model            // nil if the workload comes from a file
	Faults   []string          // in words
	Notes    []string          // besides those of the workload and the result
}

// A Model holds the figures that only a workload built from a model has.
type Model struct {
	Parameters       int64   `json:"parameters"`
	ActiveParameters int64   `json:"active_parameters"`
	GlobalBatch      int     `json:"global_batch"`
	MicroBatch       int     `json:"micro_batch"`
	Sequence         int     `json:"sequence"`
	Efficiency       float64 `json:"efficiency"`
	TokensPerSecond  float64 `json:"tokens_per_second"`
	MFU              float64 `json:"mfu"`
	Memory           Memory  `json:"memory_bytes"`
}

// Memory is what the fullest GPU holds, in bytes.
type Memory struct {
	Total       int64 `json:"total"`
	Weights     int64 `json:"weights"`
	Gradients   int64 `json:"gradients"`
	Optimizer   int64 `json:"optimizer"`
	Activations int64 `json:"activations"`
	Capacity    int64 `json:"capacity"`
}

// A summary is the JSON document, and the source of the text and the page.
type summary struct {
	Total   float64 `json:"total_us"`
	Compute float64 `json:"compute_us"`
	Bubble  float64 `json:"bubble_us"`
	Exposed exposed `json:"exposed_us"`

	Workload string   `json:"workload"`
	Method   string   `json:"method"`
	Layout   layout   `json:"layout"`
	Schedule string   `json:"schedule,omitempty"`
	Cluster  string   `json:"cluster,omitempty"`
	Faults   []string `json:"faults,omitempty"`
	Model    *Model   `json:"model,omitempty"`
	Tiers    []tier   `json:"link_tiers,omitempty"`
	Busiest  []link   `json:"busiest_links,omitempty"`
	Notes    []string `json:"notes,omitempty"`
}

type exposed struct {
	TP   float64 `json:"tp"`
	DP   float64 `json:"dp"`
	EP   float64 `json:"ep"`
	DPEP float64 `json:"dp_ep"`
	PP   float64 `json:"pp"`
}

type layout struct {
	GPUs         int `json:"gpus"`
	TP           int `json:"tp"`
	CP           int `json:"cp"`
	DP           int `json:"dp"`
	PP           int `json:"pp"`
	ETP          int `json:"etp"`
	EP           int `json:"ep"`
	EDP          int `json:"edp"`
	MicroBatches int `json:"micro_batches"`
	Chunks       int `json:"chunks"`
}

// summarize keeps at most this many of the busiest links.
func (s *Step) summarize(links int) summary {
	w, r, e := s.Workload, s.Result, s.Result.Exposed
	sum := summary{
		Total: round(r.Total), Compute: round(r.Compute), Bubble: round(r.Bubble),
		Exposed:  exposed{round(e.TP), round(e.DP), round(e.EP), round(e.DPEP), round(e.PP)},
		Workload: usertext.Printable(w.Name), Method: "busbw", Schedule: r.Schedule, Model: s.Model,
		Layout: layout{w.GPUs, w.TP, w.CP, w.Replicas(), w.PP, w.ExpertTP, w.EP, w.Size(workload.ExpertDP), w.MicroBatches, w.Chunks},
	}
	if s.Network != nil {
		sum.Method, sum.Cluster = "flow", usertext.Printable(s.Network.String())
		sum.Tiers, sum.Busiest = s.tiers(), s.busiest(links)
	}
	for _, fault := range s.Faults {
		sum.Faults = append(sum.Faults, usertext.Printable(fault))
	}
	for _, note := range slices.Concat(w.Notes, r.Notes, s.Notes) {
		if note = usertext.Printable(note); !slices.Contains(sum.Notes, note) {
			sum.Notes = append(sum.Notes, note)
		}
	}
	return sum
}

// WriteJSON writes one object.
func (s *Step) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(s.summarize(20))
}

// round cuts microseconds to whole nanoseconds. Adding 0 turns -0 into 0.
func round(us float64) float64 { return math.Round(us*1e3)/1e3 + 0 }
