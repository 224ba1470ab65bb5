package helix_test

import (
	"cmp"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

var streamWorlds = []world{fakeShuffled, fakeProcesses, cardGoroutines, cardProcesses}

func TestAGraphFollowsTheLengthsAndTablesOfEachReplay(t *testing.T) {
	replay := func(r *rank) {
		for _, medium := range media(r) {
			last := small(r.Size(), 30, 3, 17)
			l := newLayer(r, r.Comm, last, medium)
			keys, values := last.Tokens(1)
			keys, values = place(r, keys), place(r, values)
			graph := must(l.stream.Capture(func() error {
				return cmp.Or(l.Append(r.Ctx, l.cache, keys, values), l.Attend(r.Ctx, l.out, l.cache, l.queries))
			}))(r)
			for seed, back := range []int{16, 0, 5} {
				last.Seed = uint64(seed) // which gives other tokens in other pages
				cache := last.Cache(r.Rank(), r.Size(), back+1)
				l.p, cache.Lengths = before(last, back)
				newKeys, newValues := l.p.Tokens(1)
				for _, pair := range [][2]tutti.Buffer{
					{l.cache.Keys, cache.Keys}, {l.cache.Values, cache.Values}, {l.cache.Table, cache.Table}, {l.cache.Lengths, cache.Lengths},
					{keys, newKeys}, {values, newValues}, {l.queries, l.p.Queries()},
				} {
					l.set(pair[0], pair[1])
				}
				l.verify(l.settle(graph.Launch(r.Ctx, l.stream)))
			}
			if r.Rank() == 0 {
				l.poke(l.cache.Table, 0, 99)
			}
			other := r.Stream()
			r.OK(other.After(l.stream))
			r.OK(graph.Launch(r.Ctx, other))
			failsWith[*helix.TableError](r, other.Sync(r.Ctx), "entry 0 of sequence 0 on rank 0 is 99")
			r.OK(cmp.Or(graph.Close(), other.Close()))
			l.close()
		}
	}
	worlds.Each(t, streamWorlds, 1, replay)
	worlds.Each(t, with(streamWorlds, fakeSpan, fakePeers, fakeNoPeers, cardSpan), 3, replay)
}

func TestAQueuedFaultIsReturnedOnceAndNotByAnotherCall(t *testing.T) {
	worlds.Each(t, streamWorlds, 2, func(r *rank) {
		l := newLayer(r, r.Comm, small(2, 9), helix.Auto)
		bad := l.cache
		bad.Table = poisoned(r, tutti.TypeInt32, 2)
		var err error
		r.OK(l.Attend(r.Ctx, l.out, bad, l.queries))
		ranktest.Eventually(r, "the error", func() bool { err = l.Err(); return err != nil })
		failsWith[*helix.TableError](r, err, "on rank 0 is -1")
		r.OK(l.settle(nil))

		// A stream that is wrapped anew has no watch, like one that another library waits for.
		unwatched := must(r.Device.WrapStream(l.stream.Handle()))(r)
		r.OK(l.Attend(r.Ctx, l.out, bad, l.queries))
		r.OK(unwatched.Sync(r.Ctx))
		l.verify(l.On(nil).Attend(r.Ctx, l.out, l.cache, l.queries))
		failsWith[*helix.TableError](r, l.Err())

		failsWith[*helix.TableError](r, l.On(nil).Attend(r.Ctx, l.out, bad, l.queries))
		r.OK(l.Err())

		r.OK(l.Attend(r.Ctx, l.out, bad, l.queries))
		failsWith[*helix.TableError](r, l.Close())
		r.OK(l.settle(nil))
	})
}

func TestAStepAllocatesNothing(t *testing.T) {
	worlds.Each(t, []world{hostProcesses, spanProcesses, cardProcesses}, 2, func(r *rank) {
		for _, medium := range media(r) {
			p := small(2, 9, 600)
			p.Threads = 2
			l := newLayer(r, r.Comm, p, medium)
			keys, values := p.Tokens(1)
			keys, values = place(r, keys), place(r, values)
			partial := partialOf(r, third(p, 0), p.Type, forms[0])
			step := func() {
				if err := l.settle(cmp.Or(
					l.Append(r.Ctx, l.cache, keys, values), l.On(l.stream).Attend(r.Ctx, l.out, l.cache, l.queries),
					l.Merge(r.Ctx, l.out, partial), helix.Merge(r.Ctx, l.stream, l.out, partial, 2),
				)); err != nil {
					r.OK(err)
				}
			}
			for range 10 {
				step()
			}
			equal(r, "allocations in a step", testing.AllocsPerRun(50, step), 0)
			l.close()
		}
	})
}

func TestTheGroupsOwnWorkOnAGPUAllocatesNothing(t *testing.T) {
	idle := world{Name: "fake-idle", Fake: &cudafake.Config{Kernel: func(string, []uint64, func(cuda.Ptr, uint64, bool) []byte) bool { return true }}}
	worlds.Each(t, []world{idle}, 1, func(r *rank) {
		l := newLayer(r, r.Comm, small(1, 9), helix.Auto)
		unwatched := must(r.Device.WrapStream(l.stream.Handle()))(r)
		queue := func() { _ = l.Attend(r.Ctx, l.out, l.cache, l.queries); _ = unwatched.Sync(r.Ctx) }
		ofTheFake := testing.AllocsPerRun(50, queue)
		equal(r, "allocations with the watch", testing.AllocsPerRun(50, func() { queue(); _ = l.Err() }), ofTheFake)
		l.close()
	})
}

func TestCallsFollowEachOtherWhateverTheirStreams(t *testing.T) {
	worlds.Each(t, streamWorlds, 2, func(r *rank) {
		for _, medium := range media(r) {
			first, other := newLayer(r, r.Comm, small(2, 9, 30), medium), r.Stream()
			second, third := *first, *first
			second.load(small(2, 40), 0)
			third.load(small(2, 3, 5, 7), 0)
			for range 8 {
				r.OK(first.Attend(r.Ctx, first.out, first.cache, first.queries))
				r.OK(second.On(other).Attend(r.Ctx, second.out, second.cache, second.queries))
				third.verify(third.On(nil).Attend(r.Ctx, third.out, third.cache, third.queries))
				second.verify(other.Sync(r.Ctx))
				first.verify(first.settle(nil))
			}
			first.close()
		}
	})
}

func TestOutputsMayBeInMemoryThatCannotBeShared(t *testing.T) {
	worlds.Each(t, []world{fakeProcesses, cardProcesses}, 2, func(r *rank) {
		l := newLayer(r, r.Comm, small(2, 9, 20), helix.Windows)
		for _, b := range []*tutti.Buffer{&l.out.Output, &l.out.LogSumExp} {
			cur := (*gpu.Device)(r.Device).Context().Enter()
			pooled, err := cur.AllocPooled(0, 4096)
			err = cmp.Or(err, cur.SyncAll())
			cur.Exit()
			r.OK(err)
			*b = must(r.Device.Wrap(uintptr(pooled), b.Type(), b.Len()))(r)
		}
		l.verify(l.attend())
		l.close()
	})
}
