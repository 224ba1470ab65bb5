package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/unwrap"
)

// quick returns options that make each call as few times as possible.
func quick(collectives, sizes string, ranks int) Options {
	return Options{
		Collectives: collectives, Sizes: sizes, Ranks: ranks, Types: "float", Reductions: "sum",
		Iterations: 1, Checks: 1, Threads: true, Device: "cpu", Transport: "auto", JSON: true,
	}
}

func run(t *testing.T, o Options, wantStatus int) report {
	t.Helper()
	t.Setenv("RANK", "")
	t.Setenv("WORLD_SIZE", "")
	var stdout strings.Builder
	if status, err := Run(t.Context(), o, &stdout); status != wantStatus {
		t.Fatalf("status %d, want %d: %v", status, wantStatus, err)
	}
	var r report
	if err := json.Unmarshal([]byte(stdout.String()), &r); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestEveryCollectiveAndRoot(t *testing.T) {
	// Four collectives have roots, barrier has no sizes, and hypercube needs a power of two.
	for ranks, rows := range map[int]int{1: 12*3 + 1, 3: (7+4*3)*3 + 1, 4: (8+4*4)*3 + 1} {
		o := quick("all", "0,20,70001", ranks)
		o.Root = -1
		r := run(t, o, launch.StatusOK)
		if len(r.Results) != rows || !r.Validated {
			t.Errorf("%d ranks: %d rows, want %d; validated: %v", ranks, len(r.Results), rows, r.Validated)
		}
	}
}

func TestEveryTypeAndReduction(t *testing.T) {
	o := quick("reduce_scatter", "9000", 3)
	o.Types, o.Reductions = "all", "all"
	if r := run(t, o, launch.StatusOK); len(r.Results) != 12*6+6*3 {
		t.Errorf("%d rows", len(r.Results))
	}
}

func TestWindows(t *testing.T) {
	t.Run("host", func(t *testing.T) { testWindows(t, "cpu", "auto") })
	t.Run("hosts", func(t *testing.T) {
		t.Setenv(settings.TransportVariable, "")
		t.Setenv(settings.HostIDVariable, "")
		testWindows(t, "cpu", "tcp")
	})
	t.Run("simulated GPU", func(t *testing.T) {
		simulateGPU(t)
		testWindows(t, "cuda", "auto")
	})
	t.Run("real GPU", func(t *testing.T) {
		if _, err := usableGPUs(); err != nil {
			t.Skip(err)
		}
		testWindows(t, "cuda", "auto")
	})
}

func testWindows(t *testing.T, device, transport string) {
	var lent, calls atomic.Int64
	watched := *collectives[0]
	watched.name = "watched"
	watched.bind = func(ctx context.Context, comm *tutti.Comm, o operands) func() error {
		if calls.Add(1); unwrap.Buffer(o.src).Loan != nil && unwrap.Buffer(o.dst).Loan != nil {
			lent.Add(1)
		}
		return collectives[0].bind(ctx, comm, o)
	}
	defer func(saved []*collective) { collectives = saved }(collectives)
	collectives = append(slices.Clone(collectives), &watched)

	o := quick("all", "9001", 2)
	o.Window, o.Types, o.Device, o.Transport = true, "float,int8", device, transport
	if r := run(t, o, launch.StatusOK); !r.Window || len(r.Results) != 13*2+1 || lent.Load() == 0 || lent.Load() != calls.Load() {
		t.Errorf("window %v, %d rows, %d of %d calls on windows", r.Window, len(r.Results), lent.Load(), calls.Load())
	}
}

func TestValidationCatchesFaults(t *testing.T) {
	const count = stagedPeriods*period + 5
	var log strings.Builder
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))

	// Each fault strikes rank 1, after an all-reduce whose result went to a slice of its own.
	for name, c := range map[string]struct {
		deliver func(dst tutti.Buffer, result, previous []uint32) error
		wrong   int64
	}{
		"none": {func(dst tutti.Buffer, result, _ []uint32) error { return tutti.Copy(dst, tutti.Host(result)) }, 0},
		"one bit": {func(dst tutti.Buffer, result, _ []uint32) error {
			result[count-1] ^= 1
			return tutti.Copy(dst, tutti.Host(result))
		}, 1},
		"unwritten tail": {func(dst tutti.Buffer, result, _ []uint32) error {
			return tutti.Copy(dst.Slice(0, count-3), tutti.Host(result[:count-3]))
		}, 3},
		"misplaced chunk": {func(dst tutti.Buffer, result, _ []uint32) error {
			copy(result[4096:8192], result)
			return tutti.Copy(dst, tutti.Host(result))
		}, 4096},
		"stale result": {func(dst tutti.Buffer, _, previous []uint32) error { return tutti.Copy(dst, tutti.Host(previous)) }, count},
	} {
		t.Run(name, func(t *testing.T) {
			faulty := *collectives[0]
			faulty.name = "faulty"
			faulty.bind = func(ctx context.Context, comm *tutti.Comm, o operands) func() error {
				if comm.Rank() != 1 {
					return collectives[0].bind(ctx, comm, o)
				}
				result, previous := make([]uint32, count), make([]uint32, count)
				return func() error {
					result, previous = previous, result
					if err := comm.AllReduce(ctx, tutti.Host(result), o.src, o.reduction); err != nil {
						return err
					}
					return c.deliver(o.dst, result, previous)
				}
			}
			defer func(saved []*collective) { collectives = saved }(collectives)
			collectives = append(slices.Clone(collectives), &faulty)

			o := quick("faulty", fmt.Sprint(4*count), 2)
			o.Types, o.Warmups = "uint32", 1
			log.Reset()
			status := launch.StatusFailed
			if c.wrong == 0 {
				status = launch.StatusOK
			}
			row := run(t, o, status).Results[0]
			for _, f := range []*figures{row.OutOfPlace, row.InPlace} {
				if *f.Wrong != c.wrong {
					t.Errorf("%d wrong elements, want %d", *f.Wrong, c.wrong)
				}
			}
			if logged := strings.Contains(log.String(), "rank=1 element="); logged != (c.wrong > 0) {
				t.Errorf("the log is %q", log.String())
			}
		})
	}
}

func TestBandwidths(t *testing.T) {
	want := map[string]float64{"all_reduce": 1.5, "all_gather": 0.75, "broadcast": 1, "hypercube": 1}
	for _, row := range run(t, quick("all_reduce,all_gather,broadcast,hypercube", "4K", 4), launch.StatusOK).Results {
		f, moved := row.OutOfPlace, 4096.0
		if row.Collective == "hypercube" {
			moved = 3072
		}
		if got := fmt.Sprintf("%.4f %.4f", f.Algorithm*f.Micros*1e3, f.Bus/f.Algorithm); got != fmt.Sprintf("%.4f %.4f", moved, want[row.Collective]) {
			t.Errorf("%s: bytes and bus factor are %s", row.Collective, got)
		}
	}
}
