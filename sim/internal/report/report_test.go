package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/tutti/tutti/sim/internal/outcome"
	"github.com/tutti/tutti/sim/internal/topology"
	"github.com/tutti/tutti/sim/internal/workload"
)

const markup = `</script></title><img src=x onerror="document.title='ran'"><script>document.title='ran'</script>`

// pipeline makes up a step in which each stage runs its forward passes of 10 µs and then its backward
// passes of 20 µs, and one link of every two carries traffic. Everything that can be is called name.
func pipeline(t *testing.T, name string, nodes, stages, microBatches int) *Step {
	t.Helper()
	network, err := topology.Generate(topology.Options{Nodes: nodes, Rail: true})
	if err != nil {
		t.Fatal(err)
	}
	total := float64(30 * (microBatches + stages))
	r := &outcome.Result{Total: total, Compute: total / 2, Bubble: total / 4, Exposed: outcome.Exposed{DPEP: total / 4},
		Rows: []outcome.Row{{Name: name, WeightGrad: outcome.Phase{Compute: 2, Comm: 7, Exposed: 5, AlgBW: 3 << 30, BusBW: 4 << 30}}}}
	for stage := range stages {
		lane := outcome.Lane{Stage: stage, Rank: 8 * stage}
		now := float64(10 * stage)
		for i := range 2 * microBatches {
			kind := outcome.SpanKind(i / microBatches)
			end := now + 10*float64(kind+1)
			lane.Spans, now = append(lane.Spans, outcome.Span{Kind: kind, Microbatch: i % microBatches, Start: now, End: end}), end
		}
		for _, lead := range []float64{2, 1} {
			lane.Spans = append(lane.Spans, outcome.Span{Kind: outcome.Reduce, Microbatch: -1, Start: now - lead, End: now + 5})
		}
		r.Timeline.Lanes = append(r.Timeline.Lanes, lane)
	}
	for id := 0; id < len(network.Links); id += 2 {
		r.Links = append(r.Links, outcome.LinkUse{Link: id, Bytes: 1 << 20, Utilization: 1 - float64(id)/float64(len(network.Links))})
	}
	layout, err := workload.Layout{GPUs: 8 * nodes, PP: stages}.Complete()
	if err != nil {
		t.Fatal(err)
	}
	w := &workload.Workload{Name: name, Layout: layout, MicroBatches: microBatches, Chunks: 1, Notes: []string{name}}
	return &Step{Workload: w, Result: r, Network: network, Faults: []string{name}}
}

func render(t *testing.T, write func(io.Writer) error) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestNamesCannotCommandATerminal(t *testing.T) {
	s := pipeline(t, "é\x1b[2J\u009b\r\u202e\x7f", 2, 2, 2)
	for _, write := range []func(io.Writer) error{s.WriteText, s.WriteJSON, s.WriteCSV, s.WriteTrace, s.WriteHTML} {
		text := string(render(t, write))
		if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) || !strings.Contains(text, `é\`) {
			t.Errorf("the name is missing or raw in %q", text)
		}
	}
}

func TestNamesAreTextInCSV(t *testing.T) {
	for name, want := range map[string]string{
		"mlp-1": "mlp-1", `a,"b"`: `a,"b"`, "=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)",
		" =1": "' =1", "\t=1": `\t=1`, "a\n=1": `a\n=1`, `"=1`: `'"=1`, "a;=1": "a;'=1", "a,=1": "a,=1", "＝1": "'＝1",
	} {
		reader := csv.NewReader(bytes.NewReader(render(t, pipeline(t, name, 1, 1, 1).WriteCSV)))
		reader.FieldsPerRecord = -1
		records, err := reader.ReadAll()
		if err != nil || len(records) != 4 || records[1][0] != want || records[3][0] != want {
			t.Fatalf("%q became %q, want %q: %v", name, records, want, err)
		}
		if got := strings.Join(records[3][2:], " "); got != "0 2 0 0 5 0 0 0.00 0.00 7 3.00 4.00 0 0.00 0.00" {
			t.Fatalf("the row is %s", got)
		}
	}
}

func TestTraceThreadsNeverOverlap(t *testing.T) {
	type event struct {
		Name     string
		Phase    string  `json:"ph"`
		Thread   int     `json:"tid"`
		Start    float64 `json:"ts"`
		Duration float64 `json:"dur"`
	}
	var trace struct{ TraceEvents []event }
	if err := json.Unmarshal(render(t, pipeline(t, "x", 2, 2, 3).WriteTrace), &trace); err != nil {
		t.Fatal(err)
	}
	spans := slices.DeleteFunc(trace.TraceEvents, func(e event) bool { return e.Phase != "X" })
	busyUntil := map[int]float64{}
	for _, e := range spans {
		if e.Start < busyUntil[e.Thread] {
			t.Errorf("%+v begins before its thread is free", e)
		}
		busyUntil[e.Thread] = e.Start + e.Duration
	}
	if len(spans) != 2*8 || len(busyUntil) != 2*3 || spans[4].Name != "backward 1" || spans[4].Start != 50 {
		t.Errorf("%d threads hold %+v", len(busyUntil), spans)
	}
}

func TestTiersAccountForEveryUsedLink(t *testing.T) {
	s := pipeline(t, "x", 2, 1, 1)
	used := 0
	for _, tier := range s.tiers() {
		used += tier.Used
		if tier.Used > tier.Links || tier.Mean > tier.Busiest.Utilization || tier.Bytes != float64(tier.Used<<20) {
			t.Errorf("%+v", tier)
		}
	}
	if used != len(s.Result.Links) {
		t.Errorf("the tiers hold %d of %d links", used, len(s.Result.Links))
	}
}

func TestAStepOfNoTimeHasNoNaN(t *testing.T) {
	s := pipeline(t, "x", 1, 1, 1)
	s.Result = &outcome.Result{}
	for _, write := range []func(io.Writer) error{s.WriteText, s.WriteJSON, s.WriteCSV, s.WriteTrace, s.WriteHTML} {
		if text := render(t, write); bytes.Contains(text, []byte("NaN")) {
			t.Errorf("NaN in %s", text)
		}
	}
}
