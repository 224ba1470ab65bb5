package tutti_test

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
)

// A trial is one random operation. Every rank derives the whole of it from a seed, and so can work
// out serially what its own memory must hold afterwards, guard bytes and inputs included.
type trial struct {
	seed   uint64
	kind   call.Kind // Send stands for a ring shift by root places
	t      dtype.Type
	op     dtype.Op
	root   int
	counts [][]int // elements from each rank to each rank
	ranks  []side
	exact  bool // the floats give the same result in any order, as they must across hosts
}

// A side is the layout of one rank's memory: blocks of elements, by peer.
type side struct {
	srcs, dsts []extent
	nbytes     int
	scalar     uint64
}

type extent struct{ offset, count int } // in bytes and elements

var trialKinds = []call.Kind{
	call.AllReduce, call.AllReduce, call.Reduce, call.ReduceScatter, call.Broadcast, call.AllGather, call.Gather,
	call.Scatter, call.AllToAll, call.AllGatherV, call.AllToAllV, call.Send,
}

// newTrial returns a trial whose larger buffer has about maxBytes at most.
func newTrial(seed uint64, size, maxBytes int, exact bool) *trial {
	rng := rand.New(rand.NewPCG(seed, 0))
	x := &trial{seed: seed, kind: trialKinds[seed%uint64(len(trialKinds))], t: dtype.Type(rng.IntN(dtype.NumTypes)), root: rng.IntN(size)}
	for x.op = dtype.NumOps; !x.op.Supports(x.t); {
		x.op = dtype.Op(rng.IntN(dtype.NumOps))
	}
	x.exact = exact && x.t.IsFloat() && x.kind.Reduces() && x.op != dtype.Max && x.op != dtype.Min
	longest := maxBytes / x.t.Size()
	if !x.whole() {
		longest = max(longest/size, 1)
	}
	draw := func() int {
		switch rng.IntN(6) {
		case 0:
			return rng.IntN(min(size+2, longest))
		case 1:
			return longest - rng.IntN(longest/2+1)
		default:
			return int(math.Pow(float64(longest), rng.Float64()))
		}
	}
	symmetric, count := rng.IntN(2) == 0, draw()
	for from := range size {
		x.counts = append(x.counts, make([]int, size))
		for to := range size {
			if x.kind == call.AllToAllV || (x.kind == call.AllGatherV && to == 0) {
				count = draw()
			}
			if x.counts[from][to] = count; x.kind == call.AllToAllV && symmetric && to < from {
				x.counts[from][to] = x.counts[to][from]
			}
		}
	}
	for rank := range size {
		inPlace := rng.IntN(2) == 0 && x.kind != call.Send && (x.kind != call.AllToAllV || symmetric)
		x.ranks = append(x.ranks, x.layOut(rng, rank, inPlace))
	}
	return x
}

func (x *trial) whole() bool {
	return x.kind == call.AllReduce || x.kind == call.Reduce || x.kind == call.Broadcast || x.kind == call.Send
}

func (x *trial) layOut(rng *rand.Rand, rank int, inPlace bool) side {
	s := side{scalar: x.t.FromFloat64(float64(rng.IntN(9)-4) * 0.75)}
	if x.exact {
		s.scalar = x.t.FromFloat64(float64(rng.IntN(5) - 2))
	}
	blocks := func(many bool, count func(peer int) int) (list []extent) {
		s.nbytes += 16 + rng.IntN(2)*rng.IntN(16)*x.t.Size()
		for peer := range x.counts {
			if many || peer == rank {
				list = append(list, extent{s.nbytes, count(peer)})
				s.nbytes += count(peer) * x.t.Size()
			}
			if many && (x.kind == call.AllGatherV || x.kind == call.AllToAllV) {
				s.nbytes += rng.IntN(3) * x.t.Size()
			}
		}
		return list
	}
	manySrcs := x.kind == call.ReduceScatter || x.kind == call.Scatter || x.kind == call.AllToAll || x.kind == call.AllToAllV
	manyDsts := !x.whole() && x.kind != call.ReduceScatter && x.kind != call.Scatter
	s.srcs = blocks(manySrcs, func(peer int) int { return x.counts[rank][peer] })
	s.dsts = blocks(manyDsts, func(peer int) int { return x.counts[peer][rank] })
	s.nbytes += 16
	switch {
	case !inPlace:
	case manySrcs == manyDsts:
		s.dsts = s.srcs
	case manySrcs:
		s.dsts = s.srcs[rank:][:1]
	default:
		s.srcs = s.dsts[rank:][:1]
	}
	return s
}

func (x *trial) String() string {
	return fmt.Sprintf("seed %d: %v of %d %v, %v, root %d", x.seed, x.kind, x.counts[0][0], x.t, x.op, x.root)
}

// before returns a rank's memory before the call: random bits, so floats of every kind. Every other
// trial narrows their exponents, so that sums cancel and round rather than overflow.
func (x *trial) before(rank int) []byte {
	mem := make([]byte, x.ranks[rank].nbytes)
	_, _ = rand.NewChaCha8([32]byte{byte(x.seed), byte(x.seed >> 8), byte(x.seed >> 16), byte(rank)}).Read(mem)
	if x.t.IsFloat() && x.seed/16%2 == 0 {
		for i := x.t.Size() - 1; i < len(mem); i += x.t.Size() {
			mem[i] = mem[i]&0x83 | 0x3c
		}
	}
	for _, src := range x.ranks[rank].srcs {
		for i := 0; x.exact && i < src.count; i++ {
			x.t.Store(mem[src.offset:], i, dtype.ExactInput(x.t, x.op, len(x.ranks), rank, i, mem[src.offset+i*x.t.Size()]))
		}
	}
	return mem
}

// after is the serial reference.
func (x *trial) after(rank int) []byte {
	mem, size := x.before(rank), len(x.ranks)
	if (x.kind == call.Reduce || x.kind == call.Gather) && rank != x.root {
		return mem
	}
	input := func(from int) []byte {
		srcs := x.ranks[from].srcs
		e := srcs[min(rank, len(srcs)-1)]
		return x.before(from)[e.offset:][:e.count*x.t.Size()]
	}
	dsts := x.ranks[rank].dsts
	switch {
	case x.kind.Reduces():
		reduction, inputs, elements := dtype.Reduction{Type: x.t, Op: x.op}, make([][]byte, size), make([]uint64, size)
		for from := range size {
			inputs[from], reduction.Scalars = input(from), append(reduction.Scalars, x.ranks[from].scalar)
		}
		for i := range dsts[0].count {
			for from := range size {
				elements[from] = x.t.Load(inputs[from], i)
			}
			x.t.Store(mem[dsts[0].offset:], i, reduction.Combine(elements))
		}
	case x.kind == call.Broadcast || x.kind == call.Scatter:
		copy(mem[dsts[0].offset:], input(x.root))
	case x.kind == call.Send:
		copy(mem[dsts[0].offset:], input((rank+size-x.root)%size))
	default:
		for from, e := range dsts {
			copy(mem[e.offset:], input(from))
		}
	}
	return mem
}

// verify compares bit for bit, except that any NaN may stand for another in a reduction.
func (x *trial) verify(r *rank, rank int, got []byte) {
	r.Helper()
	want := x.after(rank)
	if bytes.Equal(got, want) {
		return
	}
	dst := x.ranks[rank].dsts[0]
	for i := range len(want) / x.t.Size() {
		g, w, at := x.t.Load(got, i), x.t.Load(want, i), i-dst.offset/x.t.Size()
		if result := x.kind.Reduces() && at >= 0 && at < dst.count; g != w && (!result || !x.t.IsNaN(g) || !x.t.IsNaN(w)) {
			stop(r, "%v: element %d from the destination's start is %#x, want %#x", x, at, g, w)
		}
	}
}

// operands are a trial's arguments on one rank.
type operands struct {
	dst, src   tutti.Buffer
	dsts, srcs []tutti.Buffer
	reduction  tutti.Reduction
}

func (x *trial) operands(a arena, base, rank int) (o operands) {
	cut := func(extents []extent) (whole tutti.Buffer, list []tutti.Buffer) {
		for _, e := range extents {
			list = append(list, a.buffer(tutti.Type(x.t), base+e.offset, e.count))
		}
		if x.kind == call.AllToAllV || (x.kind == call.AllGatherV && len(extents) > 1) {
			return whole, list
		}
		return a.buffer(tutti.Type(x.t), base+extents[0].offset, extents[0].count*len(extents)), list
	}
	o.dst, o.dsts = cut(x.ranks[rank].dsts)
	o.src, o.srcs = cut(x.ranks[rank].srcs)
	o.reduction = [...]tutti.Reduction{
		tutti.Sum, tutti.Prod, tutti.Max, tutti.Min, tutti.Avg, preMulSum(x.t, x.ranks[rank].scalar), tutti.And, tutti.Or, tutti.Xor,
	}[x.op]
	return o
}

func preMulSum(t dtype.Type, bits uint64) tutti.Reduction {
	return [...]tutti.Reduction{
		tutti.PreMulSum(int8(bits)), tutti.PreMulSum(uint8(bits)), tutti.PreMulSum(int32(bits)), tutti.PreMulSum(uint32(bits)),
		tutti.PreMulSum(int64(bits)), tutti.PreMulSum(bits), tutti.PreMulSum(tutti.Float16(bits)),
		tutti.PreMulSum(math.Float32frombits(uint32(bits))), tutti.PreMulSum(math.Float64frombits(bits)),
		tutti.PreMulSum(tutti.BFloat16(bits)), tutti.PreMulSum(tutti.Float8E4M3(bits)), tutti.PreMulSum(tutti.Float8E5M2(bits)),
	}[t]
}

// call makes the trial's call with a method of the communicator.
func (x *trial) call(r *rank, c *tutti.Comm, o operands) error {
	switch x.kind {
	case call.AllReduce:
		return c.AllReduce(r.ctx, o.dst, o.src, o.reduction)
	case call.Reduce:
		return c.Reduce(r.ctx, o.dst, o.src, o.reduction, x.root)
	case call.ReduceScatter:
		return c.ReduceScatter(r.ctx, o.dst, o.src, o.reduction)
	case call.Broadcast:
		return c.Broadcast(r.ctx, o.dst, o.src, x.root)
	case call.AllGather:
		return c.AllGather(r.ctx, o.dst, o.src)
	case call.Gather:
		return c.Gather(r.ctx, o.dst, o.src, x.root)
	case call.Scatter:
		return c.Scatter(r.ctx, o.dst, o.src, x.root)
	case call.AllToAll:
		return c.AllToAll(r.ctx, o.dst, o.src)
	case call.AllGatherV:
		return c.AllGatherV(r.ctx, o.dsts, o.src)
	case call.AllToAllV:
		return c.AllToAllV(r.ctx, o.dsts, o.srcs)
	default:
		return x.add(c.Group(), c, o).Run(r.ctx)
	}
}

// add puts the trial's call in a group.
func (x *trial) add(g *tutti.Group, c *tutti.Comm, o operands) *tutti.Group {
	switch g.With(c); x.kind {
	case call.AllReduce:
		return g.AllReduce(o.dst, o.src, o.reduction)
	case call.Reduce:
		return g.Reduce(o.dst, o.src, o.reduction, x.root)
	case call.ReduceScatter:
		return g.ReduceScatter(o.dst, o.src, o.reduction)
	case call.Broadcast:
		return g.Broadcast(o.dst, o.src, x.root)
	case call.AllGather:
		return g.AllGather(o.dst, o.src)
	case call.Gather:
		return g.Gather(o.dst, o.src, x.root)
	case call.Scatter:
		return g.Scatter(o.dst, o.src, x.root)
	case call.AllToAll:
		return g.AllToAll(o.dst, o.src)
	case call.AllGatherV:
		return g.AllGatherV(o.dsts, o.src)
	case call.AllToAllV:
		return g.AllToAllV(o.dsts, o.srcs)
	default:
		return g.Recv(o.dst, (c.Rank()+c.Size()-x.root)%c.Size(), 7).Send(o.src, (c.Rank()+x.root)%c.Size(), 7)
	}
}
