package cpu

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/dtype"
)

func takeFault(t *testing.T, r *rank) shard.Fault {
	t.Helper()
	fault, err := r.TakeFault()
	must(t, err)
	return fault
}

// Of 30 tokens in pages of 4, rank 1 of 2 holds 14, in 4 of the 5 entries of a row. It has 10 pages.
func faultScene() *scene { return newScene(gqa(dtype.BFloat16, 2, 4, 2, 64, 4), 7, 30, 30) }

func TestFaultsReachEveryRank(t *testing.T) {
	length := func(n float64) func(*shard.Cache) { return func(c *shard.Cache) { set(c.Lengths, 1, n) } }
	page := func(page float64) func(*shard.Cache) {
		return func(c *shard.Cache) { set(c.Table, c.Width+2, page); set(c.Table, c.Width+3, -9) }
	}
	s := faultScene()
	for _, c := range []struct {
		spoil func(*shard.Cache)
		want  shard.Note
	}{
		{length(-3), shard.Note{Length: -3, Kind: shard.NegativeLength}},
		{length(45), shard.Note{Length: 45, Kind: shard.ShortTable, Index: 6, Value: 5}},
		{length(math.MaxInt32), shard.Note{Length: math.MaxInt32, Kind: shard.ShortTable, Index: 1 << 28, Value: 5}},
		{length(37), shard.Note{Length: 37, Kind: shard.BadPage, Index: 4, Value: -1}},
		{page(10), shard.Note{Length: 30, Kind: shard.BadPage, Index: 2, Value: 10}},
		{page(math.MinInt32), shard.Note{Length: 30, Kind: shard.BadPage, Index: 2, Value: math.MinInt32}},
		{length(29), shard.Note{Length: 29, Kind: shard.OtherLength, Index: 30}},
	} {
		ranks := s.deal(t, sets[0], 2)
		c.spoil(&ranks[1].cache)
		set(ranks[0].cache.Lengths, 2, -1) // a lower rank, but a later sequence
		for i, result := range s.attend(t, ranks) {
			if got, want := takeFault(t, ranks[i]), (shard.Fault{Note: c.want, Rank: 1, Sequence: 1}); got != want {
				t.Errorf("rank %d has the fault %+v, want %+v", i, got, want)
			}
			if again := takeFault(t, ranks[i]); again != (shard.Fault{}) {
				t.Errorf("rank %d then has %+v", i, again)
			}
			for _, values := range [][]float64{floats(result.Output), floats(result.LogSumExp)} {
				for at, x := range values {
					if math.IsNaN(x) != (at >= len(values)/3) {
						t.Fatalf("%+v: rank %d has %v at %d of %d", c.want, i, x, at, len(values))
					}
				}
			}
		}
	}
}

func TestAppendLeavesOutBadPages(t *testing.T) {
	s := faultScene()
	whole, r := s.deal(t, sets[0], 1)[1], s.emptyRanks(t, sets[0], 1)[1]
	c, pageBytes := &r.cache, 2*s.PageElements()
	lost := int(get(c.Table, c.Width+1))
	set(c.Table, c.Width+1, float64(c.Pages))
	must(t, r.Append(nil, c, s.keys, s.values, s.longest))
	want := shard.Fault{Note: shard.Note{Length: 30, Kind: shard.BadPage, Index: 1, Value: 10}, Rank: 1, Sequence: 1}
	if got := takeFault(t, r); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	keys := slices.Clone(whole.cache.Keys.HostBytes())
	copy(keys[lost*pageBytes:], bytes.Repeat([]byte{0xff}, pageBytes))
	if !bytes.Equal(c.Keys.HostBytes(), keys) {
		t.Error("the other tokens are not where they belong")
	}

	must(t, r.Append(nil, c, s.keys, s.values, 1))
	if got := takeFault(t, r); got.Kind != shard.NoFault {
		t.Errorf("a page that the new tokens do not need gives %+v", got)
	}
	for length, kind := range map[float64]shard.FaultKind{-1: shard.NegativeLength, math.MaxInt32: shard.ShortTable} {
		set(c.Lengths, 0, length)
		must(t, r.Append(nil, c, s.keys, s.values, 1))
		if got := takeFault(t, r); got.Kind != kind || got.Sequence != 0 {
			t.Errorf("the length %v gives %+v", length, got)
		}
	}
}
