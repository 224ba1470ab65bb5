package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/core"
)

// lineAbove names the line before its caller's as errors do.
func lineAbove() string {
	_, file, line, _ := runtime.Caller(1)
	return fmt.Sprintf("%s:%d", file, line-1)
}

func TestMisusedLeasesNameTheirOrigin(t *testing.T) {
	each(t, []world{hostGoroutines, fakeProcesses, cardProcesses}, 2, func(r *rank) {
		l, other := r.lender(1<<20), zeros[int32](r, 2)
		s := l.begin()
		lease, err := s.Take(r.ctx, tutti.TypeInt32, 4)
		origin, stale := lineAbove(), lease.Buffer().Slice(1, 3)
		group := r.Group().AllReduce(other, stale, tutti.Sum)
		r.ok(errors.Join(err, group.Run(r.ctx), lease.Release()))
		again := l.take(s, 16) // the same memory
		r.ok(l.sum(again))
		_, cloned := lease.Clone()
		for _, err := range []error{
			r.AllReduce(r.ctx, stale, other, tutti.Sum), group.Run(r.ctx), r.Send(r.ctx, stale, 0, 0), tutti.Copy(stale, other),
			r.AllGatherV(r.ctx, []tutti.Buffer{stale.Slice(0, 1), stale.Slice(1, 2)}, other.Slice(0, 1)), s.Escape(lease), s.Adopt(lease), cloned,
		} {
			equal(r, "Taken", failure[*tutti.LeaseError](r, err, "used after its release").Taken, origin)
		}
		failsWith[*tutti.LeaseError](r, lease.Release(), origin, "released already")
		if r.dev == nil {
			clear(tutti.HostSlice[int32](stale))
		} else {
			failsWith[*tutti.LeaseError](r, l.stream.Fill(stale, 0), origin)
			stale.Pointer()
		}
		holds[int32](r, again.Buffer(), 3, 3, 3, 3)
		address, slice := again.Buffer().Pointer(), []int32(nil)
		if r.dev == nil {
			slice = tutti.HostSlice[int32](again.Buffer())
		}
		failsWith[*tutti.LeaseError](r, s.End(nil), origin, "used after its release")
		raw := tutti.Host(slice)
		if r.dev != nil {
			raw = must(r.dev.Wrap(address, tutti.TypeInt32, 4))(r)
		}
		failsWith[*tutti.LeaseError](r, r.AllReduce(r.ctx, raw, raw, tutti.Sum), "used after its release")
		failsWith[*tutti.LeaseError](r, tutti.Copy(raw.Slice(0, 2), other), "used after its release")
		r.ok(r.Barrier(r.ctx))
	})
}

func TestMisusedScopesAreErrors(t *testing.T) {
	each(t, []world{hostGoroutines}, 1, func(r *rank) {
		l := r.lender(1 << 20)
		outer := l.pool.Begin(nil)
		outerOrigin := lineAbove()
		inner := outer.Begin()
		innerOrigin := lineAbove()
		_, err := inner.Take(r.ctx, tutti.TypeInt8, 1)
		origin := lineAbove()
		r.ok(err)
		_, err = inner.Take(r.ctx, tutti.TypeInt8, -1)
		failsWith[*tutti.ArgumentError](r, err, "-1 elements")
		failsWith[*tutti.LeaseError](r, outer.End(nil), origin, innerOrigin, "left open")
		reused := l.begin()
		_, err = outer.Begin().Take(r.ctx, tutti.TypeInt8, 1)
		failsWith[*tutti.ArgumentError](r, err, outerOrigin, "has ended")
		failsWith[*tutti.ArgumentError](r, inner.End(nil), innerOrigin, "has ended")
		failsWith[*tutti.ArgumentError](r, tutti.Scope{}.End(nil), "zero Scope")
		failsWith[*tutti.ArgumentError](r, tutti.Lease{}.Release(), "zero Lease")
		failsWith[*tutti.ArgumentError](r, r.lender(0).begin().Adopt(l.take(reused, 4)), "not of this scope's pool")
		r.ok(errors.Join(reused.End(nil), l.pool.Close()))
		_, err = l.begin().Take(r.ctx, tutti.TypeInt8, 1)
		failsWith[*tutti.ArgumentError](r, err, "pool is closed")
		_, err = r.NewPool(r.ctx, nil, -1)
		failsWith[*tutti.ArgumentError](r, err, "-1 bytes")
	})
	each(t, []world{fakeGoroutines}, 1, func(r *rank) {
		failsWith[*tutti.ArgumentError](r, r.lender(0).pool.Begin(nil).End(nil), "stream is nil")
	})
}

func TestALeaseInUseIsNotLentAgain(t *testing.T) {
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		l, token := r.lender(1<<20), zeros[int8](r, 1)
		s := l.begin()
		b := l.take(s, page).Buffer()
		if r.index == 1 {
			r.ok(errors.Join(r.Recv(r.ctx, token, 0, 0), r.AllReduce(r.ctx, b, b, tutti.Sum), s.End(nil)))
			return
		}
		request := r.Group().AllReduce(b, b, tutti.Sum).Start(r.ctx)
		failsWith[*tutti.LeaseError](r, s.End(nil), "still used by a call in progress")
		l.has(tutti.PoolStats{Misses: 1, Bytes: page, Quarantined: 1})
		r.ok(errors.Join(r.Send(r.ctx, token, 1, 0), request.Wait()))
	})
}

func TestALeakIsAnErrorAndTheCollectorChangesNothing(t *testing.T) {
	each(t, []world{hostGoroutines, fakeProcesses, cardProcesses}, 2, func(r *rank) {
		l := r.lender(1 << 20)
		_, err := l.begin().Take(r.ctx, tutti.TypeInt32, 1)
		origin := lineAbove()
		s := l.begin()
		kept := l.take(s, 4)
		r.ok(errors.Join(err, l.sum(kept)))
		runtime.GC()
		runtime.GC()
		l.has(tutti.PoolStats{Misses: 2, Bytes: 2 * page, Leased: 2})
		r.ok(r.Barrier(r.ctx))
		failsWith[*tutti.LeaseError](r, choose(r.index == 0, r.Close, l.pool.Close)(), origin, "never released", "1 more")
		holds[int32](r, kept.Buffer(), 3)
		r.ok(s.End(nil))
		l.has(tutti.PoolStats{Misses: 2, Bytes: page, Leased: 1})
	})
}

func TestOtherCommunicatorsKnowALeaseByItsAddress(t *testing.T) {
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		l, token, other := r.lender(1<<20), zeros[int8](r, 1), must(r.Split(r.ctx, 0, 0))(r)
		defer other.Abort()
		s := l.begin()
		first, second := l.take(s, page), l.take(s, page)
		free, busy := tutti.Host(tutti.HostSlice[int32](first.Buffer())), tutti.Host(tutti.HostSlice[int32](second.Buffer()))
		r.ok(first.Release())
		failsWith[*tutti.LeaseError](r, other.AllReduce(r.ctx, free, free, tutti.Sum), "used after its release")
		if r.index == 1 {
			r.ok(errors.Join(r.Recv(r.ctx, token, 0, 0), other.AllReduce(r.ctx, busy, busy, tutti.Sum), s.End(nil)))
			return
		}
		request := other.Group().AllReduce(busy, busy, tutti.Sum).Start(r.ctx)
		failsWith[*tutti.LeaseError](r, s.End(nil), "still used by a call in progress")
		r.ok(errors.Join(r.Send(r.ctx, token, 1, 0), request.Wait()))
	})
}

// A stuckPool holds up its communicator's freeing, as a GPU that does not answer would.
type stuckPool chan struct{}

func (p stuckPool) Close() error     { <-p; return nil }
func (stuckPool) Outstanding() error { return nil }

func TestALeakIsReportedWhileTheFreeingIsHeldUp(t *testing.T) {
	t.Parallel()
	hostGoroutines.run(t, 1, func(r *rank) {
		stuck := make(stuckPool)
		defer close(stuck)
		inner, _ := core.Unwrap(r.Comm)
		inner.Keep(stuck)
		_, err := r.lender(1<<20).begin().Take(r.ctx, tutti.TypeInt32, 1)
		origin := lineAbove()
		r.ok(err)
		failsWith[*tutti.LeaseError](r, r.Close(), origin, "never released")
	})
}

func TestPoolsThatDriftApartGiveAnError(t *testing.T) {
	drifts := map[string]func(l lender, s tutti.Scope){
		"another window": func(l lender, s tutti.Scope) { l.take(s, page) },
		"an allocation":  func(l lender, s tutti.Scope) { l.take(s, page); l.take(s, page) },
		"a quarantine": func(l lender, s tutti.Scope) {
			_ = s.Scope(func(s tutti.Scope) error { l.take(s, 4); return errors.ErrUnsupported })
		},
	}
	for name, drift := range drifts {
		t.Run(name, func(t *testing.T) {
			each(t, poolWorlds, 3, func(r *rank) {
				l := r.lender(1 << 20)
				s := l.begin()
				a, b := l.take(s, page), l.take(s, page)
				r.ok(errors.Join(l.sum(a), a.Release(), b.Release()))
				if r.index == 2 {
					drift(l, s)
				}
				lease, err := s.Take(r.ctx, tutti.TypeInt32, page/4)
				if err == nil {
					err = l.sum(lease)
				}
				equal(r, "the odd ranks", failure[*tutti.MismatchError](r, s.End(err), "pools have drifted apart").Odd, []int{2})
			})
		})
	}
}

func TestRanksThatTakeFromDifferentPoolsAreToldSo(t *testing.T) {
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		s := []lender{r.lender(0), r.lender(1 << 20)}[r.index].begin()
		_, err := s.Take(r.ctx, tutti.TypeInt32, 1)
		failsWith[*tutti.MismatchError](r, s.End(err), "pools have drifted apart")
	})
}

func TestEveryCollectiveThatComparesLeasesSeesEachOfThem(t *testing.T) {
	calls := []func(c *tutti.Comm, ctx context.Context, whole, other tutti.Buffer) error{
		func(c *tutti.Comm, ctx context.Context, a, b tutti.Buffer) error {
			return c.AllReduce(ctx, a, b, tutti.Sum)
		},
		func(c *tutti.Comm, ctx context.Context, a, b tutti.Buffer) error {
			return c.ReduceScatter(ctx, a.Slice(0, 1), b, tutti.Sum)
		},
		func(c *tutti.Comm, ctx context.Context, a, b tutti.Buffer) error {
			return c.AllGather(ctx, b, a.Slice(0, 1))
		},
		(*tutti.Comm).AllToAll,
	}
	each(t, []world{hostGoroutines}, 2, func(r *rank) {
		for trial := range 16 {
			comm := must(r.Split(r.ctx, 0, r.index))(r)
			s := must(comm.NewPool(r.ctx, nil, 1<<20))(r).Begin(nil)
			take := func() tutti.Lease { return must(s.Take(r.ctx, tutti.TypeInt32, 2+trial))(r) }
			older, spares := take(), []tutti.Lease{take(), take()}
			r.ok(errors.Join(spares[r.index].Release(), spares[1-r.index].Release())) // the only difference
			err := calls[trial%4](comm, r.ctx, older.Buffer().Slice(0, 2), take().Buffer().Slice(0, 2))
			failsWith[*tutti.MismatchError](r, s.End(err), "pools have drifted apart")
			r.ok(r.Barrier(r.ctx))
			comm.Abort()
		}
	})
}
