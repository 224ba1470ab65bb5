package core

import (
	"context"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/recorder"
)

var singles = sync.Pool{New: func() any { return new(Group) }}

// Do makes one call: to its end or, given a stream, until it is queued there.
func (c *Comm) Do(ctx context.Context, stream *gpu.Stream, k *call.Call) error {
	if stream == nil && !k.Kind.IsTransfer() && k.Check(c.Rank(), c.Size()) == nil && k.Signature.Memory == call.Host && ctx.Err() == nil {
		if !k.FindLoans() {
			return c.hostCollective(ctx, k)
		}
		if k.Borrow(c.roster.Comm) == nil { // otherwise a group will refuse it
			defer k.Return()
			return c.hostCollective(ctx, k)
		}
	}
	g := singles.Get().(*Group)
	g.Add(c, stream, k)
	err := g.Run(ctx)
	g.Reset()
	singles.Put(g)
	return err
}

// hostCollective is what a Group would do with k alone, without the bookkeeping, which would be
// much of the time of a small call.
func (c *Comm) hostCollective(ctx context.Context, k *call.Call) error {
	if err := c.enter(); err != nil {
		return err
	}
	c.order.mu.Lock()
	c.number(k)
	c.record(new(recorder.Batch), k, nil, recorder.Blocking)
	t := c.order.requestTurn()
	c.order.mu.Unlock()
	err := c.awaitTurn(ctx, t, k)
	if err == nil {
		err = c.runOnHost(ctx, k)
	}
	c.order.passTurn()
	c.roster.Flight.End(k.Mark, c.outcome(err))
	return c.leave(err)
}

func (c *Comm) runOnHost(ctx context.Context, k *call.Call) error {
	if c.span != nil {
		return c.span.Collectives().Run(ctx, k)
	}
	return c.collectives.Run(ctx, k)
}

// Skip gives an empty collective its number without waiting for it. Ranks that made another call
// under that number still find the mismatch.
func (c *Comm) Skip(k *call.Call) error {
	if err := c.enter(); err != nil {
		return err
	}
	err := k.Check(c.Rank(), c.Size())
	if err == nil {
		c.order.mu.Lock()
		c.number(k)
		c.recordWhole(k, recorder.Done)
		c.order.mu.Unlock()
	}
	return c.leave(err)
}
