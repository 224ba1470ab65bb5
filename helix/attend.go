package helix

import (
	"context"
	"errors"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/unwrap"
)

// A Result is attention over whole sequences, for this rank's share of the heads: rank r of R has
// the Heads/R that start at r × Heads/R. A sequence with no tokens gives 0, and a LogSumExp of -Inf.
type Result struct {
	// Output is [batch, Heads/R, HeadSize], or Latent in place of HeadSize. It may be bfloat16, float16 or float32.
	Output tutti.Buffer
	// LogSumExp, float32 [batch, Heads/R], gets the natural logarithm of the sum of exp(score). It may be left out.
	LogSumExp tutti.Buffer
}

// Attend computes attention for one query of each sequence and head. It is collective, and queries,
// [batch, Heads, HeadSize], are the same on all ranks.
//
// A bad page table on any rank gives every rank a [TableError], and lengths that differ give a
// [tutti.MismatchError]. The rows of that sequence are then NaN, the others are right, and the group goes on.
func (g *Group) Attend(ctx context.Context, dst Result, cache Cache, queries tutti.Buffer) error {
	c, shape, q := g.checker(ctx, call.Attend.String()), g.geometry, unwrap.Buffer(queries)
	c.cache(&g.cache, cache)
	batch := g.cache.Batch
	c.exactly("queries", &q, shape.Type, wide, batch, shape.Heads, shape.KeySize)
	c.result(&g.result, dst, batch, shape.OwnHeads(), shape.ValueSize)
	c.apart(&g.result, named{"queries", &q}, named{"Cache.Keys", &g.cache.Keys}, named{"Cache.Values", &g.cache.Values},
		named{"Cache.Table", &g.cache.Table}, named{"Cache.Lengths", &g.cache.Lengths})
	stream, err := g.begin(ctx, c.err)
	if err == nil && batch > 0 {
		err = g.kernels.Attend(stream, g.outbox(batch), &g.cache, q)
	}
	return g.end(ctx, stream, g.exchange(ctx, stream, call.Attend, batch, err))
}

// Merge is Attend for a program with its own attention kernel. partial is this rank's attention over the
// tokens that it holds, however they are placed, with a row for each sequence and each of the Heads.
func (g *Group) Merge(ctx context.Context, dst Result, partial Partial) error {
	c, shape := g.checker(ctx, call.MergeAttention.String()), g.geometry
	batch := c.partial(&g.part, partial, shape.Heads, "heads")
	c.batch(batch, shape.MaxBatch)
	c.exactly("Partial.Output", &g.part.Output, anyFloat, wide, batch, shape.Heads, shape.ValueSize)
	c.result(&g.result, dst, batch, shape.OwnHeads(), shape.ValueSize)
	c.apart(&g.result, named{"Partial.Output", &g.part.Output}, named{"the partial's statistics", &g.part.Stats})
	stream, err := g.begin(ctx, c.err)
	if err == nil && batch > 0 {
		err = g.kernels.Pack(stream, g.outbox(batch), &g.part, batch)
	}
	return g.end(ctx, stream, g.exchange(ctx, stream, call.MergeAttention, batch, err))
}

// Refuse takes the place of an Attend or a Merge that this rank finds it cannot make. The ranks that make it
// get the reason in a [tutti.PeerError], rather than wait. If all refuse, the group goes on working.
func (g *Group) Refuse(reason error) {
	if reason == nil {
		reason = errors.New("it gave no reason")
	}
	g.refuse(call.Attend, reason)
}

// arguments are those of the call under way. They are here, since on the stack they would escape.
type arguments struct {
	cache  shard.Cache
	part   shard.Part
	result shard.Result
	call   call.Call
}
