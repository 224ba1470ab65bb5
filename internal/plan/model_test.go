package plan

import (
	"math"
	"testing"
)

// A cost holds the results of costOf.
type cost struct {
	messages, chunks int
	path, busiest    load
}

func (c cost) seconds(p prices) float64 { return p.seconds(c.messages, c.chunks, c.path, c.busiest) }

// A tally is what a rank does in some steps.
type tally struct{ sends, receives, sent, received, reduced, packed, unpacked int }

func (t *tally) add(step Step) {
	count := func(messages []Message, number, chunks, packed *int) {
		for _, m := range messages {
			*number++
			*chunks += len(m.Parts)
			if len(m.Parts) > 1 {
				*packed += len(m.Parts)
			}
		}
	}
	count(step.Sends, &t.sends, &t.sent, &t.packed)
	count(step.Receives, &t.receives, &t.received, &t.unpacked)
	for _, m := range step.Receives {
		if m.Combine {
			t.reduced += len(m.Parts)
		}
	}
}

func (l *load) atLeast(t tally) {
	l.wire, l.memory = max(l.wire, t.sent, t.received), max(l.memory, t.reduced+max(t.packed, t.unpacked))
}

// walkedCost finds a plan's cost from its messages alone.
func walkedCost(p Plan) (c cost) {
	var steps [][]tally // by step and rank
	for rank := range p.Ranks {
		var s Schedule
		p.compile(&s, rank)
		var total tally
		for i, step := range s.Steps {
			if i == len(steps) {
				steps = append(steps, make([]tally, p.Ranks))
			}
			steps[i][rank].add(step)
			total.add(step)
		}
		c.busiest.atLeast(total)
	}
	for _, tallies := range steps {
		var slowest load
		messages := 0
		for _, t := range tallies {
			slowest.atLeast(t)
			messages = max(messages, t.sends, t.receives)
		}
		c.messages, c.path = c.messages+messages, load{c.path.wire + slowest.wire, c.path.memory + slowest.memory}
	}
	for _, channel := range p.Channels {
		c.chunks += channel.Chunks
	}
	if p.Collective == Barrier {
		c.path, c.busiest = load{}, load{} // its chunk is empty
	}
	return c
}

func TestModelAgreesWithWalkedPlans(t *testing.T) {
	t.Parallel()
	for _, ranks := range []int{2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 64, 65, 100} {
		for i, algorithms := range served {
			c, walked := Collective(i), map[Algorithm]cost{}
			for _, a := range algorithms {
				walked[a] = walkedCost(Build(c, a, ranks, ranks/2))
				var got cost
				if got.messages, got.chunks, got.path, got.busiest = costOf(c, a, ranks); got != walked[a] {
					t.Errorf("%v by %v on %d ranks: the formula gives %+v, the walk %+v", c, a, ranks, got, walked[a])
				}
			}
			for nbytes := 1; nbytes <= 1<<30; nbytes *= 2 {
				prices, chosen := TCP().prices(nbytes), Choose(TCP(), c, ranks, nbytes, Auto)
				for _, a := range algorithms {
					if walked[a].seconds(prices) < walked[chosen].seconds(prices) {
						t.Errorf("%v of %d bytes on %d ranks: chose %v, but %v is faster", c, nbytes, ranks, chosen, a)
					}
				}
			}
		}
	}
}

func TestModelGivesTextbookTimes(t *testing.T) {
	const message, wire, memory, slice = 10e-6, 1 / 2.5e9, 1 / 10e9, 512 << 10
	unsliced := TCP()
	unsliced.SliceBytes = 0
	for _, c := range []struct {
		model      Model
		collective Collective
		algorithm  Algorithm
		want       float64
	}{
		{TCP(), AllReduce, Ring, 14*message + 8e6*7/8*(2*wire+memory)},
		{TCP(), AllReduce, Doubling, 3 * (message + 8e6*(wire+memory))},
		{TCP(), Broadcast, Ring, 10*(message+slice/4*wire) + (8e6-slice)*wire},
		{unsliced, Broadcast, Ring, 10 * (message + 8e6/4*wire)},
	} {
		prices := c.model.prices(8e6)
		if got := prices.seconds(costOf(c.collective, c.algorithm, 8)); math.Abs(got-c.want) > 1e-12 {
			t.Errorf("%v by %v: got %g s, want %g", c.collective, c.algorithm, got, c.want)
		}
	}
}

func TestChoose(t *testing.T) {
	for _, c := range []struct {
		collective     Collective
		ranks, nbytes  int
		override, want Algorithm
	}{
		{AllReduce, 1, 8, Auto, Doubling},
		{AllReduce, 2, 8, Auto, Doubling},
		{AllReduce, 2, 16 << 20, Auto, Ring},
		{AllReduce, 256, 8, Auto, Doubling},
		{AllReduce, 256, 1 << 20, Auto, Halving},
		{AllReduce, 256, 16 << 20, Auto, Tree},
		{AllReduce, 256, 1 << 30, Auto, Ring},
		{AllToAll, 64, 512, Auto, Bruck},
		{AllToAll, 64, 16 << 20, Auto, Pairwise},
		{Broadcast, 16, 8, Auto, Tree},
		{Broadcast, 16, 16 << 20, Auto, Ring},
		{Gather, 64, 512, Auto, Tree},
		{Gather, 64, 64 << 20, Auto, Direct},
		{AllReduce, 256, 8, Ring, Ring},
		{AllReduce, 256, 8, Pairwise, Doubling}, // which does not serve it
		{Barrier, 7, 0, Ring, Bruck},
	} {
		if got := Choose(TCP(), c.collective, c.ranks, c.nbytes, c.override); got != c.want {
			t.Errorf("%v of %d bytes on %d ranks, told %v: got %v, want %v", c.collective, c.nbytes, c.ranks, c.override, got, c.want)
		}
	}
	if allocs := testing.AllocsPerRun(10, func() {
		for c := range served {
			Choose(TCP(), Collective(c), 100, 4096, Auto)
		}
	}); allocs != 0 {
		t.Errorf("choosing allocates %v times", allocs)
	}
}

func BenchmarkChoose(b *testing.B) {
	for _, c := range []Collective{AllReduce, AllGather, AllToAll, Broadcast} {
		b.Run(c.String(), func(b *testing.B) {
			for b.Loop() {
				Choose(TCP(), c, 100, 4096, Auto)
			}
		})
	}
}
