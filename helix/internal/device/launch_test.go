package device

import (
	"math"
	"regexp"
	"strings"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/ranktest"
)

func TestEachKernelMakesAWholeModule(t *testing.T) {
	entries := regexp.MustCompile(`\.entry (\w+)\(`).FindAllStringSubmatch(helixPTX+tensorPTX+hopperPTX, -1)
	equal(t, "the number of kernels", len(entries), 20)
	symbol := regexp.MustCompile(`\b_Z\w+`)
	for _, entry := range entries {
		module := moduleOf(entry[1])
		if strings.Count(module, ".entry ") != 1 || !strings.Contains(module, ".version 8.0") || strings.Contains(module, ".func") {
			t.Errorf("the module of %s is not that kernel alone", entry[1])
		}
		for _, name := range symbol.FindAllString(module, -1) {
			if !regexp.MustCompile(`\.shared [^;]*` + name).MatchString(module) {
				t.Errorf("the module of %s does not declare %s", entry[1], name)
			}
		}
	}
}

func TestSchedulesSuitTheGPU(t *testing.T) {
	h100, t4 := cuda.DeviceInfo{Major: 9, Processors: 132}, cuda.DeviceInfo{Major: 7, Minor: 5, Processors: 40}
	gqa, mla := geometry(dtype.BFloat16, 1, 32, 8, 128, 32), geometry(dtype.BFloat16, 1, 16, 1, 576, 64)
	for _, g := range []shard.Geometry{gqa, mla} {
		s := newSchedule(&g, h100, defaultTuning)
		equal(t, describe(g)+": blocks and threads", [2]int{s.blocks, s.threads}, [2]int{2 * 132, 128})
		equal(t, "whether a T4 can compile its kernel", strings.Contains(moduleOf(newSchedule(&g, t4, defaultTuning).kernel), ".target sm_75"), true)
	}
}

// PTX for 9.0a loads on no other GPU, not even a later one.
func TestOnlyHopperGetsTheWideKernel(t *testing.T) {
	g := geometry(dtype.BFloat16, 1, 128, 1, 576, 64)
	for capability, target := range map[[2]int]string{{7, 5}: "75", {8, 9}: "80", {9, 0}: "90a", {10, 0}: "80", {12, 0}: "80"} {
		s := newSchedule(&g, cuda.DeviceInfo{Major: capability[0], Minor: capability[1], Processors: 100}, defaultTuning)
		if !strings.Contains(moduleOf(s.kernel), ".target sm_"+target+"\n") {
			t.Errorf("compute capability %v gets %s, which is not for sm_%s", capability, s.kernel, target)
		}
	}
}

func TestReciprocalDividesExactly(t *testing.T) {
	for _, divisor := range []int{1, 2, 3, 7, 16, 100, 641, 1<<16 + 1, 1<<30 + 1, math.MaxInt32} {
		reciprocal, shift := reciprocalOf(divisor)
		top := math.MaxInt32 / divisor * divisor
		for _, n := range []int{0, divisor - 1, divisor, top - 1, top, math.MaxInt32} {
			equal(t, "a quotient", n*int(reciprocal)>>shift, n/divisor)
		}
	}
}

func TestLaunchesDoNotAllocate(t *testing.T) {
	machine := ranktest.NewMachine(cudafake.Config{Kernel: func(string, []uint64, func(cuda.Ptr, uint64, bool) []byte) bool { return true }})
	t.Cleanup(func() { machine.Finish(t) })
	_, runtime := machine.Start()
	w := worldOn(t, "idle", runtime)
	r, result := w.deal(newScene(geometry(dtype.BFloat16, 1, 1, 1, 64, 4), 9), nil)[0], w.newResult(dtype.Float32, 1, 64)
	part := &shard.Part{Output: result.Output, Stats: result.LogSumExp, Form: shard.LogSumExp}
	allocations := testing.AllocsPerRun(50, func() {
		must(t, r.Append(w.stream, r.cache, r.queries, r.queries, 1))
		must(t, r.Attend(w.stream, r.messages, r.cache, r.queries))
		must(t, r.Pack(w.stream, r.messages, part, 1))
		must(t, r.Merge(w.stream, result, r.messages, 1))
		must(t, Merge(w.stream, result, part, 1))
		w.sync()
	})
	equal(t, "allocations", allocations, 0)
}

func TestClosedStreamIsRefused(t *testing.T) {
	w := newWorld(t, "twin")
	result, closed := w.newResult(dtype.Float32, 1, 4), w.newStream()
	must(t, closed.Close())
	err := Merge(closed, result, &shard.Part{Output: result.Output, Stats: result.LogSumExp, Form: shard.LogSumExp}, 1)
	if err == nil || !strings.Contains(err.Error(), "closed") {
		t.Errorf("got %v, want an error about a closed stream", err)
	}
}
