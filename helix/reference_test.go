package helix_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
	"github.com/tutti/tutti/mesh"
)

// step appends each sequence's last token and attends, by every medium. They must agree in every bit.
func step(r *rank, comm *tutti.Comm, p decode.Problem) {
	r.Helper()
	var first []byte
	for i, medium := range media(r) {
		l := newLayer(r, comm, p, medium)
		equal(r, "the medium", l.Medium(), medium)
		l.load(p, 1)
		r.OK(l.appendLast(1))
		if bits := l.verify(l.attend()); i == 0 {
			first = bits
		} else if !bytes.Equal(bits, first) {
			ranktest.Stop(r, "the media give different bits in %+v", p)
		}
		l.close()
	}
}

// `tutti bench helix` runs these at their full lengths. Here a long context keeps a little more than a page for each rank.
func TestTheUpstreamScenariosMatchTheReference(t *testing.T) {
	worlds.Each(t, kernelWorlds, 2, func(r *rank) {
		for i, p := range decode.Scenarios() {
			if len(p.Lengths) > 1 || p.Lengths[0] > 513 {
				p.Lengths = slices.Repeat([]int{max(33+i, 200/len(p.Lengths))}, len(p.Lengths))
			}
			step(r, r.Comm, p)
		}
	})
}

func TestMixedAndEmptyShardsMatchTheReference(t *testing.T) {
	for _, size := range []int{1, 3, 4, 8} {
		ws := kernelWorlds
		if size == 3 {
			ws = everyWorld
		}
		worlds.Each(t, ws, size, func(r *rank) {
			round := 4 * size
			step(r, r.Comm, small(size, 1, 0, 2, 4, 5, size-1, round-1, round, round+1, 3*round+2, 301))
			if !r.World.Processes {
				step(r, r.Comm, small(size, 0, 0)) // all shards are empty
				step(r, r.Comm, small(size))
			}
		})
	}
}

// The scores reach several hundred, where exp overflows in float32, and one token takes nearly all the weight.
func TestPeakedScoresMatchTheReference(t *testing.T) {
	worlds.Each(t, kernelWorlds, 4, func(r *rank) {
		for _, peak := range []float64{16, 256} {
			for _, element := range types {
				p := small(4, 150, 3, 77)
				p.Peak, p.Type = peak, element
				step(r, r.Comm, p)
			}
		}
	})
}

var types = []tutti.Type{tutti.TypeBFloat16, tutti.TypeFloat16, tutti.TypeFloat32}

func TestAllShapesMatchTheReference(t *testing.T) {
	worlds.Each(t, kernelWorlds, 3, func(r *rank) {
		for i, c := range []helix.Config{
			{Heads: 3, KVHeads: 3, HeadSize: 64, PageTokens: 1},
			{Heads: 18, KVHeads: 1, HeadSize: 64, PageTokens: 16, Scale: 0.5},
			{Heads: 6, KVHeads: 2, HeadSize: 128, PageTokens: 7}, // a rank's heads lie across two KV heads
			{Heads: 6, KVHeads: 3, HeadSize: 256, PageTokens: 5},
			{Heads: 3, KVHeads: 1, HeadSize: 576, Latent: 512, PageTokens: 8, Scale: 0.07},
		} {
			for _, c.Type = range types {
				for _, c.HeadMajor = range []bool{false, true} {
					c.MaxBatch = 2
					l := newLayer(r, r.Comm, decode.Problem{Config: c, Lengths: []int{53, 9}, Seed: uint64(i)}, helix.Auto)
					l.load(l.p, 20)
					r.OK(l.appendLast(20))
					l.verify(l.attend())
					l.out.Output = poisoned(r, tutti.TypeFloat32, l.out.Output.Len())
					l.verify(l.attend())
					l.close()
				}
			}
		}
	})
}

// This one is cut up among threads, or among a GPU's blocks.
func TestALongContextMatchesTheReference(t *testing.T) {
	worlds.Each(t, kernelWorlds, 2, func(r *rank) {
		p := small(4, 9001, 700)
		p.KVHeads, p.PageTokens, p.Threads = 1, 64, 1+2*r.Rank()
		step(r, r.Comm, p)
	})
}

// before returns the problem of so many steps earlier, and its lengths.
func before(p decode.Problem, steps int) (decode.Problem, tutti.Buffer) {
	p.Lengths = slices.Clone(p.Lengths)
	lengths := make([]int32, len(p.Lengths))
	for i := range lengths {
		p.Lengths[i] = max(p.Lengths[i]-steps, 0)
		lengths[i] = int32(p.Lengths[i])
	}
	return p, tutti.Host(lengths)
}

// Nothing waits between the steps, so a rank that ran ahead would overwrite messages that another has yet to read.
func TestManyStepsCrossPagesAndRanks(t *testing.T) {
	const steps = 27
	worlds.Each(t, with(usualWorlds, fakeShuffled, fakePeers, cardPeers), 3, func(r *rank) {
		for _, medium := range media(r) {
			last := small(3, steps, steps+10, 20) // the third starts late
			l := newLayer(r, r.Comm, last, medium)
			l.load(last, steps)
			done := make([]layer, steps)
			for i := range done {
				p, lengths := before(last, steps-1-i)
				done[i] = *l
				done[i].load(p, 0)
				done[i].cache = l.cache
				done[i].cache.Lengths = place(r, lengths)
			}
			for i := range done {
				r.OK(done[i].appendLast(1))
				r.OK(l.Attend(r.Ctx, done[i].out, done[i].cache, done[i].queries))
			}
			r.OK(l.settle(nil))
			for i := range done {
				done[i].verify(nil)
			}
			l.close()
		}
	})
}

func TestTheComparisonNoticesADroppedToken(t *testing.T) {
	worlds.Each(t, kernelWorlds, 2, func(r *rank) {
		for _, element := range types {
			p := small(2, 200)
			p.Type = element
			l := newLayer(r, r.Comm, p, helix.Auto)
			l.verify(l.attend())
			for _, dropped := range []int{0, 101, 199} {
				want := p.Attend(0, 2*r.Rank(), 2, func(position int) bool { return position != dropped })
				if l.compare(helix.Result{Output: l.out.Output}, want) == nil {
					r.Errorf("the %v outputs pass without token %d", element, dropped)
				}
			}
			l.close()
		}
	})
}

// Two tensor-parallel parts have half of the heads each, and two ranks of each share its tokens.
func TestTensorParallelismBesideIt(t *testing.T) {
	worlds.Each(t, usualWorlds, 4, func(r *rank) {
		grid := must(mesh.New(mesh.Config{World: 4, TP: 2, CP: 2}))(r)
		comm, part := must(r.SplitMesh(r.Ctx, grid, mesh.CP))(r), r.Rank()%2
		defer comm.Abort()
		whole := small(4, 21)
		whole.Type = tutti.TypeFloat32
		l := newLayer(r, comm, whole.Share(part, 2), helix.Auto)
		r.OK(l.Attend(r.Ctx, l.out, l.cache, l.queries))
		all := poisoned(r, whole.Type, 4*l.out.Output.Len())
		r.OK(l.settle(r.On(l.stream).AllGather(r.Ctx, all, l.out.Output)))
		var want []decode.Row
		for global := range 4 {
			want = append(want, whole.Reference(global%2*2+global/2, 4)...)
		}
		r.OK(l.compare(helix.Result{Output: all}, want))
		l.close()
		r.OK(comm.Close())
	})
}

func TestHeldAndLocateDealPagesInTurn(t *testing.T) {
	worlds.Each(t, []world{host}, 3, func(r *rank) {
		l := newLayer(r, r.Comm, small(3), helix.Auto)
		defer l.close()
		held := 0
		for position := range 30 {
			equal(r, fmt.Sprint("what is held of ", position), fmt.Sprint(l.Held(position)), fmt.Sprint(held, (held+3)/4))
			equal(r, fmt.Sprint("the place of ", position), fmt.Sprint(l.Locate(position)), fmt.Sprint(position/4%3, position/12, position%4))
			if position/4%3 == r.Rank() {
				held++
			}
		}
		equal(r, "what is held of -5", fmt.Sprint(l.Held(-5)), "0 0")
		equal(r, "the place of -5", fmt.Sprint(l.Locate(-5)), "-1 -1 -1")
	})
}
