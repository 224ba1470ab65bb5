package device

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tutti/tutti/helix/internal/cpu"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

var types = []dtype.Type{dtype.BFloat16, dtype.Float16, dtype.Float32}

// geometry takes a size of 576 for a latent cache.
func geometry(t dtype.Type, ranks, heads, kvHeads, size, pageTokens int) shard.Geometry {
	return shard.Geometry{
		Ranks: ranks, Heads: heads, KVHeads: kvHeads, KeySize: size, ValueSize: min(size, 512), Latent: size == 576, Type: t,
		PageTokens: pageTokens, Scale: float32(4 / math.Sqrt(float64(size))),
	}
}

func describe(g shard.Geometry) string {
	return fmt.Sprintf("%v,ranks=%d,heads=%d:%d,size=%d,page=%d,headMajor=%v", g.Type, g.Ranks, g.Heads, g.KVHeads, g.KeySize, g.PageTokens, g.HeadMajor)
}

// A scene is a batch on the host, before it is dealt to ranks.
type scene struct {
	shard.Geometry
	lengths      []int
	keys, values []call.Buffer // [length, KVHeads, KeySize] for each sequence
	queries      call.Buffer
}

func newScene(g shard.Geometry, lengths ...int) *scene {
	rng := rand.New(rand.NewPCG(1, uint64(g.Heads)))
	g.MaxBatch = len(lengths)
	s := &scene{Geometry: g, lengths: lengths, queries: random(rng, g.Type, len(lengths)*g.Heads*g.KeySize)}
	for _, length := range lengths {
		keys := random(rng, g.Type, length*g.KVHeads*g.KeySize)
		if s.keys, s.values = append(s.keys, keys), append(s.values, keys); !g.Latent {
			s.values[len(s.values)-1] = random(rng, g.Type, keys.Count)
		}
	}
	return s
}

func (s *scene) at(rank int) *shard.Geometry {
	g := s.Geometry
	g.Rank = rank
	return &g
}

// cache returns a rank's shuffled pages, on the host. Unused memory is NaN, and unused entries are -1.
func (s *scene) cache(rank int) shard.Cache {
	g, batch := s.at(rank), len(s.lengths)
	needed := func(length int) int { return divideUp(g.Held(length), g.PageTokens) }
	c := shard.Cache{Pages: 1, Batch: batch, Width: needed(slices.Max(s.lengths)), Lengths: poisoned(dtype.Int32, batch)}
	for _, length := range s.lengths {
		c.Pages += needed(length)
	}
	c.Table, c.Keys = poisoned(dtype.Int32, batch*c.Width), poisoned(g.Type, c.Pages*g.PageElements())
	if c.Values = c.Keys; !g.Latent {
		c.Values = poisoned(g.Type, c.Keys.Count)
	}
	free := rand.New(rand.NewPCG(2, uint64(rank))).Perm(c.Pages)
	tokenStride, headStride := g.Strides()
	size := g.Type.Size()
	for sequence, length := range s.lengths {
		set(c.Lengths, sequence, float64(length))
		for i := range length * g.KVHeads {
			if holder, index := g.Locate(i / g.KVHeads); holder == rank {
				page := free[index/g.PageTokens]
				set(c.Table, sequence*c.Width+index/g.PageTokens, float64(page))
				to := (page*g.PageElements() + index%g.PageTokens*tokenStride + i%g.KVHeads*headStride) * size
				copy(c.Keys.HostBytes()[to:][:g.KeySize*size], s.keys[sequence].HostBytes()[i*g.KeySize*size:])
				copy(c.Values.HostBytes()[to:][:g.KeySize*size], s.values[sequence].HostBytes()[i*g.KeySize*size:])
			}
		}
		free = free[needed(length):]
	}
	return c
}

// A row is one head's attention in float64, and the error that float32 arithmetic may add to it.
type row struct {
	output               []float64
	logSumExp, tolerance float64
}

// reference returns the rows [batch, Heads] of unsharded attention.
func (s *scene) reference() (rows []row) {
	queries := floats(s.queries)
	for sequence, length := range s.lengths {
		keys, values, scores := floats(s.keys[sequence]), floats(s.values[sequence]), make([]float64, length)
		for head := range s.Heads {
			query, r := queries[(sequence*s.Heads+head)*s.KeySize:][:s.KeySize], row{output: make([]float64, s.ValueSize)}
			start := func(token int) int { return (token*s.KVHeads + head/(s.Heads/s.KVHeads)) * s.KeySize }
			greatest, sum, magnitude := math.Inf(-1), 0.0, 0.0
			for token := range scores {
				dot, unsigned := 0.0, 0.0
				for i, k := range keys[start(token):][:s.KeySize] {
					dot, unsigned = dot+query[i]*k, unsigned+math.Abs(query[i]*k)
				}
				scores[token] = dot * float64(s.Scale)
				greatest, magnitude = max(greatest, scores[token]), max(magnitude, unsigned*float64(s.Scale))
			}
			for _, score := range scores {
				sum += math.Exp(score - greatest)
			}
			for token, score := range scores {
				weight := math.Exp(score-greatest) / sum
				for i, v := range values[start(token):][:s.ValueSize] {
					r.output[i] += weight * v
				}
			}
			// Values are at most 1. A weight has the 16 bits of two bfloat16, and the error of its score.
			r.logSumExp, r.tolerance = greatest+math.Log(sum), 0x1p-16+0x1p-21*magnitude
			rows = append(rows, r)
		}
	}
	return rows
}

// requireNear takes NaN to be near NaN, and allows for the rounding to got's type.
func requireNear(t testing.TB, what string, got call.Buffer, want []float64, tolerance float64) {
	t.Helper()
	rounding := map[dtype.Type]float64{dtype.BFloat16: 0x1p-8, dtype.Float16: 0x1p-11, dtype.Float32: 0x1p-22}[got.Type]
	equal(t, what+": length", got.Count, len(want))
	for i, x := range floats(got) {
		near := !math.IsInf(want[i], 0) && math.Abs(x-want[i]) <= tolerance+rounding*math.Abs(want[i])
		if !near && x != want[i] && (!math.IsNaN(x) || !math.IsNaN(want[i])) {
			t.Fatalf("%s: element %d is %v, want %v within %.2g", what, i, x, want[i], tolerance)
		}
	}
}

// requireRows compares a rank's result with its share of all rows.
func (w *world) requireRows(g *shard.Geometry, result *shard.Result, rows []row) {
	w.Helper()
	output, logSumExp, own := w.download(result.Output), w.download(result.LogSumExp), g.OwnHeads()
	for i := range result.Rows {
		sequence, head := i/own, g.Rank*own+i%own
		want, what := rows[sequence*g.Heads+head], fmt.Sprintf("sequence %d, head %d", sequence, head)
		requireNear(w, what, output.Slice(i*g.ValueSize, (i+1)*g.ValueSize), want.output, want.tolerance)
		requireNear(w, what+", logarithm", logSumExp.Slice(i, i+1), []float64{want.logSumExp}, want.tolerance)
	}
}

// onHost returns the host's kernels, whose messages and faults the GPU's must match.
func onHost(t testing.TB, g *shard.Geometry) *cpu.Kernels {
	k := cpu.New(g, simd.Select("auto"), 1)
	t.Cleanup(func() { must(t, k.Close()) })
	return k
}

func (w *world) requireMessages(g *shard.Geometry, batch int, got, want call.Buffer, tolerance float64) {
	w.Helper()
	got = w.download(got)
	m, rows := g.Message(batch), batch*g.OwnHeads()
	for rank := range g.Ranks {
		a, b, what := m.Part(got.Slice(rank*m.Words, got.Count)), m.Part(want.Slice(rank*m.Words, got.Count)), fmt.Sprint("message for rank ", rank)
		equal(w, what+", notes", floats(a.Notes), floats(b.Notes))
		requireNear(w, what, a.Output, floats(b.Output), tolerance)
		for i, x := range floats(b.Stats)[:2*rows] {
			scale := 1.0
			if i%2 == 1 { // a sum's error is relative
				scale = x
			}
			requireNear(w, what+", statistics", a.Stats.Slice(i, i+1), []float64{x}, tolerance*scale)
		}
	}
}
