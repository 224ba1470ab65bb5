package ep_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

// second returns a layer of the same group with a handle and outputs of its own.
func (l *layer) second() *layer {
	other := *l
	other.Handle, other.out = must(l.NewHandle())(l.r), must(l.Alloc())(l.r)
	return &other
}

func TestACallThatWaitsReturnsOnlyItsOwnFault(t *testing.T) {
	worlds.Each(t, []world{host, fakeGoroutines, fakeSpan, cardGoroutines}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.close()
		other, good, bad := l.second(), batch(r, 2, 0, 3), batch(r, 2, 0, 9)
		a, b := l.On(nil), other.On(nil)
		r.OK(a.StartDispatch(r.Ctx, l.out.Received, good))
		r.OK(b.StartDispatch(r.Ctx, other.out.Received, bad))
		r.OK(a.Complete(r.Ctx))
		failsWith[*ep.ExpertError](r, b.Complete(r.Ctx), "expert 9")
		r.OK(a.Combine(r.Ctx, l.out.Combined, l.out.Tokens))
		if r.OK(l.Err()); r.Device == nil {
			return
		}

		// Rank 0 learns of a queued fault at once, and rank 1 only after other calls.
		if r.OK(other.Dispatch(r.Ctx, other.out.Received, bad)); r.Rank() == 0 {
			failsWith[*ep.ExpertError](r, l.settle(nil), "expert 9")
		}
		must(l.Route(r.Ctx, good.Experts, good.Weights))(r)
		r.OK(a.Dispatch(r.Ctx, l.out.Received, ep.Batch{Tokens: good.Tokens}))
		failsWith[*ep.ExpertError](r, a.Dispatch(r.Ctx, l.out.Received, batch(r, 2, 1, 1)), "has chosen already")
		if r.Rank() == 1 {
			failsWith[*ep.ExpertError](r, l.settle(nil), "expert 9")
		}
		failsWith[*ep.ExpertError](r, b.Combine(r.Ctx, l.out.Combined, l.out.Tokens), "expert 9")
		r.OK(l.settle(nil))
	})
}

func TestClosingReturnsTheFaultOfAStagedCall(t *testing.T) {
	worlds.Each(t, []world{host, fakeGoroutines}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.close()
		r.OK(l.StartDispatch(r.Ctx, l.out.Received, batch(r, 2, 0, 9)))
		if r.Rank() == 0 {
			r.OK(l.Handle.Close())
		}
		failsWith[*ep.ExpertError](r, l.Group.Close(), "expert 9")
		equal(r, "whether Complete fails", errors.Is(l.Complete(r.Ctx), tutti.ErrClosed), true)
	})
}

// The shelves are unmapped with the communicator, which must wait for the copying to end.
func TestAbortWhileAStagedCallCopies(t *testing.T) {
	worlds.Each(t, []world{hostProcesses}, 1, func(r *rank) {
		c := ep.Config{Experts: 1, TopK: 1, Hidden: 4096, MaxTokens: 500, Type: tutti.TypeFloat32, FP8: ep.E4M3}
		b := ep.Batch{Tokens: tutti.Host(make([]float32, c.MaxTokens*c.Hidden)), Experts: tutti.Host(make([]int64, c.MaxTokens))}
		for i := range 8 {
			l := newLayer(r, c)
			r.OK(l.StartDispatch(r.Ctx, l.out.Received, b))
			time.Sleep(time.Duration(i) * 100 * time.Microsecond)
			l.Abort()
			equal(r, "whether Complete fails", errors.Is(l.Complete(r.Ctx), tutti.ErrClosed), true)
		}
	})
}

// Rank 1 waits for rank 0 in the call or, once rank 2 has gone, in the agreement to leave that out.
func TestAbortWithMaskingWaitsForNoRank(t *testing.T) {
	for size := 2; size <= 3; size++ {
		worlds.Each(t, []world{host, span}, size, func(r *rank) {
			l := newLayer(r, small(r, ep.Config{Masking: true}))
			defer l.abort()
			if r.Rank() == 2 {
				r.OK(l.Group.Close())
			}
			if r.OK(r.Barrier(r.Ctx)); r.Rank() == 1 {
				ctx, cancel := context.WithTimeout(r.Ctx, 10*time.Second)
				defer cancel()
				r.OK(l.StartDispatch(ctx, l.out.Received, batch(r, 2, 0, 1)))
				time.Sleep(30 * time.Millisecond)
				l.Abort()
				r.OK(ctx.Err())
			}
			if r.OK(r.Barrier(r.Ctx)); r.Rank() == 0 {
				equal(r, "the sum", sumsAfter(l, 2), []float32{1, 1})
				equal(r, "Masked", l.Masked(), []int{1, 2}[:size-1])
			}
		})
	}
}

// Rank 1 most likely leaves after the routing, while the tokens move.
func TestARepeatedRoutingIsCountedOnce(t *testing.T) {
	worlds.Each(t, []world{host}, 2, func(r *rank) {
		c := ep.Config{Experts: 2, TopK: 1, Hidden: 4096, MaxTokens: 500, Type: tutti.TypeFloat32, Masking: true}
		b := ep.Batch{Tokens: tutti.Host(make([]float32, c.MaxTokens*c.Hidden)), Experts: tutti.Host(make([]int64, c.MaxTokens))}
		for i := range 3 {
			l := newLayer(r, c)
			r.OK(r.Barrier(r.Ctx))
			if r.OK(l.StartDispatch(r.Ctx, l.out.Received, b)); r.Rank() == 0 {
				r.OK(l.Complete(r.Ctx))
				want := int64(c.MaxTokens * (2 - len(l.Masked())))
				equal(r, "the load", must(l.Load())(r), []int64{want, 0})
			} else {
				time.Sleep(time.Millisecond << i)
			}
			l.abort()
		}
	})
}

func TestMaskingHidesOnlyLosses(t *testing.T) {
	worlds.Each(t, []world{host}, 2, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{Masking: true}))
		defer l.abort()
		l.stillWorks()
		r.OK(r.Barrier(r.Ctx))
		b := batch(r, 2, 0, 1)
		if r.Rank() == 1 {
			b = ep.Batch{Tokens: b.Tokens}
		}
		failsWith[*tutti.MismatchError](r, l.Dispatch(r.Ctx, l.out.Received, b))
		failsWith[*tutti.MismatchError](r, l.Err())
		r.OK(r.Barrier(r.Ctx))
	})
}

func TestACapturedRoutingThatNeverRanHasNoRows(t *testing.T) {
	worlds.Each(t, []world{fakeGoroutines, fakeSpan, cardGoroutines}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[1]))
		defer l.close()
		b := batch(r, 2, 0, 3)
		graph := must(l.stream.Capture(func() error { return l.Dispatch(r.Ctx, l.out.Received, b) }))(r)
		sums := must(l.roundTrip(ep.Batch{Tokens: b.Tokens}))(r)
		equal(r, "whether the sum is NaN", math.IsNaN(float64(sums[0])), true)
		equal(r, "the counts", worlds.Contents[int32](r, l.out.Counts), []int32{0, 0})
		failsWith[*tutti.ArgumentError](r, l.On(nil).Combine(r.Ctx, l.out.Combined, l.out.Tokens), "has not run")

		// A launch could now change the routing, and with it the rows.
		rows := must(l.Route(r.Ctx, b.Experts, b.Weights))(r)
		failsWith[*tutti.ArgumentError](r, l.Combine(r.Ctx, l.out.Combined, l.out.Tokens.Slice(0, 2*rows)), "does not hold in a graph")
		failsWith[*tutti.ArgumentError](r, l.Dispatch(r.Ctx, l.out.Received, batch(r, 2, 0, 1, 2, 3)), "2 tokens, but a graph has calls of this handle for 1")
		r.OK(graph.Close())
	})
}

func TestRoutingNumbersWrapAround(t *testing.T) {
	worlds.Each(t, []world{host}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[0]))
		defer l.close()
		l.SetRoutings(math.MaxUint32 - 1)
		for range 3 {
			l.stillWorks()
		}
	})
}
