package tutti_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/core"
)

// eachRecovering is each for bodies that replace their rank's communicator.
func eachRecovering(t *testing.T, worlds []world, size int, body func(r *rank), opts ...tutti.Option) {
	t.Helper()
	each(t, worlds, size, func(r *rank) {
		defer func() { r.Abort() }()
		body(r)
		_ = r.Close() // which may meet a failure that the test has caused
	}, opts...)
}

// releases returns true on the given global ranks, once all others have finished their earlier calls
// and so cannot be surprised by what those ranks do next.
func (r *rank) releases(ranks ...int) bool {
	r.Helper()
	members, nothing := make([]int32, r.Size()), tutti.Host([]int8{})
	r.ok(r.AllGather(r.ctx, tutti.Host(members), tutti.Host([]int32{int32(r.index)})))
	first := slices.Index(members, int32(ranks[0]))
	if r.Rank() != first {
		_ = r.Send(r.ctx, nothing, first, 0) // whose end may already be too late
		if slices.Contains(ranks, r.index) {
			_ = r.Recv(r.ctx, nothing, first, 0)
		}
		return slices.Contains(ranks, r.index)
	}
	for range r.Size() - 1 {
		must(r.RecvAny(r.ctx, nothing, 0))(r)
	}
	return true
}

// vanish is a death where ranks are processes, and the nearest thing otherwise.
func (r *rank) vanish() {
	if r.world.processes {
		r.die()
	}
	r.Abort()
}

// shrink replaces the rank's communicator until one works that lacks just the lost ranks.
func (r *rank) shrink(size int, lost ...int) {
	r.Helper()
	for {
		next := must(r.Shrink(r.ctx))(r)
		equal(r, "the old communicator's error", r.Err(), tutti.ErrAborted)
		r.Comm = next
		if err := r.Barrier(r.ctx); err == nil {
			break
		} else if slices.Equal(r.Lost(), lost) {
			stop(r, "%v", err)
		}
	}
	r.consistsOfAllBut(size, lost...)
}

func (r *rank) consistsOfAllBut(size int, lost ...int) {
	r.Helper()
	equal(r, "Lost", r.Lost(), lost)
	var want []int32
	for global := range size {
		if !slices.Contains(lost, global) {
			want = append(want, int32(global))
		}
	}
	c, outcome := r.view()
	got := zeros[int32](r, r.Size())
	r.ok(outcome(c.AllGather(r.ctx, got, place(r, int32(r.GlobalRank())))))
	holds(r, got, want...)
	equal(r, "the global rank", r.GlobalRank(), r.index)
}

func TestSurvivorsShrinkAndGoOn(t *testing.T) {
	for _, victim := range []int{0, 2} {
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			eachRecovering(t, slices.Concat(allWorlds, []world{spanPairs, cardSpanProcesses}), 4, func(r *rank) {
				c, outcome := r.view()
				r.warmUp()
				if r.releases(victim) {
					time.Sleep(10 * time.Millisecond)
					r.vanish()
					return
				}
				b := zeros[int32](r, 100)
				failsWith[*tutti.PeerError](r, outcome(c.AllReduce(r.ctx, b, b, tutti.Sum)), fmt.Sprint("rank ", victim))
				r.shrink(4, victim)
			})
		})
	}
}

func TestASecondRankMayGoWhileTheOthersShrink(t *testing.T) {
	for i, delay := range []time.Duration{0, 500 * time.Microsecond, 2 * time.Millisecond} {
		t.Run(delay.String(), func(t *testing.T) {
			eachRecovering(t, []world{hostProcesses, []world{spanProcesses, spanPairs, cardProcesses}[i]}, 5, func(r *rank) {
				r.warmUp()
				if r.releases(0) {
					r.die()
				}
				if _ = r.stayAway(); r.index == 1 { // which would lead the new meeting
					time.AfterFunc(delay, r.die)
					_, _ = r.Shrink(r.ctx)
					select {}
				}
				r.shrink(5, 0, 1)
			})
		})
	}
}

func TestShrinkFetchesTheOthersOutOfTheirCalls(t *testing.T) {
	eachRecovering(t, allWorlds, 3, func(r *rank) {
		r.warmUp()
		if !r.releases(1) {
			failsWith[*tutti.PeerError](r, r.Recv(r.ctx, zeros[int8](r, 1), 1, 0), "rank 1 began to shrink", "call Shrink on every rank")
		} else {
			time.Sleep(20 * time.Millisecond)
		}
		r.shrink(3)
		inner, _ := core.Unwrap(r.Comm)
		equal(r, "the generation", inner.Generation(), 1)
	})
}

func TestShrinkLeavesOutRanksThatClosedAgainAndAgain(t *testing.T) {
	eachRecovering(t, []world{hostGoroutines, spanGoroutines, spanUneven, fakeProcesses}, 4, func(r *rank) {
		r.warmUp()
		for _, lost := range [][]int{{0}, {3, 0}, {1, 3, 0}} {
			if r.releases(lost[0]) {
				r.ok(r.Close())
				return
			}
			failsWith[*tutti.PeerError](r, r.Barrier(r.ctx))
			r.shrink(4, slices.Sorted(slices.Values(lost))...)
		}
	})
}

func TestShrinkNamesALiveRankThatStaysAwayAndFailsForItToo(t *testing.T) {
	eachRecovering(t, []world{hostGoroutines, spanGoroutines, spanUneven}, 4, func(r *rank) {
		side := must(r.Split(r.ctx, 0, 0))(r)
		defer side.Abort()
		r.ok(side.Barrier(r.ctx))
		ctx := r.ctx
		switch r.index {
		case 0:
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(ctx)
			defer cancel()
			go func() {
				defer cancel()
				eventually(r, "the warning", func() bool { return strings.Contains(r.log.String(), `waiting for rank 2" rank=0 call=shrink`) })
			}()
		case 2:
			r.ok(side.Barrier(r.ctx)) // until the others have given up and gone
		}
		next, err := r.Shrink(ctx)
		equal(r, "the result", next, nil)
		equal(r, "Awaited", failure[*tutti.TimeoutError](r, err, "shrink: rank 0 gave up", "waiting for rank 2").Awaited, []int{2})
		equal(r, "whether the context is the cause", errors.Is(err, context.Canceled), r.index == 0)
		if r.index != 2 {
			r.ok(side.Barrier(r.ctx))
		}
	}, tutti.WithWarnAfter(20*time.Millisecond))
}

func TestShrinkHasTheDefaultTimeout(t *testing.T) {
	over := make(chan struct{})
	hostGoroutines.run(t, 2, func(r *rank) {
		if r.index == 0 {
			defer close(over)
			_, err := r.Shrink(r.ctx)
			failsWith[*tutti.TimeoutError](r, err, "waiting for rank 1")
			equal(r, "whether a context is blamed", errors.Is(err, context.DeadlineExceeded), false)
			return
		}
		_ = r.stayAway()
		<-over
	}, tutti.WithTimeout(500*time.Millisecond))
}

func TestARankThatAbortsWhileItShrinksCountsAsLost(t *testing.T) {
	eachRecovering(t, []world{hostGoroutines, spanGoroutines}, 3, func(r *rank) {
		side := must(r.Split(r.ctx, 0, 0))(r)
		defer side.Abort()
		if r.ok(side.Barrier(r.ctx)); r.index == 1 {
			defer time.AfterFunc(20*time.Millisecond, r.Abort).Stop()
			for range 2 {
				_, err := r.Shrink(r.ctx)
				equal(r, "the error", err, tutti.ErrAborted)
			}
		}
		if r.ok(side.Barrier(r.ctx)); r.index != 1 {
			r.shrink(3, 1)
		}
	})
}

func TestASplitChildShrinksByItself(t *testing.T) {
	eachRecovering(t, []world{hostGoroutines, hostProcesses, spanUneven}, 6, func(r *rank) {
		half := must(r.Split(r.ctx, r.index%2, -r.index))(r)
		defer half.Abort()
		if r.releases(3) {
			half.Abort()
			r.vanish()
			return
		}
		_ = r.stayAway()
		if r.index%2 == 1 {
			half = must(half.Shrink(r.ctx))(r)
			defer half.Abort()
			equal(r, "Lost", half.Lost(), []int{3})
			_, err := half.Grow(r.ctx)
			failsWith[*tutti.ArgumentError](r, err, "split")
		}
		got := zeros[int32](r, half.Size())
		r.ok(half.AllGather(r.ctx, got, place(r, int32(r.index))))
		holds(r, got, [][]int32{{4, 2, 0}, {5, 1}}[r.index%2]...)
		r.shrink(6, 3)
	})
}

func TestShrinkFreesTheStreamsAndKeepsTheEngine(t *testing.T) {
	eachRecovering(t, engineWorlds, 3, func(r *rank) {
		s, b := r.stream(), place(r, int32(1))
		r.ok(r.AllReduce(r.ctx, b, b, tutti.Max))
		side := must(r.Split(r.ctx, 0, 0))(r)
		for i := 0; i < 5 && r.index != 0; i++ {
			r.ok(r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		}
		if _ = side.Barrier(r.ctx); r.index == 0 { // it has very likely started the engine
			side.Abort()
			r.vanish()
			return
		}
		side.Abort()
		_ = r.stayAway()
		before := r.CacheStats()
		r.Comm = must(r.Shrink(r.ctx))(r)
		failsWith[*tutti.PeerError](r, s.Sync(r.ctx), "rank 0")
		r.ok(r.On(s).AllReduce(r.ctx, b, b, tutti.Sum))
		r.ok(s.Sync(r.ctx))
		holds[int32](r, b, 2)
		after := r.CacheStats() // a new engine would have a new cache
		equal(r, fmt.Sprint("whether ", after, " continues ", before), after.Hits > before.Hits && after.Misses == before.Misses, true)
	})
}
