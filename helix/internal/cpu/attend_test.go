package cpu

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAttentionMatchesFloat64(t *testing.T) {
	geometries := []shard.Geometry{mla(dtype.BFloat16, 2, 16, 64), mla(dtype.Float16, 1, 5, 1), mla(dtype.Float32, 3, 3, 7)}
	for i, group := range []int{1, 2, 3, 4, 5, 7, 8, 16} {
		for j, typ := range types {
			ranks := 1 + (i+j)%2
			g := gqa(typ, ranks, 2*group, 2, []int{64, 128, 256}[(i+j)%3], []int{1, 5, 16, 32, 100}[(i+2*j)%5])
			g.HeadMajor = (i/2+j)%2 == 0
			geometries = append(geometries, g)
		}
	}
	for _, g := range geometries {
		longest := simd.BlockTokens + 9
		if g.Heads*g.KeySize <= 512 { // cheap enough for several chunks
			longest += minChunkTokens
		}
		t.Run(fmt.Sprintf("%+v", g), func(t *testing.T) { newScene(g, 0, 1, longest*g.Ranks, 6).verify(t) })
	}
	t.Run("128 latent heads", func(t *testing.T) { newScene(mla(dtype.BFloat16, 4, 128, 4), 19).verify(t) })
	t.Run("empty shards", func(t *testing.T) { newScene(headMajor(gqa(dtype.BFloat16, 8, 8, 2, 64, 1)), 3, 0, 9).verify(t) })
	t.Run("no tokens", func(t *testing.T) { newScene(gqa(dtype.Float16, 3, 3, 3, 64, 4), 0, 0).verify(t) })
}

// setScores makes the first element of each key its score, for all heads of the first sequence.
func (s *scene) setScores(score func(position int) float64) {
	s.Scale = 1
	for i := range s.Heads * s.KeySize {
		set(s.queries, i, float64(1-min(i%s.KeySize, 1)))
	}
	for position := range s.lengths[0] {
		for kvHead := range s.KVHeads {
			set(s.keys, s.index(0, position, kvHead), score(position))
		}
	}
}

func except(at int, score, others float64) func(int) float64 {
	return func(position int) float64 {
		if position == at {
			return score
		}
		return others
	}
}

func TestExtremeScores(t *testing.T) {
	inf := math.Inf(1)
	for name, score := range map[string]func(int) float64{
		"rising":             func(p int) float64 { return float64(p) },
		"falling":            func(p int) float64 { return -float64(p) / 4 },
		"one peak":           except(777, 200, 0),
		"huge":               except(1100, 3e38, -3e38),
		"all very low":       except(0, -1e30, -1e30),
		"all but one masked": except(1033, -5, -inf),
		"one masked":         except(0, -inf, 1),
		"all masked":         except(0, -inf, -inf),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(gqa(dtype.BFloat16, 2, 2, 1, 64, 16), 1101)
			s.setScores(score)
			want := s.reference()
			for i := range want {
				want[i].scoreMagnitude = 0 // these scores are exact
			}
			for _, k := range sets {
				s.check(t, s.attend(t, s.deal(t, k, 2)), want)
			}
		})
	}
}

func TestNaNInUseShows(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		name          string
		others, score float64
		spoil         func(s *scene, value int)
	}{
		{"key", 0, nan, nil},
		{"key among masked ones", -inf, nan, nil},
		{"infinite score", 0, inf, nil},
		{"query", 0, 0, func(s *scene, _ int) { set(s.queries, 63, nan) }},
		{"value", 0, 0, func(s *scene, value int) { set(s.values, value, nan) }},
		{"value without weight", 0, -1000, func(s *scene, value int) { set(s.values, value, nan) }},
		{"masked value", -inf, -inf, func(s *scene, value int) { set(s.values, value, nan) }},
	} {
		for _, position := range []int{0, 17, 600} {
			s := newScene(gqa(dtype.Float16, 2, 2, 1, 64, 16), 601, 5)
			s.setScores(except(position, c.score, c.others))
			if c.spoil != nil {
				c.spoil(s, s.index(0, position, 0))
			}
			for _, k := range sets {
				output := s.attend(t, s.deal(t, k, 1))[0].Output
				if spoiled, other := get(output, 0), floats(output.Slice(64, 128)); !math.IsNaN(spoiled) || slices.ContainsFunc(other, math.IsNaN) {
					t.Errorf("%s, %s at %d: got %v, and for the other sequence %v", k.Name(), c.name, position, spoiled, other)
				}
			}
		}
	}
}

// All pages are the same one, so one page's attention is the answer, and rounding errors do not cancel.
func TestMillionTokensStayPrecise(t *testing.T) {
	const pages = 1 << 15
	s := newScene(gqa(dtype.Float32, 1, 1, 1, 64, 32), 32)
	for i := range s.values.Count {
		set(s.values, i, math.Abs(get(s.values, i)))
	}
	want := s.reference()
	want[0].logSumExp += math.Log(pages)
	for _, k := range sets {
		if k.Name() == "go" && testing.Short() {
			continue
		}
		ranks := s.deal(t, k, 2)
		c := &ranks[0].cache
		c.Table, c.Width = call.HostBuffer(slices.Repeat([]int32{int32(get(c.Table, 0))}, pages), dtype.Int32), pages
		set(c.Lengths, 0, 32*pages)
		s.check(t, s.attend(t, ranks), want)
	}
}

func TestThreadsAndBatchDoNotChangeBits(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	lengths := []int{2000}
	for range 12 {
		lengths = append(lengths, rng.IntN(3)*rng.IntN(300))
	}
	s := newScene(gqa(dtype.BFloat16, 1, 32, 1, 64, 16), lengths...)
	alone := s.deal(t, sets[0], 1)
	s.attend(t, alone)
	want := slices.Clone(alone[0].messages.HostBytes())
	for _, threads := range []int{2, 3, 9} {
		ranks := s.deal(t, sets[0], threads)
		for range 10 {
			clear(ranks[0].messages.HostBytes())
			if s.attend(t, ranks); !bytes.Equal(ranks[0].messages.HostBytes(), want) {
				t.Fatalf("%d threads give other bits than one", threads)
			}
		}
	}
	r, nbytes := alone[0], 4*s.Heads*s.ValueSize
	r.cache.Batch = 1
	clear(r.messages.HostBytes())
	if must(t, r.Attend(nil, r.messages, &r.cache, s.queries)); !bytes.Equal(r.messages.HostBytes()[:nbytes], want[:nbytes]) {
		t.Error("a sequence gives other bits without the rest of its batch")
	}
}

func TestAppendStepByStep(t *testing.T) {
	s := newScene(headMajor(gqa(dtype.Float16, 3, 6, 2, 64, 4)), 29, 2, 0, 13)
	ranks, token := s.emptyRanks(t, sets[0], 1), s.KVHeads*s.KeySize
	for left := s.longest - 1; left >= 0; left-- {
		step := func(all call.Buffer) call.Buffer {
			b := poisoned(s.Type, len(s.lengths)*token)
			for i := range s.lengths {
				from := ((i+1)*s.longest - 1 - left) * token
				copy(hostBytes(b.Slice(i*token, b.Count)), hostBytes(all.Slice(from, from+token)))
			}
			return b
		}
		for _, r := range ranks {
			for i, length := range s.lengths {
				set(r.cache.Lengths, i, float64(max(length-left, 0)))
			}
			must(t, r.Append(nil, &r.cache, step(s.keys), step(s.values), 1))
		}
	}
	s.check(t, s.attend(t, ranks), s.reference())
}

func TestNoAllocations(t *testing.T) {
	s := newScene(gqa(dtype.BFloat16, 1, 32, 1, 64, 16), 1100, 3)
	rows := 2 * s.Heads
	result := newResult(s.Type, rows, s.ValueSize)
	parts := []shard.Part{randomPart(rand.New(rand.NewPCG(5, 6)), dtype.Float16, shard.MaxSum, rows, s.ValueSize)}
	for _, k := range sets {
		r := s.deal(t, k, 2)[0]
		messages := []call.Buffer{r.messages}
		if n := testing.AllocsPerRun(5, func() {
			must(t, r.Append(nil, &r.cache, s.keys, s.values, s.longest))
			must(t, r.Attend(nil, r.messages, &r.cache, s.queries))
			must(t, r.Merge(nil, result, r.messages, 2))
			must(t, r.Pack(nil, r.messages, &parts[0], 2))
			r.MergeMessages(result, messages, 2)
			Merge(k, result, parts)
		}); n != 0 {
			t.Errorf("%s: %v allocations", k.Name(), n)
		}
	}
}
