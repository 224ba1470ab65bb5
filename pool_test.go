package tutti_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda/cudafake"
)

var poolWorlds = []world{hostGoroutines, hostProcesses, spanUneven, fakeGoroutines, fakeProcesses, cardGoroutines, cardProcesses}

const page = 4 << 10

// A lender is a rank with a pool and, on a GPU, a stream.
type lender struct {
	*rank
	pool   *tutti.Pool
	stream *tutti.Stream
}

func (r *rank) lender(limit int) lender {
	l := lender{rank: r, pool: must(r.NewPool(r.ctx, r.dev, limit))(r)}
	if r.dev != nil {
		l.stream = r.stream()
	}
	return l
}

func (l lender) begin() tutti.Scope { return l.pool.Begin(l.stream) }

func (l lender) take(s tutti.Scope, nbytes int) tutti.Lease {
	l.Helper()
	return must(s.Take(l.ctx, tutti.TypeInt32, nbytes/4))(l)
}

// sum makes an all-reduce in a lease, and checks its result if it has one.
func (l lender) sum(lease tutti.Lease) error {
	l.Helper()
	b := lease.Buffer()
	l.ok(tutti.Copy(b, tutti.Host(slices.Repeat([]int32{int32(l.index + 1)}, b.Len()))))
	err := l.On(l.stream).AllReduce(l.ctx, b, b, tutti.Sum)
	if l.stream != nil {
		err = l.settle(l.stream, err)
	}
	if err == nil {
		holds(l.rank, b, slices.Repeat([]int32{int32(l.Size() * (l.Size() + 1) / 2)}, b.Len())...)
	}
	return err
}

func (l lender) has(want tutti.PoolStats) {
	l.Helper()
	equal(l, "the statistics", l.pool.Stats(), want)
}

func TestAPoolLendsTheSmallestWindowThatFits(t *testing.T) {
	each(t, poolWorlds, 3, func(r *rank) {
		l := r.lender(1 << 20)
		var addresses []uintptr
		r.ok(l.pool.Scope(l.stream, func(s tutti.Scope) error {
			for _, pages := range []int{8, 2, 4, 2} {
				lease := l.take(s, pages*page)
				addresses = append(addresses, lease.Buffer().Pointer())
				r.ok(l.sum(lease))
			}
			return nil
		}))
		s := l.begin()
		for _, c := range []struct{ nbytes, window int }{{2*page + 4, 2}, {0, 1}, {4, 3}, {4, 0}} {
			lease := l.take(s, c.nbytes)
			equal(r, "the window", slices.Index(addresses, lease.Buffer().Pointer()), c.window)
			equal(r, "the length", lease.Buffer().Len(), c.nbytes/4)
			r.ok(l.sum(lease))
		}
		l.has(tutti.PoolStats{Hits: 4, Misses: 4, Bytes: 16 * page, Leased: 4})
		r.ok(errors.Join(s.End(nil), l.pool.Close()))
		l.has(tutti.PoolStats{Hits: 4, Misses: 4})
	})
}

func TestAPoolKeepsToItsLimit(t *testing.T) {
	each(t, poolWorlds, 2, func(r *rank) {
		l := r.lender(4 * page)
		s := l.begin()
		small, large, extra := l.take(s, page), l.take(s, 3*page), l.take(s, 2*page)
		equal(r, "which are windows", []bool{small.Pooled(), large.Pooled(), extra.Pooled()}, []bool{true, true, false})
		r.ok(errors.Join(l.sum(extra), extra.Release(), small.Release()))
		equal(r, "the warning", strings.Contains(r.log.String(), "its limit is reached"), r.index == 0)
		equal(r, "a lease that no eviction makes room for", l.take(s, 2*page).Pooled(), false)
		r.ok(large.Release())
		r.ok(l.sum(l.take(s, 4*page)))
		r.ok(s.End(nil))
		l.has(tutti.PoolStats{Misses: 3, Fallbacks: 2, Evictions: 2, Bytes: 4 * page, Free: 1})
	})
}

func TestAllRanksFallBackWhenOneCannotAllocate(t *testing.T) {
	each(t, []world{hostProcesses}, 3, func(r *rank) {
		l := r.lender(1 << 20)
		s := l.begin()
		restore := func() {}
		if r.index == 1 {
			restore = exhaustDescriptors(r)
		}
		lease := l.take(s, 2*page)
		restore()
		equal(r, "a window", lease.Pooled(), false)
		r.ok(l.sum(lease))
		equal(r, "the warning", strings.Contains(r.log.String(), "rank 1 refused its own call"), r.index == 0)
		equal(r, "a window later", l.take(s, 2*page).Pooled(), true)
		r.ok(s.End(nil))
	})
	tight := world{name: "fake-tight", fake: &cudafake.Config{GPUs: 2, PeerAccess: true, MemoryBytes: 64 << 20}, perFake: 1}
	each(t, []world{tight}, 2, func(r *rank) {
		l := r.lender(1 << 30)
		hog := must(r.dev.Alloc(tutti.TypeUint8, r.index*40<<20))(r)
		s := l.begin()
		_, err := s.Take(r.ctx, tutti.TypeUint8, 32<<20)
		failsWith[error](r, err, "allocating 33554432 bytes")
		r.ok(r.dev.Free(hog))
		r.ok(errors.Join(l.sum(l.take(s, page)), s.End(nil)))
		l.has(tutti.PoolStats{Misses: 1, Bytes: page, Free: 1})
	})
}

func TestLeasesLeaveTheirScopes(t *testing.T) {
	each(t, poolWorlds, 2, func(r *rank) {
		l := r.lender(1 << 20)
		var output tutti.Lease
		var clone tutti.Buffer
		r.ok(l.pool.Scope(l.stream, func(outer tutti.Scope) error {
			r.ok(outer.Scope(func(inner tutti.Scope) error {
				temporary := l.take(inner, page)
				r.ok(l.sum(temporary))
				output, clone = l.take(inner, page), must(temporary.Clone())(r)
				failsWith[*tutti.LeaseError](r, outer.Escape(output), "a scope within this one")
				return inner.Escape(output)
			}))
			l.has(tutti.PoolStats{Misses: 2, Bytes: 2 * page, Free: 1, Leased: 1})
			return errors.Join(l.sum(output), outer.Escape(output))
		}))
		r.ok(l.pool.Scope(l.stream, func(next tutti.Scope) error {
			r.ok(tutti.Copy(l.take(next, page).Buffer().Slice(0, 1), tutti.Host([]int32{-1})))
			return errors.Join(next.Adopt(output), l.sum(output))
		}))
		l.has(tutti.PoolStats{Hits: 1, Misses: 2, Bytes: 2 * page, Free: 2})
		r.ok(l.pool.Close())
		holds(r, clone, slices.Repeat([]int32{3}, page/4)...)
	})
}

func TestALayerMayReturnItsInput(t *testing.T) {
	each(t, []world{hostGoroutines}, 1, func(r *rank) {
		l := r.lender(1 << 20)
		r.ok(l.pool.Scope(nil, func(outer tutti.Scope) error {
			input := l.take(outer, page)
			r.ok(outer.Scope(func(layer tutti.Scope) error { return layer.Escape(input) }))
			return l.sum(input)
		}))
		l.has(tutti.PoolStats{Misses: 1, Bytes: page, Free: 1})
	})
}

func TestAFailedScopeQuarantinesItsLeases(t *testing.T) {
	each(t, poolWorlds, 2, func(r *rank) {
		l, trouble := r.lender(1<<20), errors.New("trouble")
		equal(r, "the error", l.pool.Scope(l.stream, func(s tutti.Scope) error {
			r.ok(s.Escape(l.take(s, page)))
			l.take(s.Begin(), page)
			return trouble
		}), trouble)
		func() {
			defer func() { equal(r, "the panic", recover(), any(trouble)) }()
			_ = l.pool.Scope(l.stream, func(s tutti.Scope) error {
				l.take(s, page)
				panic(trouble)
			})
		}()
		r.ok(l.pool.Scope(l.stream, func(s tutti.Scope) error { return l.sum(l.take(s, page)) }))
		l.has(tutti.PoolStats{Misses: 4, Bytes: 4 * page, Free: 1, Quarantined: 3})
		r.ok(l.pool.Close())
	})
}

func TestFailedScopesDoNotPileUpOrdinaryMemory(t *testing.T) {
	each(t, poolWorlds, 2, func(r *rank) {
		l := r.lender(page)
		for range 5 {
			failure := l.pool.Scope(l.stream, func(s tutti.Scope) error {
				b := l.take(s, page).Buffer()
				r.ok(l.On(l.stream).AllReduce(r.ctx, b, b, tutti.Max))
				return errors.ErrUnsupported
			})
			equal(r, "the error", failure, errors.ErrUnsupported)
		}
		l.has(tutti.PoolStats{Misses: 1, Fallbacks: 4, Bytes: page, Quarantined: 2})
	})
}

func TestTheLimitCountsTheMemoryThatWindowsTake(t *testing.T) {
	each(t, []world{hostProcesses}, 1, func(r *rank) {
		const limit = 16 << 20
		l := r.lender(limit)
		s := l.begin()
		for l.take(s, 2<<20+4).Pooled() {
		}
		if got := resident(r, "tutti-window"); got > limit+64<<10 || got < limit/2 {
			stop(r, "%d bytes are resident under a limit of %d", got, limit)
		}
		r.ok(s.End(nil))
	})
}

// exhaustDescriptors keeps this process from opening any more.
func exhaustDescriptors(r *rank) (restore func()) {
	var limit unix.Rlimit
	r.ok(unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	r.ok(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
	return func() { r.ok(unix.Setrlimit(unix.RLIMIT_NOFILE, &limit)) }
}

// Every live lease holds its own number, whatever is done with the others.
func TestRandomScopesNeverShareMemory(t *testing.T) {
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		const limit = 24 * page
		l, rng := r.lender(limit), rand.New(rand.NewPCG(8, 0))
		var live []tutti.Lease
		var play func(s tutti.Scope, depth int)
		play = func(s tutti.Scope, depth int) {
			first := len(live)
			for range 6 {
				switch n := rng.IntN(8); {
				case n < 4:
					live = append(live, l.take(s, 4+4*rng.IntN(page)))
					b := live[len(live)-1].Buffer()
					r.ok(tutti.Copy(b, tutti.Host(slices.Repeat([]int32{int32(len(live))}, b.Len()))))
					r.ok(r.AllReduce(r.ctx, b, b, tutti.Max))
				case n < 6 && depth < 3:
					r.ok(s.Scope(func(inner tutti.Scope) error { play(inner, depth+1); return nil }))
				case len(live) > first:
					r.ok(live[len(live)-1].Release())
					live = live[:len(live)-1]
				}
				for i, lease := range live {
					values := tutti.HostSlice[int32](lease.Buffer())
					equal(r, "a lease's ends", []int32{values[0], values[len(values)-1]}, []int32{int32(i + 1), int32(i + 1)})
				}
				stats := l.pool.Stats()
				equal(r, "within the limit, with every lease counted", stats.Bytes <= limit && stats.Leased == len(live), true)
			}
			if depth > 0 && len(live) > first && rng.IntN(2) == 0 {
				r.ok(s.Escape(live[first]))
				first++
			}
			live = live[:first]
		}
		for range 30 {
			r.ok(l.pool.Scope(nil, func(s tutti.Scope) error { play(s, 0); return nil }))
		}
		stats := l.pool.Stats()
		equal(r, "every way of lending was tried", min(stats.Hits, stats.Misses, stats.Fallbacks, stats.Evictions) > 0, true)
	})
}

func TestLeasesDoNotAllocate(t *testing.T) {
	if race {
		t.Skip("pools allocate under the race detector")
	}
	each(t, []world{hostGoroutines, fakeGoroutines}, 1, func(r *rank) {
		l := r.lender(1 << 20)
		step := func() {
			err := l.pool.Scope(l.stream, func(s tutti.Scope) error {
				return s.Scope(func(inner tutti.Scope) error {
					lease, err := inner.Take(r.ctx, tutti.TypeFloat32, 5000)
					if err == nil && r.dev == nil {
						err = r.AllReduce(r.ctx, lease.Buffer(), lease.Buffer(), tutti.Sum)
					}
					return errors.Join(err, inner.Escape(lease))
				})
			})
			if err != nil {
				r.ok(err)
			}
		}
		step()
		equal(r, "allocations in a step", testing.AllocsPerRun(100, step), 0)
	})
}

func BenchmarkLease(b *testing.B) {
	for _, w := range []world{hostGoroutines, fakeGoroutines, cardGoroutines} {
		for _, ownScope := range []bool{false, true} {
			b.Run(fmt.Sprintf("%s/own-scope=%v", w.name, ownScope), func(b *testing.B) {
				w.skipWithoutGPU(b)
				w.runGoroutines(b, 1, func(r *rank) {
					l := r.lender(1 << 30)
					s := l.begin()
					r.ok(s.Scope(func(s tutti.Scope) error { // so that there is a choice
						for pages := range 32 {
							l.take(s, pages*page)
						}
						return nil
					}))
					b.ReportAllocs()
					for b.Loop() {
						var err, ended error
						if ownScope {
							inner := l.begin()
							_, err = inner.Take(r.ctx, tutti.TypeFloat32, 5000)
							ended = inner.End(nil)
						} else {
							var lease tutti.Lease
							lease, err = s.Take(r.ctx, tutti.TypeFloat32, 5000)
							ended = lease.Release()
						}
						if err != nil || ended != nil {
							stop(b, "%v, %v", err, ended)
						}
					}
					r.ok(s.End(nil))
				}, nil)
			})
		}
	}
}

func TestSurvivorsKeepTheirWindowsAndMakeANewPool(t *testing.T) {
	each(t, []world{hostProcesses}, 3, func(r *rank) {
		l, w := r.lender(1<<20), r.window(tutti.TypeInt32, page)
		r.ok(tutti.Copy(w.Buffer(), tutti.Host(slices.Repeat([]int32{5}, page))))
		if r.ok(r.Barrier(r.ctx)); r.index == 0 {
			r.die()
		}
		failsWith[*tutti.PeerError](r, l.pool.Scope(nil, func(s tutti.Scope) error {
			_, err := s.Take(r.ctx, tutti.TypeInt32, page)
			return err
		}), "pool allocation", "rank 0 died")
		survivors := must(r.Shrink(r.ctx))(r)
		r.Abort()
		r.Comm = survivors
		r.ok(r.lender(1<<20).pool.Scope(nil, func(s tutti.Scope) error {
			sums := l.take(s, 4*page).Buffer()
			r.ok(r.AllReduce(r.ctx, sums, w.Buffer(), tutti.Sum))
			holds(r, sums, slices.Repeat([]int32{10}, page)...)
			return w.Close()
		}))
	})
}
