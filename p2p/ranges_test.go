package p2p_test

import (
	"runtime"
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
)

func TestAPagedCachesBlocksTakeAFewBytesEach(t *testing.T) {
	const blocks, size = 1 << 15, 3
	endpoint := must(p2p.Open(nil))(t)
	defer endpoint.Close(t.Context()) //nolint:errcheck // it has no peers
	var parts []p2p.Local
	for layer := range 2 {
		region := must(endpoint.Register(tutti.Host(make([]byte, 1+size*blocks))))(t)
		for i := range blocks / 2 {
			parts = append(parts, region.Range(layer+size*(blocks-1-2*i), size))
		}
	}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	p2p.Concat(parts...)
	runtime.ReadMemStats(&after)
	if each := (after.TotalAlloc - before.TotalAlloc) / blocks; each > 16 {
		t.Errorf("a block takes %d bytes", each)
	}
}

// BenchmarkDescribingBlocks times one side of a vectored transfer.
func BenchmarkDescribingBlocks(b *testing.B) {
	const blocks = 32768
	endpoint := must(p2p.Open(nil))(b)
	defer endpoint.Close(b.Context()) //nolint:errcheck // it has no peers
	region, parts := must(endpoint.Register(tutti.Host(make([]byte, blocks))))(b), make([]p2p.Local, blocks)
	b.Run("Range", func(b *testing.B) {
		for b.Loop() {
			for i := range parts {
				parts[i] = region.Range(blocks-1-i, 1)
			}
		}
	})
	b.Run("Concat", func(b *testing.B) {
		for b.Loop() {
			p2p.Concat(parts...)
		}
	})
}
