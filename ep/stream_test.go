package ep_test

import (
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/bench/moe"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

func medium(r *rank, mode ep.Config) ep.Config {
	mode.Experts, mode.TopK, mode.Hidden, mode.MaxTokens, mode.Type = 3*r.Size(), 3, 40, 6, tutti.TypeBFloat16
	return mode
}

func TestAGraphFollowsTheRoutingOfEachReplay(t *testing.T) {
	worlds.Each(t, with(gpuWorlds, fakeProcesses, cardProcesses, cardSpan), 3, func(r *rank) {
		for i, mode := range modes {
			if r.World.Processes && leaves(r, i/2) {
				continue
			}
			c := medium(r, mode)
			l := newLayer(r, c)
			first, rows := l.newTrial(c, problemOf(r, c, moe.Random, 0), 0), l.Shapes().Rows
			live, answers := first.batch(), first.answers(rows)
			graph := must(l.stream.Capture(func() error {
				if i%2 == 0 {
					r.OK(l.StartDispatch(r.Ctx, l.out.Received, live))
					r.OK(l.Complete(r.Ctx))
				} else {
					r.OK(l.Dispatch(r.Ctx, l.out.Received, live))
				}
				return l.Combine(r.Ctx, l.out.Combined, answers)
			}))(r)
			for seed, routing := range []moe.Routing{moe.Skewed, moe.One, moe.Random} {
				next := l.newTrial(c, problemOf(r, c, routing, uint64(seed)), 0)
				b, want, sums := next.batch(), next.received(rows), next.combined()
				inputs := [][2]tutti.Buffer{{live.Tokens, b.Tokens}, {live.Experts, b.Experts}, {live.Weights, b.Weights}, {answers, next.answers(rows)}, {l.out.Tokens, want.Tokens}}
				outputs := [][2]tutti.Buffer{
					{want.Tokens, l.out.Tokens}, {want.Weights, l.out.Weights}, {want.Experts, l.out.Experts},
					{want.Counts, l.out.Counts}, {want.Sources, l.out.Sources}, {want.Offsets, l.out.Offsets}, {sums, l.out.Combined},
				}
				l.copyAll(inputs)
				r.OK(graph.Launch(r.Ctx, l.stream))
				l.copyAll(outputs)
				next.verify(nil)
			}
			r.OK(l.stream.Copy(live.Experts.Slice(0, 1), tutti.Host([]int64{int64(r.Rank()) * 100})))
			failsWith[*ep.ExpertError](r, l.settle(graph.Launch(r.Ctx, l.stream)), "on rank 1 is expert 100")
			r.OK(graph.Close())
			l.close()
		}
	})
}

func (l *layer) copyAll(pairs [][2]tutti.Buffer) {
	for _, pair := range pairs {
		if pair[0].Len() > 0 {
			l.r.OK(l.stream.Copy(pair[0], pair[1]))
		}
	}
}

// Two micro-batches overlap, as in decoding: one's experts run while the other's tokens travel.
func TestStagedCallsOfTwoHandlesOverlap(t *testing.T) {
	worlds.Each(t, with(allWorlds, fakeProcesses, cardProcesses), 3, func(r *rank) {
		for i, mode := range modes[2:] {
			if leaves(r, i) {
				continue
			}
			c := medium(r, mode)
			l := newLayer(r, c)
			other, rows := *l, l.Shapes().Rows
			other.Handle = must(l.NewHandle())(r)
			a, b := l.newTrial(c, problemOf(r, c, moe.Random, 1), 16), other.newTrial(c, problemOf(r, c, moe.Skewed, 2), 16)
			r.OK(a.Complete(r.Ctx)) // there is nothing to complete
			r.OK(a.StartDispatch(r.Ctx, a.received(rows), a.batch()))
			r.OK(b.StartDispatch(r.Ctx, b.received(rows), b.batch()))
			a.verify(a.Complete(r.Ctx))
			r.OK(a.StartCombine(r.Ctx, a.combined(), a.answers(rows)))
			failsWith[*tutti.ArgumentError](r, b.Combine(r.Ctx, l.out.Combined, b.answers(rows)), "call Complete first")
			b.verify(b.Complete(r.Ctx))
			b.verify(b.Combine(r.Ctx, b.combined(), b.answers(rows)))
			a.verify(a.On(nil).Complete(r.Ctx))
			l.close()
		}
	})
}

// Rank 1 starts only after rank 0's start has returned.
func TestAStartDoesNotWaitForOtherRanks(t *testing.T) {
	worlds.Each(t, []world{host, span, fakeProcesses, cardProcesses}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.close()
		l.stillWorks()
		b := batch(r, 2, 0, 3)
		if r.Rank() == 1 {
			r.OK(r.Barrier(r.Ctx))
		}
		if r.OK(l.StartDispatch(r.Ctx, l.out.Received, b)); r.Rank() == 0 {
			r.OK(r.Barrier(r.Ctx))
		}
		r.OK(l.settle(l.Complete(r.Ctx)))
		equal(r, "Sources", worlds.Contents[int32](r, l.out.Sources), []int32{1, 1})
	})
}

func TestAStepAllocatesNothing(t *testing.T) {
	worlds.Each(t, []world{hostProcesses, spanProcesses, cardProcesses}, 2, func(r *rank) {
		for i, mode := range modes[:3] {
			c := medium(r, mode)
			c.FP8, c.Masking = ep.E4M3, i == 0
			l := newLayer(r, c)
			trial := l.newTrial(c, problemOf(r, c, moe.Random, 0), 0)
			b, answers := trial.batch(), trial.answers(l.Shapes().Rows)
			step := func() {
				_, routed := l.Route(r.Ctx, b.Experts, b.Weights)
				for _, err := range [...]error{routed, l.StartDispatch(r.Ctx, l.out.Received, b), l.Complete(r.Ctx), l.settle(l.Combine(r.Ctx, l.out.Combined, answers))} {
					if err != nil {
						r.OK(err)
					}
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
