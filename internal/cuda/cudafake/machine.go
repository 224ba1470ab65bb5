// Package cudafake implements package cuda's interfaces with no GPU. One test can hold a whole
// machine of processes, and the model keeps the properties that make protocols hang or go wrong:
//
//   - All streams of a context feed one hardware queue, so a wait at its head holds up every one.
//   - Freeing, unmapping and loading code wait for that queue, and lock other threads out of it.
//   - Freed addresses are reused at once, and memory stays in use until its last importer closes it.
//   - New memory is not zeroed, and touching what a context cannot reach is a fault that ruins it.
//
// It does not model time, the depth of a queue, or which context is current on which thread.
package cudafake

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/cuda"
)

// Config describes a Machine.
type Config struct {
	GPUs        int    // default 1
	PeerAccess  bool   // whether GPUs can map each other's memory
	MemoryBytes uint64 // of each GPU; default 1 GiB

	// Kernel runs a launched kernel, and reports whether it knows the name. It reaches GPU and
	// registered memory through memory, which it must call on its own goroutine: a bad access
	// ends the kernel there, by a panic that the queue recovers. Several may run at once.
	Kernel func(name string, params []uint64, memory func(p cuda.Ptr, nbytes uint64, write bool) []byte) (known bool)

	// Shuffle, if not 0, gives each stream and each branch of a graph its own queue, which pauses
	// at random. That exposes the missing ordering which a single queue hides. The seed fixes the
	// pauses, but not how the scheduler interleaves the queues.
	Shuffle uint64
}

// A Machine is a set of GPUs and the processes that use them.
type Machine struct {
	cfg     Config
	workers sync.WaitGroup // the goroutines of all queues

	// mu guards all that follows and everything reached from it. Only kernels run without it.
	mu         sync.Mutex
	closed     bool
	processes  []*Process
	used       []uint64 // bytes, by GPU
	violations []string
	lastHandle uint64            // handles are unique across processes, so a strayed one is refused
	exported   map[uint64]*block // live Legacy memory, by the serial in its IPC handle
	byInode    map[uint64]*block // Shareable pieces; a descriptor may outlive every mapping
	kernels    int               // running now
	retired    [][]byte          // host mappings to undo when no kernel can be using them
	spare      *op               // finished operations, for reuse
	seeds      *rand.Rand
}

// NewMachine returns a machine with no processes. The caller must Close it.
func NewMachine(cfg Config) *Machine {
	cfg.GPUs = max(cfg.GPUs, 1)
	if cfg.MemoryBytes == 0 {
		cfg.MemoryBytes = 1 << 30
	}
	return &Machine{
		cfg:        cfg,
		used:       make([]uint64, cfg.GPUs),
		lastHandle: 0x1000,
		exported:   map[uint64]*block{},
		byInode:    map[uint64]*block{},
		seeds:      rand.New(rand.NewPCG(cfg.Shuffle, 0)),
	}
}

// Violations lists what the machine's users did that a real GPU would not survive.
func (m *Machine) Violations() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.violations)
}

// Used returns how many bytes of a GPU's memory some process has allocated or mapped.
// Here, as in NewProcess, GPUs are numbered as on the machine and not by a process's ordinals.
func (m *Machine) Used(gpu int) uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used[gpu]
}

// Close kills every process, which ends every wait, and waits for the kernels that are running.
// Repeating it is harmless.
func (m *Machine) Close() {
	m.mu.Lock()
	m.closed = true
	for _, p := range m.processes {
		p.kill()
	}
	m.mu.Unlock()
	m.workers.Wait()
}

func (m *Machine) newHandle() uint64 {
	m.lastHandle++
	return m.lastHandle
}

func (m *Machine) describe(gpu, ordinal int) cuda.DeviceInfo {
	return cuda.DeviceInfo{
		Ordinal:    ordinal,
		UUID:       cuda.UUID{'c', 'u', 'd', 'a', 'f', 'a', 'k', 'e', 14: byte(gpu >> 8), 15: byte(gpu)},
		Name:       "Simulated GPU",
		PCI:        fmt.Sprintf("%04x:ca:00.0", gpu), // only the domain differs, as on some real machines
		Major:      9,
		Processors: 4,
		Bandwidth:  1e12,
		Memory:     m.cfg.MemoryBytes,
	}
}

// retire undoes a host mapping as soon as no kernel is running. A kernel may still be using
// memory that another context has freed, and that must not crash the test.
func (m *Machine) retire(data []byte) {
	m.retired = append(m.retired, data)
	m.unmapRetired()
}

func (m *Machine) unmapRetired() {
	if m.kernels > 0 {
		return
	}
	for _, data := range m.retired {
		unmapHost(data)
	}
	m.retired = m.retired[:0]
}
