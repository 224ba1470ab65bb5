package tutti_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/transcript"
)

func TestMain(m *testing.M) {
	// A real engine is reaped when it exits, which may be after the tests do.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("os/exec.(*Cmd).Wait"))
}

// A world is a way to run ranks. One suite of tests runs on them all.
type world struct {
	name      string
	processes bool             // real ones, which run the same test again; otherwise goroutines
	card      bool             // the machine's GPU
	fake      *cudafake.Config // or simulated GPUs
	perFake   int              // ranks in each simulated process; 0 for all
	layout    string
	memory    []memoryKind // by rank, repeating; default legacy
	hosts     []int        // the host of each rank, repeating; nil for one, and eachAlone for a host each
	algorithm string
}

var (
	hostGoroutines = world{name: "host-goroutines"}
	hostProcesses  = world{name: "host-processes", processes: true}
	fakeGoroutines = world{name: "fake-goroutines", fake: &cudafake.Config{}}
	fakeProcesses  = world{name: "fake-processes", fake: &cudafake.Config{}, perFake: 1}
	fakeMixed      = world{name: "fake-mixed", fake: &cudafake.Config{}, perFake: 2}
	cardGoroutines = world{name: "card-goroutines", card: true}
	cardProcesses  = world{name: "card-processes", card: true, processes: true}

	spanGoroutines = world{name: "span-goroutines", hosts: eachAlone}
	spanProcesses  = world{name: "span-processes", processes: true, hosts: eachAlone}
	spanPairs      = world{name: "span-pairs", processes: true, hosts: []int{0, 0, 1, 1}}
	spanUneven     = world{name: "span-uneven", hosts: []int{0, 1, 0, 2, 2, 0}}

	spanWorlds    = []world{spanGoroutines, spanProcesses, spanUneven}
	oneHostWorlds = []world{hostGoroutines, hostProcesses}
	hostWorlds    = slices.Concat(oneHostWorlds, spanWorlds)
	engineWorlds  = []world{fakeProcesses, cardProcesses}
	gpuWorlds     = []world{fakeGoroutines, fakeProcesses, fakeMixed, cardGoroutines, cardProcesses}
	allWorlds     = slices.Concat(hostWorlds, gpuWorlds, []world{fakeSpanProcesses})
)

var eachAlone = []int{}

func (w world) hostOf(rank int) int {
	if len(w.hosts) == 0 {
		return rank
	}
	return w.hosts[rank%len(w.hosts)]
}

func (w world) with(suffix string, change func(*world)) world {
	if w.name += "-" + suffix; w.fake != nil {
		w.fake = new(*w.fake)
	}
	change(&w)
	return w
}

// A rank is what a test's body gets.
type rank struct {
	*tutti.Comm
	testing.TB
	ctx    context.Context
	world  world
	index  int
	dev    *tutti.Device // nil on the host
	fake   *cudafake.Process
	engine func() *cudafake.Process
	log    *transcript.Buffer
}

// each runs body on size ranks in every world.
func each(t *testing.T, worlds []world, size int, body func(r *rank), opts ...tutti.Option) {
	t.Helper()
	for _, w := range worlds {
		t.Run(fmt.Sprintf("%s-%d", w.name, size), func(t *testing.T) { w.run(t, size, body, opts...) })
	}
}

// run may be called once in a test, and nothing that follows it may depend on body.
func (w world) run(t *testing.T, size int, body func(r *rank), opts ...tutti.Option) {
	if w.skipWithoutGPU(t); w.layout != "" {
		opts = append(opts, tutti.WithGPULayout(w.layout))
	}
	if w.processes {
		ranktest.InProcesses(t, size, func(index int) { (&rank{TB: t, world: w, index: index}).live(body, opts) })
	} else {
		w.runGoroutines(t, size, body, opts)
	}
}

func (w world) skipWithoutGPU(t testing.TB) {
	if _, err := tutti.DeviceCount(); w.card && err != nil {
		t.Skip("needs a GPU:", err)
	}
}

func (r *rank) live(body func(r *rank), opts []tutti.Option) {
	r.ctx, r.log = context.Background(), new(transcript.Buffer)
	if r.world.card {
		r.dev = must(tutti.OpenDevice(r.index % must(tutti.DeviceCount())(r)))(r)
	}
	// The short timeout turns a hang into a failure that names the ranks.
	defaults := []tutti.Option{tutti.WithTimeout(40 * time.Second), tutti.WithLogger(r.log.Logger())}
	if r.world.hosts != nil {
		defaults = append(defaults, tutti.WithHostID(fmt.Sprint(r.world.hostOf(r.index))), tutti.WithAlgorithm(cmp.Or(r.world.algorithm, "auto")))
	}
	r.Comm = must(tutti.Join(r.ctx, append(defaults, opts...)...))(r)
	defer r.Abort()
	body(r)
	r.ok(r.Close())
}

func (w world) runGoroutines(t testing.TB, size int, body func(r *rank), opts []tutti.Option) {
	ranks := make([]*rank, size)
	for i := range ranks {
		ranks[i] = &rank{TB: t, world: w, index: i}
	}
	if w.fake != nil {
		perProcess := cmp.Or(w.perFake, size)
		opts = append(opts, tutti.WithProcesses(func(rank int) int { return rank / perProcess }))
		defer simulate(t, *w.fake, ranks, perProcess)()
	}
	id := tutti.NewID()
	var wg sync.WaitGroup
	for i, r := range ranks {
		wg.Go(func() { r.live(body, append(slices.Clone(opts), tutti.WithID(id, i, size))) })
	}
	wg.Wait()
}

// simulating keeps fake machines apart: all in one process would look for their engines at one address.
var simulating sync.Mutex

// simulate gives the ranks devices on a fake machine, whose engine is a goroutine.
func simulate(t testing.TB, cfg cudafake.Config, ranks []*rank, perProcess int) (stop func()) {
	simulating.Lock()
	cfg.Kernel = emulate
	machine := ranktest.NewMachine(cfg)
	for i, seat := range machine.Seats(t, len(ranks), perProcess, perProcess > 1) {
		ranks[i].fake, ranks[i].engine, ranks[i].dev = seat.Process, machine.Engine, (*tutti.Device)(seat.Device)
	}
	return func() {
		defer simulating.Unlock()
		machine.Finish(t)
	}
}

func (r *rank) Index() int { return r.index }

// die kills the rank's process.
func (r *rank) die() { ranktest.Die(r) }

var stop, eventually = ranktest.Stop, ranktest.Eventually

func must[T any](value T, err error) func(testing.TB) T { return ranktest.Must(value, err) }

func (r *rank) ok(err error) {
	r.Helper()
	must(0, err)(r)
}

// failsWith asserts the type of an error and some of its words.
func failsWith[E error](t testing.TB, err error, words ...string) {
	t.Helper()
	_ = failure[E](t, err, words...)
}

// failure is failsWith for a caller that goes on to look at the fields.
func failure[E error](t testing.TB, err error, words ...string) E {
	t.Helper()
	return ranktest.Failure[E](t, err, words...)
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	ranktest.Equal(t, what, got, want)
}
