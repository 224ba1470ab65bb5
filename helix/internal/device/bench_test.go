package device

import (
	"context"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

var (
	cacheMiB   = flag.Int("helix.mib", 1024, "MiB of keys and values, on all ranks together")
	fills      = flag.String("helix.fill", strconv.Itoa(defaultTuning.fill), "values of tuning.fill, with commas between them")
	blockWarps = flag.String("helix.warps", strconv.Itoa(defaultTuning.blockWarps), "values of tuning.blockWarps")
	leastTiles = flag.String("helix.tiles", strconv.Itoa(defaultTuning.leastTiles), "values of tuning.leastTiles")
)

func tunings(b *testing.B) (all []tuning) {
	number := func(s string) int { return sure(strconv.Atoi(s))(b) }
	for fill := range strings.SplitSeq(*fills, ",") {
		for warps := range strings.SplitSeq(*blockWarps, ",") {
			for tiles := range strings.SplitSeq(*leastTiles, ",") {
				all = append(all, tuning{number(fill), number(warps), number(tiles)})
			}
		}
	}
	return all
}

// BenchmarkDecode times attention and the merge on the machine's GPU. Several ranks share it, each with its own
// stream, and use the fused exchange. To compare tunings:
//
//	go test -run '^$' -bench 'Decode/(gqa|mla)$' -benchtime 200x -helix.fill 50,100,200,400 -helix.warps 1,4,8
func BenchmarkDecode(b *testing.B) {
	gqa := geometry(dtype.BFloat16, 1, 32, 8, 128, 32)
	headMajor := gqa
	headMajor.HeadMajor = true
	for _, c := range []struct {
		name  string
		g     shard.Geometry
		batch int
	}{
		{"gqa", gqa, 8},
		{"mla", geometry(dtype.BFloat16, 1, 16, 1, 576, 64), 8},
		{"gqa-4-ranks", geometry(dtype.BFloat16, 4, 32, 8, 128, 32), 8},
		{"gqa-head-major", headMajor, 8},
		{"gqa-batch-1", gqa, 1},
		{"gqa-batch-1024", gqa, 1024},
		{"gqa-size-64", geometry(dtype.BFloat16, 1, 32, 8, 64, 32), 8},
		{"gqa-size-256", geometry(dtype.BFloat16, 1, 32, 8, 256, 32), 8},
		{"gqa-float32", geometry(dtype.Float32, 1, 32, 8, 128, 32), 8},
		{"mla-32-heads", geometry(dtype.BFloat16, 1, 32, 1, 576, 64), 8},
		{"mla-64-heads-batch-128", geometry(dtype.BFloat16, 1, 64, 1, 576, 64), 128},
		{"mla-128-heads", geometry(dtype.BFloat16, 1, 128, 1, 576, 64), 8},
	} {
		b.Run(c.name, func(b *testing.B) {
			for _, t := range tunings(b) {
				b.Run(fmt.Sprintf("fill=%d,warps=%d,tiles=%d", t.fill, t.blockWarps, t.leastTiles), func(b *testing.B) {
					w := newWorld(b, "card")
					w.tuning, c.g.MaxBatch = t, c.batch
					benchmarkDecode(b, w, c.g)
				})
			}
		})
	}
}

// noise returns GPU memory with random numbers, which repeat.
func (w *world) noise(t dtype.Type, count int) call.Buffer {
	b, filled := w.alloc(t, count), min(count, 100003)
	must(w, gpu.Copy(b.Slice(0, filled), random(rand.New(rand.NewPCG(5, 0)), t, filled)))
	for ; filled < count; filled *= 2 {
		n := min(filled, count-filled)
		must(w, gpu.Copy(b.Slice(filled, filled+n), b.Slice(0, n)))
	}
	return b
}

// fullRank returns a rank whose sequences each have width pages here, in random places.
func (w *world) fullRank(g shard.Geometry, width int) rank {
	c := shard.Cache{Pages: g.MaxBatch * width, Batch: g.MaxBatch, Width: width}
	table, lengths := poisoned(dtype.Int32, c.Pages), poisoned(dtype.Int32, c.Batch)
	for i, page := range rand.New(rand.NewPCG(6, 0)).Perm(c.Pages) {
		set(table, i, float64(page))
		set(lengths, i/width, float64(width*g.PageTokens*g.Ranks))
	}
	c.Table, c.Lengths, c.Keys = w.upload(table), w.upload(lengths), w.noise(g.Type, c.Pages*g.PageElements())
	if c.Values = c.Keys; !g.Latent {
		c.Values = w.noise(g.Type, c.Keys.Count)
	}
	return rank{
		Kernels: w.kernels(g), cache: &c, queries: w.noise(g.Type, c.Batch*g.Heads*g.KeySize),
		messages: w.alloc(dtype.Float32, g.Ranks*g.Message(c.Batch).Words),
	}
}

func benchmarkDecode(b *testing.B, w *world, g shard.Geometry) {
	ctx, columnBytes := context.Background(), g.Ranks*g.MaxBatch*g.PageElements()*g.Type.Size() // of a column of all tables
	if !g.Latent {
		columnBytes *= 2
	}
	width, ranks, results := max(*cacheMiB<<20/columnBytes, 1), make([]rank, g.Ranks), make([]*shard.Result, g.Ranks)
	for g.Rank = 0; g.Rank < g.Ranks; g.Rank++ {
		ranks[g.Rank], results[g.Rank] = w.fullRank(g, width), w.newResult(g.Type, g.MaxBatch*g.OwnHeads(), g.ValueSize)
	}
	var start, stop sync.Once // by the first rank to get there; the exchange ends on all at once
	w.together(g.Ranks, func(comm *core.Comm, stream *gpu.Stream) {
		r, result := ranks[comm.Rank()], results[comm.Rank()]
		run := func(steps int) {
			for range steps {
				must(b, r.Attend(stream, r.messages, r.cache, r.queries))
				if g.Ranks == 1 {
					must(b, r.Merge(stream, result, r.messages, g.MaxBatch))
				} else {
					must(b, r.Exchange(ctx, comm, stream, &call.Call{Purpose: call.Attend}, result, r.messages, g.MaxBatch))
				}
			}
			must(b, stream.Sync(ctx))
		}
		run(3)
		start.Do(b.ResetTimer)
		run(b.N)
		stop.Do(b.StopTimer)
	})
	for _, result := range results {
		for _, x := range floats(w.download(result.Output)) {
			if math.IsNaN(x) || math.Abs(x) > 1 {
				b.Fatalf("an output is %v, which is no mean of values between -1 and 1", x)
			}
		}
	}
	b.ReportMetric(float64(width*columnBytes)*float64(b.N)/float64(b.Elapsed()), "GB/s")
}
