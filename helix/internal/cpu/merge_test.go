package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

func TestKnownMerge(t *testing.T) {
	s := newScene(gqa(dtype.Float32, 3, 3, 1, 64, 2), 5)
	scores, values := []float64{1, 2, math.Inf(-1), math.Inf(-1), 3}, []float64{10, 20, 0, 0, 30}
	s.setScores(func(position int) float64 { return scores[position] })
	for position, value := range values {
		set(s.values, s.index(0, position, 0), value)
	}
	for _, k := range sets {
		ranks := s.deal(t, k, 1)
		result, statsAt := s.attend(t, ranks)[0], s.Message(1).StatsAt
		got := []float64{get(result.Output, 0), get(result.LogSumExp, 0)}
		for _, r := range ranks {
			got = append(got, get(r.messages, statsAt), get(r.messages, statsAt+1), get(r.messages, 0))
		}
		want := []float64{25.7521038, 3.4076060, 2, 1.3678794, 17.3105858, math.Inf(-1), 0, 0, 3, 1, 30}
		if !slices.EqualFunc(got, want, func(x, y float64) bool { return near(x, y, 4*epsilon*min(math.Abs(y), 30)) }) {
			t.Errorf("%s: got %v, want %v", k.Name(), got, want)
		}
	}
}

// randomPart returns a part whose first row, and a third of the others, are empty and hold NaN.
func randomPart(rng *rand.Rand, t dtype.Type, form shard.Form, rows, size int) shard.Part {
	part := shard.Part{Output: random(rng, t, rows*size), Form: form}
	var stats []float32
	for row := range rows {
		pair := []float32{float32(500 + 3*rng.NormFloat64()), 1 + 9*rng.Float32()}
		if row == 0 || rng.IntN(3) == 0 {
			copy(hostBytes(part.Output.Slice(row*size, rows*size)), hostBytes(poisoned(t, size)))
			if way := rng.IntN(3); way == 2 && form == shard.MaxSum {
				pair = []float32{nan, 0}
			} else {
				pair = []float32{float32(math.Inf(way - 1)), nan}
			}
		}
		if stats = append(stats, pair[0]); form == shard.MaxSum {
			stats = append(stats, pair[1])
		}
	}
	part.Stats = call.HostBuffer(stats, dtype.Float32)
	return part
}

// checkMerged compares a row of a result with a row of randomPart's parts, merged in float64.
func checkMerged(t *testing.T, result *shard.Result, at int, parts []shard.Part, row int, weightError float64) {
	t.Helper()
	want, total := make([]float64, result.Size), 0.0
	for _, part := range parts {
		if math.IsNaN(get(part.Output, row*result.Size)) {
			continue
		}
		weight := math.Exp(get(part.Stats, row))
		switch part.Form {
		case shard.MaxSum:
			weight = math.Exp(get(part.Stats, 2*row)) * get(part.Stats, 2*row+1)
		case shard.Log2SumExp:
			weight = math.Exp2(get(part.Stats, row))
		}
		total += weight
		for i := range want {
			want[i] += weight * get(part.Output, row*result.Size+i)
		}
	}
	rounding := map[dtype.Type]float64{dtype.BFloat16: 0x1p-8, dtype.Float16: 0x1p-11}[result.Output.Type]
	for i, x := range want {
		x /= max(total, 1)
		if got := get(result.Output, at*result.Size+i); !near(got, x, rounding*math.Abs(x)+epsilon*float64(2+len(parts))+weightError) {
			t.Fatalf("row %d of %d parts: element %d is %v, want %v", row, len(parts), i, got, x)
		}
	}
	if result.LogSumExp.Given && !near(get(result.LogSumExp, at), math.Log(total), 512*epsilon+weightError) {
		t.Fatalf("row %d: log-sum-exp is %v, want %v", row, get(result.LogSumExp, at), math.Log(total))
	}
}

func TestMergeParts(t *testing.T) {
	const rows = 5
	rng := rand.New(rand.NewPCG(7, 8))
	for trial := range 54 {
		size, form := []int{4, 20, 128, stripLen + 4}[trial%4], shard.Form(trial/9%3)
		parts := make([]shard.Part, []int{0, 1, 2, 7, 4 * passTerms}[trial%5])
		for i := range parts {
			parts[i] = randomPart(rng, types[(trial+trial/27*i)%3], form, rows, size) // of mixed types, later on
		}
		for _, k := range sets {
			result := newResult(types[trial/3%3], rows, size)
			if trial%7 == 0 {
				result.LogSumExp = call.Buffer{}
			}
			Merge(k, result, parts)
			for row := range rows {
				checkMerged(t, result, row, parts, row, 0)
			}
		}
	}
}

func TestMergeKeepsNaN(t *testing.T) {
	part := func(output, greatest, sum float32) shard.Part {
		return shard.Part{
			Output: call.HostBuffer([]float32{output, 1, 1, 1}, dtype.Float32),
			Stats:  call.HostBuffer([]float32{greatest, sum}, dtype.Float32),
		}
	}
	good := part(1, 0, 1)
	for i, bad := range []shard.Part{part(1, nan, 1), part(1, 0, nan), part(1, -1e9, nan), part(nan, -1e9, 1)} {
		for _, parts := range [][]shard.Part{{bad}, {bad, good}, {good, bad}} {
			result := newResult(dtype.BFloat16, 1, 4)
			clear(result.Output.HostBytes())
			if Merge(sets[0], result, parts); !math.IsNaN(get(result.Output, 0)) {
				t.Errorf("case %d gives %v", i, get(result.Output, 0))
			}
		}
	}
}

func TestPackAndMerge(t *testing.T) {
	const ranks, batch, own, size = 3, 3, 3, 12
	rng := rand.New(rand.NewPCG(9, 10))
	for trial := range 18 {
		g := shard.Geometry{Ranks: ranks, Heads: ranks * own, ValueSize: size, MaxBatch: batch}
		k, words := New(&g, sets[trial/9], 2), g.Message(batch).Words
		var parts []shard.Part
		var sent []call.Buffer
		for from := range ranks {
			parts = append(parts, randomPart(rng, types[trial%3], shard.Form(trial/3%3), batch*g.Heads, size))
			sent = append(sent, poisoned(dtype.Float32, ranks*words))
			must(t, k.Pack(nil, sent[from], &parts[from], batch))
			if slices.ContainsFunc(floats(sent[from]), math.IsNaN) {
				t.Fatal("a message has a NaN, or a word that was not written")
			}
		}
		for to := range ranks {
			received, result := poisoned(dtype.Float32, ranks*words), newResult(dtype.Float32, batch*own, size)
			for from := range ranks {
				copy(received.HostBytes()[4*from*words:], hostBytes(sent[from].Slice(to*words, (to+1)*words)))
			}
			must(t, k.Merge(nil, result, received, batch))
			weightError := 0.0
			if parts[0].Form == shard.Log2SumExp {
				weightError = 512 * epsilon // a message holds the natural logarithm, in float32
			}
			for at := range result.Rows {
				checkMerged(t, result, at, parts, at/own*g.Heads+to*own+at%own, weightError)
			}
		}
		must(t, k.Close())
	}
}
