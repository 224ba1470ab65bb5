// Package device moves blocks with a GPU, and shares its memory with other processes.
//
// All work goes to streams of its own in the GPU's primary context. It may come while another
// library captures a graph, so calls that a capture forbids are made in relaxed mode.
package device

import (
	_ "embed"
	"errors"
	"sync"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

//go:generate go run ../../../internal/gpu/kernels/gen src/p2p.cu p2p.ptx

//go:embed p2p.ptx
var ptx string

const (
	fewKernel = iota
	manyKernel
	pickedKernel
)

var kernelNames = [...]string{"tutti_p2p_few", "tutti_p2p_many", "tutti_p2p_picked"}

// A GPU is a device with the kernels loaded. It is safe for concurrent use, and lasts as long as the process.
type GPU struct {
	*gpu.Device
	functions [len(kernelNames)]cuda.Function

	mu   sync.Mutex
	idle []*Lane // freeing them would wait for all work on the GPU
}

var (
	opening sync.Mutex
	opened  = map[*gpu.Device]*GPU{}
)

// Open loads the kernels, once for each device.
func Open(d *gpu.Device) (*GPU, error) {
	opening.Lock()
	defer opening.Unlock()
	if opened[d] != nil {
		return opened[d], nil
	}
	g := &GPU{Device: d}
	err := g.do("loading the transfer kernels", func(cur cuda.Current) error {
		module, err := cur.LoadModule(ptx)
		for i := 0; err == nil && i < len(kernelNames); i++ {
			g.functions[i], err = cur.Function(module, kernelNames[i])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	opened[d] = g
	return g, nil
}

func (g *GPU) do(doing string, f func(cuda.Current) error) error { return within(g.Device, doing, f) }

func within(d *gpu.Device, doing string, f func(cuda.Current) error) error {
	cur := d.Context().Enter()
	defer cur.Exit()
	return failed(doing, cur.Relaxed(func() error { return f(cur) }))
}

func failed(doing string, err error) error {
	if err == nil {
		return nil
	}
	return &fault.DeviceError{Problem: doing + " failed", Err: err}
}

// A Milestone is the work that a stream had at some moment.
type Milestone struct {
	device *gpu.Device
	event  cuda.Event
}

// NewMilestone returns one that must be closed.
func NewMilestone(s *gpu.Stream) (*Milestone, error) {
	switch capturing, err := s.Capturing(); {
	case err != nil:
		return nil, err
	case capturing:
		return nil, &fault.ArgumentError{Op: "p2p.After", Problem: "a transfer cannot be captured in a graph", Remedy: "start it after the graph's launch"}
	}
	m := &Milestone{device: s.Device()}
	return m, within(m.device, "marking a stream", func(cur cuda.Current) (err error) {
		if m.event, err = cur.NewEvent(); err != nil {
			return err
		}
		if err = cur.Record(m.event, s.Handle()); err != nil {
			err = errors.Join(err, cur.DestroyEvent(m.event))
		}
		return err
	})
}

// Wait returns when that work is over, or check gives an error.
func (m *Milestone) Wait(check func() error) error {
	for p := newPatience(); ; p.pause() {
		var done bool
		if err := within(m.device, "waiting for a stream", func(cur cuda.Current) (err error) {
			done, err = cur.EventDone(m.event)
			return err
		}); done || err != nil {
			return err
		}
		if err := check(); err != nil {
			return err
		}
	}
}

// Close frees the milestone.
func (m *Milestone) Close() {
	_ = within(m.device, "", func(cur cuda.Current) error { return cur.DestroyEvent(m.event) })
}
