package device

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// randomPart returns a part on the host and each row's logarithm. Of every five rows two are empty, and hold NaN.
func randomPart(t dtype.Type, form shard.Form, rows, size int) (p shard.Part, logs []float64) {
	rng := rand.New(rand.NewPCG(3, uint64(form)))
	p, logs = shard.Part{Output: random(rng, t, rows*size), Stats: poisoned(dtype.Float32, rows), Form: form}, make([]float64, rows)
	if form == shard.MaxSum {
		p.Stats = poisoned(dtype.Float32, 2*rows)
	}
	for row := range logs {
		first, sum := float64(float32(100+4*rng.Float64())), float64(1+rng.IntN(50))
		switch {
		case row%5 == 0 && form == shard.MaxSum:
			sum = 0
		case row%5 < 2:
			first = math.Inf(2*(row%2) - 1)
		}
		if logs[row] = first; form == shard.MaxSum {
			set(p.Stats, 2*row, first)
			set(p.Stats, 2*row+1, sum)
			logs[row] += math.Log(sum)
		} else if set(p.Stats, row, first); form == shard.Log2SumExp {
			logs[row] *= math.Ln2
		}
		if row%5 < 2 {
			logs[row] = math.Inf(-1)
			for i := range size {
				set(p.Output, row*size+i, math.NaN())
			}
		}
	}
	return p, logs
}

func (w *world) uploadPart(p shard.Part) *shard.Part {
	return &shard.Part{Output: w.upload(p.Output), Stats: w.upload(p.Stats), Form: p.Form}
}

func TestStackedPartsMatchFloat64(t *testing.T) {
	eachWorld(t, func(w *world) {
		for n := range 9 {
			rows, size, count := []int{7, 10, 1}[n%3], []int{4, 36, 512}[n/3], []int{3, 1, 9, 2}[n%4]
			if n == 8 {
				rows = 301 // more than a simulated GPU has threads for
				count = 2
			}
			parts, logs := randomPart(types[n%3], shard.Form(n/3), count*rows, size)
			result := w.newResult(types[(n+n/3)%3], rows, size)
			outputs, want, wantLogs := floats(parts.Output), make([]float64, rows*size), make([]float64, rows)
			for row := range rows {
				total := 0.0
				for i := row; i < len(logs); i += rows {
					total += math.Exp(logs[i])
				}
				for i := row; i < len(logs); i += rows {
					for j := 0; j < size && !math.IsInf(logs[i], -1); j++ {
						want[row*size+j] += math.Exp(logs[i]) / total * outputs[i*size+j]
					}
				}
				wantLogs[row] = math.Log(total)
			}
			if n == 3 {
				result.LogSumExp, wantLogs = call.Buffer{}, nil
			}
			must(w, Merge(w.stream, result, w.uploadPart(parts), count))
			const tolerance = 0x1p-16 // of a logarithm near 100 in float32
			requireNear(w, fmt.Sprint("case ", n), w.download(result.Output), want, tolerance)
			if wantLogs != nil {
				requireNear(w, fmt.Sprint("logarithms of case ", n), w.download(result.LogSumExp), wantLogs, tolerance)
			}
		}
	})
}

func TestPackMatchesTheHost(t *testing.T) {
	eachWorld(t, func(w *world) {
		for n, typ := range types {
			const batch = 3
			g := shard.Geometry{Ranks: 3, Heads: 3 * (n + 1), ValueSize: []int{4, 128, 20}[n], MaxBatch: batch}
			part, _ := randomPart(typ, shard.Form(n), batch*g.Heads, g.ValueSize)
			want := poisoned(dtype.Float32, g.Ranks*g.Message(batch).Words)
			must(w, onHost(w, &g).Pack(nil, want, &part, batch))
			got := w.upload(want)
			must(w, w.stream.Fill(got, 0xff))
			must(w, w.kernels(g).Pack(w.stream, got, w.uploadPart(part), batch))
			w.requireMessages(&g, batch, got, want, 0)
		}
	})
}

func TestExchangeMatchesFloat64(t *testing.T) {
	eachWorld(t, func(w *world) {
		s, ctx := newScene(geometry(dtype.Float16, 3, 9, 3, 128, 4), 50, 2, 30, 0), context.Background()
		s.MaxBatch = 9
		rows := s.reference()
		spoil(rows[2*9:][:9])
		ranks := w.deal(s, func(rank int, c *shard.Cache) {
			if rank == 2 {
				set(c.Table, 2*c.Width+1, 1000)
			}
		})
		w.attend(s, ranks, rows)
		results := make([]*shard.Result, len(ranks))
		for i := range results {
			results[i] = w.newResult(types[i], 4*3, 128)
		}
		w.together(len(ranks), func(comm *core.Comm, stream *gpu.Stream) {
			r := ranks[comm.Rank()]
			equal(w, "CanExchange", sure(r.CanExchange(ctx, comm, stream, r.messages))(w), true)
			must(w, r.Exchange(ctx, comm, stream, &call.Call{Purpose: call.Attend}, results[comm.Rank()], r.messages, 4))
		})
		for i, r := range ranks {
			w.requireRows(&r.g, results[i], rows)
			want := shard.Fault{Note: shard.Note{Length: 30, Kind: shard.BadPage, Index: 1, Value: 1000}, Rank: 2, Sequence: 2}
			equal(w, "the fault", sure(r.TakeFault())(w), want)
		}
	})
}
