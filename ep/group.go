package ep

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep/internal/cpu"
	"github.com/tutti/tutti/ep/internal/device"
	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
)

// A mover runs steps in one kind of memory.
type mover interface {
	// Connect comes before the first step, and again whenever ranks are masked.
	Connect(comm *core.Comm, t *routing.Topology) error
	TableWords() int
	// Run makes a step: to its end on the host, and on a GPU until it is queued.
	Run(ctx context.Context, stream *gpu.Stream, step *routing.Step) error
	// TakeFault returns the first fault that steps have met since it was last called.
	TakeFault() (routing.Fault, error)
	Load(into []int64) error
	Close() error
}

// A Group is one rank's end of the ranks that share a set of experts.
//
// It and its handles belong to one goroutine at a time, and all ranks must make their calls in the same
// order. Calls on different streams must be ordered by those streams. A group has a communicator of its
// own, so its calls neither wait for nor fail those of the one that it was made from.
type Group struct {
	geometry *routing.Geometry
	rank     int
	global   []int // by rank
	islandOf []int
	comm     *core.Comm
	mover    mover

	device *tutti.Device // nil on the host, like the next three
	stream *gpu.Stream   // for new handles, if it is not nil
	own    *gpu.Stream   // for calls that have none, and staged ones
	watch  *gpu.Watch

	step     routing.Step   // the one being checked or made
	header   routing.Header // of the last call that was waited for
	routings uint32
	tables   map[*table]bool // of the open handles
	closed   bool
	staging  staging
	masking  *masking // nil if it is off
	faults   faults
}

// NewGroup makes a group of all ranks of comm, which all call it. Buffers are on the device or, if
// that is nil, on the host. If comm is a stream's view, the group's handles are on that stream.
func NewGroup(ctx context.Context, comm *tutti.Comm, device *tutti.Device, config Config) (*Group, error) {
	parent, stream := core.Unwrap(comm)
	if err := core.Agree(ctx, parent, "ep.NewGroup", termsOf(config, device != nil)); err != nil {
		return nil, err
	}
	geometry, err := config.geometry(parent.Size())
	if err != nil {
		return nil, err
	}
	g := &Group{
		geometry: geometry, rank: parent.Rank(), global: parent.GlobalRanks(), islandOf: parent.HostOf(),
		device: device, stream: stream, tables: map[*table]bool{},
	}
	if config.Masking {
		g.masking = newMasking(geometry)
	}
	if err := g.open(ctx, parent); err != nil {
		if g.comm != nil {
			g.comm.Abort()
		}
		_ = g.release()
		return nil, err
	}
	return g, nil
}

func (g *Group) open(ctx context.Context, parent *core.Comm) (err error) {
	if g.device == nil {
		err = g.openOnHost(ctx, parent)
	} else {
		err = g.openOnGPU(ctx, parent)
	}
	if err == nil {
		err = g.connect()
	}
	if err != nil {
		return err
	}
	return g.comm.Do(ctx, nil, &call.Call{Kind: call.Barrier}) // so that all ranks have a group, or none
}

func (g *Group) openOnHost(ctx context.Context, parent *core.Comm) (err error) {
	g.geometry.Islands = slices.Max(g.islandOf) + 1
	g.geometry.Chunk = cpu.Chunk(g.geometry, g.islandOf)
	g.mover = cpu.New(g.geometry, g.islandOf)
	g.comm, err = parent.Duplicate(ctx, cpu.SharedBytes(g.geometry))
	return err
}

func (g *Group) openOnGPU(ctx context.Context, parent *core.Comm) (err error) {
	d := (*gpu.Device)(g.device)
	if g.comm, err = parent.Duplicate(ctx, 0); err != nil {
		return err
	}
	if g.own, err = d.NewStream(); err != nil {
		return err
	}
	if g.islandOf, err = device.FindIslands(ctx, g.comm, g.own); err != nil {
		return err
	}
	g.geometry.Islands = slices.Max(g.islandOf) + 1
	g.geometry.Chunk = device.Chunk(g.geometry, g.islandOf)
	g.mover = device.New(d, g.geometry, g.masking != nil)
	g.watch = gpu.NewWatch(g.takeFault)
	return nil
}

// connect has the mover use the ranks that the communicator now has.
func (g *Group) connect() error {
	var members []int
	for _, global := range g.comm.GlobalRanks() {
		members = append(members, slices.Index(g.global, global))
	}
	topology := routing.NewTopology(g.rank, g.islandOf, members)
	if g.masking != nil {
		g.masking.topology = topology
	}
	return g.mover.Connect(g.comm, topology)
}

// Err returns the failure that has ended the group or else, once, the first [ExpertError] or
// [CapacityError] that calls on streams have met. It reads that from the GPU, so it waits for
// a held stream only where they share a hardware queue.
//
// [tutti.Stream.Sync] returns both too; Err is for programs that wait for their streams in other ways.
func (g *Group) Err() error {
	g.staging.drain()
	if err := g.unlessMasked(g.comm.Err()); err != nil {
		return err
	}
	return g.takeFault()
}

// Load returns how many tokens all ranks together have routed to each expert, in the calls that have
// run so far. It is the same on all ranks, and needs no word with them.
func (g *Group) Load() ([]int64, error) {
	if g.staging.drain(); g.closed {
		return nil, tutti.ErrClosed
	}
	load := make([]int64, g.geometry.Experts)
	if err := g.mover.Load(load); err != nil {
		return nil, err
	}
	if g.masking != nil {
		g.masking.discount(load)
	}
	return load, nil
}

// Close waits for the group's calls, and frees it and its handles. It returns a failure or a fault
// that nothing has returned yet. Graphs with its calls must not be launched again.
func (g *Group) Close() error {
	if g.closed {
		return nil
	}
	g.staging.drain()
	err := g.unlessMasked(g.comm.Close())
	for t := range g.tables { // on a GPU this waits for the kernels, which may yet find a fault
		err = cmp.Or(err, g.drop(t))
	}
	return cmp.Or(err, g.takeFault(), g.release())
}

func (g *Group) release() (err error) {
	g.faults.mu.Lock()
	g.closed = true
	g.faults.mu.Unlock()
	if g.mover != nil {
		err = errors.Join(err, g.mover.Close())
	}
	if g.watch != nil {
		g.watch.End()
	}
	if g.own != nil {
		err = errors.Join(err, g.own.Close())
	}
	return errors.Join(err, g.staging.close())
}
