package nccl_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/nccl"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // its assertions are most of these tests' words
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transcript"
)

// queuesVariable sets the number of hardware queues. With many, a process is slow to start on a GPU.
const queuesVariable = "CUDA_DEVICE_MAX_CONNECTIONS"

func TestMain(m *testing.M) {
	_ = os.Setenv(settings.TimeoutVariable, "40s") // turns a hang into a failure that names the ranks
	if os.Getenv(queuesVariable) == "" {
		_ = os.Setenv(queuesVariable, "32") // for ranks that share this process
	}
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait"))
}

// A world is a way to run ranks.
type world struct {
	name      string
	card      bool // the machine's GPU, or else a simulated one
	processes bool
	shuffle   uint64
	hosts     bool // each rank is one
}

var (
	fakeThreads   = world{name: "fake-threads"}
	fakeQueues    = world{name: "fake-threads-with-a-queue-each", shuffle: 1}
	fakeProcesses = world{name: "fake-processes", processes: true}
	fakeShuffled  = world{name: "fake-processes-with-a-queue-each", processes: true, shuffle: 2}
	fakeHosts     = world{name: "fake-hosts", processes: true, hosts: true}
	cardThreads   = world{name: "card-threads", card: true}
	cardProcesses = world{name: "card-processes", card: true, processes: true}

	threadWorlds  = []world{fakeThreads, cardThreads}
	processWorlds = []world{fakeProcesses, cardProcesses}
	allWorlds     = slices.Concat(threadWorlds, processWorlds, []world{fakeHosts})
	queueWorlds   = []world{fakeQueues, fakeShuffled, cardThreads, cardProcesses} // where streams overtake each other
)

// A rank is what a test's body gets.
type rank struct {
	testing.TB
	*nccl.Library
	world       world
	index, size int
	seed        string // of the job's ids
	log         *transcript.Buffer
	machine     *Machine // if it is simulated
	device      *gpu.Device
	stream      *gpu.Stream
	comm        uintptr   // of all ranks, in each
	comms       []uintptr // to abort at the end
}

func (r *rank) Index() int { return r.index }

// each runs body on ranks that have a blocking communicator.
func each(t *testing.T, worlds []world, size int, body func(r *rank)) {
	t.Helper()
	apart(t, worlds, size, func(r *rank) {
		r.ok(r.Init(nil, &r.comm, r.id("world"), r.index, size, nil))
		r.keep(r.comm)
		body(r)
	})
}

// apart runs body on ranks that have not met.
func apart(t *testing.T, worlds []world, size int, body func(r *rank)) {
	t.Helper()
	for _, w := range worlds {
		t.Run(w.name, func(t *testing.T) {
			if _, err := gpu.System(); w.card && err != nil {
				t.Skip("needs a GPU:", err)
			}
			if w.hosts {
				t.Setenv(settings.HostIDVariable, "%r")
			}
			if w == cardProcesses {
				InProcesses(t, size, func(index int) {
					r := rank{TB: t, world: w, index: index, size: size, seed: os.Getenv(settings.JobVariable)}
					r.Library, r.log = w.library(gpu.System)
					r.live(body)
				}, queuesVariable+"=8")
			} else {
				w.runGoroutines(t, size, body)
			}
		})
	}
}

func (w world) library(gpus func() (*gpu.Runtime, error)) (*nccl.Library, *transcript.Buffer) {
	log := new(transcript.Buffer)
	base := core.Config{Log: log.Logger()}
	if w.processes && !w.card {
		base.ProcessOf = func(rank int) int { return rank }
	}
	return &nccl.Library{Process: capi.Process{GPUs: gpus, Base: base}}, log
}

func (w world) runGoroutines(t *testing.T, size int, body func(r *rank)) {
	machine := NewMachine(cudafake.Config{Kernel: kernels.Emulate, Shuffle: w.shuffle})
	defer machine.Finish(t)
	var wg sync.WaitGroup
	defer wg.Wait()
	next := rank{TB: t, world: w, size: size, seed: fmt.Sprint(bootstrap.NewID()), machine: machine}
	for next.index = 0; next.index < size; next.index++ {
		if next.index == 0 || w.processes {
			gpus := gpu.System
			if !w.card {
				_, runtime := machine.Start()
				gpus = func() (*gpu.Runtime, error) { return runtime, nil }
			}
			next.Library, next.log = w.library(gpus)
		}
		r := next
		wg.Go(func() { r.live(body) })
	}
}

func (r *rank) live(body func(r *rank)) {
	r.device = Must(r.Device(0))(r)
	r.stream = r.newStream()
	defer func() {
		for _, comm := range r.comms {
			_ = r.Abort(comm) // the body may have freed it
		}
	}()
	body(r)
}

func (r *rank) id(name string) bootstrap.ID { return bootstrap.DeriveID([]byte(r.seed + name)) }

func (r *rank) keep(comm uintptr) uintptr {
	r.comms = append(r.comms, comm)
	return comm
}

func (r *rank) newStream() *gpu.Stream { return Must(r.device.NewStream())(r) }

func (r *rank) ok(err error) {
	r.Helper()
	Must(0, err)(r)
}

// gives asserts the code of a result and some of its words.
func (r *rank) gives(err error, want nccl.Result, words ...string) {
	r.Helper()
	if got := nccl.ResultOf(err); got != want {
		Stop(r, "got result %d (%v), want %d", got, err, want)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			Stop(r, "%q does not say %q", err, word)
		}
	}
}

// settled polls a communicator until it has nothing under way.
func (r *rank) settled(comm uintptr) (state error) {
	r.Helper()
	Eventually(r, "the communicator to settle", func() bool {
		var err error
		state, err = r.AsyncError(comm)
		r.ok(err)
		return nccl.ResultOf(state) != nccl.InProgress
	})
	return state
}

// failure polls a communicator until it has failed.
func (r *rank) failure(comm uintptr) (state error) {
	r.Helper()
	Eventually(r, "the communicator to fail", func() bool {
		state = r.settled(comm)
		return state != nil
	})
	return state
}

// meet is a barrier that involves no stream, and that works whatever has become of other communicators.
func (r *rank) meet(name string) {
	r.Helper()
	cfg := Must(r.Config())(r)
	comm := Must(core.Join(r.Context(), bootstrap.FromID(r.id("barrier "+name), r.index, r.size), cfg))(r)
	r.ok(comm.Close())
}

// put returns the address of a copy of values on the GPU.
func (r *rank) put(values ...float32) uintptr {
	r.Helper()
	b := Must(r.device.Alloc(dtype.Float32, len(values)))(r)
	r.ok(gpu.Copy(b, call.HostBuffer(values, dtype.Float32)))
	return uintptr(b.Addr)
}

func (r *rank) zeros(count int) uintptr { return r.put(make([]float32, count)...) }

func (r *rank) at(addr uintptr, count int) call.Buffer {
	r.Helper()
	return Must(r.device.Wrap(cuda.Ptr(addr), dtype.Float32, count))(r)
}

// holds waits for the rank's stream, and then compares.
func (r *rank) holds(addr uintptr, want ...float32) {
	r.Helper()
	Eventually(r, "the stream", r.idle)
	got := make([]float32, len(want))
	r.ok(gpu.Copy(call.HostBuffer(got, dtype.Float32), r.at(addr, len(want))))
	Equal(r, "the buffer", got, want)
}

func (r *rank) idle() bool {
	cur := r.device.Context().Enter()
	defer cur.Exit()
	return Must(cur.StreamIdle(r.stream.Handle()))(r)
}

// staysHeld asserts that the rank's stream does not go on by itself, for several of the monitor's rounds.
func (r *rank) staysHeld() {
	r.Helper()
	time.Sleep(100 * time.Millisecond)
	Equal(r, "whether the stream has gone on", r.idle(), false)
}

// call describes a call on floats, on the rank's communicator and stream.
func (r *rank) call(kind call.Kind, send, recv uintptr, count, peer int) *nccl.Call {
	return &nccl.Call{
		Kind: kind, Send: send, Recv: recv, Count: uint64(count), Type: int32(dtype.Float32), Peer: int32(peer),
		Comm: r.comm, Stream: uintptr(r.stream.Handle()),
	}
}

func (r *rank) do(kind call.Kind, send, recv uintptr, count, peer int) {
	r.Helper()
	r.ok(r.Call(nil, r.call(kind, send, recv, count, peer)))
}

// together makes calls in a group.
func (r *rank) together(calls ...*nccl.Call) error {
	g := nccl.NewGroup()
	for _, c := range calls {
		_ = r.Call(g, c) // the end returns it again
	}
	return g.End()
}

// sums asserts the place of the rank in a communicator, and that its members' indexes add up to want.
func (r *rank) sums(comm uintptr, wantRank, wantSize int, want float32) {
	r.Helper()
	number, size, _, err := r.Place(comm)
	r.ok(err)
	Equal(r, "the rank and size", []int{number, size}, []int{wantRank, wantSize})
	x := r.put(float32(r.index))
	sum := r.call(call.AllReduce, x, x, 1, 0)
	sum.Comm = comm
	if err := r.Call(nil, sum); nccl.ResultOf(err) != nccl.InProgress {
		r.ok(err)
	}
	r.ok(r.settled(comm))
	r.holds(x, want)
}

// configOf returns NCCL_CONFIG_INITIALIZER of a header's version, with ints set by offset.
func configOf(version uint32, fields map[int]int32) nccl.Config {
	c := make(nccl.Config, nccl.ConfigBytes)
	for offset := nccl.ConfigHeaderBytes; offset < len(c); offset += 4 {
		value, ok := fields[offset]
		if !ok {
			value = math.MinInt32
		}
		binary.NativeEndian.PutUint32(c[offset:], uint32(value))
	}
	binary.NativeEndian.PutUint64(c, nccl.ConfigBytes)
	binary.NativeEndian.PutUint32(c[8:], nccl.ConfigMagic)
	binary.NativeEndian.PutUint32(c[12:], version)
	return c
}

var nonBlocking = configOf(23007, map[int]int32{16: 0})
