package work

import (
	"sync"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/kernels"
)

// A GPU is a context with the kernels loaded in it. It is safe for concurrent use.
type GPU struct {
	Context cuda.Context
	info    cuda.DeviceInfo
	peers   []bool // by ordinal
	kernels *kernels.Set

	mu      sync.Mutex
	modules map[uint64]cuda.Module
	custom  map[uint64][]cuda.Function
	enabled map[*GPU]bool
}

// NewGPU loads the kernels into a context of driver.
func NewGPU(driver cuda.Driver, context cuda.Context) (*GPU, error) {
	g := &GPU{
		Context: context, info: context.Device(),
		modules: map[uint64]cuda.Module{}, custom: map[uint64][]cuda.Function{}, enabled: map[*GPU]bool{},
	}
	for ordinal := range driver.Devices() {
		g.peers = append(g.peers, ordinal == g.info.Ordinal || driver.CanAccessPeer(g.info.Ordinal, ordinal))
	}
	cur := context.Enter()
	defer cur.Exit()
	return g, cur.Relaxed(func() (err error) {
		g.kernels, err = kernels.Load(cur, g.info)
		return err
	})
}

// Address makes g the Memory of its own process's allocations, whose addresses hold on every GPU
// once peer access is on.
func (g *GPU) Address(from *GPU) (cuda.Ptr, error) {
	if from == g {
		return 0, nil
	}
	from.mu.Lock()
	defer from.mu.Unlock()
	if from.enabled[g] {
		return 0, nil
	}
	cur := from.Context.Enter()
	defer cur.Exit()
	err := cur.EnablePeer(g.Context)
	from.enabled[g] = err == nil
	return 0, err
}

// reaches reports whether kernels at p can address b.
func (p Place) reaches(b *Buffer) bool {
	home := b.Post.Place
	if b.Reach == Owner || p == home {
		return b.Reach != Owner
	}
	return !p.Isolated && (p.GPU == home.GPU || (b.Reach == Peers && p.GPU.peers[home.GPU.info.Ordinal]))
}

// address returns where gpu finds b.
func (b *Buffer) address(gpu *GPU) (cuda.Ptr, error) {
	if b.Memory == nil {
		return cuda.Ptr(b.Offset), nil
	}
	base, err := b.Memory.Address(gpu)
	return base + cuda.Ptr(b.Offset), err
}
