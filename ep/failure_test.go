package ep_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

func TestEveryRankLearnsOfABadExpertID(t *testing.T) {
	worlds.Each(t, allWorlds, 3, func(r *rank) {
		for i, c := range []struct {
			id    int64
			words string
		}{{6, "ids from 0 to 5"}, {-2, "does not exist"}, {1<<32 + 1, "is expert 4294967297"}, {4, "has chosen already"}} {
			if leaves(r, i) {
				continue
			}
			l := newLayer(r, small(r, modes[i]))
			ids := []int64{0, 1, 4, 2}
			if r.Rank() > 0 { // the first is reported
				ids[3] = c.id
			}
			e := ranktest.Failure[*ep.ExpertError](r, l.settle(l.Dispatch(r.Ctx, l.out.Received, batch(r, 2, ids...))), "choice 1 of token 1 on rank 1", c.words)
			equal(r, "the fields", fmt.Sprint(e.Rank, e.Token, e.Choice, e.Expert, e.Repeated), fmt.Sprint(1, 1, 1, c.id, c.id == 4))
			equal(r, "the load", must(l.Load())(r), make([]int64, 6))
			l.stillWorks()
			l.close()
		}
	})
}

func TestAQueuedFaultCannotPassForAResult(t *testing.T) {
	worlds.Each(t, with(gpuWorlds, cardSpan), 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.close()
		l.stillWorks()
		_, err := l.roundTrip(batch(r, 2, 0, int64(1+9*r.Rank())))
		failsWith[*ep.ExpertError](r, err, "on rank 1 is expert 10")
		r.OK(l.Err())
		equal(r, "the counts", worlds.Contents[int32](r, l.out.Counts), []int32{0, 0})
		equal(r, "whether the sum is NaN", math.IsNaN(float64(worlds.Contents[float32](r, l.out.Combined)[0])), true)

		r.OK(l.Dispatch(r.Ctx, l.out.Received, batch(r, 2, 1, 1)))
		ranktest.Eventually(r, "the error", func() bool { err = l.Err(); return err != nil })
		failsWith[*ep.ExpertError](r, err, "has chosen already")
	})
}

func TestConfigurationsThatDifferNameTheOddRank(t *testing.T) {
	worlds.Each(t, []world{host, span}, 3, func(r *rank) {
		c := small(r, ep.Config{})
		if r.Rank() == 1 {
			c.Hidden = -4 // which alone it would refuse, leaving the others to wait
		}
		_, err := ep.NewGroup(r.Ctx, r.Comm, nil, c)
		equal(r, "Odd", ranktest.Failure[*tutti.MismatchError](r, err, "Hidden", "-4").Odd, []int{1})

		if c = small(r, ep.Config{}); r.Rank() == 1 {
			c.Layout = ep.Flat // the default
		}
		newLayer(r, c).close()
	})
}

func TestCallsThatDifferAreAnError(t *testing.T) {
	for name, odd := range map[string]func(l *layer, older *ep.Handle) error{
		"dispatch": func(l *layer, _ *ep.Handle) error { return l.Dispatch(l.r.Ctx, l.out.Received, batch(l.r, 2, 0, 1)) },
		"routing":  func(l *layer, older *ep.Handle) error { return older.Combine(l.r.Ctx, l.out.Combined, l.out.Tokens) },
	} {
		t.Run(name, func(t *testing.T) {
			worlds.Each(t, allWorlds, 3, func(r *rank) {
				l := newLayer(r, small(r, ep.Config{}))
				older := must(l.NewHandle())(r)
				r.OK(older.Dispatch(r.Ctx, l.out.Received, batch(r, 2, 2, 3)))
				l.stillWorks()
				r.OK(r.Barrier(r.Ctx))
				var err error
				if r.Rank() == 2 {
					err = odd(l, older)
				} else {
					err = l.Combine(r.Ctx, l.out.Combined, l.out.Tokens)
				}
				failsWith[*tutti.MismatchError](r, l.settle(err), name)
				r.OK(r.Barrier(r.Ctx)) // the group's failure is its own
				_ = l.Group.Close()
			})
		})
	}
}

// Without its ids one rank would follow the old routing, and the others the new one.
func TestReusingARoutingOnOneRankIsAnError(t *testing.T) {
	worlds.Each(t, []world{host, span, fakeGoroutines}, 3, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{}))
		l.stillWorks()
		r.OK(r.Barrier(r.Ctx))
		b := batch(r, 2, 0, 1)
		if r.Rank() == 1 {
			b = ep.Batch{Tokens: b.Tokens}
		}
		failsWith[*tutti.MismatchError](r, l.settle(l.Dispatch(r.Ctx, l.out.Received, b)))
		r.OK(r.Barrier(r.Ctx)) // across hosts, a goodbye can overtake the news of a mismatch
		_ = l.Group.Close()
	})
}

func TestOneRanksShortBufferIsAnErrorOnAll(t *testing.T) {
	worlds.Each(t, with(allWorlds, fakeProcesses, cardProcesses), 3, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{}))
		out := l.out.Received
		if r.Rank() == 1 {
			out.Tokens = out.Tokens.Slice(0, 4)
		}
		if err := l.Dispatch(r.Ctx, out, batch(r, 2, 0, 1)); r.Rank() == 1 {
			failsWith[*tutti.ArgumentError](r, err, "has 2 rows of 2, but 12 are needed")
		} else {
			failsWith[*tutti.PeerError](r, l.settle(err), "rank 1", "has 2 rows of 2, but 12 are needed")
		}
		r.OK(r.Barrier(r.Ctx))
		_ = l.Group.Close()
	})
}

func TestTheEndOfAContextEndsACall(t *testing.T) {
	worlds.Each(t, allWorlds, 2, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{}))
		if b := batch(r, 2, 0, 1); r.Rank() == 0 {
			ctx, cancel := context.WithTimeout(r.Ctx, 50*time.Millisecond)
			defer cancel()
			err := l.On(nil).Dispatch(ctx, l.out.Received, b)
			equal(r, fmt.Sprint("whether this is a timeout: ", err), errors.Is(err, context.DeadlineExceeded), true)
		}
		r.OK(r.Barrier(r.Ctx))
		_ = l.Group.Close()
	})
}

var mortalWorlds = []world{hostProcesses, spanProcesses, cardProcesses, cardSpan}

// outlive ends a rank whose first communicator has lost a member.
func outlive(l *layer) {
	_ = l.Group.Close()
	l.r.Comm = must(l.r.Shrink(l.r.Ctx))(l.r)
}

func TestADeadRankIsNamed(t *testing.T) {
	worlds.Each(t, mortalWorlds, 3, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		l.stillWorks()
		if r.OK(r.Barrier(r.Ctx)); r.Rank() == 2 {
			time.Sleep(20 * time.Millisecond)
			ranktest.Die(r)
		}
		_, err := l.roundTrip(batch(r, 2, 0, 1))
		equal(r, "the peer", ranktest.Failure[*tutti.PeerError](r, err, "rank 2").Peer, 2)
		outlive(l)
	})
}

// sumsAfter sends each token to one expert on every rank, so that a sum counts the ranks that answered.
func sumsAfter(l *layer, ranks int) []float32 {
	ids := make([]int64, ranks)
	for i := range ids {
		ids[i] = int64(2 * i)
	}
	return must(l.roundTrip(batch(l.r, ranks, ids...)))(l.r)
}

// Where there are several hosts, rank 1 is a whole one, and rank 0 a relay.
func TestMaskingLeavesOutARankThatHasGone(t *testing.T) {
	worlds.Each(t, []world{host, span, fakeProcesses, fakeSpan, cardGoroutines, cardSpan}, 4, func(r *rank) {
		for i, mode := range modes {
			if !leaves(r, i) {
				loseTwoRanks(r, mode)
			}
		}
	})
}

func loseTwoRanks(r *rank, mode ep.Config) {
	mode.Masking, mode.TopK = true, 4
	l, first := newLayer(r, small(r, mode)), float32(10*r.Rank()+1)
	defer l.close()
	equal(r, "the sum", sumsAfter(l, 4), []float32{4 * first, 4})
	equal(r, "Masked", len(l.Masked()), 0)
	if r.Rank() == 1 {
		return
	}
	equal(r, "the sum", sumsAfter(l, 4), []float32{3 * first, 3})
	equal(r, "Masked", l.Masked(), []int{1})
	equal(r, "Sources", worlds.Contents[int32](r, l.out.Sources), []int32{1, 0, 1, 1})
	equal(r, "the load", must(l.Load())(r), []int64{7, 0, 7, 0, 7, 0, 7, 0})
	if r.Rank() == 0 {
		return
	}
	// The routing stays, so the rows of rank 0 are still there.
	equal(r, "the sum", must(l.roundTrip(ep.Batch{Tokens: place(r, first, 1)}))(r), []float32{2 * first, 2})
	equal(r, "Masked", l.Masked(), []int{0, 1})
	equal(r, "the row of rank 0", worlds.Contents[float32](r, l.out.Tokens)[:2], []float32{0, 0})
	equal(r, "its weight", worlds.Contents[float32](r, l.out.Weights)[0], 0)
}

func TestMaskingSurvivesDeathsAtAnyMoment(t *testing.T) {
	worlds.Each(t, mortalWorlds, 5, func(r *rank) {
		l := newLayer(r, small(r, ep.Config{Algorithm: ep.LowLatency, TopK: 5, Masking: true}))
		sumsAfter(l, 5)
		if r.Rank() == 0 || r.Rank() == 3 {
			time.AfterFunc(time.Duration(rand.New(rand.NewPCG(uint64(r.Rank()), 1)).IntN(30_000))*time.Microsecond, func() { ranktest.Die(r) })
		}
		received := int64(5)
		for len(l.Masked()) < 2 {
			sums := sumsAfter(l, 5)
			received += int64(worlds.Contents[int32](r, l.out.Counts)[0])
			left := float32(5 - len(l.Masked()))
			equal(r, "the sum", sums, []float32{left * float32(10*r.Rank()+1), left})
		}
		equal(r, "Masked", l.Masked(), []int{0, 3})
		load := must(l.Load())(r)
		equal(r, "this rank's load", load[2*r.Rank()], received)
		outlive(l)
		most := slices.Clone(load)
		r.OK(r.AllReduce(r.Ctx, tutti.Host(most), tutti.Host(most), tutti.Max))
		equal(r, "the load", load, most)
	})
}
