package nccl

import (
	"cmp"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
)

// A Group is what a thread has asked for since its outermost ncclGroupStart.
type Group struct {
	err       error // the first refusal, which the end returns too
	tasks     []task
	entries   []entry
	mustBlock bool

	// Scratch for launch.
	bridges []bridge
	calls   []*call.Call
	batch   core.Group
}

// An entry is a call on a stream.
type entry struct {
	comm      *comm
	stream    *gpu.Stream
	perThread bool // the stream means another one on other threads
	call      call.Call
	round     int
}

var groups = sync.Pool{New: func() any { return new(Group) }}

// NewGroup returns a group that must be ended.
func NewGroup() *Group { return groups.Get().(*Group) }

func (g *Group) free() {
	clear(g.tasks)
	clear(g.entries)
	g.err, g.tasks, g.entries, g.mustBlock = nil, g.tasks[:0], g.entries[:0], false
	groups.Put(g)
}

// refuse passes on an error, or nil, and remembers it.
func (g *Group) refuse(err error) error {
	if g != nil {
		g.err = cmp.Or(g.err, err)
	}
	return err
}

func (g *Group) do(t task) error {
	if g != nil {
		g.tasks = append(g.tasks, t)
		return nil
	}
	g = NewGroup()
	g.tasks = append(g.tasks, t)
	return g.End()
}

// End is ncclGroupEnd, and frees the group.
func (g *Group) End() error {
	if g.err == nil && g.inBackground() {
		g.start()
		return ErrInProgress
	}
	defer g.free()
	if g.err != nil {
		discard(g.tasks)
		return g.err
	}
	if err := blockOn(g.tasks); err != nil {
		return err
	}
	return g.launch()
}

// inBackground reports whether the group might wait for other ranks and its caller does not want to.
func (g *Group) inBackground() bool {
	waits := slices.ContainsFunc(g.tasks, func(t task) bool { return !t.comm.blocking })
	for i := range g.entries {
		e := &g.entries[i]
		if e.perThread {
			return false
		}
		waits = waits || (!e.comm.blocking && e.comm.core.Load().SharesProcess())
	}
	return waits && !g.mustBlock
}

// start leaves the group to a goroutine, whose progress shows in ncclCommGetAsyncError.
func (g *Group) start() {
	var comms []*comm
	for _, t := range g.tasks {
		comms = append(comms, t.comm, cmp.Or(t.child, t.comm))
	}
	for i := range g.entries {
		comms = append(comms, g.entries[i].comm)
	}
	for _, c := range comms {
		c.busy.Add(1)
	}
	go func() {
		defer g.free()
		for i, err := range runTasks(g.tasks) {
			g.tasks[i].comm.fail(err)
			g.tasks[i].child.fail(err)
		}
		err := g.launch()
		for i := range g.entries {
			g.entries[i].comm.fail(err)
		}
		for _, c := range comms {
			c.busy.Add(-1)
		}
	}()
}

// Estimate is ncclGroupSimulateEnd, and frees the group. It gives the microseconds that the calls
// would take with all their ranks on this GPU.
func (g *Group) Estimate() (float64, error) {
	// Measured on an H100: the wait for each rank's stream, and the share of the peak that a copy gets.
	const microsPerLaunch, microsPerRank, efficiency = 14, 7, 0.85
	defer g.free()
	discard(g.tasks)
	var latency, transfer float64
	for i := range g.entries {
		e := &g.entries[i]
		size := e.comm.core.Load().Size()
		latency = max(latency, float64(microsPerLaunch+microsPerRank*size))
		transfer += 1e6 * traffic(&e.call, size) / (efficiency * e.comm.device.Info().Bandwidth)
	}
	return latency + transfer, g.err
}

// traffic returns the bytes that all ranks read and write, if each makes a call like k.
func traffic(k *call.Call, size int) float64 {
	n, dst, src := float64(size), float64(k.Dst.Bytes()), float64(k.Src.Bytes())
	switch k.Kind {
	case call.Reduce:
		return (n + 1) * src
	case call.Broadcast:
		return (n + 1) * dst
	case call.Gather:
		return 2 * n * src
	case call.Scatter:
		return 2 * n * dst
	}
	return n * (dst + src)
}
