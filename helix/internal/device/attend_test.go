package device

import (
	"context"
	"math"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A rank is a scene's share in a world.
type rank struct {
	*Kernels
	host              shard.Cache
	cache             *shard.Cache
	queries, messages call.Buffer
}

// deal returns a scene's ranks. If change is not nil, it may alter their caches.
func (w *world) deal(s *scene, change func(rank int, c *shard.Cache)) []rank {
	ranks, queries := make([]rank, s.Ranks), w.upload(s.queries)
	for i := range ranks {
		c := s.cache(i)
		if change != nil {
			change(i, &c)
		}
		ranks[i] = rank{w.kernels(*s.at(i)), c, w.uploadCache(s.at(i), c), queries, w.alloc(dtype.Float32, s.Ranks*s.Message(c.Batch).Words)}
	}
	return ranks
}

// attend has each rank write its messages, and compares them with the host's.
func (w *world) attend(s *scene, ranks []rank, rows []row) {
	w.Helper()
	tolerance := 0.0
	for _, r := range rows {
		if r.tolerance > tolerance {
			tolerance = r.tolerance
		}
	}
	for _, r := range ranks {
		must(w, r.Attend(w.stream, r.messages, r.cache, r.queries))
		want := poisoned(dtype.Float32, r.messages.Count)
		must(w, onHost(w, &r.g).Attend(nil, want, &r.host, s.queries))
		w.requireMessages(&r.g, r.host.Batch, r.messages, want, 2*tolerance)
	}
}

// merge does an all-to-all by copies, and compares each rank's result with the reference.
func (w *world) merge(ranks []rank, rows []row) {
	w.Helper()
	for i, r := range ranks {
		batch, inbox := r.host.Batch, w.alloc(dtype.Float32, r.messages.Count)
		words, result := r.g.Message(batch).Words, w.newResult(dtype.Float32, batch*r.g.OwnHeads(), r.g.ValueSize)
		for j, sender := range ranks {
			must(w, w.stream.Copy(inbox.Slice(j*words, (j+1)*words), sender.messages.Slice(i*words, (i+1)*words)))
		}
		must(w, r.Merge(w.stream, result, inbox, batch))
		w.requireRows(&r.g, result, rows)
	}
}

func (w *world) verify(s *scene, rows []row, change func(rank int, c *shard.Cache), want shard.Fault) {
	w.Helper()
	ranks := w.deal(s, change)
	w.attend(s, ranks, rows)
	w.merge(ranks, rows)
	for _, r := range ranks {
		equal(w, "the fault", sure(r.TakeFault())(w), want)
		equal(w, "the next fault", sure(r.TakeFault())(w), shard.Fault{})
	}
}

func testScene(t *testing.T, name string, s *scene, prepare func(w *world)) {
	t.Run(name, func(t *testing.T) {
		rows := s.reference()
		eachWorld(t, func(w *world) {
			prepare(w)
			w.verify(s, rows, nil, shard.Fault{})
		})
	})
}

func asIs(*world)                 {}
func withoutTensorCores(w *world) { w.info.Major, w.info.Minor = 7, 5 }
func beforeHopper(w *world)       { w.info.Major, w.info.Minor = 8, 0 }

func TestEveryVariantMatchesFloat64(t *testing.T) {
	for i, size := range []int{64, 128, 256, 576} {
		for j, typ := range types {
			n := 3*i + j
			ranks, kvHeads, group := 1+n%2, 2, []int{1, 9, 3, 16, 4, 5, 20, 7, 2, 8, 18, 3}[n]
			if size == 576 {
				kvHeads, group = 1, group*ranks
			}
			g := geometry(typ, ranks, kvHeads*group, kvHeads, size, []int{1, 5, 16, 32, 100}[n%5])
			g.HeadMajor = n/2%2 == 0
			s := newScene(g, 33, 0, 0, 1, 150*ranks, 16, 0)
			testScene(t, describe(g), s, asIs)
			if typ != dtype.Float32 && (i+j)%2 == 0 {
				testScene(t, describe(g)+",plain", s, withoutTensorCores)
			}
		}
	}
}

func TestManyLatentHeadsMatchFloat64(t *testing.T) {
	s := newScene(geometry(dtype.BFloat16, 2, 70, 1, 576, 5), 129, 0, 1, 300)
	testScene(t, "two teams", s, asIs)
	testScene(t, "before Hopper", newScene(geometry(dtype.BFloat16, 1, 20, 1, 576, 5), 70, 1), beforeHopper)
	g := geometry(dtype.Float16, 1, 17, 1, 576, 64)
	g.Scale = 3 // maxima keep rising, and by much
	testScene(t, "several pieces of several stages", newScene(g, 200, 3, 64, 65), func(w *world) { w.tuning.leastTiles = 1000 })
}

func TestUnusualShapesMatchFloat64(t *testing.T) {
	testScene(t, "prompts shorter than the ranks", newScene(geometry(dtype.BFloat16, 8, 8, 2, 64, 1), 3, 0, 9), asIs)
	testScene(t, "no tokens", newScene(geometry(dtype.Float16, 3, 3, 3, 64, 4), 0, 0), asIs)
	testScene(t, "more teams than warps", newScene(geometry(dtype.BFloat16, 1, 35, 35, 128, 8), 18, 2), asIs)
	testScene(t, "many segments", newScene(geometry(dtype.BFloat16, 1, 2, 1, 64, 64), 2500, 3), func(w *world) {
		w.info.Processors, w.tuning = 14, tuning{fill: 100, blockWarps: 8, leastTiles: 1}
	})
	testScene(t, "few ways", newScene(geometry(dtype.Float16, 1, 32, 1, 64, 64), 0, 0, 0, 400, 1), func(w *world) {
		w.info.Processors, w.tuning = 1, tuning{fill: 400, blockWarps: 3, leastTiles: 1}
	})
	testScene(t, "few blocks to reduce", newScene(geometry(dtype.BFloat16, 1, 16, 1, 128, 16), 40, 50, 60, 70), func(w *world) {
		w.info.Processors, w.tuning.leastTiles = 40, 1
	})
	lengths := make([]int, 4096)
	for i := range lengths {
		if i%23 == 0 || i > 4090 {
			lengths[i] = 1 + i%19
		}
	}
	testScene(t, "the largest batch", newScene(geometry(dtype.BFloat16, 1, 1, 1, 64, 2), lengths...), asIs)
}

func TestPeakedScores(t *testing.T) {
	for _, typ := range types {
		g := geometry(typ, 2, 4, 1, 128, 8)
		g.Scale = 40
		testScene(t, typ.String(), newScene(g, 200, 5), asIs)
	}
	// Each of the other tokens has a weight below half the least float16, but together they count.
	s := newScene(geometry(dtype.Float16, 1, 1, 1, 64, 64), 3000)
	clear(s.keys[0].HostBytes())
	clear(s.queries.HostBytes())
	set(s.queries, 0, 1)
	set(s.keys[0], 0, 17.4/float64(s.Scale))
	for i := range s.values[0].Count {
		set(s.values[0], i, float64(min(i/64, 1)))
	}
	testScene(t, "a long tail", s, func(w *world) { w.tuning.leastTiles = 1000 })
}

func TestBadNumbersSpoilOnlyTheirOwnRows(t *testing.T) {
	for _, typ := range []dtype.Type{dtype.BFloat16, dtype.Float32} {
		s := newScene(geometry(typ, 2, 2, 2, 64, 4), 40, 40, 40)
		rows := s.reference()
		for sequence, bad := range []float64{math.NaN(), math.Inf(1)} {
			set(s.keys[sequence], 21*2*64, math.Copysign(bad, get(s.queries, sequence*2*64)))
			spoil(rows[2*sequence:][:1])
		}
		t.Run(typ.String(), func(t *testing.T) { eachWorld(t, func(w *world) { w.verify(s, rows, nil, shard.Fault{}) }) })
	}
}

func spoil(rows []row) {
	for i := range rows {
		rows[i].logSumExp = math.NaN()
		for j := range rows[i].output {
			rows[i].output[j] = math.NaN()
		}
	}
}

func TestFaultsReachEveryRank(t *testing.T) {
	fault := func(rank, sequence, length int32, kind shard.FaultKind, index, value int32) shard.Fault {
		return shard.Fault{Note: shard.Note{Length: length, Kind: kind, Index: index, Value: value}, Rank: rank, Sequence: sequence}
	}
	for name, test := range map[string]struct {
		change  func(c *shard.Cache) // of rank 1, which has 1, 25 and 5 of its 32 pages for the sequences
		spoiled []int
		want    shard.Fault
	}{
		"negative length": {func(c *shard.Cache) { set(c.Lengths, 2, -7) }, []int{2}, fault(1, 2, -7, shard.NegativeLength, 0, 0)},
		"other length":    {func(c *shard.Cache) { set(c.Lengths, 1, 199) }, []int{1}, fault(1, 1, 199, shard.OtherLength, 200, 0)},
		"short table":     {func(c *shard.Cache) { set(c.Lengths, 0, math.MaxInt32) }, []int{0}, fault(1, 0, math.MaxInt32, shard.ShortTable, 1<<28, 25)},
		"page just past":  {func(c *shard.Cache) { set(c.Table, 49, 32) }, []int{1}, fault(1, 1, 200, shard.BadPage, 24, 32)},
		"several bad pages": {func(c *shard.Cache) {
			for _, entry := range []int{31, 33, 35, 47, 50} {
				set(c.Table, entry, math.MinInt32)
			}
		}, []int{1, 2}, fault(1, 1, 200, shard.BadPage, 6, math.MinInt32)},
		"no pages": {func(c *shard.Cache) {
			c.Pages, c.Keys, c.Values = 0, c.Keys.Slice(0, 0), c.Values.Slice(0, 0)
			set(c.Table, 0, 0)
		}, []int{0, 1, 2}, fault(1, 0, 5, shard.BadPage, 0, 0)},
	} {
		for _, g := range []shard.Geometry{geometry(dtype.BFloat16, 2, 2, 1, 256, 4), geometry(dtype.Float32, 2, 2, 1, 64, 4), geometry(dtype.Float16, 2, 18, 1, 576, 4)} {
			s := newScene(g, 5, 200, 40)
			rows := s.reference()
			for _, sequence := range test.spoiled {
				spoil(rows[g.Heads*sequence:][:g.Heads])
			}
			t.Run(name+","+g.Type.String(), func(t *testing.T) {
				eachWorld(t, func(w *world) {
					w.verify(s, rows, func(rank int, c *shard.Cache) {
						if rank == 1 {
							test.change(c)
						}
					}, test.want)
				})
			})
		}
	}
}

// The cache pretends to start 12 GiB before its memory, which sound tables never reach.
func TestOffsetsBeyond4GiB(t *testing.T) {
	eachWorld(t, func(w *world) {
		if w.name == "twin" {
			w.Skip("the twin asks for the whole cache")
		}
		for _, typ := range []dtype.Type{dtype.BFloat16, dtype.Float32} {
			s := newScene(geometry(typ, 1, 2, 2, 64, 4), 21)
			ranks, rows := w.deal(s, nil), s.reference()
			c, table := ranks[0].cache, w.download(ranks[0].cache.Table)
			must(w, w.stream.Fill(c.Keys, 0xff))
			skipped := 12 << 30 / (s.PageElements() * typ.Size())
			for i := range table.Count {
				set(table, i, get(table, i)+float64(skipped))
			}
			c.Table, c.Pages, c.Keys.Addr, c.Values.Addr = w.upload(table), c.Pages+skipped, c.Keys.Addr-12<<30, c.Values.Addr-12<<30
			must(w, ranks[0].Append(w.stream, c, w.upload(s.keys[0]), w.upload(s.values[0]), 21))
			w.attend(s, ranks, rows)
		}
	})
}

func TestGraphFollowsLengths(t *testing.T) {
	eachWorld(t, func(w *world) {
		s := newScene(geometry(dtype.BFloat16, 1, 4, 2, 128, 16), 300, 70)
		r, result := w.deal(s, nil)[0], w.newResult(dtype.Float32, 8, 128)
		graph := sure(w.stream.Capture(func() error {
			must(w, r.Attend(w.stream, r.messages, r.cache, r.queries))
			return r.Merge(w.stream, result, r.messages, 2)
		}))(w)
		defer func() { must(w, graph.Close()) }()
		for _, lengths := range [][]int32{{300, 2}, {0, 70}, {17, 65}} {
			s.lengths = []int{int(lengths[0]), int(lengths[1])}
			must(w, gpu.Copy(r.cache.Lengths, call.HostBuffer(lengths, dtype.Int32)))
			must(w, graph.Launch(context.Background(), w.stream))
			w.requireRows(&r.g, result, s.reference())
		}
	})
}
