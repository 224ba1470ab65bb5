package cudafake

import (
	"fmt"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/cuda"
)

// A Process is a cuda.Driver with an address space and handles of its own.
type Process struct {
	m       *Machine
	index   int
	visible []int // the machine's GPUs, by ordinal

	// changed is broadcast when an operation ends, or a context is unlocked or fails.
	changed   sync.Cond
	killed    bool
	launches  int // calls of Config.Kernel under way
	primaries map[int]*context
	contexts  []*context
	streams   map[cuda.Stream]*stream
	events    map[cuda.Event]*event
	graphs    map[cuda.GraphExec]*graph
	space     space
}

var _ cuda.Driver = (*Process)(nil)

// NewProcess returns a process that sees the given GPUs in the given order, or by default all.
// As with CUDA_VISIBLE_DEVICES, the list ends at the first that is missing or repeated: -1 hides all.
func (m *Machine) NewProcess(visible ...int) *Process {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := &Process{
		m:         m,
		index:     len(m.processes),
		killed:    m.closed,
		primaries: map[int]*context{},
		streams:   map[cuda.Stream]*stream{},
		events:    map[cuda.Event]*event{},
		graphs:    map[cuda.GraphExec]*graph{},
		space:     newSpace(len(m.processes)),
	}
	p.changed.L = &m.mu
	if len(visible) == 0 {
		for gpu := range m.cfg.GPUs {
			p.visible = append(p.visible, gpu)
		}
	}
	for _, gpu := range visible {
		if gpu < 0 || gpu >= m.cfg.GPUs || slices.Contains(p.visible, gpu) {
			break
		}
		p.visible = append(p.visible, gpu)
	}
	m.processes = append(m.processes, p)
	return p
}

// Version returns that of CUDA 12.4.
func (p *Process) Version() int { return 12040 }

// Devices lists the visible GPUs.
func (p *Process) Devices() []cuda.DeviceInfo {
	devices := make([]cuda.DeviceInfo, len(p.visible))
	for ordinal, gpu := range p.visible {
		devices[ordinal] = p.m.describe(gpu, ordinal)
	}
	return devices
}

// CanAccessPeer is true of two different visible GPUs on a machine with peer access.
func (p *Process) CanAccessPeer(ordinal, peer int) bool {
	return p.m.cfg.PeerAccess && ordinal != peer && p.sees(ordinal) && p.sees(peer)
}

// CurrentDevice returns 0, since no thread chooses a GPU here.
func (p *Process) CurrentDevice() (int, error) { return 0, nil }

// Primary returns the same context at every call with one ordinal.
func (p *Process) Primary(ordinal int) (cuda.Context, error) {
	p.m.mu.Lock()
	defer p.m.mu.Unlock()
	if err := p.checkOrdinal(ordinal); err != nil {
		return nil, err
	}
	return p.primary(ordinal), nil
}

// NewContext returns a context with a queue and a lock of its own.
func (p *Process) NewContext(ordinal int) (cuda.Context, error) {
	p.m.mu.Lock()
	defer p.m.mu.Unlock()
	if err := p.checkOrdinal(ordinal); err != nil {
		return nil, err
	}
	return p.newContext(ordinal), nil
}

// Enqueue queues f as a kernel on s, where it may be captured. Stream 0 is that of the primary
// context of ordinal 0. The rules of Config.Kernel apply to memory. A context that has failed
// ignores the call; any other refusal is a violation.
func (p *Process) Enqueue(s cuda.Stream, f func(memory func(p cuda.Ptr, nbytes uint64) []byte)) {
	p.m.mu.Lock()
	defer p.m.mu.Unlock()
	if p.killed {
		return
	}
	target := p.streams[s]
	if s == 0 && p.sees(0) {
		target = p.primary(0).defaultStream
	}
	if target == nil {
		p.violate("Enqueue on unknown stream %#x", s)
		return
	}
	c := target.ctx
	if c.awaitUnlocked() != nil {
		return
	}
	if err := target.submit(work{kind: testKernel, body: f}); err != nil {
		p.violate("Enqueue: %v", err)
	}
}

// Kill ends the process as SIGKILL would: its queued work is dropped, its calls fail, blocked ones
// included, and its memory is released unless another process has it mapped. Kill waits for launched
// kernels that are running, but not for a function given to Enqueue, which a test may be holding up.
func (p *Process) Kill() {
	p.m.mu.Lock()
	defer p.m.mu.Unlock()
	p.kill()
	for p.launches > 0 {
		p.changed.Wait()
	}
}

func (p *Process) kill() {
	p.killed = true
	for _, c := range p.contexts {
		c.err = errKilled
	}
	p.unmapIf(func(*mapping) bool { return true })
	p.space.host = nil
	p.changed.Broadcast()
}

func (p *Process) sees(ordinal int) bool { return ordinal >= 0 && ordinal < len(p.visible) }

func (p *Process) checkOrdinal(ordinal int) error {
	if p.killed {
		return errKilled
	}
	if !p.sees(ordinal) {
		return refuse(invalidDevice, "there is no ordinal %d among %d visible GPUs", ordinal, len(p.visible))
	}
	return nil
}

func (p *Process) primary(ordinal int) *context {
	if p.primaries[ordinal] == nil {
		p.primaries[ordinal] = p.newContext(ordinal)
	}
	return p.primaries[ordinal]
}

func (p *Process) violate(format string, args ...any) {
	p.m.violations = append(p.m.violations, fmt.Sprintf("process %d: ", p.index)+fmt.Sprintf(format, args...))
}
