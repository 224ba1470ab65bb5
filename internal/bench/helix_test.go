package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
	"github.com/tutti/tutti/internal/launch"
)

func quickHelix(t *testing.T, ranks int) HelixOptions {
	return HelixOptions{
		Options:   quickEP(t, ranks).Options,
		Attention: "gqa", Type: "bfloat16", Layout: "token-major", Medium: "both", Heads: 6, KVHeads: 2, Batch: 2, Context: 37, PageTokens: 4,
	}
}

func runHelix(t *testing.T, o HelixOptions, wantStatus int) (r helixReport) {
	t.Helper()
	var stdout strings.Builder
	if status, err := RunHelix(t.Context(), o, &stdout); status != wantStatus {
		t.Fatalf("%+v: status %d, want %d: %v", o, status, wantStatus, err)
	}
	if err := json.Unmarshal([]byte(stdout.String()), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func testHelixModes(t *testing.T, ranks int, place func(o *Options), device string, media ...string) {
	for name, mode := range map[string]struct {
		change func(o *HelixOptions)
		nbytes int
	}{
		"gqa": {func(*HelixOptions) {}, 2 * 37 * 2 * 2 * 128 * 2},
		"mha with empty shards": {func(o *HelixOptions) {
			o.Attention, o.KVHeads, o.HeadSize, o.Type, o.Layout, o.Context = "mha", 0, 64, "float", "head-major", 3
		}, 2 * 3 * 2 * 6 * 64 * 4},
		"mla by size": {func(o *HelixOptions) {
			o.Attention, o.KVHeads, o.Type, o.Context, o.KVSize, o.CPUThreads = "mla", 0, "half", 0, "64K", 2
		}, 2 * 28 * 576 * 2},
	} {
		t.Run(name, func(t *testing.T) {
			o := quickHelix(t, ranks)
			mode.change(&o)
			place(&o.Options)
			r := runHelix(t, o, launch.StatusOK)
			if r.Device != device || (r.CopyRate > 0) != (device == "cuda") || len(r.Results) != len(media) {
				t.Fatalf("the report is %+v", r)
			}
			for i, row := range r.Results {
				rate, copyRate := float64(mode.nbytes)/row.Micros/1e3, cmp.Or(r.CopyRate, math.Inf(1))
				if row.Medium != media[i] || row.Bytes != mode.nbytes || !(math.Abs(row.Rate/rate-1)+math.Abs(row.Floor-100*rate/copyRate) < 1e-6) {
					t.Errorf("row %d is %+v, want %s and %d bytes", i, row, media[i], mode.nbytes)
				}
			}
		})
	}
}

func TestHelixOnOneHost(t *testing.T) {
	for _, ranks := range []int{1, 3} {
		testHelixModes(t, ranks, func(*Options) {}, "cpu", "windows", "all-to-all")
	}
}

func TestHelixAcrossHosts(t *testing.T) {
	testHelixModes(t, 2, func(o *Options) { o.Transport = "tcp" }, "cpu", "all-to-all")
}

func testHelixOnAGPU(t *testing.T) {
	for _, ranks := range []int{1, 3} {
		for _, graph := range []bool{false, true} {
			testHelixModes(t, ranks, func(o *Options) { o.Device, o.Graph, o.Iterations = "cuda", graph, 2 }, "cuda", "windows", "all-to-all")
		}
	}
}

func TestHelixOnASimulatedGPU(t *testing.T) {
	simulateGPU(t)
	testHelixOnAGPU(t)
}

func TestHelixOnARealGPU(t *testing.T) {
	if _, err := usableGPUs(); err != nil {
		t.Skip(err)
	}
	testHelixOnAGPU(t)
}

// The larger scenarios take too long for a test.
func TestHelixScenarios(t *testing.T) {
	o := quickHelix(t, 2)
	o.Scenarios, o.Medium, o.PageTokens, o.JSON = true, "", 32, false
	var stdout strings.Builder
	status, err := start(t.Context(), o.Options, &stdout, func(s *setup) (benchmark, error) {
		p, err := newHelixPlan(s, o)
		if len(p.problems) != 16 {
			t.Errorf("%d scenarios", len(p.problems))
		}
		p.problems = slices.DeleteFunc(p.problems, func(p decode.Problem) bool { return p.Lengths[0] > 100 })
		return p, err
	})
	if text := stdout.String(); status != launch.StatusOK || strings.Count(text, "  gqa-1x64 ") != 2 || strings.Count(text, "  mla-1x64 ") != 2 {
		t.Errorf("status %d, error %v, output:\n%s", status, err, text)
	}
}

func TestHelixValidationCatchesFaults(t *testing.T) {
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	defer func() { attend = (*helix.Group).Attend }()

	const heads, size = 2, 64 // on each rank
	var first []tutti.BFloat16
	// Each fault strikes rank 1, before or after its call.
	for name, c := range map[string]struct {
		before func(cache helix.Cache)
		after  func(output []tutti.BFloat16, logarithms []float32)
		least  int64
	}{
		"one output":    {after: func(output []tutti.BFloat16, _ []float32) { output[len(output)-1] = 0x3f80 }, least: 1},
		"one logarithm": {after: func(_ []tutti.BFloat16, logarithms []float32) { logarithms[0] += 1e-3 }, least: 1},
		"zeros":         {after: func(output []tutti.BFloat16, _ []float32) { clear(output) }, least: heads * size * 9 / 10},
		"stale": {after: func(output []tutti.BFloat16, _ []float32) {
			if first == nil {
				first = slices.Clone(output)
			}
			copy(output, first)
		}, least: heads * size * 9 / 10},
		"one page in place of another": {before: func(cache helix.Cache) {
			table := tutti.HostSlice[int32](cache.Table)
			table[1] = table[0]
		}, least: heads * size / 2},
	} {
		t.Run(name, func(t *testing.T) {
			attend = func(g *helix.Group, ctx context.Context, dst helix.Result, cache helix.Cache, queries tutti.Buffer) error {
				tokens, _ := g.Held(1)
				if tokens == 0 && c.before != nil {
					c.before(cache)
				}
				err := g.Attend(ctx, dst, cache, queries)
				if tokens == 0 && c.after != nil {
					c.after(tutti.HostSlice[tutti.BFloat16](dst.Output), tutti.HostSlice[float32](dst.LogSumExp))
				}
				return err
			}
			o := quickHelix(t, 2)
			o.Medium, o.Heads, o.KVHeads, o.HeadSize, o.Batch, o.Context, o.PageTokens = "auto", 2*heads, 1, size, 1, 4096, 16
			log.Reset()
			r := runHelix(t, o, launch.StatusFailed)
			if r.Wrong < c.least || (c.least == 1 && r.Wrong > 1) || !strings.Contains(log.String(), "rank=1 cause=") {
				t.Errorf("%d wrong elements, and the log is %q", r.Wrong, log.String())
			}
		})
	}
}
