package plan

import (
	"iter"
	"reflect"
	"runtime"
	"strings"
	"testing"
)

func hostsOf(ranks int, host func(rank int) int) []int {
	hosts := make([]int, ranks)
	for rank := range hosts {
		hosts[rank] = host(rank)
	}
	return hosts
}

func everyPlan(rings [][]int, root int) []Plan {
	return []Plan{
		RingAllReduce(rings), RingAllGather(rings), RingReduceScatter(rings),
		ChainBroadcast(rings, root, 3), ChainReduce(rings, root, 3), PairwiseAllToAll(len(rings[0])),
	}
}

func TestRingsTakeAnyLayout(t *testing.T) {
	t.Parallel()
	layouts := map[string]func(rank int) int{
		"hosts of 4":        func(rank int) int { return rank / 4 },
		"dealt to 3 hosts":  func(rank int) int { return rank % 3 },
		"a host to a rank":  func(rank int) int { return -rank },
		"2 ranks, the rest": func(rank int) int { return min(rank/2, 1) },
	}
	for name, host := range layouts {
		// TestEveryAlgorithmIsCorrect takes a single ring through every number of ranks.
		for _, ranks := range append(rotation(21, 0)[1:], 33, mostRanksTested) {
			for _, p := range everyPlan(Rings(hostsOf(ranks, host), 4), ranks*2/3) {
				if err := Check(p); err != nil {
					t.Errorf("%s: %v", name, err)
				}
			}
		}
	}
}

func TestChainsTakeAnyRoot(t *testing.T) {
	rings := Rings([]int{0, 0, 1, 1, 1, 2, 2}, 8)
	for root := range 7 {
		for _, chunks := range []int{1, 2, 9} {
			for _, p := range []Plan{ChainBroadcast(rings, root, chunks), ChainReduce(rings, root, chunks)} {
				if err := Check(p); err != nil {
					t.Errorf("root %d, %d chunks: %v", root, chunks, err)
				}
			}
		}
	}
}

func TestRingsRotateWithinHosts(t *testing.T) {
	got := Rings([]int{7, 7, 7, 3, 3}, 8)
	if want := [][]int{{0, 1, 2, 3, 4}, {1, 2, 0, 4, 3}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPlansAreCompact(t *testing.T) {
	const ranks = 16384
	hosts := hostsOf(ranks, func(rank int) int { return rank / 8 })
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	plans := everyPlan(Rings(hosts, 8), 0)
	runtime.ReadMemStats(&after)
	if perRank := (after.TotalAlloc - before.TotalAlloc) / ranks; perRank > 512 {
		t.Errorf("%d plans took %d bytes a rank", len(plans), perRank)
	}
}

// Each of these spoils one side of a pattern.
type (
	deaf      struct{ Pattern }
	mute      struct{ Pattern }
	late      struct{ Pattern }
	stray     struct{ Pattern }
	misplaced struct{ Pattern }
	shallow   struct{ Pattern }
	edgeless  struct{ Pattern }
)

func (deaf) Receives(list []Transfer, _, _ int) []Transfer { return list }
func (mute) Sends(list []Transfer, _, _ int) []Transfer    { return list }
func (stray) Sends(list []Transfer, _, _ int) []Transfer   { return append(list, Transfer{Peer: 99}) }
func (shallow) Depth() int                                 { return 1 }
func (misplaced) Depth() int                               { return 2 }
func (edgeless) Edges() iter.Seq[Edge]                     { return func(func(Edge) bool) {} }

func (l late) Receives(list []Transfer, step, position int) []Transfer {
	if step == 0 {
		return list
	}
	return l.Pattern.Receives(list, step-1, position)
}

func (m misplaced) Receives(list []Transfer, step, position int) []Transfer {
	return m.Pattern.Receives(list, step+1, position)
}

func TestCheckFindsFaults(t *testing.T) {
	for _, c := range []struct {
		want  string
		spoil func(c *Channel, first *Phase)
	}{
		{"deadlock: rank 3 waits for a receive by rank 0", func(_ *Channel, p *Phase) { p.Pattern = deaf{p.Pattern} }},
		{"deadlock: rank 0 waits for a send by rank 3", func(_ *Channel, p *Phase) { p.Pattern = mute{p.Pattern} }},
		{"step 0: deadlock", func(_ *Channel, p *Phase) { p.Pattern = late{p.Pattern} }},
		{"impossible transfer", func(_ *Channel, p *Phase) { p.Pattern = stray{p.Pattern} }},
		{"adds chunk 2 of ranks 0b1000 to chunk 1", func(_ *Channel, p *Phase) { p.Pattern = misplaced{p.Pattern} }},
		{"depth is 3", func(_ *Channel, p *Phase) { p.Pattern = shallow{p.Pattern} }},
		{"not the sum of its steps", func(_ *Channel, p *Phase) { p.Pattern = edgeless{p.Pattern} }},
		{"twice", func(c *Channel, _ *Phase) { c.Phases[1].Combine = true }},
		{"ends as", func(_ *Channel, p *Phase) { p.Combine = false }},
		{"ends as", func(c *Channel, _ *Phase) { c.Phases = c.Phases[:1] }},
		{"each rank once", func(c *Channel, _ *Phase) { c.Order = []int{0, 1, 1, 3} }},
		{"0 chunks", func(c *Channel, _ *Phase) { c.Chunks = 0 }},
	} {
		p := RingAllReduce(Rings(make([]int, 4), 1))
		c.spoil(&p.Channels[0], &p.Channels[0].Phases[0])
		if err := Check(p); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
	if Check(PairwiseAllToAll(MaxCheckedRanks+1)) == nil {
		t.Error("Check passed more ranks than it can tell apart")
	}
}
