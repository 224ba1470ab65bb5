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
		use := func() {
			r.ok(l.pool.Scope(l.stream, func(s tutti.Scope) error { return l.stream.Fill(l.take(s, page).Buffer(), 1) }))
		}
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
		claim := must((*lease.Pool)(l.pool).Claim())(r)
		capture()
		claim.Seal()
		l.has(tutti.PoolStats{Hits: 3, Misses: 2, Bytes: 2 * page, InGraphs: 2})
		r.ok(claim.Close(l.stream.Inner()))
		use()
		l.has(tutti.PoolStats{Hits: 4, Misses: 2, Bytes: 2 * page, Free: 1, InGraphs: 1})
		r.ok(l.pool.Close())
	})
}
