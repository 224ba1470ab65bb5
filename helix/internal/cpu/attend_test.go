package cpu

import (
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/dtype"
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
		t.Run(fmt.Sprintf("%+v", g), func(t *testing.T) { newScene(g, 33, 0, 1, 270*g.Ranks, 7).verify(t) })
	}
	t.Run("128 latent heads", func(t *testing.T) { newScene(mla(dtype.BFloat16, 4, 128, 16), 70).verify(t) })
	t.Run("empty shards", func(t *testing.T) { newScene(headMajor(gqa(dtype.BFloat16, 8, 8, 2, 64, 1)), 3, 0, 9).verify(t) })
	t.Run("no tokens", func(t *testing.T) { newScene(gqa(dtype.Float16, 3, 3, 3, 64, 4), 0, 0).verify(t) })
}
