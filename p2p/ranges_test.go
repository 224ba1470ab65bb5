package p2p_test

import (
	"testing"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/p2p"
)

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
