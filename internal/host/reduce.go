package host

import (
	"context"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Each element is reduced from all inputs at once, in rank order, so the algorithm never shows in
// the result.

const oneShotBytes = 8 << 10

// inOneShot reports whether every receiver should reduce the whole buffer. That saves a step but
// reads each input size times.
func (c *Collectives) inOneShot(kind call.Kind, nbytes int) bool {
	limit := oneShotBytes
	if c.roster.Crowding.Cores {
		limit *= 8
	}
	return c.size == 1 || (c.size == 2 && kind == call.Reduce) || nbytes*(c.size-1) <= limit
}

func (c *Collectives) reduceWhole(ctx context.Context, dst, src block) error {
	if c.inOneShot(c.op.Kind, src.nbytes) {
		return c.reduce(ctx, dst, src, false, src.nbytes)
	}
	return c.reduceThenGather(ctx, dst, src)
}

// reduce gives dst the reduction of a block of nbytes from each rank: with personal, the block
// at this rank's place in src, and otherwise all of src. dst is empty on a rank that only sends.
func (c *Collectives) reduce(ctx context.Context, dst, src block, personal bool, nbytes int) error {
	r, own := c.route(personal, nbytes), src
	if personal {
		own = src.cut(c.rank*nbytes, nbytes)
	}
	for offset := 0; c.first || offset < nbytes; offset += r.piece {
		if personal {
			c.dealParts(r, src, nbytes, offset)
		} else if c.isReadByOthers() {
			c.share(r, src.cut(offset, r.piece))
		}
		slots, err := c.takeWithScalars(ctx)
		if err != nil {
			return err
		}
		if piece := dst.cut(offset, r.piece); piece.nbytes > 0 {
			c.combine(r, slots, piece.data, nil, own.cut(offset, r.piece), c.streaming)
		}
	}
	return nil
}

// reduceThenGather has each rank reduce one part of the buffer, and then collect the other parts
// from the ranks that reduced them, a piece at a time.
func (c *Collectives) reduceThenGather(ctx context.Context, dst, src block) error {
	part := shm.RoundUp((src.nbytes+c.size-1)/c.size, 64)
	there := c.route(true, part)
	back := c.route(false, there.piece)
	for offset := 0; offset < part; offset += there.piece {
		c.dealParts(there, src, part, offset)
		slots, err := c.takeWithScalars(ctx)
		if err != nil {
			return err
		}
		if own := src.cut(c.rank*part, part).cut(offset, there.piece); own.nbytes > 0 && dst.nbytes > 0 {
			c.combine(there, slots, unsafe.Add(dst.data, c.rank*part+offset), c.sharedOutbox(back), own, c.streaming)
		} else if own.nbytes > 0 {
			c.combine(there, slots, c.sharedOutbox(back), nil, own, false)
		}
		if slots, err = c.take(ctx); err != nil {
			return err
		}
		for peer, h := range slots {
			if peer != c.rank {
				c.copier.get(dst.cut(peer*part, part).cut(offset, there.piece), c.inbox(back, h, peer), c.streaming)
			}
		}
	}
	return nil
}

// dealParts puts a piece of each peer's part of src.
func (c *Collectives) dealParts(r route, src block, part, offset int) {
	for peer := range c.size {
		if peer != c.rank {
			c.deal(r, peer, src.cut(peer*part, part).cut(offset, r.piece))
		}
	}
}

func (c *Collectives) takeWithScalars(ctx context.Context) ([]*header, error) {
	wanted := c.first && c.reduction.Op == dtype.PreMulSum
	slots, err := c.take(ctx)
	if wanted {
		for rank, h := range slots {
			c.reduction.Scalars[rank] = h.word
		}
	}
	return slots, err
}

// combine reduces this rank's own piece with the pieces that the others have put for it.
func (c *Collectives) combine(r route, slots []*header, dst, echo unsafe.Pointer, own block, streaming bool) {
	for peer, h := range slots {
		c.sources[peer] = c.inbox(r, h, peer)
	}
	c.sources[c.rank] = own.data
	c.copier.kernels.Reduce(dst, echo, c.sources, own.nbytes/c.reduction.Type.Size(), &c.reduction, streaming)
	c.sources[c.rank] = nil
}
