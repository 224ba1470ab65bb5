package host

import (
	"context"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/window"
)

// Collectives runs one rank's collectives, one at a time.
//
// Every choice of algorithm or piece size depends only on what all ranks share: the headers, the
// number of ranks and whether they outnumber the cores. So ranks agree without talking.
type Collectives struct {
	stepper
	copier copier
	size   int
	// The most bytes that one step carries to all peers alike, and to each of its own.
	sharedPiece, personalPiece int
	pulls                      access // whether all ranks can read all others

	// The current call.
	op        call.Signature // the subject's, unless this is only a part of that call
	out, in   []block        // by peer: what goes to it, and where its data lands
	addresses []uint64       // by peer: where to pull its data from, or 0
	streaming bool
	reduction dtype.Reduction
	sources   []unsafe.Pointer
	counts    countTables

	// For calls in windows.
	windows window.Table
	origins []unsafe.Pointer // by peer: its source, or nil
	targets []unsafe.Pointer
	sums    [directPiece / 8]uint64
}

// Windows returns the table of those in which calls work directly.
func (c *Collectives) Windows() *window.Table { return &c.windows }

func newCollectives(parts regions, base copier) *Collectives {
	r := base.roster
	size := len(r.Local)
	c := &Collectives{
		stepper: stepper{roster: r, rank: base.place, step: firstStep},
		copier:  base, size: size,
		out: make([]block, size), in: make([]block, size), addresses: make([]uint64, size),
		reduction: dtype.Reduction{Scalars: make([]uint64, size)},
		sources:   make([]unsafe.Pointer, size), origins: make([]unsafe.Pointer, size),
	}
	// A step should stay in a core's cache, unless it costs a round of context switches.
	c.sharedPiece = min(max(128<<10, (size-1)*(16<<10)), slotData)
	if r.Crowding.Cores {
		c.sharedPiece = slotData / 2
		c.pulls = denied // no rank would offer, so they need not find out
	}
	c.personalPiece = min(c.sharedPiece/max(size-1, 1)&^63, cellBytes(size))
	for peer := range size {
		for slot, cell := range [numSlots]int{c.rank*size + peer, peer*size + c.rank} {
			c.slots[slot] = append(c.slots[slot], slotAt(parts.slots, peer*numSlots+slot))
			c.cells[slot] = append(c.cells[slot], unsafe.Pointer(&parts.cells[cell*cellBytes(size)]))
		}
	}
	return c
}

// Run makes a checked and numbered call.
func (c *Collectives) Run(ctx context.Context, k *call.Call) error {
	c.subject.Signature, c.subject.Seq, c.word, c.first = k.Signature, k.Seq, k.Scalar, true
	c.op, c.reduction.Type, c.reduction.Op = k.Signature, k.Signature.Type, k.Signature.Op
	dst, src, nbytes := blockOf(&k.Dst), blockOf(&k.Src), k.Signature.BlockBytes()
	c.streaming = dst.nbytes >= streamFrom
	if k.Kind != call.Barrier && c.mayGoDirect(nbytes) {
		if done, err := c.direct(ctx, k); done {
			return err
		}
	}
	var err error
	switch k.Kind {
	case call.AllReduce, call.Reduce:
		return c.reduceWhole(ctx, dst, src)
	case call.ReduceScatter:
		return c.reduce(ctx, dst, src, true, nbytes)
	case call.Barrier:
		_, err = c.take(ctx)
		return err
	case call.Broadcast:
		c.out[c.rank], c.in[k.Peer] = src, dst
		err = c.moveEven(ctx, false, nbytes)
	case call.AllGather, call.Gather, call.Split:
		divide(c.in, dst, nbytes)
		c.out[c.rank] = src
		err = c.moveEven(ctx, false, nbytes)
	case call.Scatter:
		divide(c.out, src, nbytes)
		c.in[k.Peer] = dst
		err = c.moveEven(ctx, true, nbytes)
	case call.AllToAll:
		divide(c.out, src, nbytes)
		divide(c.in, dst, nbytes)
		err = c.moveEven(ctx, true, nbytes)
	default:
		err = c.moveVariable(ctx, k)
	}
	for peer := range c.size {
		c.out[peer], c.in[peer] = block{}, block{}
	}
	return err
}

func divide(blocks []block, whole block, nbytes int) {
	for i := range blocks {
		blocks[i] = whole.cut(i*nbytes, nbytes)
	}
}

// A route is the way that a call's pieces take through shared memory.
type route struct {
	piece int // bytes of a block in one step
	via   uint8
}

const (
	viaHeader = iota // the same piece for all peers
	viaSlot          // likewise
	viaCells         // a piece for each peer
)

// route returns the way for blocks of at most longest bytes. With personal, each peer gets a block
// of its own.
func (c *Collectives) route(personal bool, longest int) route {
	switch {
	case longest <= inlineBytes && (!personal || c.size <= 2):
		return route{longest, viaHeader}
	case personal || c.size == 2:
		return route{min(longest, c.personalPiece), viaCells}
	default:
		return route{min(longest, c.sharedPiece), viaSlot}
	}
}

// inbox returns the piece that a peer, whose slot is h, has put for the step just taken.
func (c *Collectives) inbox(r route, h *header, peer int) unsafe.Pointer {
	switch r.via {
	case viaHeader:
		return unsafe.Pointer(&h.inline)
	case viaSlot:
		return h.data()
	default:
		return c.cells[c.slot][peer]
	}
}

// outbox returns where to put a peer's piece for the next step. In a cell, that is where the peer's
// last piece came.
func (c *Collectives) outbox(r route, peer int) unsafe.Pointer {
	if r.via == viaHeader {
		return unsafe.Pointer(&c.inline)
	}
	return c.inbox(r, c.mine(), peer)
}

// sharedOutbox is outbox for all peers alike. It is a cell only if there is one peer.
func (c *Collectives) sharedOutbox(r route) unsafe.Pointer { return c.outbox(r, c.size-1-c.rank) }

// share puts a piece for all peers alike.
func (c *Collectives) share(r route, piece block) {
	c.copier.put(c.sharedOutbox(r), piece, r.via == viaSlot || c.op.Kind.Rooted())
}

// deal puts a piece for one peer.
func (c *Collectives) deal(r route, peer int, piece block) {
	c.copier.put(c.outbox(r, peer), piece, c.op.Kind == call.Scatter)
}

// isReadByOthers reports whether any peer takes what this rank shares.
func (c *Collectives) isReadByOthers() bool {
	s := &c.op
	return c.size > 1 && ((s.Kind != call.Gather && s.Kind != call.Reduce) || int(s.Root) != c.rank)
}
