package helix_test

import (
	"math"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/bench/decode"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/ranktest/worlds"
)

func TestBadConfigurationsAreRefused(t *testing.T) {
	worlds.Each(t, []world{host}, 3, func(r *rank) {
		for _, c := range []struct {
			words string
			spoil func(*helix.Config)
		}{
			{"8 heads do not divide among 3 ranks", func(c *helix.Config) { c.Heads = 8 }},
			{"6 heads do not divide among 4 KV heads", func(c *helix.Config) { c.KVHeads = 4 }},
			{"Heads is 0", func(c *helix.Config) { c.Heads = 0 }},
			{"KVHeads is -1", func(c *helix.Config) { c.KVHeads = -1 }},
			{"no kernel for HeadSize 96; use 64, 128 or 256", func(c *helix.Config) { c.HeadSize = 96 }},
			{"no kernel for HeadSize 64 with Latent 32", func(c *helix.Config) { c.KVHeads, c.Latent = 0, 32 }},
			{"all heads share one row", func(c *helix.Config) { c.HeadSize, c.Latent = 576, 512 }},
			{"Latent is set, but Scale is not", func(c *helix.Config) { c.KVHeads, c.HeadSize, c.Latent = 0, 576, 512 }},
			{"Scale is NaN", func(c *helix.Config) { c.Scale = float32(math.NaN()) }},
			{"Scale is -1", func(c *helix.Config) { c.Scale = -1 }},
			{"cannot hold float64", func(c *helix.Config) { c.Type = tutti.TypeFloat64 }},
			{"PageTokens is -1", func(c *helix.Config) { c.PageTokens = -1 }},
			{"MaxBatch is 4097", func(c *helix.Config) { c.MaxBatch = 4097 }},
			{"medium(9) is unknown", func(c *helix.Config) { c.Medium = 9 }},
			{"Threads is -1", func(c *helix.Config) { c.Threads = -1 }},
			{"heads of 6 cannot be merged", func(c *helix.Config) { c.PageTokens, c.HeadSize = 0, 6 }},
			{"lower MaxBatch", func(c *helix.Config) { c.PageTokens, c.HeadSize, c.MaxBatch = 0, 65536, 4096 }},
		} {
			config := small(3).Config
			c.spoil(&config)
			_, err := helix.NewGroup(r.Ctx, r.Comm, nil, config)
			failsWith[*tutti.ArgumentError](r, err, c.words)
		}
	})
}

func TestConfigurationsThatDifferNameTheOddRank(t *testing.T) {
	worlds.Each(t, []world{host, span}, 3, func(r *rank) {
		open := func(change func(*helix.Config)) error {
			config := small(3).Config
			if r.Rank() == 1 {
				change(&config)
			}
			group, err := helix.NewGroup(r.Ctx, r.Comm, nil, config)
			if err != nil {
				return err
			}
			return group.Close()
		}
		err := open(func(c *helix.Config) { c.Heads = 7 }) // which alone it would refuse, leaving the others to wait
		equal(r, "Odd", ranktest.Failure[*tutti.MismatchError](r, err, "Heads", "rank 1 gave 7").Odd, []int{1})
		failsWith[*tutti.MismatchError](r, open(func(c *helix.Config) { c.Scale = 0.25 }), "Scale", "0.25", "0.125")
		failsWith[*tutti.MismatchError](r, open(func(c *helix.Config) { c.HeadMajor = true }), "HeadMajor")
		failsWith[*tutti.MismatchError](r, open(func(c *helix.Config) { c.Medium = helix.AllToAll }), "Medium", "all-to-all")
		if err := open(func(c *helix.Config) { c.Threads = -1 }); r.Rank() == 1 {
			failsWith[*tutti.ArgumentError](r, err, "Threads is -1")
		} else {
			failsWith[*tutti.PeerError](r, err, "rank 1", "Threads is -1")
		}
		r.OK(open(func(c *helix.Config) { c.Scale, c.Threads = 0.125, 2 }))
	})
}

func TestWindowsSayWhyTheyCannotWork(t *testing.T) {
	worlds.Each(t, []world{host, span, fakeSpan, fakeNoPeers, fakePeers, cardNoPeers}, 2, func(r *rank) {
		p := small(2, 9)
		l := newLayer(r, r.Comm, p, helix.Auto)
		defer l.close()
		if equal(r, "the medium", l.Medium(), media(r)[0]); l.Medium() == helix.AllToAll {
			p.Medium = helix.Windows
			_, err := helix.NewGroup(r.Ctx, r.Comm, r.Device, p.Config)
			failsWith[*tutti.ArgumentError](r, err, "Medium is Windows", map[bool]string{true: "on 2 hosts", false: "peer access"}[r.World.Hosts != nil])
		}
		l.verify(l.attend())
	})
}

// All ranks refuse these, so the group goes on.
func TestBadBuffersAreRefused(t *testing.T) {
	worlds.Each(t, kernelWorlds, 2, func(r *rank) {
		good := newLayer(r, r.Comm, small(2, 9, 5), helix.Auto)
		defer good.close()
		short := func(b *tutti.Buffer, by int) { *b = b.Slice(0, b.Len()-by) }
		shifted := func(b tutti.Buffer) tutti.Buffer { return poisoned(r, b.Type(), b.Len()+1).Slice(1, b.Len()+1) }
		type spoiler struct {
			words string
			spoil func(l *layer)
		}
		cases := []spoiler{
			{"queries is the zero Buffer", func(l *layer) { l.queries = tutti.Buffer{} }},
			{"queries holds float32; pass a buffer of bfloat16", func(l *layer) { l.queries = l.out.LogSumExp }},
			{"queries has 448 elements, but must be [2, 4, 64]", func(l *layer) { short(&l.queries, 64) }},
			{"Cache.Lengths holds int64", func(l *layer) { l.cache.Lengths = poisoned(r, tutti.TypeInt64, 2) }},
			{"5 sequences, but MaxBatch is 4", func(l *layer) { l.cache.Lengths = poisoned(r, tutti.TypeInt32, 5) }},
			{"an entry for each sequence takes 2", func(l *layer) { short(&l.cache.Table, 1) }},
			{"a page takes 512", func(l *layer) { short(&l.cache.Keys, 64) }},
			{"make them equally long", func(l *layer) { short(&l.cache.Values, 512) }},
			{"Cache.Values is the zero Buffer", func(l *layer) { l.cache.Values = tutti.Buffer{} }},
			{"Result.Output has 512 elements, but must be [2, 2, 64]", func(l *layer) { l.out.Output = poisoned(r, l.p.Type, 512) }},
			{"Result.Output holds int32", func(l *layer) { l.out.Output = l.cache.Table }},
			{"Result.LogSumExp has 3 elements", func(l *layer) { short(&l.out.LogSumExp, 1) }},
			{"Result.Output overlaps queries", func(l *layer) { l.out.Output = l.queries.Slice(256, 512) }},
			{"Result.Output overlaps Cache.Values", func(l *layer) { l.out.Output = l.cache.Values.Slice(0, 256) }},
			{"Result.LogSumExp overlaps Result.Output", func(l *layer) {
				l.out.Output = poisoned(r, tutti.TypeFloat32, 256)
				l.out.LogSumExp = l.out.Output.Slice(252, 256)
			}},
		}
		if r.Device != nil {
			cases = append(cases, []spoiler{
				{"queries is on the host, but the group is on GPU", func(l *layer) { l.queries = l.p.Queries() }},
				{"multiple of 16 bytes", func(l *layer) { l.cache.Keys = shifted(l.cache.Keys) }},
				{"multiple of 16 bytes", func(l *layer) { l.out.Output = shifted(l.out.Output) }},
				{"the stream is nil or closed", func(l *layer) {
					stream := r.Stream()
					r.OK(stream.Close())
					l.Group = l.On(stream)
				}},
			}...)
		}
		for _, c := range cases {
			l := *good
			c.spoil(&l)
			failsWith[*tutti.ArgumentError](r, l.attend(), c.words)
		}

		keys, values := good.p.Tokens(1)
		keys, values = place(r, keys), place(r, values)
		shared := good.cache
		shared.Values = shared.Keys
		failsWith[*tutti.ArgumentError](r, good.Append(r.Ctx, good.cache, keys.Slice(0, 128), values), "append", "a token for each sequence takes 256")
		failsWith[*tutti.ArgumentError](r, good.Append(r.Ctx, good.cache, keys, tutti.Buffer{}), "values is the zero Buffer")
		failsWith[*tutti.ArgumentError](r, good.Append(r.Ctx, good.cache, good.cache.Keys.Slice(0, 256), values), "Cache.Keys overlaps keys")
		failsWith[*tutti.ArgumentError](r, good.Append(r.Ctx, shared, keys, values), "Cache.Values overlaps Cache.Keys")
		failsWith[*tutti.ArgumentError](r, good.Merge(r.Ctx, good.out, helix.Partial{Output: good.queries, LogSumExp: poisoned(r, tutti.TypeFloat32, 7)}), "for 4 heads")

		if r.Device == nil { // where nothing need be aligned
			good.out.Output = shifted(good.out.Output)
		}
		good.verify(good.attend())
	})
}

func TestALeaseServesUntilItsScopeEnds(t *testing.T) {
	worlds.Each(t, with(kernelWorlds, fakeProcesses, cardProcesses), 2, func(r *rank) {
		pool := must(r.NewPool(r.Ctx, r.Device, 1<<22))(r)
		for _, medium := range media(r) {
			l := newLayer(r, r.Comm, small(2, 9, 5), medium)
			var unguarded tutti.Buffer // made from a slice, which knows no lease
			r.OK(pool.Scope(l.stream, func(s tutti.Scope) error {
				if l.out.Output = must(s.Take(r.Ctx, l.p.Type, l.out.Output.Len()))(r).Buffer(); r.Device == nil {
					unguarded = tutti.Host(tutti.HostSlice[tutti.BFloat16](l.out.Output))
				}
				l.verify(l.attend())
				return nil
			}))
			failsWith[*tutti.LeaseError](r, l.attend(), "check_test.go")
			if r.Device == nil {
				l.out.Output = unguarded
				failsWith[*tutti.LeaseError](r, l.attend(), "check_test.go")
			}
			l.close()
		}
		r.OK(pool.Close())
	})
}

func TestFreedGPUMemoryIsRefused(t *testing.T) {
	worlds.Each(t, []world{fakeGoroutines, cardGoroutines}, 1, func(r *rank) {
		l := newLayer(r, r.Comm, small(1, 9), helix.Auto)
		defer l.close()
		r.OK(r.Device.Free(l.cache.Keys))
		failsWith[*tutti.ArgumentError](r, l.attend(), "Cache.Keys", "has been freed")

		onHost := must(helix.NewGroup(r.Ctx, r.Comm, nil, l.p.Config))(r)
		failsWith[*tutti.ArgumentError](r, onHost.On(l.stream).Attend(r.Ctx, l.out, l.cache, l.queries), "the stream is on GPU 0, but the group is on the host")
		r.OK(onHost.Close())
	})
}

func TestALatentCacheHasNoValues(t *testing.T) {
	worlds.Each(t, []world{host}, 1, func(r *rank) {
		l := newLayer(r, r.Comm, decode.MLA(1, 3), helix.Auto)
		defer l.close()
		keys, _ := l.p.Tokens(1)
		failsWith[*tutti.ArgumentError](r, l.Append(r.Ctx, l.cache, keys, keys), "values is given", "leave it out")
		l.cache.Values = l.cache.Keys
		failsWith[*tutti.ArgumentError](r, l.attend(), "Cache.Values is given")
	})
}
