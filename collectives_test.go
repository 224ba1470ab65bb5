package tutti_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda/cudafake"
)

// A round is a few trials that lie side by side in an arena.
type round struct {
	trials []*trial
	comms  []*tutti.Comm
	bases  []int
	image  []byte // the arena before the calls
}

const trialsPerRound = 4

func roundBytes(size, maxBytes int) int { return trialsPerRound * (2*maxBytes + 64*size + 1024) }

// newRound deals its trials to the given communicators in turn.
func newRound(r *rank, number, maxBytes int, comms ...*tutti.Comm) *round {
	d := new(round)
	for i := range trialsPerRound {
		c := comms[(i+number/3)%len(comms)]
		x := newTrial(uint64(number*trialsPerRound+i), c.Size(), maxBytes, r.world.hosts != nil)
		d.trials, d.comms, d.bases = append(d.trials, x), append(d.comms, c), append(d.bases, len(d.image))
		d.image = append(d.image, x.before(c.Rank())...)
		d.image = append(d.image, make([]byte, -len(d.image)&15)...)
	}
	return d
}

func (d *round) verify(r *rank, got []byte) {
	r.Helper()
	for i, x := range d.trials {
		rank := d.comms[i].Rank()
		x.verify(r, rank, got[d.bases[i]:][:x.ranks[rank].nbytes])
	}
}

// runRounds makes the calls one by one, as one group, or all started and then waited for in reverse.
// Each rank chooses for itself.
func runRounds(r *rank, rounds, maxBytes int) {
	runRoundsIn(r.arena(roundBytes(r.Size(), maxBytes)), rounds, maxBytes)
}

func runRoundsIn(a arena, rounds, maxBytes int) {
	defer a.free()
	r := a.r
	style := rand.New(rand.NewPCG(uint64(r.Rank()), 1))
	for number := range rounds {
		d := newRound(r, number+r.Size()*1000, maxBytes, r.Comm)
		r.ok(tutti.Copy(a.bytes(0, len(d.image)), tutti.Host(d.image)))
		group, how := r.Group(), style.IntN(3)
		var requests []*tutti.Request
		for i, x := range d.trials {
			switch o := x.operands(a, d.bases[i], r.Rank()); how {
			case 0:
				r.ok(x.call(r, r.Comm, o))
			case 1:
				x.add(group, r.Comm, o)
			default:
				requests = append(requests, x.add(r.Group(), r.Comm, o).Start(r.ctx))
			}
		}
		r.ok(group.Run(r.ctx))
		for _, request := range slices.Backward(requests) {
			r.ok(request.Wait())
		}
		d.verify(r, contents[uint8](r, a.bytes(0, len(d.image))))
	}
}

func TestHostCollectivesMatchTheReference(t *testing.T) {
	for _, size := range []int{1, 2, 3, 8} {
		each(t, oneHostWorlds, size, func(r *rank) {
			runRounds(r, 240/size/slowdown, 4<<10)
			runRounds(r, 12/min(size, 3)/min(slowdown, 2), 3<<20/max(size/2, 1))
		})
	}
	each(t, []world{hostGoroutines, spanGoroutines, spanUneven}, 64, func(r *rank) { runRounds(r, 3, 8<<10) })
}

// gpuVariants adds every way of reaching memory: across GPUs with and without peer access, on one
// card that plays several, and through each kind of allocation.
func gpuVariants() []world {
	variants := slices.Clone(gpuWorlds)
	kinds := func(w *world) { w.memory = []memoryKind{virtual, pooled, legacy, sealed} }
	for _, w := range []world{fakeGoroutines, fakeProcesses, cardGoroutines, cardProcesses} {
		variants = append(variants,
			w.with("peer", func(w *world) { w.layout = "peer" }),
			w.with("nopeer", func(w *world) { w.layout = "host" }),
			w.with("kinds", kinds))
	}
	for _, w := range []world{fakeGoroutines, fakeProcesses, fakeMixed} {
		shuffled := func(cfg cudafake.Config) func(*world) {
			return func(w *world) { cfg.Shuffle = 1; *w.fake = cfg }
		}
		variants = append(variants,
			w.with("shuffled", shuffled(cudafake.Config{})),
			w.with("2gpus", shuffled(cudafake.Config{GPUs: 2, PeerAccess: true})),
			w.with("2gpus", shuffled(cudafake.Config{GPUs: 2, PeerAccess: true})).with("kinds", kinds),
			w.with("3gpus-nopeer", shuffled(cudafake.Config{GPUs: 3})))
	}
	return variants
}

func TestGPUCollectivesMatchTheReference(t *testing.T) {
	body := func(r *rank) {
		if r.world.card {
			runRounds(r, 90, 16<<10)
			runRounds(r, 3, 10<<20/max(r.Size()/2, 1))
			runStreamRounds(r, 36, 256<<10)
			return
		}
		runRounds(r, 6, 32<<10)
		runStreamRounds(r, 6, 32<<10)
	}
	each(t, gpuVariants(), 4, body)
	for _, size := range []int{1, 2, 3, 8} {
		each(t, gpuWorlds, size, body)
	}
	each(t, []world{fakeGoroutines, fakeProcesses, cardGoroutines}, 64, func(r *rank) { runRounds(r, 3, 4<<10) })
}

// Buffers span several pieces of virtual memory, and several turns of the staging memory.
func TestGPUCollectivesOnLongBuffers(t *testing.T) {
	kinds := func(w *world) { w.memory = []memoryKind{virtual, pooled} }
	noPeers := func(w *world) { w.layout = "host" }
	each(t, []world{fakeProcesses.with("kinds", kinds), fakeGoroutines.with("nopeer", noPeers)}, 2, func(r *rank) {
		runRounds(r, 3, 7<<20)
	})
}

// runStreamRounds looks for faults of ordering. A late kernel writes each input just before its
// call, and the memory is saved and wiped just after, on two streams and two communicators, by
// ranks that arrive at different times.
func runStreamRounds(r *rank, rounds, maxBytes int) {
	reversed := must(r.Split(r.ctx, 0, -r.Rank()))(r)
	defer reversed.Abort()
	nbytes := roundBytes(r.Size(), maxBytes)
	live, initial, saved := r.arena(nbytes), r.arena(nbytes), r.arena(nbytes)
	streams := []*tutti.Stream{r.stream(), r.stream()}
	r.lateCopyKernel()
	jitter := rand.New(rand.NewPCG(uint64(r.Rank()), 2))
	for number := range rounds {
		d := newRound(r, number+500, maxBytes, r.Comm, reversed)
		r.ok(tutti.Copy(initial.bytes(0, len(d.image)), tutti.Host(d.image)))
		time.Sleep(time.Duration(jitter.IntN(500)) * time.Microsecond)
		group := r.Group()
		var afterwards []func()
		for i, x := range d.trials {
			s, c := streams[jitter.IntN(2)], d.comms[i]
			at := func(a arena) tutti.Buffer { return a.bytes(d.bases[i], x.ranks[c.Rank()].nbytes) }
			r.lateCopy(s, at(live), at(initial), time.Duration(jitter.IntN(300))*time.Microsecond)
			wipe := func() {
				r.lateCopy(s, at(saved), at(live), 0)
				r.ok(s.Fill(at(live), 0xee))
			}
			if o := x.operands(live, d.bases[i], c.Rank()); number%2 == 0 {
				r.ok(x.call(r, c.On(s), o))
				wipe()
			} else {
				x.add(group, c.On(s), o)
				afterwards = append(afterwards, wipe)
			}
		}
		r.ok(group.Run(r.ctx))
		for _, wipe := range afterwards {
			wipe()
		}
		for _, s := range streams {
			r.ok(s.Sync(r.ctx))
		}
		d.verify(r, contents[uint8](r, saved.bytes(0, len(d.image))))
	}
	r.ok(reversed.Close())
	for _, a := range []arena{live, initial, saved} {
		a.free()
	}
}
