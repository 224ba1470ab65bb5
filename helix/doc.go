// Package helix is decode attention over a KV cache that is sharded by position, for long contexts.
//
// The ranks of a [Group] have the same queries. A sequence's pages are dealt to them in turn: page j
// goes to rank j mod ranks. Each rank attends over its own pages with all heads, the ranks exchange
// those partial results, and each merges its share of the heads:
//
//	group, err := helix.NewGroup(ctx, comm, device, helix.Config{...}) // a nil device is the host
//	cache := helix.Cache{Keys: keys, Values: values, Table: table, Lengths: lengths}
//	err = group.Append(ctx, cache, newKeys, newValues)
//	err = group.Attend(ctx, helix.Result{Output: out}, cache, queries)
//
// The merge is exact: but for rounding, the result is that of attention over the whole sequence. It is
// made in float32 and in rank order, so it has the same bits in every run and by either [Medium].
// [Group.Merge] and [Merge] offer it to programs that have an attention kernel of their own.
package helix
