package ep_test

import (
	"fmt"
	"math/bits"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/internal/bench/moe"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

// mostRows tries every routing of some tokens to the local experts of one rank.
func mostRows(tokens, local, topK, alignment int) (most int) {
	reachable := map[[4]int]bool{{}: true}
	for range tokens {
		next := map[[4]int]bool{}
		for counts := range reachable {
			for chosen := range uint(1) << local {
				grown := counts
				for expert := range local {
					grown[expert] += int(chosen >> expert & 1)
				}
				if bits.OnesCount(chosen) <= topK {
					next[grown] = true
				}
			}
		}
		reachable = next
	}
	for counts := range reachable {
		rows := 0
		for _, count := range counts {
			rows += (count + alignment - 1) / alignment * alignment
		}
		most = max(most, rows)
	}
	return most
}

func TestTheWorstCaseIsExact(t *testing.T) {
	for shape := range 3 * 4 * 4 * 5 {
		tokens, local, topK, alignment := 1+shape%3, 1+shape/3%4, 1+shape/12%4, 1+shape/48
		c := ep.Config{Layout: ep.ExpertMajor, Experts: 2 * local, TopK: topK, Hidden: 1, MaxTokens: tokens, Alignment: alignment, Type: tutti.TypeFloat32}
		equal(t, fmt.Sprintf("the rows of %+v", c), must(c.Shapes(2))(t).Rows, mostRows(2*tokens, local, topK, alignment))
	}
}

func TestShapesOfEachLayout(t *testing.T) {
	for i, want := range []string{
		"[1024 7168] [1024 56] [1024 8] [1024 8] [32] [8] [9] [128 7168]",
		"[8192 7168] [8192 56] [8192] [] [32] [8] [33] [128 7168]",
		"[32 1024 7168] [32 1024 56] [32 1024] [] [32] [8] [33] [128 7168]",
		"[8 128 7168] [8 128 56] [8 128 8] [8 128 8] [32] [8] [9] [128 7168]",
	} {
		c := modes[i]
		c.Experts, c.TopK, c.Hidden, c.MaxTokens, c.Type, c.FP8 = 256, 8, 7168, 128, tutti.TypeBFloat16, ep.E4M3
		s := must(c.Shapes(8))(t)
		equal(t, "the shapes", fmt.Sprint(s.Tokens.Dims, s.Scales.Dims, s.Weights.Dims, s.Experts.Dims, s.Counts.Dims, s.Sources.Dims, s.Offsets.Dims, s.Combined.Dims), want)
	}
}

// NCCL's pull request 2252: tokens × local experts rows are enough at 8 ranks only by chance, and not at 16.
func TestABufferSizedByLocalExpertsIsRefusedAt16Ranks(t *testing.T) {
	worlds.Each(t, []world{host, fakeGoroutines, cardGoroutines}, 16, func(r *rank) {
		c := ep.Config{Experts: 128, TopK: 8, Hidden: 16, MaxTokens: 50, Type: tutti.TypeBFloat16}
		l := newLayer(r, c)
		defer l.close()
		trial := l.newTrial(c, problemOf(r, c, moe.One, 0), 16)
		short := ep.Received{Tokens: trial.output("the short buffer", moe.Tensor{Width: c.Hidden, Row: func(int, []byte) {}}, c.Type, 50*8)}
		failsWith[*tutti.ArgumentError](r, l.Dispatch(r.Ctx, short, trial.batch()), "Received.Tokens has 400 rows", "800 are needed", "16 ranks × 50 tokens")
		trial.verify(nil)
		trial.run(false)
	})
}

func TestAnOverflowGivesEveryRankTheTrueCount(t *testing.T) {
	worlds.Each(t, allWorlds, 3, func(r *rank) {
		for i, want := range []ep.CapacityError{{Zone: -1, Rows: 9}, {Zone: -1, Rows: 15}, {Zone: 1, Rows: 9}, {Zone: 0, Rows: 3}} {
			if leaves(r, i) {
				continue
			}
			c := small(r, modes[i])
			c.Capacity, want.Capacity, want.Rank = 2, 2, 1
			l := newLayer(r, c)
			trial := &trial{layer: l, margin: 64}
			out := l.out.Received
			out.Tokens = trial.output("the rows", moe.Tensor{Width: c.Hidden, Row: func(int, []byte) {}}, c.Type, l.Shapes().Rows)
			err := l.settle(l.Dispatch(r.Ctx, out, batch(r, 2, 3, 2, 3, 2, 3, -1)))
			equal(r, "the error", *ranktest.Failure[*ep.CapacityError](r, err, fmt.Sprint(want.Rows, " rows"), "capacity is 2"), want)
			trial.verify(nil)
			l.stillWorks()
			l.close()
		}
	})
}

func TestBadConfigurationsAreRefused(t *testing.T) {
	for words, change := range map[string]func(*ep.Config){
		"Experts is 0":            func(c *ep.Config) { c.Experts = 0 },
		"TopK is 2000":            func(c *ep.Config) { c.TopK = 2000 },
		"Hidden is -1":            func(c *ep.Config) { c.Hidden = -1 },
		"Capacity is -5":          func(c *ep.Config) { c.Capacity = -5 },
		"tokens cannot be int32":  func(c *ep.Config) { c.Type = tutti.TypeInt32 },
		"no flat layout":          func(c *ep.Config) { c.Algorithm, c.Layout = ep.LowLatency, ep.Flat },
		"no rank-major layout":    func(c *ep.Config) { c.Layout = ep.RankMajor },
		"layout(9)":               func(c *ep.Config) { c.Layout = 9 },
		"has no padding":          func(c *ep.Config) { c.Alignment = 4 },
		"there are no scales":     func(c *ep.Config) { c.RoundScales = true },
		"stands for several":      func(c *ep.Config) { c.Weighted = true },
		"the limit is 268435456":  func(c *ep.Config) { c.MaxTokens, c.TopK = 1<<20, 1<<10 },
		"the limit is 2147483647": func(c *ep.Config) { c.Algorithm, c.MaxTokens, c.Experts = ep.LowLatency, 1<<20, 1<<20 },
	} {
		c := ep.Config{Experts: 4, TopK: 2, Hidden: 2, MaxTokens: 2, Type: tutti.TypeFloat32}
		change(&c)
		_, err := c.Shapes(2)
		failsWith[*tutti.ArgumentError](t, err, words)
	}
}

func TestBadArgumentsAreRefusedAndTheGroupGoesOn(t *testing.T) {
	worlds.Each(t, []world{host, fakeProcesses, cardGoroutines}, 2, func(r *rank) {
		l := newLayer(r, small(r, modes[2]))
		defer l.close()
		failsWith[*tutti.ArgumentError](r, l.Combine(r.Ctx, l.out.Combined, l.out.Tokens), "no routing")
		for _, c := range []struct {
			words  string
			change func(*ep.Received, *ep.Batch)
		}{
			{"2 local experts × 2 ranks × 4 tokens", func(o *ep.Received, _ *ep.Batch) { o.Tokens = o.Tokens.Slice(0, o.Tokens.Len()-1) }},
			{"Received.Weights has 3 rows", func(o *ep.Received, _ *ep.Batch) { o.Weights = o.Weights.Slice(0, 3) }},
			{"one for each local expert", func(o *ep.Received, _ *ep.Batch) { o.Counts = o.Counts.Slice(0, 1) }},
			{"the group has no FP8", func(o *ep.Received, _ *ep.Batch) { o.Scales = o.Weights }},
			{"overlaps", func(o *ep.Received, b *ep.Batch) { b.Tokens = o.Tokens.Slice(0, 2) }},
			{"Batch.Tokens holds int32", func(_ *ep.Received, b *ep.Batch) { b.Tokens = place[int32](r, 1, 2) }},
			{"Batch.Tokens has 4 elements", func(_ *ep.Received, b *ep.Batch) { b.Tokens = place[float32](r, 1, 2, 3, 4) }},
			{"Batch.Weights is missing", func(_ *ep.Received, b *ep.Batch) { b.Weights = tutti.Buffer{} }},
			{"no multiple of top-2", func(_ *ep.Received, b *ep.Batch) { b.Experts = place[int64](r, 1) }},
			{"5 tokens, but MaxTokens is 4", func(_ *ep.Received, b *ep.Batch) { *b = batch(r, 2, make([]int64, 10)...) }},
		} {
			out, b := l.out.Received, batch(r, 2, 0, 1)
			c.change(&out, &b)
			failsWith[*tutti.ArgumentError](r, l.Dispatch(r.Ctx, out, b), c.words)
		}
		if b := batch(r, 2, 0, 1); r.Device != nil {
			b.Tokens = tutti.Host([]float32{1, 2})
			failsWith[*tutti.ArgumentError](r, l.Dispatch(r.Ctx, l.out.Received, b), "Batch.Tokens is on the host")
		}
		l.stillWorks()
		r.OK(l.Handle.Close())
		failsWith[*tutti.ArgumentError](r, l.Combine(r.Ctx, l.out.Combined, l.out.Tokens), "the handle is closed")
	})
}

func TestAnImpossibleAllocationIsAnError(t *testing.T) {
	worlds.Each(t, []world{host, fakeGoroutines, cardGoroutines}, 1, func(r *rank) {
		g := must(ep.NewGroup(r.Ctx, r.Comm, r.Device, ep.Config{
			Algorithm: ep.LowLatency, Experts: 1 << 20, TopK: 1, Hidden: 1 << 20, MaxTokens: 1 << 10, Type: tutti.TypeFloat32,
		}))(r)
		if _, err := g.Alloc(); err == nil {
			r.Error("4 PiB were allocated")
		}
		r.OK(g.Close())
	})
}
