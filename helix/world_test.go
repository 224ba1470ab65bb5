package helix_test

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/helix/internal/device"
	"github.com/tutti/tutti/internal/bench/decode"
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
	fakeShuffled   = world{Name: "fake-shuffled", Fake: fake(cudafake.Config{Shuffle: 3})}
	fakeProcesses  = world{Name: "fake-processes", Processes: true, Fake: fake(cudafake.Config{Shuffle: 1})}
	fakeSpan       = world{Name: "fake-span", Processes: true, Fake: fake(cudafake.Config{}), Hosts: unevenHosts}
	fakePeers      = world{Name: "fake-peers", Processes: true, Fake: fake(cudafake.Config{GPUs: 2, PeerAccess: true, Shuffle: 2})}
	fakeNoPeers    = world{Name: "fake-nopeers", Fake: fake(cudafake.Config{GPUs: 2})}
	cardGoroutines = world{Name: "card-goroutines", Card: true}
	cardProcesses  = world{Name: "card-processes", Card: true, Processes: true}
	cardSpan       = world{Name: "card-span", Card: true, Processes: true, Hosts: unevenHosts}
	cardPeers      = world{Name: "card-peers", Card: true, Layout: "peer"}
	cardNoPeers    = world{Name: "card-nopeers", Card: true, Layout: "host"}

	// The kernels are the same wherever ranks are, so tests of arithmetic need only the first list.
	kernelWorlds = []world{host, fakeGoroutines, cardGoroutines}
	usualWorlds  = with(kernelWorlds, span, fakeProcesses, cardProcesses)
	everyWorld   = with(usualWorlds, hostProcesses, spanProcesses, fakeShuffled, fakeSpan, fakePeers, fakeNoPeers, cardSpan, cardPeers, cardNoPeers)
)

func with(some []world, more ...world) []world { return slices.Concat(some, more) }

// media returns those that work in a rank's world, the best first.
func media(r *rank) []helix.Medium {
	w := r.World
	if r.Size() > 1 && (w.Hosts != nil || w.Layout == "host" || (w.Fake != nil && w.Fake.GPUs > 1 && !w.Fake.PeerAccess)) {
		return []helix.Medium{helix.AllToAll}
	}
	return []helix.Medium{helix.Windows, helix.AllToAll}
}

// eachMedium gives each medium a communicator of its own, for tests that fail it.
func eachMedium(t *testing.T, ws []world, size int, body func(r *rank, comm *tutti.Comm, medium helix.Medium)) {
	worlds.Each(t, ws, size, func(r *rank) {
		for _, medium := range media(r) {
			comm := must(r.Split(r.Ctx, 0, r.Rank()))(r)
			defer comm.Abort() // or after a failed test the fake engine would wait for it
			body(r, comm, medium)
			_ = comm.Close()
		}
	})
}

// small returns a problem with two heads for each rank, and pages of 4 tokens.
func small(ranks int, lengths ...int) decode.Problem {
	return decode.Problem{
		Config:  helix.Config{Heads: 2 * ranks, KVHeads: 2, HeadSize: 64, Type: tutti.TypeBFloat16, PageTokens: 4, MaxBatch: max(len(lengths), 4)},
		Lengths: lengths,
	}
}

// A layer is a group with the buffers of one step, on a stream if the world has GPUs.
type layer struct {
	*helix.Group
	r       *rank
	comm    *tutti.Comm
	stream  *tutti.Stream
	p       decode.Problem
	cache   helix.Cache
	queries tutti.Buffer
	out     helix.Result
}

func newLayer(r *rank, comm *tutti.Comm, p decode.Problem, medium helix.Medium) *layer {
	r.Helper()
	l := &layer{r: r, comm: comm, stream: r.Stream()}
	p.Medium = medium
	l.Group = must(helix.NewGroup(r.Ctx, comm.On(l.stream), r.Device, p.Config))(r)
	l.load(p, 0)
	return l
}

// load gives the layer new buffers, whose cache lacks each sequence's last absent tokens.
func (l *layer) load(p decode.Problem, absent int) {
	r, cache := l.r, p.Cache(l.comm.Rank(), l.comm.Size(), absent)
	l.cache = helix.Cache{Keys: place(r, cache.Keys), Values: place(r, cache.Values), Table: place(r, cache.Table), Lengths: place(r, cache.Lengths)}
	rows := len(p.Lengths) * p.Heads / l.comm.Size()
	l.p, l.queries = p, place(r, p.Queries())
	l.out = helix.Result{Output: poisoned(r, p.Type, rows*p.ValueSize()), LogSumExp: poisoned(r, tutti.TypeFloat32, rows)}
}

// place leaves the zero Buffer as it is.
func place(r *rank, b tutti.Buffer) tutti.Buffer {
	if b == (tutti.Buffer{}) || r.Device == nil {
		return b
	}
	return r.Place(b)
}

// poisoned returns NaNs.
func poisoned(r *rank, t tutti.Type, count int) tutti.Buffer {
	return place(r, must(tutti.HostBytes(bytes.Repeat([]byte{0xff}, count*t.Size()), t))(r))
}

// set overwrites a buffer behind the calls that are queued.
func (l *layer) set(dst, src tutti.Buffer) {
	l.r.Helper()
	if l.stream == nil {
		l.r.OK(tutti.Copy(dst, src))
	} else {
		l.r.OK(l.stream.Copy(dst, src))
	}
}

// settle returns the error of a call, which on a stream may only show when that is waited for.
func (l *layer) settle(err error) error {
	if l.stream == nil {
		return err
	}
	return cmp.Or(err, l.stream.Sync(l.r.Ctx))
}

func (l *layer) attend() error { return l.settle(l.Attend(l.r.Ctx, l.out, l.cache, l.queries)) }

func (l *layer) appendLast(n int) error {
	keys, values := l.p.Tokens(n)
	return l.Append(l.r.Ctx, l.cache, place(l.r, keys), place(l.r, values))
}

var references sync.Map // worlds and media share them

func (l *layer) reference() []decode.Row {
	p, index, size := l.p, l.comm.Rank(), l.comm.Size()
	p.Medium, p.Threads, p.HeadMajor = 0, 0, false
	all, _ := references.LoadOrStore(fmt.Sprintf("%#v", p), sync.OnceValue(func() []decode.Row { return p.Reference(0, 1) }))
	return slices.DeleteFunc(slices.Clone(all.(func() []decode.Row)()), func(row decode.Row) bool { return row.Head/(p.Heads/size) != index })
}

func (l *layer) compare(got helix.Result, want []decode.Row) error {
	if l.r.Device == nil {
		return decode.Compare(got, want, tutti.TypeFloat32)
	}
	return decode.Compare(got, want, l.p.Type)
}

// verify compares the result of a call with the reference, and returns its bits.
func (l *layer) verify(err error) []byte {
	l.r.Helper()
	if err = cmp.Or(err, l.compare(l.out, l.reference())); err != nil {
		ranktest.Stop(l.r, "by %v, in %+v: %v", l.Medium(), l.p, err)
	}
	return slices.Concat(l.r.Bytes(l.out.Output), l.r.Bytes(l.out.LogSumExp))
}

func (l *layer) close() {
	l.r.Helper()
	if l.r.OK(l.Close()); l.stream != nil {
		l.r.OK(l.stream.Close())
	}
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
