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
	engines sync.WaitGroup
	latest  atomic.Pointer[cudafake.Process]
}

// NewMachine returns a machine that must be finished.
func NewMachine(cfg cudafake.Config) *Machine { return &Machine{Machine: cudafake.NewMachine(cfg)} }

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
