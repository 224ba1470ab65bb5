package helix

import (
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/unwrap"
)

// These check the package's structures of buffers, and turn them into those that kernels take.

func (c *checker) batch(batch, most int) {
	if batch > most {
		c.refuse("pass fewer in a call, or raise MaxBatch", "there are %d sequences, but MaxBatch is %d", batch, most)
	}
}

func (c *checker) cache(into *shard.Cache, from Cache) {
	g := c.geometry
	*into = shard.Cache{Keys: unwrap.Buffer(from.Keys), Values: unwrap.Buffer(from.Values), Table: unwrap.Buffer(from.Table), Lengths: unwrap.Buffer(from.Lengths)}
	if g.PageTokens == 0 {
		c.refuse("set PageTokens in its Config", "the group only merges")
	}
	into.Batch = c.units("Cache.Lengths", &into.Lengths, dtype.Int32, word, 1, "a sequence")
	if c.batch(into.Batch, g.MaxBatch); into.Batch > 0 {
		into.Width = c.units("Cache.Table", &into.Table, dtype.Int32, word, into.Batch, "an entry for each sequence")
	}
	into.Pages = c.units("Cache.Keys", &into.Keys, g.Type, wide, g.PageElements(), "a page")
	c.values("Cache.Values", &into.Values, &into.Keys)
}

// values checks the values that go with keys. Latent ones become the keys.
func (c *checker) values(name string, values, keys *call.Buffer) {
	switch {
	case c.geometry.Latent && values.Given:
		c.refuse("leave it out", "%s is given, but with Latent a token's value is part of its key", name)
	case c.geometry.Latent:
		*values = *keys
	case c.kind(name, values, c.geometry.Type, wide) && values.Count != keys.Count:
		c.refuse("make them equally long", "%s has %d elements, but the keys have %d", name, values.Count, keys.Count)
	}
}

// newTokens checks the rest of an Append, and returns the tokens for each sequence.
func (c *checker) newTokens(cache *shard.Cache, keys, values *call.Buffer) int {
	g := c.geometry
	tokens := c.units("keys", keys, g.Type, wide, cache.Batch*g.KVHeads*g.KeySize, "a token for each sequence")
	c.values("values", values, keys)
	inputs := []named{{"keys", keys}, {"values", values}, {"Cache.Table", &cache.Table}, {"Cache.Lengths", &cache.Lengths}}
	if c.separate(named{"Cache.Keys", &cache.Keys}, inputs...); !g.Latent {
		c.separate(named{"Cache.Values", &cache.Values}, inputs...)
		c.separate(named{"Cache.Values", &cache.Values}, named{"Cache.Keys", &cache.Keys})
	}
	return tokens
}

// partial checks the statistics, whose rows come in sets of so many heads or parts, and returns the number of sets.
func (c *checker) partial(into *shard.Part, from Partial, rows int, ofWhat string) int {
	maxSum, logarithm := unwrap.Buffer(from.MaxSum), unwrap.Buffer(from.LogSumExp)
	*into = shard.Part{Output: unwrap.Buffer(from.Output), Stats: logarithm, Form: shard.LogSumExp}
	name, width, alignment := "Partial.LogSumExp", 1, uint64(word)
	switch {
	case maxSum.Given == logarithm.Given:
		c.refuse("pass exactly one", "the Partial has both MaxSum and LogSumExp, or neither")
	case maxSum.Given && from.Base2:
		c.refuse("multiply the maxima by ln 2, or pass LogSumExp", "Base2 is set, but MaxSum is always natural")
	case maxSum.Given:
		into.Stats, into.Form, name, width, alignment = maxSum, shard.MaxSum, "Partial.MaxSum", 2, pair
	case from.Base2:
		into.Form = shard.Log2SumExp
	}
	count := into.Stats.Count
	if c.kind(name, &into.Stats, dtype.Float32, alignment) && (count%width != 0 || count/width%rows != 0) {
		c.refuse("pass the same number of rows for each", "%s has %d elements, which are no whole rows of %d for %d %s", name, count, width, rows, ofWhat)
	}
	return count / width / rows
}

func (c *checker) result(into *shard.Result, from Result, batch, heads, size int) {
	*into = shard.Result{Output: unwrap.Buffer(from.Output), LogSumExp: unwrap.Buffer(from.LogSumExp), Rows: batch * heads, Size: size}
	if c.exactly("Result.Output", &into.Output, anyFloat, wide, batch, heads, size); into.LogSumExp.Given {
		c.exactly("Result.LogSumExp", &into.LogSumExp, dtype.Float32, word, batch, heads, 1)
	}
}

// apart checks that a result overlaps neither itself nor an input.
func (c *checker) apart(result *shard.Result, inputs ...named) {
	output, logarithm := named{"Result.Output", &result.Output}, named{"Result.LogSumExp", &result.LogSumExp}
	c.separate(output, inputs...)
	c.separate(logarithm, inputs...)
	c.separate(logarithm, output)
}
