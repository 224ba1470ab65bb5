package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
)

// Tests replace these to use a simulated GPU.
var (
	loadDriver = cuda.Load
	openDevice = tutti.OpenDevice
	copyBytes  = 256 << 20 // too large for any cache
)

// A gpu is a GPU and one stream on it.
type gpu struct {
	device    *tutti.Device
	stream    *tutti.Stream
	allocated []tutti.Buffer
	graph     bool         // capture each batch and replay it
	between   func() error // if not nil, queues work before each call
}

func openGPU(ctx context.Context, ordinal int, o *Options) (g *gpu, err error) {
	g = &gpu{graph: o.Graph}
	if g.device, err = openDevice(ordinal); err != nil {
		return nil, err
	}
	if g.stream, err = g.device.NewStream(); err != nil {
		return nil, err
	}
	if o.Interleave {
		if g.between, err = g.loadSmallKernel(); err != nil {
			return nil, err
		}
		// A first launch may load code and wait for the whole device, so it must not be among calls.
		err = g.thenSync(ctx, g.between)()
	}
	return g, err
}

func (g *gpu) name() string                       { return fmt.Sprintf("GPU %d, %s", g.device.Ordinal(), g.device.Name()) }
func (g *gpu) handle() *tutti.Device              { return g.device }
func (g *gpu) order(comm *tutti.Comm) *tutti.Comm { return comm.On(g.stream) }
func (g *gpu) copy(dst, src tutti.Buffer) error   { return g.stream.Copy(dst, src) }
func (g *gpu) sync(ctx context.Context) error     { return g.stream.Sync(ctx) }

func (g *gpu) allocateBytes(nbytes int) (tutti.Buffer, error) {
	b, err := g.device.Alloc(tutti.TypeUint8, nbytes)
	if err == nil {
		g.allocated = append(g.allocated, b)
	}
	return b, err
}

func (g *gpu) allocate(nbytes int) (memory, error) {
	b, err := g.allocateBytes(nbytes)
	return func(t tutti.Type) (tutti.Buffer, error) { return g.device.Wrap(b.Pointer(), t, nbytes/t.Size()) }, err
}

func (g *gpu) close() error {
	err := g.stream.Close()
	for _, b := range g.allocated {
		err = errors.Join(err, g.device.Free(b))
	}
	return err
}

func (g *gpu) repeat(ctx context.Context, call func() error, n int, use func(batch func() error) error) error {
	step := call
	if g.between != nil {
		step = func() error {
			if err := g.between(); err != nil {
				return err
			}
			return call()
		}
	}
	queue := func() error { return times(n, step) }
	if !g.graph {
		return use(g.thenSync(ctx, queue))
	}
	graph, err := g.stream.Capture(queue)
	if err != nil {
		return err
	}
	if err := use(g.thenSync(ctx, func() error { return graph.Launch(ctx, g.stream) })); err != nil {
		return err
	}
	return graph.Close()
}

func (g *gpu) thenSync(ctx context.Context, queue func() error) func() error {
	return func() error {
		if err := queue(); err != nil {
			return err
		}
		return g.sync(ctx)
	}
}

// smallKernel adds one to a word. A memset would not do, since the driver may give that to a copy
// engine, which needs no change of context.
const smallKernel = `.version 8.0
.target sm_75
.address_size 64
.visible .entry tick(.param .u64 counter)
{
	.reg .u64 %address;
	ld.param.u64 %address, [counter];
	red.add.u32 [%address], 1;
	ret;
}`

// loadSmallKernel returns a function that launches smallKernel on the stream.
func (g *gpu) loadSmallKernel() (launch func() error, err error) {
	counter, err := g.allocateBytes(4)
	if err != nil {
		return nil, err
	}
	driver, err := loadDriver()
	if err != nil {
		return nil, err
	}
	primary, err := driver.Primary(g.device.Ordinal())
	if err != nil {
		return nil, err
	}
	current := primary.Enter()
	defer current.Exit()
	module, err := current.LoadModule(smallKernel)
	if err != nil {
		return nil, err
	}
	kernel, err := current.Function(module, "tick")
	stream, params := cuda.Stream(g.stream.Handle()), []uint64{uint64(counter.Pointer())}
	return func() error {
		current := primary.Enter()
		defer current.Exit()
		return current.Launch(stream, kernel, cuda.Launch{Grid: [3]uint32{1, 1, 1}, Block: 32}, params)
	}, err
}

// copyRate returns the bytes a second, reads plus writes, of the best of several batches of copies.
func (g *gpu) copyRate(ctx context.Context) (float64, error) {
	const copies, batches = gpuIterations, 6
	nbytes := copyBytes
	both, err := g.device.Alloc(tutti.TypeUint8, 2*nbytes)
	if err != nil {
		return 0, err
	}
	var seconds []float64
	err = times(batches, func() error {
		start := time.Now()
		err := times(copies, func() error { return g.copy(both.Slice(0, nbytes), both.Slice(nbytes, 2*nbytes)) })
		err = errors.Join(err, g.sync(ctx))
		seconds = append(seconds, time.Since(start).Seconds())
		return err
	})
	return float64(2*nbytes*copies) / slices.Min(seconds), errors.Join(err, g.device.Free(both))
}
