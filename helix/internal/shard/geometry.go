// Package shard describes a rank's share of a KV cache, and the messages in which ranks exchange partial
// attention. The host's and the GPU's kernels both follow it, so either can be checked against the other.
package shard

import (
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// A Geometry is a checked configuration, as one rank sees it.
type Geometry struct {
	Rank, Ranks        int
	Heads, KVHeads     int // Ranks and KVHeads both divide Heads
	KeySize, ValueSize int
	Latent             bool // a token's value is the start of its key
	HeadMajor          bool // a page is [head, token, size] rather than [token, head, size]
	Type               dtype.Type
	PageTokens         int
	MaxBatch           int
	Scale              float32
}

// OwnHeads returns how many heads' results each rank ends up with.
func (g *Geometry) OwnHeads() int { return g.Heads / g.Ranks }

// PageElements returns the length of a page of keys, or of values.
func (g *Geometry) PageElements() int { return g.PageTokens * g.KVHeads * g.KeySize }

// Strides returns the elements between a page's tokens, and between its heads.
func (g *Geometry) Strides() (token, head int) {
	if g.HeadMajor {
		return g.KeySize, g.PageTokens * g.KeySize
	}
	return g.KVHeads * g.KeySize, g.KeySize
}

// Locate returns the rank that holds a position of a sequence, and the token's index among those of that rank.
func (g *Geometry) Locate(position int) (rank, index int) {
	page := position / g.PageTokens
	return page % g.Ranks, page/g.Ranks*g.PageTokens + position%g.PageTokens
}

// Held returns how many tokens of a sequence this rank holds.
func (g *Geometry) Held(length int) int {
	round := g.Ranks * g.PageTokens
	return length/round*g.PageTokens + min(max(length%round-g.Rank*g.PageTokens, 0), g.PageTokens)
}

// A Cache is a rank's pages and a batch's place in them. The buffers' types and lengths have been checked,
// but not the contents of Table and Lengths.
type Cache struct {
	Keys, Values call.Buffer // Pages pages each; in a latent cache, Values is Keys
	Table        call.Buffer // int32 [Batch, Width]: the pages that hold this rank's tokens of each sequence
	Lengths      call.Buffer // int32 [Batch]: each sequence's tokens on all ranks together

	Pages, Batch, Width int
}
