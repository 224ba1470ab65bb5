package helix

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/cpu"
	"github.com/tutti/tutti/helix/internal/device"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

const opening = "helix.NewGroup"

// NewGroup makes a group of all ranks of comm, which all call it, and which all get a group or all an error.
// Buffers are on the device or, if that is nil, on the host. If comm is a stream's view, the group is on that stream.
//
// The group makes its calls on comm itself.
func NewGroup(ctx context.Context, comm *tutti.Comm, device *tutti.Device, config Config) (*Group, error) {
	inner, stream := core.Unwrap(comm)
	config = config.withDefaults()
	if err := core.Agree(ctx, inner, opening, termsOf(config, device != nil)); err != nil {
		return nil, err
	}
	geometry, err := config.geometry(inner.Rank(), inner.Size())
	if err != nil {
		return nil, err
	}
	g := &Group{&state{geometry: geometry, comm: inner, medium: config.Medium, device: (*gpu.Device)(device)}, stream}
	if err := g.open(ctx, config.Threads); err != nil {
		_, _ = g.closeWindows(), g.release()
		return nil, err
	}
	return g, nil
}

func termsOf(c Config, onGPU bool) []core.Term {
	return []core.Term{
		core.Place(onGPU), core.Named("Medium", c.Medium),
		core.Number("PageTokens", c.PageTokens), core.Number("Latent", c.Latent), core.Number("HeadSize", c.HeadSize),
		core.Number("Heads", c.Heads), core.Number("KVHeads", c.KVHeads), core.Number("MaxBatch", c.MaxBatch),
		core.Named("Type", c.Type), core.Flag("HeadMajor", c.HeadMajor),
		{Name: "Scale", Value: int64(math.Float32bits(c.Scale)), Text: func(bits int64) any { return math.Float32frombits(uint32(bits)) }},
	}
}

func (g *Group) open(ctx context.Context, threads int) error {
	if hosts := slices.Max(g.comm.HostOf()) + 1; hosts > 1 {
		if err := g.forgoWindows(fmt.Sprintf("the ranks are on %d hosts", hosts)); err != nil {
			return err
		}
	}
	cores, err := g.comm.Gather(ctx, coresID())
	if err != nil {
		return err
	}
	if err := g.comm.Vote(ctx, opening, g.load(cmp.Or(threads, g.share(cores)))); err != nil {
		return err
	}
	if err := g.allocate(ctx, 0); err != nil {
		return err
	}
	if g.onGPU != nil && g.medium != AllToAll && g.geometry.Ranks > 1 {
		if err := g.probe(ctx); err != nil {
			return err
		}
	}
	if g.medium = cmp.Or(g.medium, Windows); g.geometry.Ranks > 1 && (g.medium == AllToAll || g.onHost != nil) {
		err = g.allocate(ctx, 1)
	}
	return err
}

// forgoWindows falls back on the all-to-all, if the configuration allows that.
func (s *state) forgoWindows(reason string) error {
	if s.medium == Windows {
		return refuseConfig("set Medium to Auto or AllToAll", "Medium is Windows, but %s", reason)
	}
	s.medium = AllToAll
	return nil
}

// share divides this rank's cores among the ranks that run on the same ones.
func (s *state) share(cores []int64) int {
	hostOf, own, rivals := s.comm.HostOf(), s.geometry.Rank, 0
	for rank := range cores {
		if hostOf[rank] == hostOf[own] && cores[rank] == cores[own] {
			rivals++
		}
	}
	return max(min(runtime.NumCPU()/rivals, runtime.GOMAXPROCS(0), maxThreads), 1)
}

// load does the part of opening that can fail on one rank alone.
func (g *Group) load(threads int) (err error) {
	c := checker{op: opening, owner: "the group", device: g.device, err: checkRange("Threads", threads, 0, maxThreads)}
	if c.stream(g.stream); c.err != nil {
		return c.err
	}
	if g.device == nil {
		g.onHost, g.inbox = cpu.New(g.geometry, g.comm.Kernels(), threads), make([]call.Buffer, g.geometry.Ranks)
		g.kernels = g.onHost
		return nil
	}
	if g.onGPU, err = device.New(g.device, g.geometry); err != nil {
		return err
	}
	g.kernels, g.watch = g.onGPU, gpu.NewWatch(g.takeFault)
	if g.own, err = g.device.NewStream(); err == nil {
		g.latest, err = g.device.NewMark()
	}
	return err
}

func (s *state) allocate(ctx context.Context, i int) (err error) {
	shape := s.geometry
	s.windows[i], err = s.comm.NewWindow(ctx, s.device, dtype.Float32, shape.Ranks*shape.Message(shape.MaxBatch).Words)
	if err == nil {
		s.windows[i].Linger() // a slower rank may still be merging when this one closes the group
	}
	return err
}

// probe finds out whether GPUs can use Windows.
func (s *state) probe(ctx context.Context) error {
	reaches, err := s.onGPU.CanExchange(ctx, s.comm, s.own, s.outbox(s.geometry.MaxBatch))
	if err != nil {
		return s.comm.Fail(err)
	}
	all, err := s.comm.Gather(ctx, core.Flag("", reaches).Value)
	if err != nil || !slices.Contains(all, 0) {
		return err
	}
	return s.forgoWindows(fmt.Sprintf("the GPUs of the %d ranks lack peer access, or they are too many for one kernel", s.geometry.Ranks))
}
