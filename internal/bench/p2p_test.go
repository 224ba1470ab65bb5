package bench

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log/slog"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/launch"
)

// quickP2P returns options for every layout and direction, with blocks of odd sizes.
func quickP2P(t *testing.T) P2POptions {
	o := quickEP(t, 2).Options
	o.Sizes = "1,4099"
	return P2POptions{Options: o, Direction: "both", Layouts: "all", Batch: 37, InFlight: 1}
}

func runP2P(t *testing.T, o P2POptions) (r p2pReport) {
	t.Helper()
	var stdout strings.Builder
	if status, err := RunP2P(t.Context(), o, &stdout); status != launch.StatusOK {
		t.Fatalf("%+v: status %d: %v", o, status, err)
	}
	if err := json.Unmarshal([]byte(stdout.String()), &r); err != nil {
		t.Fatal(err)
	}
	if len(r.Results) != 2*3*2 {
		t.Fatalf("%d rows", len(r.Results))
	}
	for _, row := range r.Results {
		want := 100 * float64(2*row.BlockBytes*o.Batch) / (row.Micros * 1e3) / r.CopyRate
		if math.Abs(row.Floor/want-1) > 1e-9 || row.PostMicros <= 0 || (row.Speedup > 0) != o.Memcpy {
			t.Errorf("the row is %+v, with a copy rate of %v", row, r.CopyRate)
		}
	}
	return r
}

func testPairings(t *testing.T, kinds ...string) {
	for i, local := range kinds {
		for j, remote := range kinds {
			o := quickP2P(t)
			o.Device, o.Local, o.Remote, o.InFlight, o.Memcpy = "auto", local, remote, 1+2*((i+j)%2), local == gpuMemory
			if r := runP2P(t, o); r.Initiator.Memory != local || r.Target.Memory != remote || r.Path == "" {
				t.Errorf("the report is %+v", r)
			}
		}
	}
}

func TestP2POnTheHost(t *testing.T) { testPairings(t, hostMemory, sharedMemory) }

func TestP2POnARealGPU(t *testing.T) {
	if _, err := usableGPUs(); err != nil {
		t.Skip(err)
	}
	testPairings(t, gpuMemory, hostMemory, sharedMemory)
}

// misplaced has the initiator move blocks in order, where the target expects them scattered.
type misplaced struct{ *p2pPlan }

func (m misplaced) runRank(ctx context.Context, st *station) (int64, error) {
	p := *m.p2pPlan
	if st.comm.Rank() == initiator {
		p.layouts = []string{contiguous}
	}
	return p.runRank(ctx, st)
}

func TestP2PFailsOnMisplacedBlocks(t *testing.T) {
	o := quickP2P(t)
	o.Layouts, o.Direction = prepared, "write"
	status, err := start(t.Context(), o.Options, io.Discard, func(s *setup) (benchmark, error) {
		p, err := newP2PPlan(s, o)
		return misplaced{p}, err
	})
	if status != launch.StatusFailed || !strings.Contains(err.Error(), "were wrong") {
		t.Errorf("status %d: %v", status, err)
	}
}

func TestP2PCountsEveryWrongByte(t *testing.T) {
	c := newP2PCase(vectored, 4099, 300)
	memory := make([]byte, c.nbytes())
	p := pool{host{}, tutti.Host(memory)}
	expect := func(want int) {
		t.Helper()
		if wrong, err := p.compare(t.Context(), len(memory), c.result(0), slog.New(slog.DiscardHandler)); err != nil || wrong != int64(want) {
			t.Errorf("%d wrong bytes, want %d: %v", wrong, want, err)
		}
	}
	c.result(^uint64(0))(memory, 0)
	expect(len(memory))
	c.result(0)(memory, 0)
	expect(0)
	memory[0]++
	memory[len(memory)-1]++
	expect(2)
}

func TestP2PDataIsDistinctAndScattered(t *testing.T) {
	c := newP2PCase(prepared, 8, 10000)
	memory, seen := make([]byte, c.nbytes()), map[uint64]bool{}
	for c.seed = range uint64(2) {
		c.source(0)(memory, 0)
		for word := range slices.Chunk(memory, 8) {
			seen[binary.LittleEndian.Uint64(word)] = true
		}
	}
	local, remote := c.order[initiator], c.order[target]
	if len(seen) != 2*len(local) || slices.IsSorted(local) || slices.IsSorted(remote) || slices.Equal(local, remote) {
		t.Errorf("%d distinct words, in blocks %v... and %v...", len(seen), local[:4], remote[:4])
	}
}
