package tutti_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/lease"
)

// In these worlds, streams overtake each other unless something orders them.
var racingWorlds = []world{{name: "fake-racing", fake: &cudafake.Config{Shuffle: 1}}, cardGoroutines}

const late = 20 * time.Millisecond

func (r *rank) filled(value int32) tutti.Buffer {
	return place(r, slices.Repeat([]int32{value}, page/4)...)
}

// comesLast checks that work on a new lease follows a late copy that was queued for its window before.
func (l lender) comesLast(s *tutti.Stream, address uintptr, twos tutti.Buffer) {
	l.Helper()
	l.ok(l.pool.Scope(s, func(scope tutti.Scope) error {
		b := l.take(scope, page).Buffer()
		equal(l, "the window", b.Pointer(), address)
		l.ok(l.settle(s, s.Copy(b, twos)))
		time.Sleep(2 * late)
		holds(l.rank, b, contents[int32](l.rank, twos)...)
		return nil
	}))
}

func TestAWindowPassesBetweenStreamsInOrder(t *testing.T) {
	for name, closed := range map[string]bool{"open": false, "closed": true} {
		t.Run(name, func(t *testing.T) {
			each(t, racingWorlds, 1, func(r *rank) {
				l, ones, twos, other := r.lender(1<<20), r.filled(1), r.filled(2), r.stream()
				s := l.begin()
				b := l.take(s, page).Buffer()
				address := b.Pointer()
				r.lateCopy(l.stream, b, ones, late)
				if r.ok(s.End(nil)); closed {
					r.ok(l.stream.Close())
				}
				l.comesLast(other, address, twos)
			})
		})
	}
}

func TestAGraphOwnsItsLeases(t *testing.T) {
	each(t, gpuWorlds, 2, func(r *rank) {
		l, out := r.lender(1<<20), r.filled(0)
		s, comm := l.stream, r.On(l.stream)
		outer := l.begin()
		input := l.take(outer, page)
		r.ok(tutti.Copy(input.Buffer(), r.filled(int32(r.index+1))))
		var addresses []uintptr
		graph := must(s.Capture(func() (err error) {
			for range 3 { // layers, which share one window
				err = errors.Join(err, outer.Scope(func(layer tutti.Scope) error {
					b := l.take(layer, page).Buffer()
					addresses = append(addresses, b.Pointer())
					return errors.Join(comm.AllReduce(r.ctx, b, input.Buffer(), tutti.Sum), s.Copy(out, b))
				}))
			}
			return err
		}))(r)
		equal(r, "the windows of the layers", len(slices.Compact(addresses)), 1)
		r.ok(outer.End(nil))
		l.has(tutti.PoolStats{Hits: 2, Misses: 2, Bytes: 2 * page, InGraphs: 2})

		eager := l.begin()
		mine, sevens := l.take(eager, page).Buffer(), r.filled(7)
		r.ok(tutti.Copy(mine, sevens))
		r.ok(r.settle(s, errors.Join(graph.Launch(r.ctx, s), graph.Launch(r.ctx, s))))
		holds(r, out, contents[int32](r, r.filled(3))...)
		holds(r, mine, contents[int32](r, sevens)...)

		r.ok(graph.Close())
		r.ok(errors.Join(l.sum(l.take(eager, page)), l.sum(l.take(eager, page)), eager.End(nil)))
		l.has(tutti.PoolStats{Hits: 4, Misses: 3, Bytes: 3 * page, Free: 3})
	})
}

func TestWindowsPassToAndFromGraphsInOrder(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l, ones, twos, seen := r.lender(1<<20), r.filled(1), r.filled(2), r.filled(0)
		capturing, launching := r.stream(), r.stream()
		s := l.begin()
		b := l.take(s, page).Buffer()
		address := b.Pointer()
		r.lateCopy(l.stream, b, ones, 2*late)
		r.ok(s.End(nil))
		graph := must(capturing.Capture(func() error {
			return l.pool.Scope(capturing, func(s tutti.Scope) error {
				b := l.take(s, page).Buffer()
				err := capturing.Copy(seen, b)
				r.lateCopy(capturing, b, ones, late)
				return err
			})
		}))(r)
		r.ok(errors.Join(graph.Launch(r.ctx, launching), graph.Close()))
		l.comesLast(l.stream, address, twos)
		holds(r, seen, contents[int32](r, ones)...)
	})
}

func TestAPoolLeavesAnOpenGraphItsMemory(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l := r.lender(0) // so that the memory is the kind that a release would free
		graph := must(l.stream.Capture(func() error {
			return l.pool.Scope(l.stream, func(s tutti.Scope) error { return l.stream.Fill(l.take(s, page).Buffer(), 1) })
		}))(r)
		failsWith[*tutti.LeaseError](r, l.pool.Close(), "graph that is still open")
		r.ok(errors.Join(r.settle(l.stream, graph.Launch(r.ctx, l.stream)), graph.Close()))
	})
}

func TestAnotherLibrarysGraphOwnsItsLeases(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l := r.lender(1 << 20)
		handle := cuda.Stream(l.stream.Handle())
		use := func() { r.ok(l.fill(l.stream)) }
		capture := func() {
			r.cuda(func(cur cuda.Current) error { return errors.Join(cur.SyncStream(handle), cur.BeginCapture(handle)) })
			use()
			use()
			r.cuda(func(cur cuda.Current) error {
				graph, err := cur.EndCapture(handle)
				return errors.Join(err, cur.DestroyGraph(graph))
			})
		}
		use()
		capture() // which cannot be ordered behind the free window's work
		l.has(tutti.PoolStats{Hits: 1, Misses: 2, Bytes: 2 * page, Free: 1, InGraphs: 1})
		outer := l.begin()
		l.take(outer, 2*page)
		claim := must((*lease.Pool)(l.pool).Claim())(r)
		capture()
		claim.Seal()
		r.ok(outer.End(nil))
		l.has(tutti.PoolStats{Hits: 3, Misses: 3, Bytes: 4 * page, InGraphs: 3})
		r.ok(claim.Close(l.stream.Inner()))
		use()
		l.has(tutti.PoolStats{Hits: 4, Misses: 3, Bytes: 4 * page, Free: 2, InGraphs: 1})
		r.ok(l.pool.Close())
	})
}

// fill uses one lease on a stream.
func (l lender) fill(s *tutti.Stream) error {
	return l.pool.Scope(s, func(scope tutti.Scope) error { return s.Fill(l.take(scope, page).Buffer(), 1) })
}

func (l lender) capture(s *tutti.Stream, f func(tutti.Scope) error) *tutti.Graph {
	l.Helper()
	return must(s.Capture(func() error { return l.pool.Scope(s, f) }))(l)
}

func TestAGraphOnAnotherStreamOwnsTheLeasesThatItUses(t *testing.T) {
	each(t, engineWorlds, 2, func(r *rank) {
		r.warmUp() // nothing else here waits for the engine, and one that is slow to start would outlast Close
		l, other, ones := r.lender(1<<20), r.stream(), r.filled(1)
		s := l.begin()
		reduced, copied, filled := l.take(s, page).Buffer(), l.take(s, page).Buffer(), l.take(s, page).Buffer()
		l.take(s, page)
		graph := must(other.Capture(func() error {
			return errors.Join(r.On(other).AllReduce(r.ctx, reduced, ones, tutti.Sum), other.Copy(copied, ones),
				l.stream.After(other), l.stream.Fill(filled, 0), other.After(l.stream))
		}))(r)
		r.ok(s.End(nil))
		l.has(tutti.PoolStats{Misses: 4, Bytes: 4 * page, Free: 1, InGraphs: 3})
		r.ok(graph.Close())
	})
}

func TestAWindowWaitsForTheLibrarysCallsOnOtherStreams(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l, other, ones, twos, idle := r.lender(1<<20), r.stream(), r.filled(1), r.filled(2), r.filled(0)
		s := l.begin()
		b := l.take(s, page).Buffer()
		address := b.Pointer()
		r.lateCopy(other, idle, ones, late)
		r.ok(errors.Join(other.Copy(b, ones), s.End(nil)))
		l.comesLast(l.stream, address, twos)
	})
}

func TestAClosedGraphsMemoryServesTheNext(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l := r.lender(page)
		for range 3 {
			graph := l.capture(l.stream, func(s tutti.Scope) error {
				return errors.Join(l.stream.Fill(l.take(s, page).Buffer(), 1), l.stream.Fill(l.take(s, page).Buffer(), 1))
			})
			r.ok(errors.Join(r.settle(l.stream, graph.Launch(r.ctx, l.stream)), graph.Close()))
		}
		graph := l.capture(l.stream, func(s tutti.Scope) error { return l.stream.Fill(l.take(s, 2*page).Buffer(), 1) })
		r.ok(errors.Join(graph.Close(), l.pool.Scope(l.stream, func(s tutti.Scope) error { return l.sum(l.take(s, page)) })))
		l.has(tutti.PoolStats{Hits: 5, Misses: 1, Fallbacks: 2, Bytes: page, Free: 1})
	})
}

func TestACaptureReusesOnlyWhatBeganInItOnTheSameStream(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l, branch := r.lender(1<<20), r.stream()
		outer := l.begin()
		input := l.take(outer, page)
		graph := must(l.stream.Capture(func() error {
			return errors.Join(input.Release(), branch.After(l.stream), l.fill(l.stream), l.fill(branch), l.fill(branch), l.stream.After(branch))
		}))(r)
		l.has(tutti.PoolStats{Hits: 1, Misses: 3, Bytes: 3 * page, InGraphs: 3})
		r.ok(errors.Join(graph.Close(), outer.End(nil)))
	})
}

func TestAnAdoptedLeaseIsReadyOnItsNewStream(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l, other, ones := r.lender(1<<20), r.stream(), r.filled(1)
		for _, captured := range []bool{false, true} {
			s, seen := l.begin(), r.filled(0)
			input := l.take(s, page)
			r.ok(r.settle(l.stream, l.stream.Fill(input.Buffer(), 5)))
			r.lateCopy(l.stream, input.Buffer(), ones, late)
			r.ok(errors.Join(s.Escape(input), s.End(nil)))
			read := func(s tutti.Scope) error { return errors.Join(s.Adopt(input), other.Copy(seen, input.Buffer())) }
			if captured {
				graph := l.capture(other, read)
				r.ok(errors.Join(graph.Launch(r.ctx, other), graph.Close()))
			} else {
				r.ok(l.pool.Scope(other, read))
			}
			r.ok(other.Sync(r.ctx))
			holds(r, seen, contents[int32](r, ones)...)
		}
	})
}

func TestAStreamMayBeClosedDuringACapture(t *testing.T) {
	each(t, racingWorlds, 1, func(r *rank) {
		l := r.lender(1 << 20)
		wrapped := must(r.dev.WrapStream(l.stream.Handle()))(r)
		r.ok(l.fill(wrapped))
		graph := must(l.stream.Capture(func() error { return errors.Join(l.fill(wrapped), wrapped.Close()) }))(r)
		r.ok(errors.Join(r.settle(l.stream, graph.Launch(r.ctx, l.stream)), graph.Close()))
		r.ok(errors.Join(l.fill(r.stream()), l.fill(l.stream)))
	})
}
