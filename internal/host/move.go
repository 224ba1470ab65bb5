package host

import (
	"context"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
)

// move copies c.out to the peers' c.in. With personal, each peer gets its own block of c.out;
// otherwise all get this rank's. A piece is in shared memory before the same piece of any output is
// written, so working in place needs no care.
//
// If c.word is set, this rank puts nothing and the peers pull from that address. Each rank decides
// that for itself, and all learn it in the first step.
func (c *Collectives) move(ctx context.Context, personal bool, longest int) error {
	r, offers, anyOffers := c.route(personal, longest), c.word != 0, false
	for offset := 0; c.first || offset < longest; offset += r.piece {
		own := c.out[c.rank].cut(offset, r.piece)
		switch {
		case offers:
		case personal:
			for peer, b := range c.out {
				if peer != c.rank {
					c.deal(r, peer, b.cut(offset, r.piece))
				}
			}
		case c.isReadByOthers():
			c.share(r, own)
		}
		mayOffer := c.first && longest >= pullFrom
		slots, err := c.take(ctx)
		if err != nil {
			return err
		}
		if mayOffer {
			var all bool
			if anyOffers, all = c.noteOffers(slots); all {
				c.copier.get(c.in[c.rank], c.out[c.rank].data, c.streaming)
				break
			}
		}
		c.copier.get(c.in[c.rank].cut(offset, r.piece), own.data, c.streaming)
		for peer, b := range c.in {
			if peer != c.rank && (!anyOffers || c.addresses[peer] == 0) {
				c.copier.get(b.cut(offset, r.piece), c.inbox(r, slots[peer], peer), c.streaming)
			}
		}
	}
	if anyOffers {
		return c.pullOffers(ctx, personal, longest)
	}
	return nil
}

// moveEven is move for blocks that are all nbytes long and lie side by side.
func (c *Collectives) moveEven(ctx context.Context, personal bool, nbytes int) error {
	if c.word = 0; nbytes < pullFrom || c.size == 1 {
		return c.move(ctx, personal, nbytes)
	}
	if c.pulls == untried {
		if err := c.agreeOnPulls(ctx); err != nil {
			return err
		}
		// The first step is over, so nobody can offer this time.
		return c.move(ctx, personal, nbytes)
	}
	src, kind := c.out[c.rank], c.op.Kind
	if personal {
		src = c.out[0]
	}
	overwritten := kind == call.AllToAll && src.data == c.in[0].data
	if c.pulls == allowed && !overwritten && c.copier.prefersPull(nbytes) {
		c.word = uint64(uintptr(src.data))
	}
	return c.move(ctx, personal, nbytes)
}

// agreeOnPulls finds out whether every rank may read every other's memory.
func (c *Collectives) agreeOnPulls(ctx context.Context) error {
	if _, err := c.take(ctx); err != nil { // after which all cards are filled in
		return err
	}
	verdict := allowed
	for peer := range c.size {
		if peer != c.rank && !c.copier.canPull(peer) {
			verdict = denied
			break
		}
	}
	c.inline[0] = byte(verdict)
	slots, err := c.take(ctx)
	for _, h := range slots {
		c.pulls = max(c.pulls, access(h.inline[0]))
	}
	return err
}

// noteOffers reports whether any, and whether all, of the ranks that send have offered their source.
func (c *Collectives) noteOffers(slots []*header) (some, all bool) {
	s := &c.op
	all = true
	for rank, h := range slots {
		c.addresses[rank] = h.word
		if sends := (s.Kind != call.Broadcast && s.Kind != call.Scatter) || rank == int(s.Root); sends {
			some, all = some || h.word != 0, all && h.word != 0
		}
	}
	return some, all
}

// pullOffers comes last, when no output is a source any more. Its step tells the ranks that offered
// that their sources are free again.
func (c *Collectives) pullOffers(ctx context.Context, personal bool, nbytes int) error {
	for i := 1; i < c.size; i++ {
		peer := (c.rank + i) % c.size // so that ranks do not all contend for one's page tables
		address := c.addresses[peer]
		if address == 0 {
			continue
		}
		if personal {
			address += uint64(c.rank * nbytes)
		}
		if err := c.copier.pull(peer, c.in[peer], address, c.subject); err != nil {
			return c.roster.Raise(err)
		}
	}
	_, err := c.take(ctx)
	return err
}

// countTables reads every rank's buffer lengths from its slot: receives, then sends.
type countTables struct{ slots []*header }

func (t *countTables) of(rank int) []uint64 {
	return unsafe.Slice((*uint64)(t.slots[rank].data()), 2*len(t.slots))
}

func (t *countTables) Expects(rank, peer int) uint64 { return t.of(rank)[peer] }
func (t *countTables) Sends(rank, peer int) uint64   { return t.of(rank)[len(t.slots)+peer] }

// moveVariable runs the variable-count forms. A first step shows every rank all the lengths, so
// that all find the same mismatch or take the same number of steps.
func (c *Collectives) moveVariable(ctx context.Context, k *call.Call) (err error) {
	c.counts.slots, c.word = c.slots[c.slot], 0
	table, total := c.counts.of(c.rank), 0
	c.out[c.rank] = blockOf(&k.Src)
	for peer := range c.size {
		table[peer], c.in[peer] = uint64(k.Dsts[peer].Count), blockOf(&k.Dsts[peer])
		total += c.in[peer].nbytes
		if k.Kind == call.AllToAllV {
			table[c.size+peer], c.out[peer] = uint64(k.Srcs[peer].Count), blockOf(&k.Srcs[peer])
		}
	}
	if c.windows.InUse() {
		c.publishSpots(k)
	}
	if _, err = c.take(ctx); err != nil {
		return err
	}
	longest, err := call.CompareCounts(k.Signature, k.Seq, &c.counts, c.roster.Global)
	if err != nil {
		return c.roster.Raise(err)
	}
	c.streaming = total >= streamFrom
	nbytes := int(longest) * k.Signature.Type.Size()
	if c.mayGoDirect(nbytes) {
		if done, err := c.directVariable(ctx, c.counts.slots); done {
			return err
		}
	}
	return c.move(ctx, k.Kind == call.AllToAllV, nbytes)
}
