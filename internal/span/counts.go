package span

import (
	"context"
	"math"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/plan"
	"github.com/tutti/tutti/internal/transport/shm"
)

// counts holds the lengths, in elements, that a host's ranks gave to a variable-count call.
// Each rank writes its own, and the leader the longest.
type counts struct {
	size    int
	longest *uint64
	tables  []uint64 // for each local rank: what it expects of every rank, then what it has for each

	theirs, ours []uint64 // the leader's scratch
}

func countsBytes(size, local int) int { return shm.SizeOf[uint64](1 + 2*size*local) }

func newCounts(mem []byte, size, local int) counts {
	words := shm.View[uint64](mem, 1+2*size*local)
	return counts{size: size, longest: &words[0], tables: words[1:]}
}

func (c *counts) expects(place int) []uint64 { return c.tables[2*place*c.size:][:c.size] }
func (c *counts) sends(place int) []uint64   { return c.tables[(2*place+1)*c.size:][:c.size] }

func bytesOf(words []uint64) []byte {
	b := call.HostBuffer(words, dtype.Uint64)
	return b.HostBytes()
}

// agreeOnCounts follows a meeting, so nobody still reads the tables of an earlier call.
func (c *Collectives) agreeOnCounts(ctx context.Context) error {
	k, expects, sends := &c.call, c.counts.expects(c.hosts.place), c.counts.sends(c.hosts.place)
	for rank := range expects {
		if expects[rank], sends[rank] = uint64(k.Dsts[rank].Count), uint64(k.Src.Count); k.Kind == call.AllToAllV {
			sends[rank] = uint64(k.Srcs[rank].Count)
		}
	}
	err := c.local.Meet(ctx, c.wire.subject)
	if err == nil && c.hosts.leads() {
		err = c.compareCounts(ctx)
	}
	if err == nil {
		err = c.local.Meet(ctx, c.wire.subject)
	}
	c.longest = int(*c.counts.longest) * k.Signature.Type.Size()
	return err
}

// compareCounts has each leader check what its ranks will be sent. All then learn the longest block,
// or that some leader has found a difference.
func (c *Collectives) compareCounts(ctx context.Context) error {
	const differs = math.MaxUint64
	t, local := &c.counts, len(c.hosts.local())
	receivers := local // that a sender has a length for
	if c.call.Kind == call.AllGatherV {
		receivers = 1
	}
	if err := c.exchangeCounts(ctx, receivers); err != nil {
		return err
	}
	theirs, longest := t.theirs, append(t.ours[:0], 0)
	for _, senders := range c.hosts.ranks {
		for _, sender := range senders {
			for place := range local {
				sent := theirs[place%receivers]
				if longest[0] = max(longest[0], sent); sent != t.expects(place)[sender] {
					longest[0] = differs
				}
			}
			theirs = theirs[receivers:]
		}
	}
	err := c.wire.runWhole(ctx, plan.AllReduce, 0, bytesOf(longest), bytesOf(longest), dtype.Reduction{Type: dtype.Uint64, Op: dtype.Max})
	if *t.longest = longest[0]; err == nil && longest[0] == differs {
		return c.wire.roster.Raise(c.blameCounts(ctx))
	}
	return err
}

// blameCounts gathers every rank's tables, since naming the odd rank takes them all.
func (c *Collectives) blameCounts(ctx context.Context) error {
	size := c.counts.size
	all := allCounts{counts{size: size, tables: make([]uint64, 2*size*size)}, make([]int, size)}
	place := 0
	for host, ranks := range c.hosts.ranks {
		out := bytesOf(all.tables[2*size*place:][:2*size*len(ranks)])
		c.blocks[host] = block{out: out, nbytes: len(out)}
		for _, rank := range ranks {
			all.places[rank] = place
			place++
		}
	}
	c.blocks[c.hosts.here].in = bytesOf(c.counts.tables)
	err := c.wire.runBlocks(ctx, plan.AllGather, 0, c.blocks, shm.SizeOf[uint64](2*size*c.hosts.widest), false, dtype.Reduction{})
	if err == nil {
		_, err = call.CompareCounts(c.call.Signature, c.call.Seq, &all, c.wire.roster.Global)
	}
	return err
}

type allCounts struct {
	counts
	places []int // by rank
}

func (a *allCounts) Expects(rank, peer int) uint64 { return a.expects(a.places[rank])[peer] }
func (a *allCounts) Sends(rank, peer int) uint64   { return a.sends(a.places[rank])[peer] }

// exchangeCounts fills theirs with every rank's lengths for this host, host by host.
func (c *Collectives) exchangeCounts(ctx context.Context, receivers int) error {
	t, local, personal := &c.counts, len(c.hosts.local()), c.call.Kind == call.AllToAllV
	if t.theirs == nil {
		t.theirs, t.ours = make([]uint64, t.size*local), make([]uint64, 0, t.size*local)
	}
	theirs, ours := t.theirs, t.ours[:0]
	for host, ranks := range c.hosts.ranks {
		from := len(ours)
		for place := 0; place < local && (personal || host == c.hosts.here); place++ {
			for i := 0; i < len(ranks) && (personal || i == 0); i++ {
				ours = append(ours, t.sends(place)[ranks[i]])
			}
		}
		out := bytesOf(theirs[:len(ranks)*receivers])
		c.blocks[host], theirs = block{bytesOf(ours[from:]), out, len(out)}, theirs[len(ranks)*receivers:]
	}
	longest := shm.SizeOf[uint64](c.hosts.widest)
	if personal {
		longest *= c.hosts.widest
	}
	return c.wire.runBlocks(ctx, plans[c.call.Kind], 0, c.blocks, longest, c.hosts.even, dtype.Reduction{})
}
