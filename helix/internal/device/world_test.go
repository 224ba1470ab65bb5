package device

import (
	"bytes"
	"context"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transcript"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sure returns a function that gives the value, or stops at the error.
func sure[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		must(t, err)
		return value
	}
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// A world is a place where kernels run: their source on the CPU, their twin, or the machine's own card.
type world struct {
	testing.TB
	name   string
	device *gpu.Device
	stream *gpu.Stream
	info   cuda.DeviceInfo // what schedules are made for
	tuning tuning
}

func newWorld(t testing.TB, name string) *world {
	var runtime *gpu.Runtime
	switch name {
	case "card":
		var err error
		if runtime, err = gpu.System(); err != nil {
			t.Skip("needs a GPU:", err)
		}
	case "twin":
		machine := ranktest.NewMachine(cudafake.Config{Kernel: Emulate})
		t.Cleanup(func() { machine.Finish(t) })
		_, runtime = machine.Start()
	default:
		driver := newSourceDriver(t)
		machine := ranktest.NewMachine(cudafake.Config{Kernel: driver.run})
		t.Cleanup(func() { machine.Finish(t) })
		driver.Driver = machine.NewProcess()
		runtime = gpu.NewRuntime(driver, nil)
	}
	return worldOn(t, name, runtime)
}

func worldOn(t testing.TB, name string, runtime *gpu.Runtime) *world {
	w := &world{TB: t, name: name, device: sure(runtime.Device(0))(t), tuning: defaultTuning}
	w.info, w.stream = w.device.Info(), w.newStream()
	return w
}

func eachWorld(t *testing.T, body func(w *world)) {
	for _, name := range []string{"source", "twin", "card"} {
		t.Run(name, func(t *testing.T) { body(newWorld(t, name)) })
	}
}

func (w *world) newStream() *gpu.Stream {
	stream := sure(w.device.NewStream())(w)
	w.Cleanup(func() { must(w, stream.Close()) })
	return stream
}

func (w *world) sync() { must(w, w.stream.Sync(context.Background())) }

// kernels returns ones whose scratch memory is NaN.
func (w *world) kernels(g shard.Geometry) *Kernels {
	k := sure(newTuned(w.device, &g, w.info, w.tuning))(w)
	w.Cleanup(func() { must(w, k.Close()) })
	for _, b := range []call.Buffer{k.starts, k.notes, k.outputs, k.stats} {
		if b.Given {
			must(w, w.stream.Fill(b, 0xff))
		}
	}
	w.sync()
	return k
}

// alloc returns GPU memory that is NaN, or -1.
func (w *world) alloc(t dtype.Type, count int) call.Buffer {
	b := sure(w.device.Alloc(t, count))(w)
	w.Cleanup(func() { must(w, w.device.Free(b)) })
	must(w, w.stream.Fill(b, 0xff))
	w.sync()
	return b
}

func (w *world) upload(src call.Buffer) call.Buffer {
	dst := w.alloc(src.Type, src.Count)
	must(w, gpu.Copy(dst, src))
	return dst
}

func (w *world) download(src call.Buffer) call.Buffer {
	w.sync()
	dst := poisoned(src.Type, src.Count)
	must(w, gpu.Copy(dst, src))
	return dst
}

func (w *world) uploadCache(g *shard.Geometry, c shard.Cache) *shard.Cache {
	if c.Keys = w.upload(c.Keys); g.Latent {
		c.Values = c.Keys
	} else {
		c.Values = w.upload(c.Values)
	}
	c.Table, c.Lengths = w.upload(c.Table), w.upload(c.Lengths)
	return &c
}

func (w *world) newResult(t dtype.Type, rows, size int) *shard.Result {
	return &shard.Result{Output: w.alloc(t, rows*size), LogSumExp: w.alloc(dtype.Float32, rows), Rows: rows, Size: size}
}

// together runs ranks as goroutines, each with a stream of its own.
func (w *world) together(size int, body func(comm *core.Comm, stream *gpu.Stream)) {
	cfg := core.Config{Settings: sure(settings.FromEnvironment())(w), Log: new(transcript.Buffer).Logger()}
	cfg.Timeout = 40 * time.Second
	var ranks sync.WaitGroup
	id := bootstrap.NewID()
	for rank := range size {
		stream := w.newStream()
		ranks.Go(func() {
			comm := sure(core.Join(context.Background(), bootstrap.FromID(id, rank, size), cfg))(w)
			defer comm.Abort()
			body(comm, stream)
			must(w, stream.Sync(context.Background()))
			must(w, comm.Close())
		})
	}
	ranks.Wait()
}

// poisoned returns host memory that is NaN, or -1.
func poisoned(t dtype.Type, count int) call.Buffer {
	b := call.HostBuffer(bytes.Repeat([]byte{0xff}, count*t.Size()), t)
	b.Count = count
	return b
}

func get(b call.Buffer, i int) float64    { return b.Type.ToFloat64(b.Type.Load(b.HostBytes(), i)) }
func set(b call.Buffer, i int, v float64) { b.Type.Store(b.HostBytes(), i, b.Type.FromFloat64(v)) }

func floats(b call.Buffer) []float64 {
	values := make([]float64, b.Count)
	for i := range values {
		values[i] = get(b, i)
	}
	return values
}

// random returns host memory with numbers between -1 and 1.
func random(rng *rand.Rand, t dtype.Type, count int) call.Buffer {
	b := poisoned(t, count)
	for i := range count {
		set(b, i, 2*rng.Float64()-1)
	}
	return b
}
