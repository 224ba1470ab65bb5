package span

import (
	"cmp"
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// rounds is the state of a call that passes through staging memory. A round takes a piece of every
// block, and lays the pieces out host by host, so that a host's share is one chunk of the plan.
type rounds struct {
	piece   int
	scalars []uint64
	recent  [3]round // by third of the staging memory
}

type round struct {
	fetches, deliveries []Move
	// The leaders' blocks, by host, or the whole at 0.
	in, out []extent
	result  extent // what this host has once the plan has run
}

// An extent is a range of staging memory.
type extent struct{ at, nbytes int }

func (e extent) of(staging []byte) []byte { return staging[e.at:][:e.nbytes] }

// pieceBytes returns how much of a block fits a round.
func (c *Collectives) pieceBytes() int {
	piece := roundBytes
	switch size := len(c.hosts.hostOf); c.call.Kind {
	case call.AllReduce, call.Reduce, call.Broadcast:
	case call.AllToAll, call.AllToAllV: // half for what leaves the host, and half for what comes
		piece /= 2 * size * c.hosts.widest
	default:
		piece /= size
	}
	return cmp.Or(piece&^63, piece&^7, piece)
}

// roundsPerMeeting shows ranks whose site does nothing that a long call is advancing.
const roundsPerMeeting = 32

// runRounds has the site fetch the next round and deliver the last while the leaders exchange one.
func (c *Collectives) runRounds(ctx context.Context, site Site) error {
	c.piece = c.pieceBytes()
	how, count := c.within(), max((c.longest+c.piece-1)/c.piece, 1)
	var staging []byte
	if c.hosts.leads() {
		staging = site.Staging()
		defer c.wire.hold(staging, nil)()
	}
	for i := -1; i <= count; i++ {
		var deliveries, fetches []Move
		if i > 0 {
			deliveries = c.recent[(i-1)%3].deliveries
		}
		if i+1 < count {
			fetches = c.layOut(i + 1).fetches
		}
		exchanges := i >= 0 && i < count
		if err := site.Start(ctx, deliveries, fetches, how); err != nil {
			return cmp.Or(c.wire.roster.Raise(err), site.Wait(ctx))
		}
		var err error
		if exchanges && c.hosts.leads() {
			err = c.exchange(ctx, i, staging)
		}
		if err = cmp.Or(err, site.Wait(ctx)); err == nil && i%roundsPerMeeting == roundsPerMeeting-1 {
			err = c.local.Meet(ctx, c.wire.subject)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// within returns how a host's ranks are reduced.
func (c *Collectives) within() dtype.Reduction {
	s := c.call.Signature
	how := between(s)
	if scalesInputs(s) {
		how.Op = dtype.PreMulSum
	}
	if s.Op == dtype.Avg && scalesInputs(s) {
		c.scalars = c.scalars[:0]
		for range c.hosts.local() {
			c.scalars = append(c.scalars, s.Type.FromFloat64(1/headroom(s.Type, len(c.hosts.hostOf))))
		}
		how.Scalars = c.scalars
	}
	return how
}

func (c *Collectives) exchange(ctx context.Context, index int, staging []byte) (err error) {
	k, r := &c.call, &c.recent[index%3]
	collective, root := plans[k.Kind], c.hosts.hostOf[k.Signature.Root]
	switch longest := lengthAt(c.longest, index*c.piece, c.piece) * c.hosts.widest; k.Kind {
	case call.AllReduce, call.Reduce, call.Broadcast:
		err = c.wire.runWhole(ctx, collective, root, r.out[0].of(staging), r.in[0].of(staging), between(k.Signature))
	case call.AllToAll, call.AllToAllV:
		longest *= c.hosts.widest
		fallthrough
	default:
		for host := range c.blocks {
			c.blocks[host] = block{r.in[host].of(staging), r.out[host].of(staging), r.out[host].nbytes}
		}
		err = c.wire.runBlocks(ctx, collective, root, c.blocks, longest, c.hosts.even && !isVariable(k.Kind), between(k.Signature))
	}
	if err == nil {
		finishAverage(k.Signature, len(c.hosts.hostOf), r.result.of(staging))
	}
	return err
}

// layOut works out a round.
func (c *Collectives) layOut(index int) *round {
	r := &c.recent[index%3]
	*r = round{fetches: r.fetches[:0], deliveries: r.deliveries[:0], in: r.in[:0], out: r.out[:0]}
	p := planner{c, r, index % 3 * roundBytes, index * c.piece}
	switch c.call.Kind {
	case call.AllReduce, call.Reduce, call.Broadcast:
		p.whole()
	case call.AllToAll, call.AllToAllV:
		p.pairs()
	default:
		p.blockPerRank()
	}
	return r
}

// A planner fills a round.
type planner struct {
	*Collectives
	round  *round
	at     int // the next free byte of staging memory
	offset int // of the round's piece in each block
}

// nobody in a Move stands for a rank of another host.
const nobody = -2

// add appends a move for a rank's block of a buffer, or of a list of them if inList is set.
func (p *planner) add(moves *[]Move, rank, block int, inList bool, nbytes int) {
	m := Move{Rank: rank, Offset: p.offset + block*p.longest, At: p.at, Bytes: nbytes}
	if inList {
		m.Buffer, m.Offset = block, p.offset
	}
	if nbytes == 0 || rank == nobody {
		return
	}
	if n := len(*moves); n > 0 {
		if last := &(*moves)[n-1]; last.Rank == rank && last.Buffer == m.Buffer && last.Offset+last.Bytes == m.Offset && last.At+last.Bytes == m.At {
			last.Bytes += nbytes
			return
		}
	}
	*moves = append(*moves, m)
}

func (p *planner) ifHere(rank int) int {
	if p.hosts.hostOf[rank] != p.hosts.here {
		return nobody
	}
	return rank
}

func (p *planner) whole() {
	from, to, r := AllRanks, AllRanks, p.round
	switch root := p.ifHere(int(p.call.Signature.Root)); p.call.Kind {
	case call.Broadcast:
		from = root
	case call.Reduce:
		to = root
	}
	r.result = extent{p.at, lengthAt(p.longest, p.offset, p.piece)}
	r.in, r.out = append(r.in, r.result), append(r.out, r.result)
	p.add(&r.fetches, from, 0, false, r.result.nbytes)
	p.add(&r.deliveries, to, 0, false, r.result.nbytes)
}

func (p *planner) blockPerRank() {
	k, r, root := &p.call, p.round, p.ifHere(int(p.call.Signature.Root))
	for _, ranks := range p.hosts.ranks {
		start := p.at
		for _, rank := range ranks {
			nbytes := lengthAt(p.longest, p.offset, p.piece)
			switch k.Kind {
			case call.ReduceScatter, call.Scatter:
				p.add(&r.fetches, choose(k.Kind == call.Scatter, root, AllRanks), rank, false, nbytes)
				p.add(&r.deliveries, p.ifHere(rank), 0, false, nbytes)
			default:
				if isVariable(k.Kind) {
					nbytes = lengthAt(k.Dsts[rank].Bytes(), p.offset, p.piece)
				}
				p.add(&r.fetches, p.ifHere(rank), 0, false, nbytes)
				p.add(&r.deliveries, choose(k.Kind == call.Gather, root, AllRanks), rank, isVariable(k.Kind), nbytes)
			}
			p.at += nbytes
		}
		r.in = append(r.in, extent{start, p.at - start})
	}
	r.out, r.result = append(r.out, r.in...), r.in[p.hosts.here]
}

func choose(first bool, a, b int) int {
	if first {
		return a
	}
	return b
}

// pairs gives each host's block a piece for every pair of a sender and a receiver, sender by sender.
func (p *planner) pairs() {
	r, local, inList := p.round, p.hosts.local(), isVariable(p.call.Kind)
	length := func(counts []uint64, peer int) int {
		if inList {
			return lengthAt(int(counts[peer])*p.call.Signature.Type.Size(), p.offset, p.piece)
		}
		return lengthAt(p.longest, p.offset, p.piece)
	}
	for _, ranks := range p.hosts.ranks {
		start := p.at
		for place, sender := range local {
			for _, receiver := range ranks {
				nbytes := length(p.counts.sends(place), receiver)
				p.add(&r.fetches, sender, receiver, inList, nbytes)
				p.at += nbytes
			}
		}
		middle := p.at
		for _, sender := range ranks {
			for place, receiver := range local {
				nbytes := length(p.counts.expects(place), sender)
				p.add(&r.deliveries, receiver, sender, inList, nbytes)
				p.at += nbytes
			}
		}
		r.in, r.out = append(r.in, extent{start, middle - start}), append(r.out, extent{middle, p.at - middle})
	}
}
