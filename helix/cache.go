package helix

import (
	"context"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/unwrap"
)

// A Cache is one rank's pages of one layer, and a batch's place in them. The caller allocates the buffers
// and fills in Table and Lengths. Tokens and table entries that the lengths do not reach may hold anything.
type Cache struct {
	// Keys and Values are the same number of pages, each [PageTokens, KVHeads, HeadSize] unless
	// [Config.HeadMajor] is set. With [Config.Latent], Values is left out.
	Keys, Values tutti.Buffer
	// Table, int32, has a row for each sequence: the numbers of the pages that hold this rank's tokens, in
	// their order. Rows are equally long, and need as many entries as [Group.Held] says.
	Table tutti.Buffer
	// Lengths, int32, has each sequence's tokens on all ranks together, and is the same on all of them.
	// Its length is the size of the batch.
	Lengths tutti.Buffer
}

// Held returns how many tokens of a sequence this rank holds, and how many pages they take.
// A group that only merges holds none.
func (g *Group) Held(length int) (tokens, pages int) {
	shape := g.geometry
	if shape.PageTokens == 0 || length < 0 {
		return 0, 0
	}
	tokens = shape.Held(length)
	return tokens, (tokens + shape.PageTokens - 1) / shape.PageTokens
}

// Locate returns where a position of a sequence is: on which rank, in the page of which entry of that rank's
// table, and as which token of the page. All are -1 for a negative position, and in a group that only merges.
func (g *Group) Locate(position int) (rank, entry, token int) {
	shape := g.geometry
	if shape.PageTokens == 0 || position < 0 {
		return -1, -1, -1
	}
	rank, index := shape.Locate(position)
	return rank, index / shape.PageTokens, index % shape.PageTokens
}

// Append stores the last n tokens of each sequence, which the cache's Lengths count already. keys and values
// are [batch, n, KVHeads, HeadSize], and n follows from their length: 1 in decoding, more for a prompt. A sequence
// that is shorter than n is padded at the front. With [Config.Latent], values is the zero Buffer.
//
// Every rank is given all the tokens, and keeps those of its own pages. Append involves no other rank, so only
// this one hears of its errors. After one, call [Group.Refuse] in place of the Attend that the others go on to.
func (g *Group) Append(ctx context.Context, cache Cache, keys, values tutti.Buffer) error {
	c := g.checker(ctx, "append")
	newKeys, newValues := unwrap.Buffer(keys), unwrap.Buffer(values)
	c.cache(&g.cache, cache)
	tokens := c.newTokens(&g.cache, &newKeys, &newValues)
	stream, err := g.begin(ctx, c.err)
	if err == nil && tokens > 0 {
		err = g.kernels.Append(stream, &g.cache, newKeys, newValues, tokens)
	}
	return g.end(ctx, stream, err)
}
