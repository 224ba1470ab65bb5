package host

import (
	"context"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/roster"
)

// The methods here are a host's parts in a collective that spans hosts. Each compares that call
// among the host's ranks, and errors name it.

// Meet returns when all the host's ranks have come this far.
func (c *Collectives) Meet(ctx context.Context, whole roster.Subject) error {
	if c.size == 1 {
		return nil
	}
	c.subject, c.first = whole, true
	_, err := c.take(ctx)
	return err
}

// ReduceToFirst gives the host's first rank the reduction of every rank's src. Others have no dst.
func (c *Collectives) ReduceToFirst(ctx context.Context, whole roster.Subject, dst, src []byte, op dtype.Op, scalar uint64) error {
	c.subject, c.word, c.first, c.streaming = whole, scalar, true, false
	c.op, c.reduction.Type, c.reduction.Op = call.Signature{Kind: call.Reduce}, whole.Signature.Type, op
	return c.reduceWhole(ctx, blockOfBytes(dst), blockOfBytes(src))
}

func blockOfBytes(b []byte) block { return block{unsafe.Pointer(unsafe.SliceData(b)), len(b)} }

func (b block) bytes() []byte { return unsafe.Slice((*byte)(b.data), b.nbytes) }
