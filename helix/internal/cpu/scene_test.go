package cpu

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

var (
	types = []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32}
	sets  = []*simd.Kernels{simd.Select("auto"), simd.Select("go")}
)

// poisoned returns a buffer that is not aligned, and full of NaN or -1.
func poisoned(t dtype.Type, count int) call.Buffer {
	memory := bytes.Repeat([]byte{0xff}, count*t.Size()+2)
	return call.Buffer{Data: start(memory[1:]), Count: count, Type: t, Given: true}
}

func get(b call.Buffer, i int) float64    { return b.Type.ToFloat64(b.Type.Load(b.HostBytes(), i)) }
func set(b call.Buffer, i int, v float64) { b.Type.Store(b.HostBytes(), i, b.Type.FromFloat64(v)) }

func floats(b call.Buffer) []float64 {
	values := make([]float64, b.Count)
	for i := range values {
		values[i] = get(b, i)
	}
	return values
}

func random(rng *rand.Rand, t dtype.Type, count int) call.Buffer {
	b := poisoned(t, count)
	for i := range count {
		set(b, i, 2*rng.Float64()-1)
	}
	return b
}

func gqa(t dtype.Type, ranks, heads, kvHeads, size, pageTokens int) shard.Geometry {
	return shard.Geometry{
		Ranks: ranks, Heads: heads, KVHeads: kvHeads, KeySize: size, ValueSize: size, Type: t,
		PageTokens: pageTokens, MaxBatch: 64, Scale: float32(1 / math.Sqrt(float64(size))),
	}
}

func mla(t dtype.Type, ranks, heads, pageTokens int) shard.Geometry {
	g := gqa(t, ranks, heads, 1, 576, pageTokens)
	g.Latent, g.ValueSize = true, 512
	return g
}

func headMajor(g shard.Geometry) shard.Geometry {
	g.HeadMajor = true
	return g
}

// A scene is a batch before it is dealt to ranks.
type scene struct {
	shard.Geometry
	lengths      []int
	longest      int
	keys, values call.Buffer // [batch, longest, KVHeads, KeySize], with each sequence at its row's end
	queries      call.Buffer
}

func newScene(g shard.Geometry, lengths ...int) *scene {
	rng := rand.New(rand.NewPCG(1, uint64(g.Heads)))
	s := &scene{Geometry: g, lengths: lengths, queries: random(rng, g.Type, len(lengths)*g.Heads*g.KeySize)}
	for _, length := range lengths {
		s.longest = max(s.longest, length)
	}
	fill := func() call.Buffer {
		b := poisoned(g.Type, len(lengths)*s.longest*g.KVHeads*g.KeySize)
		for sequence, length := range lengths {
			copy(b.HostBytes()[s.index(sequence, 0, 0)*g.Type.Size():], hostBytes(random(rng, g.Type, length*g.KVHeads*g.KeySize)))
		}
		return b
	}
	s.keys = fill()
	if s.values = s.keys; !g.Latent {
		s.values = fill()
	}
	return s
}

func hostBytes(b call.Buffer) []byte { return b.HostBytes() }

// index returns where a key or a value begins.
func (s *scene) index(sequence, position, kvHead int) int {
	return (((sequence+1)*s.longest-s.lengths[sequence]+position)*s.KVHeads + kvHead) * s.KeySize
}

// A rank has shuffled pages, among which all unused memory is NaN and all unused entries are -1.
type rank struct {
	*Kernels
	cache    shard.Cache
	messages call.Buffer
}

// emptyRanks returns ranks with tables and lengths, but no tokens.
func (s *scene) emptyRanks(t *testing.T, k *simd.Kernels, threads int) []*rank {
	ranks, batch := make([]*rank, s.Ranks), len(s.lengths)
	for i := range ranks {
		g := s.Geometry
		g.Rank = i
		needed := func(length int) int { return (g.Held(length) + g.PageTokens - 1) / g.PageTokens }
		c := shard.Cache{Pages: 1, Batch: batch, Width: needed(s.longest) + 1, Lengths: poisoned(dtype.Int32, batch)}
		for _, length := range s.lengths {
			c.Pages += needed(length)
		}
		c.Table, c.Keys = poisoned(dtype.Int32, batch*c.Width), poisoned(g.Type, c.Pages*g.PageElements())
		if c.Values = c.Keys; !g.Latent {
			c.Values = poisoned(g.Type, c.Keys.Count)
		}
		free := rand.New(rand.NewPCG(2, uint64(i))).Perm(c.Pages)
		for sequence, length := range s.lengths {
			set(c.Lengths, sequence, float64(length))
			for entry := range needed(length) {
				set(c.Table, sequence*c.Width+entry, float64(free[0]))
				free = free[1:]
			}
		}
		ranks[i] = &rank{New(&g, k, threads), c, poisoned(dtype.Float32, g.Ranks*g.Message(batch).Words)}
		t.Cleanup(func() { must(t, ranks[i].Close()) })
	}
	return ranks
}

func (s *scene) deal(t *testing.T, k *simd.Kernels, threads int) []*rank {
	ranks := s.emptyRanks(t, k, threads)
	for _, r := range ranks {
		must(t, r.Append(nil, &r.cache, s.keys, s.values, s.longest))
	}
	return ranks
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newResult(t dtype.Type, rows, size int) *shard.Result {
	return &shard.Result{Output: poisoned(t, rows*size), LogSumExp: poisoned(dtype.Float32, rows), Rows: rows, Size: size}
}

// exchange returns each rank's merged rows, in float32.
func exchange(ranks []*rank, batch int) []*shard.Result {
	var results []*shard.Result
	for to, r := range ranks {
		var messages []call.Buffer
		for _, from := range ranks {
			messages = append(messages, from.messages.Slice(to*r.g.Message(batch).Words, from.messages.Count))
		}
		results = append(results, newResult(dtype.Float32, batch*r.g.OwnHeads(), r.g.ValueSize))
		r.MergeMessages(results[to], messages, batch)
	}
	return results
}

func (s *scene) attend(t *testing.T, ranks []*rank) []*shard.Result {
	for _, r := range ranks {
		must(t, r.Attend(nil, r.messages, &r.cache, s.queries))
	}
	return exchange(ranks, len(s.lengths))
}

// A row is the attention of one head of one sequence.
type row struct {
	output         []float64
	logSumExp      float64
	scoreMagnitude float64 // the greatest sum of a score's absolute terms, to which its error is proportional
}

// reference returns unsharded attention in float64, as [batch × Heads] rows.
func (s *scene) reference() []row {
	keys, values, queries := floats(s.keys), floats(s.values), floats(s.queries)
	rows := make([]row, len(s.lengths)*s.Heads)
	for i := range rows {
		r, sequence, kvHead := &rows[i], i/s.Heads, i%s.Heads/(s.Heads/s.KVHeads)
		scores, greatest, sum := make([]float64, s.lengths[sequence]), -math.MaxFloat64, 0.0
		for t := range scores {
			magnitude := 0.0
			for d, key := range keys[s.index(sequence, t, kvHead):][:s.KeySize] {
				term := key * queries[i*s.KeySize+d] * float64(s.Scale)
				scores[t], magnitude = scores[t]+term, magnitude+math.Abs(term)
			}
			if greatest = max(greatest, scores[t]); magnitude < math.Inf(1) {
				r.scoreMagnitude = max(r.scoreMagnitude, magnitude)
			}
		}
		r.output = make([]float64, s.ValueSize)
		for t, score := range scores {
			weight := math.Exp(score - greatest)
			sum += weight
			for d, value := range values[s.index(sequence, t, kvHead):][:s.ValueSize] {
				r.output[d] += weight * value
			}
		}
		for d := range r.output {
			r.output[d] /= max(sum, 1) // which is less only with no tokens
		}
		r.logSumExp = greatest + math.Log(sum)
	}
	return rows
}

const epsilon = 0x1p-24

func near(got, want, tolerance float64) bool {
	return got == want || math.Abs(got-want) <= tolerance
}

// check compares every element. Values are at most 1, and an error in a score is a relative one in its weight.
func (s *scene) check(t *testing.T, results []*shard.Result, want []row) {
	t.Helper()
	own := s.OwnHeads()
	for i, r := range want {
		sequence, head := i/s.Heads, i%s.Heads
		result, at := results[head/own], sequence*own+head%own
		tolerance := epsilon * (8 + 4*r.scoreMagnitude)
		if got := get(result.LogSumExp, at); !near(got, r.logSumExp, tolerance+epsilon*(8+min(math.Abs(r.logSumExp), math.MaxFloat32))) {
			t.Fatalf("sequence %d, head %d: log-sum-exp is %v, want %v", sequence, head, got, r.logSumExp)
		}
		for d, x := range r.output {
			if got := get(result.Output, at*s.ValueSize+d); !near(got, x, tolerance) {
				t.Fatalf("sequence %d, head %d: element %d is %v, want %v within %v", sequence, head, d, got, x, tolerance)
			}
		}
	}
}

// verify checks the scene with both sets of kernels.
func (s *scene) verify(t *testing.T) {
	t.Helper()
	want := s.reference()
	for _, k := range sets {
		t.Log(k.Name())
		s.check(t, s.attend(t, s.deal(t, k, 3)), want)
	}
}
