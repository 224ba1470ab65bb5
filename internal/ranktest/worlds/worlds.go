// Package worlds runs one test of a feature wherever ranks can be: on the host, on simulated GPUs and
// on the machine's own, as goroutines or processes, and on one host or on several pretended ones.
package worlds

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transcript"
)

// A World is a way to run ranks.
type World struct {
	Name      string
	Processes bool             // real ones, or simulated ones on a fake machine; otherwise goroutines
	Card      bool             // the machine's GPU
	Fake      *cudafake.Config // or simulated GPUs
	SeeAll    bool             // each simulated process sees every GPU, in an order of its own
	Layout    string           // TUTTI_GPU_LAYOUT
	Hosts     []int            // the host of each rank, repeating; nil for one
}

// A Rank is what a test's body gets.
type Rank struct {
	*tutti.Comm
	testing.TB
	Ctx    context.Context
	World  World
	Device *tutti.Device // nil on the host

	index int
}

// Each runs body on size ranks in every world, as subtests.
func Each(t *testing.T, worlds []World, size int, body func(r *Rank)) {
	t.Helper()
	for _, w := range worlds {
		t.Run(fmt.Sprintf("%s-%d", w.Name, size), func(t *testing.T) { w.run(t, size, body) })
	}
}

func (w World) run(t *testing.T, size int, body func(r *Rank)) {
	if _, err := tutti.DeviceCount(); w.Card && err != nil {
		t.Skip("needs a GPU:", err)
	}
	cfg := core.Config{Settings: ranktest.Must(settings.FromEnvironment())(t), Log: new(transcript.Buffer).Logger()}
	cfg.Timeout, cfg.GPULayout = 40*time.Second, cmp.Or(w.Layout, cfg.GPULayout) // a hang becomes a failure that names the ranks
	if w.Processes && w.Fake == nil {
		ranktest.InProcesses(t, size, func(index int) {
			(&Rank{TB: t, World: w, index: index}).live(ranktest.Must(bootstrap.FromEnvironment(cfg.Settings))(t), cfg, body)
		})
		return
	}
	devices := make([]*tutti.Device, size)
	if w.Fake != nil {
		perProcess := size
		if w.Processes {
			perProcess = 1
		}
		cfg.ProcessOf = func(rank int) int { return rank / perProcess }
		machine := ranktest.NewMachine(*w.Fake)
		defer machine.Finish(t)
		for i, seat := range machine.Seats(t, size, perProcess, w.SeeAll || !w.Processes) {
			devices[i] = (*tutti.Device)(seat.Device)
		}
	}
	var ranks sync.WaitGroup
	id := bootstrap.NewID()
	for i, device := range devices {
		ranks.Go(func() {
			(&Rank{TB: t, World: w, Device: device, index: i}).live(bootstrap.FromID(id, i, size), cfg, body)
		})
	}
	ranks.Wait()
}

func (r *Rank) live(meeting bootstrap.Meeting, cfg core.Config, body func(r *Rank)) {
	if r.Ctx = context.Background(); r.World.Card {
		r.Device = ranktest.Must(tutti.OpenDevice(r.index % ranktest.Must(tutti.DeviceCount())(r)))(r)
	}
	if r.World.Hosts != nil {
		cfg.HostID = fmt.Sprint(r.HostOf(r.index))
	}
	r.Comm = core.Wrap(ranktest.Must(core.Join(r.Ctx, meeting, cfg))(r)).(*tutti.Comm)
	defer r.Abort()
	body(r)
	r.OK(r.Close())
}

// Index is the rank's number, also before it has joined.
func (r *Rank) Index() int { return r.index }

// HostOf returns the number of a rank's host.
func (r *Rank) HostOf(rank int) int {
	if r.World.Hosts == nil {
		return 0
	}
	return r.World.Hosts[rank%len(r.World.Hosts)]
}

// OK stops the rank at an error.
func (r *Rank) OK(err error) {
	r.Helper()
	ranktest.Must(0, err)(r)
}

// Stream returns a new stream, or nil on the host.
func (r *Rank) Stream() *tutti.Stream {
	if r.Device == nil {
		return nil
	}
	return ranktest.Must(r.Device.NewStream())(r)
}

// Place returns a copy of a host buffer in the memory of the rank's world.
func (r *Rank) Place(src tutti.Buffer) tutti.Buffer {
	r.Helper()
	var dst tutti.Buffer
	if r.Device == nil {
		dst = ranktest.Must(tutti.HostBytes(make([]byte, src.Len()*src.Type().Size()), src.Type()))(r)
	} else {
		dst = ranktest.Must(r.Device.Alloc(src.Type(), src.Len()))(r)
	}
	r.OK(tutti.Copy(dst, src))
	return dst
}

// Bytes returns a copy of a buffer's memory.
func (r *Rank) Bytes(b tutti.Buffer) []byte {
	r.Helper()
	memory := make([]byte, b.Len()*b.Type().Size())
	r.OK(tutti.Copy(ranktest.Must(tutti.HostBytes(memory, b.Type()))(r), b))
	return memory
}

// Contents returns a copy of a buffer's elements.
func Contents[T tutti.Element](r *Rank, b tutti.Buffer) []T {
	r.Helper()
	values := make([]T, b.Len())
	r.OK(tutti.Copy(tutti.Host(values), b))
	return values
}
