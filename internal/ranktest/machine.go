// Package ranktest gives tests the places where ranks run: real processes, and simulated ones with GPUs.
package ranktest

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/engine"
	"github.com/tutti/tutti/internal/gpu/wire"
)

// A Machine is a fake one whose GPU engines are goroutines.
type Machine struct {
	*cudafake.Machine
	gpus    int
	engines sync.WaitGroup
	latest  atomic.Pointer[cudafake.Process]
}

// NewMachine returns a machine that must be finished.
func NewMachine(cfg cudafake.Config) *Machine {
	return &Machine{Machine: cudafake.NewMachine(cfg), gpus: max(cfg.GPUs, 1)}
}

// Start returns a new process that sees the given GPUs, or all, and its runtime.
func (m *Machine) Start(visible ...int) (*cudafake.Process, *gpu.Runtime) {
	process := m.NewProcess(visible...)
	return process, gpu.NewRuntime(process, m.startEngine)
}

func (m *Machine) startEngine(listener wire.Socket) error {
	process := m.NewProcess()
	m.latest.Store(process)
	host := engine.Host{Load: func() (cuda.Driver, error) { return process, nil }, Yield: runtime.Gosched, PIDFD: -1}
	m.engines.Add(1)
	time.AfterFunc(0, func() { // a child of the rank's goroutine would count as one that may make its calls
		defer m.engines.Done()
		_ = engine.Serve(listener, host)
	})
	return nil
}

// A Seat is where a rank runs.
type Seat struct {
	Process *cudafake.Process
	Device  *gpu.Device
}

// Seats starts processes for a job, and deals the machine's GPUs to its ranks. Each process numbers
// them its own way, as under CUDA_VISIBLE_DEVICES, and without seeAll has only the first.
func (m *Machine) Seats(t testing.TB, ranks, perProcess int, seeAll bool) []Seat {
	seats := make([]Seat, ranks)
	for first := 0; first < ranks; first += perProcess {
		visible := make([]int, m.gpus)
		for ordinal := range visible {
			visible[ordinal] = (first + ordinal) % m.gpus
		}
		if !seeAll {
			visible = visible[:1]
		}
		process, runtime := m.Start(visible...)
		for i := range min(perProcess, ranks-first) {
			seats[first+i] = Seat{process, Must(runtime.Device(i % runtime.Count()))(t)}
		}
	}
	return seats
}

// Engine returns the process of the engine that started last.
func (m *Machine) Engine() *cudafake.Process { return m.latest.Load() }

// Finish waits for the engines to lose their clients, and fails the test for any misuse of a GPU.
func (m *Machine) Finish(t testing.TB) {
	t.Helper()
	m.engines.Wait()
	for _, violation := range m.Violations() {
		t.Error(violation)
	}
	m.Close()
}
