package ep_test

import (
	"bytes"
	"cmp"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/ep/internal/device"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait")) // a real engine may outlive the tests
}

type (
	world = worlds.World
	rank  = worlds.Rank
)

func fake(cfg cudafake.Config) *cudafake.Config {
	cfg.Kernel = func(name string, params []uint64, memory func(cuda.Ptr, uint64, bool) []byte) bool {
		return device.Emulate(name, params, memory) || kernels.Emulate(name, params, memory)
	}
	return &cfg
}

var (
	unevenHosts = []int{0, 1, 0, 2, 2, 0}

	host           = world{Name: "host-goroutines"}
	hostProcesses  = world{Name: "host-processes", Processes: true}
	span           = world{Name: "span-goroutines", Hosts: unevenHosts}
	spanProcesses  = world{Name: "span-processes", Processes: true, Hosts: unevenHosts}
	fakeGoroutines = world{Name: "fake-goroutines", Fake: fake(cudafake.Config{})}
	fakeProcesses  = world{Name: "fake-processes", Processes: true, Fake: fake(cudafake.Config{Shuffle: 1})}
	fakeSpan       = world{Name: "fake-span", Processes: true, Fake: fake(cudafake.Config{}), Hosts: unevenHosts}
	fakePeers      = world{Name: "fake-peers", Processes: true, Fake: fake(cudafake.Config{GPUs: 2, PeerAccess: true, Shuffle: 2})}
	fakeNoPeers    = world{Name: "fake-nopeers", Fake: fake(cudafake.Config{GPUs: 2})}
	cardGoroutines = world{Name: "card-goroutines", Card: true}
	cardProcesses  = world{Name: "card-processes", Card: true, Processes: true}
	cardSpan       = world{Name: "card-span", Card: true, Processes: true, Hosts: unevenHosts}
	cardPeers      = world{Name: "card-peers", Card: true, Layout: "peer"}
	cardNoPeers    = world{Name: "card-nopeers", Card: true, Layout: "host"}

	// GPU worlds are slow to start, so a test adds the others only where they can show something more.
	gpuWorlds = []world{fakeGoroutines, fakeSpan, cardGoroutines}
	allWorlds = slices.Concat([]world{host, span}, gpuWorlds)
)

func with(some []world, more ...world) []world { return slices.Concat(some, more) }

// leaves reports whether a fake world leaves case i to another: those of one host take the even ones.
func leaves(r *rank, i int) bool { return r.World.Fake != nil && (i%2 == 0) != (r.World.Hosts == nil) }

// modes lists every algorithm with every layout.
var modes = []ep.Config{
	{Algorithm: ep.HighThroughput, Layout: ep.Flat},
	{Algorithm: ep.HighThroughput, Layout: ep.ExpertMajor},
	{Algorithm: ep.LowLatency, Layout: ep.ExpertMajor},
	{Algorithm: ep.LowLatency, Layout: ep.RankMajor},
}

// small completes a mode for two experts on each rank, and tokens of two float32 channels.
func small(r *rank, mode ep.Config) ep.Config {
	mode.Experts, mode.TopK, mode.Hidden, mode.MaxTokens, mode.Type = 2*r.Size(), cmp.Or(mode.TopK, 2), 2, 4, tutti.TypeFloat32
	return mode
}

// A layer is a group with one handle and one set of outputs, on a stream if the world has GPUs.
type layer struct {
	*ep.Group
	*ep.Handle
	r      *rank
	stream *tutti.Stream
	out    ep.Outputs
}

func newLayer(r *rank, config ep.Config) *layer {
	r.Helper()
	l := &layer{r: r, stream: r.Stream()}
	l.Group = must(ep.NewGroup(r.Ctx, r.On(l.stream), r.Device, config))(r)
	l.Handle, l.out = must(l.NewHandle())(r), must(l.Alloc())(r)
	return l
}

// settle returns the error of a call, which on a stream may only show when that is waited for.
func (l *layer) settle(err error) error {
	if l.stream == nil {
		return err
	}
	return cmp.Or(err, l.stream.Sync(l.r.Ctx))
}

func (l *layer) close() {
	l.r.Helper()
	l.r.OK(l.Group.Close())
	l.r.OK(l.Free(l.out))
	if l.stream != nil {
		l.r.OK(l.stream.Close())
	}
}

// batch makes a small batch. Token i of a rank is {10×rank + i + 1, 1}, and each weight is 1.
func batch(r *rank, topK int, experts ...int64) ep.Batch {
	var tokens []float32
	for i := range len(experts) / topK {
		tokens = append(tokens, float32(10*r.Rank()+i+1), 1)
	}
	return ep.Batch{Tokens: place(r, tokens...), Experts: place(r, experts...), Weights: place(r, slices.Repeat([]float32{1}, len(experts))...)}
}

// roundTrip sends a batch through experts that change nothing, and returns the sums.
func (l *layer) roundTrip(b ep.Batch) ([]float32, error) {
	err := l.Dispatch(l.r.Ctx, l.out.Received, b)
	if err == nil {
		err = l.Combine(l.r.Ctx, l.out.Combined, l.out.Tokens)
	}
	if err = l.settle(err); err != nil {
		return nil, err
	}
	return worlds.Contents[float32](l.r, l.out.Combined)[:b.Tokens.Len()], nil
}

// stillWorks sends one token to the next rank.
func (l *layer) stillWorks() {
	r := l.r
	r.Helper()
	sums := must(l.roundTrip(batch(r, 2, int64(2*((r.Rank()+1)%r.Size())), -1)))(r)
	equal(r, "the sum", sums, []float32{float32(10*r.Rank() + 1), 1})
}

func place[T tutti.Element](r *rank, values ...T) tutti.Buffer { return r.Place(tutti.Host(values)) }

const poison = 0xa5

// poisoned returns memory for count elements that are all poison.
func poisoned(r *rank, t tutti.Type, count int) ([]byte, tutti.Buffer) {
	memory := bytes.Repeat([]byte{poison}, count*t.Size())
	return memory, must(tutti.HostBytes(memory, t))(r)
}

func must[T any](value T, err error) func(testing.TB) T { return ranktest.Must(value, err) }

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	ranktest.Equal(t, what, got, want)
}

func failsWith[E error](t testing.TB, err error, words ...string) {
	t.Helper()
	_ = ranktest.Failure[E](t, err, words...)
}
