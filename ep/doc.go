// Package ep moves tokens to their experts and back, for mixture-of-experts models.
//
// A [Group] is ranks that share a [Config]. Expert e lives on rank e/L as local expert e%L, where L is
// the number of experts divided by the number of ranks, rounded up. [Handle.Dispatch] copies each
// token to the ranks of its experts, and [Handle.Combine] returns the sum of their answers:
//
//	group, err := ep.NewGroup(ctx, comm, device, ep.Config{...}) // a nil device is the host
//	out, err := group.Alloc()
//	handle, err := group.NewHandle()
//	err = handle.Dispatch(ctx, out.Received, ep.Batch{Tokens: tokens, Experts: ids, Weights: weights})
//	runExperts(out.Received)
//	err = handle.Combine(ctx, out.Combined, out.Tokens)
//
// Rows are in the order of the sending rank and then of its tokens. A sum is made in float32 and
// rounded once. It adds the rows of each rank in the order of the token's choices, then those of a
// host's ranks in rank order, and to the sum of the token's own host those of the others.
package ep
