package cpu

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// BenchmarkAttend reads shuffled pages, 256 MiB in most cases, with as many threads as -cpu says.
func BenchmarkAttend(b *testing.B) {
	common := gqa(dtype.BFloat16, 1, 32, 8, 128, 32)
	for _, c := range []struct {
		name    string
		g       shard.Geometry
		lengths []int32
	}{
		{"group4", common, []int32{65536}},
		{"headMajor", headMajor(common), []int32{65536}},
		{"group8", gqa(dtype.BFloat16, 1, 64, 8, 128, 32), []int32{65536}},
		{"group1", gqa(dtype.BFloat16, 1, 32, 32, 128, 32), []int32{16384}},
		{"float16", gqa(dtype.Float16, 1, 32, 8, 128, 32), []int32{65536}},
		{"float32", gqa(dtype.Float32, 1, 32, 8, 128, 32), []int32{32768}},
		{"page1", gqa(dtype.BFloat16, 1, 32, 8, 128, 1), []int32{65536}},
		{"mixed", common, append(slices.Repeat([]int32{96, 928}, 31), 33792)},
		{"latent16", mla(dtype.BFloat16, 1, 16, 64), []int32{232960}},
		{"latent128", mla(dtype.BFloat16, 1, 128, 64), []int32{32768}},
		{"short", common, []int32{32}},
	} {
		b.Run(c.name, func(b *testing.B) {
			g, rng := c.g, rand.New(rand.NewPCG(1, 2))
			cache := filledCache(rng, &g, c.lengths)
			k := New(&g, sets[0], runtime.GOMAXPROCS(0))
			defer func() { must(b, k.Close()) }()
			queries := random(rng, g.Type, cache.Batch*g.Heads*g.KeySize)
			messages := call.HostBuffer(make([]float32, g.Message(cache.Batch).Words), dtype.Float32)
			if b.SetBytes(int64(2 * cache.Keys.Bytes())); g.Latent {
				b.SetBytes(int64(cache.Keys.Bytes()))
			}
			b.ResetTimer()
			for range b.N {
				must(b, k.Attend(nil, messages, cache, queries))
			}
		})
	}
}

// filledCache returns a cache without a spare page, for lengths that are whole pages.
func filledCache(rng *rand.Rand, g *shard.Geometry, lengths []int32) *shard.Cache {
	c := &shard.Cache{Batch: len(lengths), Width: int(slices.Max(lengths)) / g.PageTokens, Lengths: call.HostBuffer(lengths, dtype.Int32)}
	for _, length := range lengths {
		c.Pages += int(length) / g.PageTokens
	}
	table, free := make([]int32, c.Batch*c.Width), rng.Perm(c.Pages)
	for sequence, length := range lengths {
		for entry := range int(length) / g.PageTokens {
			table[sequence*c.Width+entry], free = int32(free[0]), free[1:]
		}
	}
	fill := func() call.Buffer {
		count := c.Pages * g.PageElements()
		memory, pattern := make([]byte, count*g.Type.Size()), hostBytes(random(rng, g.Type, 100_003))
		for at := 0; at < len(memory); {
			at += copy(memory[at:], pattern)
		}
		return call.Buffer{Data: start(memory), Count: count, Type: g.Type, Given: true}
	}
	c.Table, c.Keys = call.HostBuffer(table, dtype.Int32), fill()
	if c.Values = c.Keys; !g.Latent {
		c.Values = fill()
	}
	return c
}
