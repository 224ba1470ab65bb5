package span

import (
	"context"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/plan"
)

// Collectives runs one rank's collectives, one at a time.
type Collectives struct {
	wire   *wire
	hosts  *layout
	local  *host.Collectives
	site   hostSite
	counts counts

	// The current call.
	call    call.Call // a copy, so that the caller's can stay on its stack
	longest int       // the bytes of its longest block on any rank
	blocks  []block   // by host
	rounds
}

func newCollectives(w *wire, local *host.Collectives, staging, tables []byte) *Collectives {
	c := &Collectives{wire: w, hosts: w.hosts, local: local, blocks: make([]block, len(w.hosts.ranks))}
	c.site, c.counts = hostSite{Collectives: c, staging: staging}, newCounts(tables, len(c.hosts.hostOf), len(c.hosts.local()))
	return c
}

// plans gives the collective that the leaders run for each kind of call.
var plans = [...]plan.Collective{
	call.AllReduce: plan.AllReduce, call.Reduce: plan.Reduce, call.Broadcast: plan.Broadcast,
	call.AllGather: plan.AllGather, call.AllGatherV: plan.AllGather, call.Split: plan.AllGather,
	call.ReduceScatter: plan.ReduceScatter, call.Gather: plan.Gather, call.Scatter: plan.Scatter,
	call.AllToAll: plan.AllToAll, call.AllToAllV: plan.AllToAll, call.Barrier: plan.Barrier,
}

// Run makes a checked and numbered call on host memory.
func (c *Collectives) Run(ctx context.Context, k *call.Call) error {
	if !c.hosts.flat() || scalesInputs(k.Signature) {
		return c.runAt(ctx, k, &c.site)
	}
	err := c.agree(ctx, k)
	if err == nil {
		err = c.runDirect(ctx)
	}
	c.call = call.Call{}
	return err
}

func (c *Collectives) runAt(ctx context.Context, k *call.Call, site Site) error {
	err := c.agree(ctx, k)
	if err == nil && k.Kind != call.Barrier {
		err = c.runRounds(ctx, site)
	}
	if err == nil && (k.Kind == call.Barrier || site != Site(&c.site)) { // whose last Wait was a meeting
		err = c.local.Meet(ctx, c.wire.subject)
	}
	if c.call = (call.Call{}); err != nil {
		return c.wire.roster.Raise(err)
	}
	return nil
}

// agree begins a call. Where its data alone would not tell every rank that all have made it, a barrier does.
func (c *Collectives) agree(ctx context.Context, k *call.Call) error {
	c.wire.begin(k)
	c.call, c.longest = *k, k.Signature.BlockBytes()
	if err := c.local.Meet(ctx, c.wire.subject); err != nil {
		return err
	}
	switch {
	case isVariable(k.Kind):
		return c.agreeOnCounts(ctx)
	case !c.hosts.leads():
	case k.Kind.Rooted() && len(c.hosts.ranks) == 2:
		toRoot, atRoot := k.Kind == call.Reduce || k.Kind == call.Gather, c.hosts.hostOf[k.Signature.Root] == c.hosts.here
		return c.wire.crossOneWay(ctx, toRoot == atRoot)
	case k.Kind.Rooted() || k.Kind == call.Barrier:
		return c.wire.barrier(ctx)
	}
	return nil
}

func isVariable(kind call.Kind) bool { return kind == call.AllGatherV || kind == call.AllToAllV }

// between returns how the leaders combine what their hosts have reduced.
func between(s call.Signature) dtype.Reduction {
	if s.Op == dtype.Avg || s.Op == dtype.PreMulSum {
		return dtype.Reduction{Type: s.Type, Op: dtype.Sum}
	}
	return dtype.Reduction{Type: s.Type, Op: s.Op}
}

// runDirect runs the plan on the caller's own buffers.
func (c *Collectives) runDirect(ctx context.Context) (err error) {
	k, w, n := &c.call, c.wire, c.longest
	dst, src, root := k.Dst.HostBytes(), k.Src.HostBytes(), int(k.Signature.Root)
	if !k.Dst.Given {
		dst = nil
	}
	switch k.Kind {
	case call.Barrier:
		return nil
	case call.AllReduce, call.Reduce, call.Broadcast:
		err = w.runWhole(ctx, plans[k.Kind], root, dst, src, between(k.Signature))
	default:
		for rank := range c.blocks {
			c.blocks[rank] = directBlock(k, rank, c.hosts.here, dst, src, n)
		}
		defer w.hold(src, dst)()
		err = w.runBlocks(ctx, plans[k.Kind], root, c.blocks, n, !isVariable(k.Kind), between(k.Signature))
	}
	if err == nil {
		finishAverage(k.Signature, len(c.hosts.hostOf), dst)
	}
	return err
}

// directBlock returns a rank's block as the rank me sees it. Even blocks have n bytes.
func directBlock(k *call.Call, rank, me int, dst, src []byte, n int) block {
	b := block{in: cut(src, rank*n, n), out: cut(dst, rank*n, n), nbytes: n}
	if isVariable(k.Kind) {
		b.out = k.Dsts[rank].HostBytes()
		b.nbytes = len(b.out)
	}
	switch k.Kind {
	case call.AllToAllV:
		b.in = k.Srcs[rank].HostBytes()
	case call.ReduceScatter, call.Scatter:
		if b.out = nil; rank == me {
			b.out = dst
		}
	case call.AllGather, call.AllGatherV, call.Gather, call.Split:
		if b.in = nil; rank == me {
			b.in = src
		}
	}
	return b
}
