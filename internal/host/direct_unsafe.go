package host

import (
	"context"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Where buffers lie in windows, ranks work on each other's directly. A first step says where they are,
// and a last one that all have finished with them.

const (
	// Below this, the step that staging saves is worth more than the copy that it adds.
	directFrom = 4 << 10
	// An all-reduce sums this much at a time, so that the sums are still in the cache when they are copied.
	directPiece = 32 << 10
	// Between looks at whether the call should go on.
	directStretch = 16 << 20
)

// A spot is a buffer's place in a window. Window 0 stands for ordinary memory.
type spot struct{ window, offset int }

// nowhere is the spot of a buffer that has no elements, or that the rank does not use.
var nowhere = spot{window: -1}

// spots is what a header carries in the first step.
type spots struct{ src, dst spot }

func spotsIn(inline *[inlineBytes]byte) *spots { return (*spots)(unsafe.Pointer(inline)) }

func (c *Collectives) spotOf(b *call.Buffer) spot {
	switch {
	case b.Count == 0:
		return nowhere
	case b.Loan == nil || b.Loan.Comm != c.roster.Comm || b.Loan.Rank != c.roster.Rank || !b.Loan.Holds(b):
		return spot{}
	}
	return spot{b.Loan.Window, int(b.Start() - b.Loan.Memory.Start())}
}

// at returns the address here of a peer's spot. It has not closed the window during its call, so that is mapped.
func (c *Collectives) at(peer int, s spot) unsafe.Pointer {
	return unsafe.Pointer(&c.windows.Find(s.window).Part(peer)[s.offset])
}

func (c *Collectives) mayGoDirect(nbytes int) bool {
	return nbytes >= directFrom && c.size > 1 && c.windows.InUse()
}

// direct runs a call in windows, unless any rank has a buffer elsewhere that others would have to reach.
func (c *Collectives) direct(ctx context.Context, k *call.Call) (done bool, err error) {
	mine := spotsIn(&c.inline)
	*mine = spots{c.spotOf(&k.Src), c.spotOf(&k.Dst)}
	if k.Kind == call.AllToAll && k.Src.Data == k.Dst.Data { // which would overwrite blocks before they are read
		mine.src = spot{}
	}
	slots, err := c.takeWithScalars(ctx)
	if err != nil {
		return true, err
	}
	shared := k.Kind == call.AllReduce || k.Kind == call.Reduce // each rank writes a part of every output
	for _, h := range slots {
		if s := spotsIn(&h.inline); s.src.window == 0 || (shared && s.dst.window == 0) {
			c.first = true
			return false, nil
		}
	}
	c.targets = c.targets[:0]
	for peer, h := range slots {
		s := spotsIn(&h.inline)
		if c.origins[peer] = nil; s.src != nowhere {
			c.origins[peer] = c.at(peer, s.src)
		}
		if shared && s.dst != nowhere {
			c.targets = append(c.targets, c.at(peer, s.dst))
		}
	}
	switch nbytes := k.Signature.BlockBytes(); k.Kind {
	case call.AllReduce, call.Reduce:
		part := shm.RoundUp((nbytes+c.size-1)/c.size, 64)
		for i, target := range c.targets {
			c.targets[i] = unsafe.Add(target, min(c.rank*part, nbytes-1))
		}
		c.streaming = nbytes*c.size >= 2*streamFrom && k.Src.Data != k.Dst.Data // no staging competes for the cache
		err = c.reduceDirectly(ctx, c.rank*part, min(part, nbytes-c.rank*part))
	case call.ReduceScatter:
		c.targets = append(c.targets, k.Dst.Data)
		err = c.reduceDirectly(ctx, c.rank*nbytes, nbytes)
	default:
		err = c.fetchBlocks(ctx, k, nbytes)
	}
	clear(c.targets)
	return true, c.finish(ctx, err)
}

// finish takes the last step. A rank that has left may have taken it too, and then changed its buffers
// while this one was reading them.
func (c *Collectives) finish(ctx context.Context, err error) error {
	if err != nil {
		return err
	}
	for _, rank := range c.roster.Local {
		if r := c.roster; rank != r.Rank && r.Presence(rank) != roster.Present {
			return r.Raise(r.Departure(rank, r.Label(c.subject)))
		}
	}
	_, err = c.take(ctx)
	return err
}

// reduceDirectly gives every target the reduction of nbytes from an offset of all origins.
func (c *Collectives) reduceDirectly(ctx context.Context, offset, nbytes int) error {
	defer clear(c.sources)
	kernels, first := c.copier.kernels, c.targets[0]
	for done := 0; done < nbytes; done += directPiece {
		if err := c.goOn(ctx, done); err != nil {
			return err
		}
		for peer, origin := range c.origins {
			c.sources[peer] = unsafe.Add(origin, offset+done)
		}
		n := min(directPiece, nbytes-done)
		if len(c.targets) == 1 {
			kernels.Reduce(unsafe.Add(first, done), nil, c.sources, n/c.reduction.Type.Size(), &c.reduction, c.streaming)
			continue
		}
		sums := unsafe.Add(first, done)
		if c.streaming {
			sums = unsafe.Pointer(&c.sums)
		}
		kernels.Reduce(unsafe.Add(c.targets[1], done), sums, c.sources, n/c.reduction.Type.Size(), &c.reduction, c.streaming)
		for i, target := range c.targets {
			if to := unsafe.Add(target, done); i != 1 && to != sums {
				c.copyAhead(to, sums, n, uintptr(c.sources[i])+directPiece)
			}
		}
	}
	return nil
}

// copyAhead copies out of the cache. If that bypasses it, the next input is fetched meanwhile.
func (c *Collectives) copyAhead(to, from unsafe.Pointer, nbytes int, ahead uintptr) {
	if c.streaming {
		c.copier.kernels.Stream(to, from, nbytes, ahead)
	} else {
		c.copier.kernels.Copy(to, from, nbytes, false)
	}
}

// fetchBlocks fills this rank's output in a collective that only copies.
func (c *Collectives) fetchBlocks(ctx context.Context, k *call.Call, nbytes int) error {
	dst, offset := blockOf(&k.Dst), 0
	if k.Kind == call.Scatter || k.Kind == call.AllToAll {
		offset = c.rank * nbytes
	}
	for i := range c.size {
		peer := (c.rank + i) % c.size // so that ranks do not all read the same memory at once
		if c.origins[peer] == nil {
			continue
		}
		into := dst
		if dst.nbytes > nbytes {
			into = dst.cut(peer*nbytes, nbytes)
		}
		if err := c.fetch(ctx, into, unsafe.Add(c.origins[peer], offset)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Collectives) fetch(ctx context.Context, into block, from unsafe.Pointer) error {
	for done := 0; done < into.nbytes && into.data != from; done += directStretch {
		if err := c.goOn(ctx, done); err != nil {
			return err
		}
		piece := into.cut(done, directStretch)
		c.copier.kernels.Copy(piece.data, unsafe.Add(from, done), piece.nbytes, c.streaming)
	}
	return nil
}

func (c *Collectives) goOn(ctx context.Context, done int) error {
	if done == 0 || done%directStretch != 0 {
		return nil
	}
	return c.interruption(ctx)
}

// In the variable-count forms, the spots of a rank's sources follow its counts.
func (c *Collectives) spotTable(h *header) []spot {
	return unsafe.Slice((*spot)(unsafe.Add(h.data(), shm.SizeOf[uint64](2*c.size))), c.size)
}

func (c *Collectives) publishSpots(k *call.Call) {
	for peer, table := 0, c.spotTable(c.mine()); peer < c.size; peer++ {
		switch {
		case k.Kind == call.AllGatherV:
			table[peer] = c.spotOf(&k.Src)
		case peer != c.rank && k.Srcs[peer].Count > 0 && k.Srcs[peer].Data == k.Dsts[peer].Data:
			table[peer] = spot{}
		default:
			table[peer] = c.spotOf(&k.Srcs[peer])
		}
	}
}

// directVariable is direct for a call whose first step has shown the counts and the spots.
func (c *Collectives) directVariable(ctx context.Context, slots []*header) (done bool, err error) {
	for _, h := range slots {
		for _, s := range c.spotTable(h) {
			if s.window == 0 {
				return false, nil
			}
		}
	}
	for i := 0; i < c.size && err == nil; i++ {
		peer := (c.rank + i) % c.size
		if s := c.spotTable(slots[peer])[c.rank]; peer == c.rank {
			err = c.fetch(ctx, c.in[peer], c.out[peer].data)
		} else if s != nowhere {
			err = c.fetch(ctx, c.in[peer], c.at(peer, s))
		}
	}
	return true, c.finish(ctx, err)
}
