package span

import (
	"context"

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
	k, expects, sends := c.call, c.counts.expects(c.hosts.place), c.counts.sends(c.hosts.place)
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

// compareCounts has each leader check what its ranks will be sent. Finding the longest block then
// needs all leaders, so none goes on if one has failed.
func (c *Collectives) compareCounts(ctx context.Context) error {
	k, r, t, local := c.call, c.wire.roster, &c.counts, c.hosts.local()
	receivers := len(local) // that a sender has a length for
	if k.Kind == call.AllGatherV {
		receivers = 1
	}
	if err := c.exchangeCounts(ctx, receivers); err != nil {
		return err
	}
	theirs := t.theirs
	*t.longest = 0
	for _, senders := range c.hosts.ranks {
		for _, sender := range senders {
			for place, receiver := range local {
				sent := theirs[place%receivers]
				if err := call.CompareCount(k.Signature, k.Seq, sent, t.expects(place)[sender], sender, receiver, r.Global); err != nil {
					return r.Raise(err)
				}
				*t.longest = max(*t.longest, sent)
			}
			theirs = theirs[receivers:]
		}
	}
	t.ours = append(t.ours[:0], *t.longest)
	err := c.wire.runWhole(ctx, plan.AllReduce, 0, bytesOf(t.ours), bytesOf(t.ours), dtype.Reduction{Type: dtype.Uint64, Op: dtype.Max})
	*t.longest = t.ours[0]
	return err
}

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
