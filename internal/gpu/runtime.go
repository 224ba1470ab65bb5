// Package gpu runs calls on GPU memory, and gives Go programs devices, streams and graphs.
//
// No kernel ever waits for a rank. Once every rank's stream has reached a call, one kernel does the
// work of all. There are two ways to get there:
//
//   - Ranks that are all in one process meet on the host and order that kernel with events (meeting).
//   - Otherwise each posts its call to the job's engine process and holds its stream on a flag
//     (client, attachment, and package engine).
//
// A call that involves other hosts goes the second way, but the engine only moves its data to and from
// pinned memory. A goroutine of the rank drives that and the network (proxy, errand, site, relay).
package gpu

import (
	"fmt"
	"sync"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/engine"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A Runtime is one process's use of a driver.
type Runtime struct {
	driver       cuda.Driver
	startEngine  func(listener wire.Socket) error
	addressSpace uint64

	mu       sync.Mutex
	devices  map[int]*Device
	meetings map[uint64]*meeting // by communicator
}

// NewRuntime returns a runtime that calls startEngine when its job has no engine yet.
func NewRuntime(driver cuda.Driver, startEngine func(listener wire.Socket) error) *Runtime {
	return &Runtime{driver: driver, startEngine: startEngine, addressSpace: shm.NewMark(), devices: map[int]*Device{}, meetings: map[uint64]*meeting{}}
}

var system = sync.OnceValues(func() (*Runtime, error) {
	driver, err := cuda.Load()
	if err != nil {
		return nil, err
	}
	return NewRuntime(driver, engine.Spawn), nil
})

// System returns the runtime of the machine's own driver.
func System() (*Runtime, error) { return system() }

// Count returns the number of visible GPUs.
func (r *Runtime) Count() int { return len(r.driver.Devices()) }

// CurrentDevice returns the GPU that the calling thread has chosen with cudaSetDevice.
func (r *Runtime) CurrentDevice() (*Device, error) {
	ordinal, err := r.driver.CurrentDevice()
	if err != nil {
		return nil, failed("asking for the current GPU", err)
	}
	return r.Device(ordinal)
}

// Device returns a visible GPU, the same value each time.
func (r *Runtime) Device(ordinal int) (*Device, error) {
	if ordinal < 0 || ordinal >= r.Count() {
		return nil, &fault.DeviceError{
			Problem: fmt.Sprintf("there is no GPU %d: this process sees %d", ordinal, r.Count()),
			Remedy:  "choose by LOCAL_RANK, or check CUDA_VISIBLE_DEVICES",
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.devices[ordinal] == nil {
		context, err := r.driver.Primary(ordinal)
		if err != nil {
			return nil, err
		}
		r.devices[ordinal] = newDevice(r, context)
	}
	return r.devices[ordinal], nil
}

// failed wraps an error of the driver. It passes nil through.
func failed(doing string, err error) error {
	if err == nil {
		return nil
	}
	return &fault.DeviceError{Problem: doing + " failed", Err: err}
}

func refused(op, remedy, format string, args ...any) error {
	return &fault.ArgumentError{Op: op, Problem: fmt.Sprintf(format, args...), Remedy: remedy}
}
