package bench

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/launch"
	"github.com/tutti/tutti/internal/ranktest"
)

// simulateGPU gives the test a fake GPU, and returns a count of the launches of smallKernel.
func simulateGPU(t *testing.T) *atomic.Int64 {
	var ticks atomic.Int64
	machine := ranktest.NewMachine(cudafake.Config{
		Kernel: func(name string, params []uint64, memory func(cuda.Ptr, uint64, bool) []byte) bool {
			if name != "tick" {
				return emulateHelix(name, params, memory) || kernels.Emulate(name, params, memory)
			}
			memory(cuda.Ptr(params[0]), 4, true)
			ticks.Add(1)
			return true
		},
	})
	process, runtime := machine.Start()
	realDriver, realDevice, realBytes := loadDriver, openDevice, copyBytes
	loadDriver = func() (cuda.Driver, error) { return process, nil }
	openDevice = func(ordinal int) (*tutti.Device, error) {
		device, err := runtime.Device(ordinal)
		return (*tutti.Device)(device), err
	}
	copyBytes = 64 << 10
	t.Cleanup(func() {
		loadDriver, openDevice, copyBytes = realDriver, realDevice, realBytes
		machine.Finish(t)
	})
	return &ticks
}

func TestSimulatedGPU(t *testing.T) {
	simulateGPU(t)
	testEveryMode(t)
}

func TestRealGPU(t *testing.T) {
	if _, err := usableGPUs(); err != nil {
		t.Skip(err)
	}
	testEveryMode(t)
}

func testEveryMode(t *testing.T) {
	for _, graph := range []bool{false, true} {
		for _, interleave := range []bool{false, true} {
			t.Run(fmt.Sprintf("graph=%v,interleave=%v", graph, interleave), func(t *testing.T) {
				o := quick("all", "0,20,9001", 4)
				o.Device, o.Graph, o.Interleave, o.Floor = "auto", graph, interleave, true
				r := run(t, o, launch.StatusOK)
				if r.Device != "cuda" || len(r.Results) != 12*3+1 || r.Results[2].Floor <= 0 {
					t.Errorf("device %s, %d rows, floor %v", r.Device, len(r.Results), r.Results[2].Floor)
				}
			})
		}
	}
}

func TestCallsOnAGPU(t *testing.T) {
	ticks := simulateGPU(t)
	o := quick("sendrecv", "8", 2)
	o.Device, o.Interleave, o.Iterations, o.Checks = "cuda", true, 0, 0
	run(t, o, launch.StatusOK)
	// Each rank launches the kernel once to load it, then in 6 batches of 20 calls.
	if got, want := ticks.Load(), int64(2*(1+6*20)); got != want {
		t.Errorf("%d launches, want %d", got, want)
	}
}
