package bench

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"math"
	"strings"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/settings"
)

// quickEP returns options for a small problem whose calls are made as few times as possible.
func quickEP(t *testing.T, ranks int) EPOptions {
	for _, name := range []string{"RANK", "WORLD_SIZE", settings.TransportVariable, settings.HostIDVariable} {
		t.Setenv(name, "")
	}
	saved := copyBytes
	t.Cleanup(func() { copyBytes = saved })
	copyBytes = 64 << 10
	return EPOptions{
		Options:   Options{Ranks: ranks, Iterations: 1, Threads: true, Device: "cpu", Transport: "auto", JSON: true},
		Algorithm: "ll", Type: "bfloat16", FP8: "none", Routing: "random", Tokens: 9, Hidden: 150, TopK: 3, Experts: 10, Alignment: 1,
	}
}

func runEP(t *testing.T, o EPOptions) (r epReport) {
	t.Helper()
	var stdout strings.Builder
	if status, err := RunEP(t.Context(), o, &stdout); status != launch.StatusOK {
		t.Fatalf("%+v: status %d: %v", o, status, err)
	}
	if err := json.Unmarshal([]byte(stdout.String()), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

var epModes = map[string]func(o *EPOptions){
	"ll em":          func(*EPOptions) {},
	"ll em fp8":      func(o *EPOptions) { o.FP8, o.RoundScales, o.Routing = "e4m3", true, "skewed" },
	"ll rm":          func(o *EPOptions) { o.Layout, o.Type, o.Uneven, o.Gaps = "rm", "half", true, true },
	"ht fl":          func(o *EPOptions) { o.Algorithm, o.Type, o.FP8, o.Uneven = "ht", "float", "e5m2", true },
	"ht em aligned":  func(o *EPOptions) { o.Algorithm, o.Layout, o.Alignment, o.Routing = "ht", "em", 8, "one" },
	"ht em weighted": func(o *EPOptions) { o.Algorithm, o.Layout, o.Weighted, o.Gaps = "ht", "em", true, true },
}

func testEPModes(t *testing.T, ranks int, place func(o *Options), device, transport string) {
	for name, change := range epModes {
		t.Run(name, func(t *testing.T) {
			o := quickEP(t, ranks)
			change(&o)
			place(&o.Options)
			if r := runEP(t, o); r.Device != device || r.Transport != transport || r.Rows == 0 || r.RoundTrip.Floor <= 0 {
				t.Errorf("the report is %+v", r)
			}
		})
	}
}

func TestEPOnOneHost(t *testing.T) {
	for _, ranks := range []int{1, 3} {
		testEPModes(t, ranks, func(*Options) {}, "cpu", "shm")
	}
}

// These outputs are long enough to bypass the cache, and float32 shows any change in the order of a sum.
func TestEPWithLongOutputs(t *testing.T) {
	o := quickEP(t, 3)
	o.Algorithm, o.Layout, o.Weighted, o.Type, o.Tokens, o.Hidden, o.TopK = "ht", "em", true, "float", 130, 8192, 4
	if r := runEP(t, o); r.Rows != 3*130*4 {
		t.Errorf("%d rows", r.Rows)
	}
}

func TestEPAcrossHosts(t *testing.T) {
	testEPModes(t, 3, func(o *Options) { o.Transport = "tcp" }, "cpu", "tcp")
}

func TestEPOnARealGPU(t *testing.T) {
	if _, err := usableGPUs(); err != nil {
		t.Skip(err)
	}
	for _, graph := range []bool{false, true} {
		testEPModes(t, 3, func(o *Options) { o.Device, o.Graph = "cuda", graph }, "cuda", "cuda")
	}
}

func TestEPFigures(t *testing.T) {
	const tokens, rows, plain, quantized = 2 * 9, 2 * 9 * 3, 150 * 2, 150 + 2*4
	o := quickEP(t, 2)
	o.FP8 = "e4m3"
	r := runEP(t, o)
	for f, want := range map[*epFigures]int{
		&r.Dispatch: tokens*plain + rows*quantized, &r.Combine: (rows + tokens) * plain, &r.RoundTrip: 2*tokens*plain + rows*(plain+quantized),
	} {
		if floor := 100 * float64(want) / (r.CopyRate * 1e3) / f.Micros; f.Bytes != want || math.Abs(f.Floor/floor-1) > 1e-9 {
			t.Errorf("the figures are %+v, want %d bytes and a floor of %v", *f, want, floor)
		}
	}
}

// A faultyPlan is an epPlan in which rank 1 has a fault.
type faultyPlan struct {
	*epPlan
	fault func(w *epWorker, roundTrips int) error
}

// A faultyHandle strikes after each combine.
type faultyHandle struct {
	epHandle
	strike func() error
}

func (h faultyHandle) Combine(ctx context.Context, dst, src tutti.Buffer) error {
	return errors.Join(h.epHandle.Combine(ctx, dst, src), h.strike())
}

func (p faultyPlan) runRank(ctx context.Context, st *station) (int64, error) {
	w, combines := &epWorker{station: st, plan: p.epPlan}, 0
	if err := w.open(ctx); err != nil {
		return 0, err
	}
	if st.comm.Rank() == 1 {
		w.handle = faultyHandle{w.handle, func() error { combines++; return p.fault(w, combines-1) }}
	}
	return w.runAndClose(ctx)
}

func TestEPValidationCatchesFaults(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	check := func(logged, message string, fault func(w *epWorker, roundTrips int) error) {
		t.Helper()
		o := quickEP(t, 2)
		o.Layout, o.FP8 = "rm", "e4m3"
		log.Reset()
		status, err := start(t.Context(), o.Options, io.Discard, func(s *setup) (benchmark, error) {
			p, err := newEPPlan(s, o)
			return faultyPlan{p, fault}, err
		})
		if status != launch.StatusFailed || !strings.Contains(err.Error(), message) || !strings.Contains(log.String(), logged) {
			t.Errorf("%s: status %d, error %v, log %q", logged, status, err, log.String())
		}
	}

	for name, output := range map[string]func(o *ep.Outputs) tutti.Buffer{
		"counts": func(o *ep.Outputs) tutti.Buffer { return o.Counts }, "sources": func(o *ep.Outputs) tutti.Buffer { return o.Sources },
		"offsets": func(o *ep.Outputs) tutti.Buffer { return o.Offsets }, "tokens": func(o *ep.Outputs) tutti.Buffer { return o.Tokens },
		"scales": func(o *ep.Outputs) tutti.Buffer { return o.Scales }, "weights": func(o *ep.Outputs) tutti.Buffer { return o.Weights },
		"experts": func(o *ep.Outputs) tutti.Buffer { return o.Experts }, "combine": func(o *ep.Outputs) tutti.Buffer { return o.Combined },
	} {
		for _, when := range []int{1, 2} { // the timed round trip, and the one after it
			check(name, "1 elements were wrong", func(w *epWorker, roundTrips int) error {
				if roundTrips != when {
					return nil
				}
				b := output(&w.out)
				return w.fill(b.Slice(b.Len()-1, b.Len()), []byte("mistaken"))
			})
		}
	}

	var first []tutti.BFloat16
	check("call=combine rank=1 row=0 column=0", "elements were wrong", func(w *epWorker, _ int) error {
		if first == nil {
			first = append(first, tutti.HostSlice[tutti.BFloat16](w.out.Combined)...)
		}
		return tutti.Copy(w.out.Combined, tutti.Host(first))
	})
}
