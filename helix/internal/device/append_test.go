package device

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/dtype"
)

func TestAppendMatchesTheHost(t *testing.T) {
	headMajor := geometry(dtype.Float32, 2, 2, 2, 64, 5)
	headMajor.HeadMajor = true
	changes := []func(c *shard.Cache){
		func(*shard.Cache) {},
		func(c *shard.Cache) { set(c.Table, 3*c.Width-1, float64(c.Pages)) },
		func(c *shard.Cache) {
			set(c.Table, 2*c.Width, -1)
			set(c.Table, 2*c.Width+1, -2)
			set(c.Lengths, 3, -1)
		},
		func(c *shard.Cache) { set(c.Lengths, 2, 70) },
		func(c *shard.Cache) { set(c.Lengths, 1, -1) },
	}
	eachWorld(t, func(w *world) {
		rng, kinds := rand.New(rand.NewPCG(4, 0)), map[shard.FaultKind]bool{}
		for _, g := range []shard.Geometry{geometry(dtype.BFloat16, 3, 3, 3, 64, 1), headMajor, geometry(dtype.Float16, 1, 2, 1, 576, 9)} {
			s := newScene(g, 2, 0, 47, 19)
			for n, tokens := range []int{1, 7, 50, 1, 9, 50, 1, 45, 30, 0} {
				g, host := s.at(n%g.Ranks), s.cache(n%g.Ranks)
				changes[n%len(changes)](&host)
				k, reference, cache := w.kernels(*g), onHost(w, g), w.uploadCache(g, host)
				count := host.Batch * tokens * g.KVHeads * g.KeySize
				keys, values := random(rng, g.Type, count), random(rng, g.Type, count)
				must(w, k.Append(w.stream, cache, w.upload(keys), w.upload(values), tokens))
				must(w, reference.Append(nil, &host, keys, values, tokens))
				gotKeys, gotValues := w.download(cache.Keys), w.download(cache.Values)
				if !bytes.Equal(gotKeys.HostBytes(), host.Keys.HostBytes()) || !bytes.Equal(gotValues.HostBytes(), host.Values.HostBytes()) {
					w.Errorf("%s, case %d: the pages differ", describe(*g), n)
				}
				want := sure(reference.TakeFault())(w)
				if kinds[want.Kind] = true; want.Kind != shard.NoFault { // a later fault must not replace it
					must(w, w.stream.Fill(cache.Lengths, 0xfe))
					must(w, k.Append(w.stream, cache, w.upload(keys), w.upload(values), tokens))
					w.sync()
				}
				equal(w, "the fault", sure(k.TakeFault())(w), want)
			}
		}
		equal(w, "kinds of outcome", len(kinds), 4)
	})
}
