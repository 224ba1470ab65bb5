package tutti_test

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
)

var (
	fakeShuffled = world{name: "fake-shuffled", fake: &cudafake.Config{Shuffle: 1, GPUs: 2, PeerAccess: true}, perFake: 1}
	fakeNoPeers  = world{name: "fake-nopeer", fake: &cudafake.Config{GPUs: 2}, perFake: 1}
	windowWorlds = slices.Concat(oneHostWorlds, gpuWorlds, []world{fakeShuffled, fakeNoPeers})
)

func (r *rank) window(t tutti.Type, count int) *tutti.Window {
	r.Helper()
	return must(r.NewWindow(r.ctx, r.dev, t, count))(r)
}

// windowArena makes its buffers from addresses, so calls must find the window by those.
func (r *rank) windowArena(nbytes int) arena {
	w := r.window(tutti.TypeUint8, nbytes)
	a := arena{r: r, free: func() { r.ok(w.Close()) }}
	if r.dev == nil {
		a.host = tutti.HostSlice[uint8](w.Buffer())
	} else {
		a.ptr = cuda.Ptr(w.Buffer().Pointer())
	}
	return a
}

func TestCollectivesInWindowsMatchTheReference(t *testing.T) {
	for _, size := range []int{1, 2, 3, 8} {
		each(t, oneHostWorlds, size, func(r *rank) {
			const maxBytes = 160 << 10
			runRoundsIn(r.windowArena(roundBytes(size, maxBytes)), choose(size == 2 || size == 3, 24, 9)/min(slowdown, 3), maxBytes)
		})
	}
	each(t, []world{spanUneven, fakeProcesses, cardGoroutines, cardProcesses}, 4, func(r *rank) {
		runRoundsIn(r.windowArena(roundBytes(4, 32<<10)), 3, 32<<10)
	})
}

func TestRanksMayMixWindowsAndOrdinaryMemory(t *testing.T) {
	const maxBytes = 200 << 10
	each(t, oneHostWorlds, 3, func(r *rank) {
		nbytes := roundBytes(3, maxBytes)
		arenas := []arena{r.windowArena(nbytes), r.windowArena(nbytes), r.arena(nbytes)}
		runRoundsIn(arenas[r.index], 9/slowdown+3, maxBytes) // rank 2 is in no window
		runRoundsIn(choose(r.index == 0, r.windowArena(nbytes), arenas[1-r.index%2]), 3, maxBytes)
	})
}

// resident returns the bytes that this process has touched of the shared memory with a name.
func resident(r *rank, name string) (nbytes int) {
	mapping := regexp.MustCompile(`(?s)/memfd:` + name + ` .*?\nRss: +(\d+) kB`)
	for _, found := range mapping.FindAllSubmatch(must(os.ReadFile("/proc/self/smaps"))(r), -1) {
		nbytes += must(strconv.Atoi(string(found[1])))(r) << 10
	}
	return nbytes
}

func TestLongBuffersInWindowsAreNotStaged(t *testing.T) {
	const count = 3 << 21 // so that parts are longer than a call goes without looking up
	each(t, []world{hostProcesses}, 3, func(r *rank) {
		w := r.window(tutti.TypeInt64, 2*count)
		src, dst := w.Buffer().Slice(0, count), w.Buffer().Slice(count, 2*count)
		in, out := tutti.HostSlice[int64](src), tutti.HostSlice[int64](dst)
		for i := range in {
			in[i] = int64(i << r.index)
		}
		check := func(what string, got []int64, want func(i int) int) {
			for i, value := range got {
				if value != int64(want(i)) {
					stop(r, "%s: element %d is %d, want %d", what, i, value, want(i))
				}
			}
		}
		before := resident(r, "tutti")
		r.ok(r.AllReduce(r.ctx, dst, src, tutti.Sum))
		check("all-reduce", out, func(i int) int { return 7 * i })
		r.ok(r.AllToAll(r.ctx, dst, src))
		check("all-to-all", out, func(i int) int { return (r.index*count/3 + i%(count/3)) << (i / (count / 3)) })
		r.ok(r.AllToAllV(r.ctx, must(dst.Split(1e5, 1e5, 1e5))(r), must(src.Split(1e5, 1e5, 1e5))(r)))
		r.ok(r.Broadcast(r.ctx, dst, src, 1))
		check("broadcast", out, func(i int) int { return 2 * i })
		r.ok(r.AllReduce(r.ctx, src, src, tutti.Sum))
		check("in place", in, func(i int) int { return 7 * i })
		direct := resident(r, "tutti") - before
		plain := zeros[int64](r, 1<<18)
		r.ok(r.AllReduce(r.ctx, plain, plain, tutti.Sum))
		if staged := resident(r, "tutti") - before - direct; direct > staged/2 {
			stop(r, "calls in windows touched %d bytes of staging, and an ordinary one %d", direct, staged)
		}
		r.ok(r.Barrier(r.ctx))
		r.ok(w.Close())
		r.ok(r.Barrier(r.ctx))
		if left := resident(r, "tutti-window"); left > 64<<10 {
			stop(r, "%d bytes of a closed window are resident", left)
		}
	})
}

func (r *rank) windowView(w *tutti.Window) (view *tutti.Window, outcome func(error) error) {
	if r.dev == nil {
		return w, func(err error) error { return err }
	}
	s := r.stream()
	return w.On(s), func(err error) error { return r.settle(s, err) }
}

func TestPutsGetsAndSignalsAroundARing(t *testing.T) {
	const count, rounds = 1001, 12
	for _, size := range []int{1, 3} {
		each(t, windowWorlds, size, func(r *rank) {
			window := r.window(tutti.TypeInt32, 2*count+2)
			own, next, previous := window.Buffer(), (r.index+1)%size, (r.index+size-1)%size
			values := func(rank, round int) []int32 {
				v := make([]int32, count)
				for i := range v {
					v[i] = int32(rank<<24 | round<<16 | i)
				}
				return v
			}
			r.ok(tutti.Copy(own, tutti.Host(slices.Repeat([]int32{-1}, own.Len()))))
			r.ok(r.Barrier(r.ctx))
			streamed, outcome := r.windowView(window)
			src, fetched := zeros[int32](r, count), zeros[int32](r, count)
			for round := range rounds {
				w, at := choose(round%4 < 2, streamed, window), 1+round%2*count
				r.ok(tutti.Copy(src, tutti.Host(values(r.index, round))))
				r.ok(w.Put(r.ctx, next, at, src))
				r.ok(w.Get(r.ctx, fetched, next, at))
				r.ok(w.Signal(r.ctx, next))
				r.ok(outcome(w.Wait(r.ctx, previous)))
				holds(r, own.Slice(at, at+count), values(previous, round)...)
				holds(r, fetched, values(r.index, round)...)
				r.ok(w.Signal(r.ctx, previous)) // that its put has been read
				r.ok(outcome(w.Wait(r.ctx, next)))
			}
			holds[int32](r, own.Slice(0, 1), -1)
			holds[int32](r, own.Slice(2*count+1, 2*count+2), -1)
			r.ok(r.Barrier(r.ctx))
			r.ok(window.Close())
		})
	}
}

func TestEachWindowCountsItsOwnSignals(t *testing.T) {
	each(t, slices.Concat(oneHostWorlds, engineWorlds), 2, func(r *rank) {
		a, b := r.window(tutti.TypeInt32, 1), r.window(tutti.TypeInt32, 0)
		if r.index == 0 {
			r.ok(errors.Join(b.Signal(r.ctx, 1), b.Signal(r.ctx, 1), a.Put(r.ctx, 1, 0, place[int32](r, 1))))
			time.Sleep(30 * time.Millisecond)
			r.ok(errors.Join(a.Put(r.ctx, 1, 0, place[int32](r, 2)), a.Signal(r.ctx, 1)))
		} else {
			r.ok(a.Wait(r.ctx, 0))
			holds[int32](r, a.Buffer(), 2)
			r.ok(errors.Join(b.Wait(r.ctx, 0), b.Wait(r.ctx, 0)))
		}
		r.ok(r.Barrier(r.ctx))
	})
}

func TestOneSidedCallsReplayInAGraph(t *testing.T) {
	each(t, gpuWorlds, 2, func(r *rank) {
		s, peer := r.stream(), 1-r.index
		w, src := r.window(tutti.TypeInt32, 1).On(s), zeros[int32](r, 1)
		graph := must(s.Capture(func() error {
			return errors.Join(w.Put(r.ctx, peer, 0, src), w.Signal(r.ctx, peer), w.Wait(r.ctx, peer))
		}))(r)
		for round := range 3 {
			r.ok(tutti.Copy(src, tutti.Host([]int32{int32(10*round + r.index)})))
			r.ok(r.Barrier(r.ctx))
			r.ok(r.settle(s, graph.Launch(r.ctx, s)))
			holds(r, w.Buffer(), int32(10*round+peer))
			r.ok(r.Barrier(r.ctx))
		}
		r.ok(graph.Close())
	})
}

func TestOnlyARanksOwnWindowsOfTheCallsCommunicatorAreUsedDirectly(t *testing.T) {
	var first atomic.Pointer[tutti.Buffer]
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		const count = 4096
		reversed := must(r.Split(r.ctx, 0, -r.index))(r)
		defer reversed.Abort()
		own, other := r.window(tutti.TypeInt32, count).Buffer(), must(reversed.NewWindow(r.ctx, nil, tutti.TypeInt32, count))(r).Buffer()
		r.ok(tutti.Copy(own, tutti.Host(slices.Repeat([]int32{int32(1 + r.index)}, count))))
		r.ok(tutti.Copy(other, tutti.Host(slices.Repeat([]int32{10}, count))))
		if r.index == 0 {
			first.Store(&own)
		}
		r.ok(r.Barrier(r.ctx))
		for want, src := range []tutti.Buffer{2: *first.Load(), 3: own, 20: other} {
			if plain := zeros[int32](r, count); src.Len() > 0 {
				r.ok(r.AllReduce(r.ctx, plain, src, tutti.Sum))
				holds(r, plain, slices.Repeat([]int32{int32(want)}, count)...)
				r.ok(r.ReduceScatter(r.ctx, plain.Slice(0, count/2), src, tutti.Max))
				holds(r, plain.Slice(0, 1), int32((want+1)/2))
			}
		}
		r.ok(r.Barrier(r.ctx))
	})
}
