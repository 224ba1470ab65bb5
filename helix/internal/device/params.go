package device

import (
	"math/bits"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/dtype"
)

// These repeat src/params.cuh, which explains the fields.

const (
	blockThreads = 256 // of every kernel but those that attend
	tileTokens   = 16
	faultWords   = 8
	mostWays     = 32
)

// A launchRoom holds a launch's parameter, which would otherwise escape to the heap.
type launchRoom [32]uint64

func (r *launchRoom) hold(params []uint64) []uint64 { return append(r[:0], params...) }

type layout struct{ Ranks, OwnHeads, Size, Batch uint32 }

type pages struct {
	Keys, Values, Table, Lengths              uint64
	Width, PageBytes, TokenBytes, HeadBytes   uint64
	Count, PageTokens, Rank, Ranks, Batch     uint32
	KVHeads, KeySize, Type, Reciprocal, Shift uint32
}

type attention struct {
	Pages                                  pages
	Layout                                 layout
	Queries, Messages                      uint64
	Starts, Notes, Outputs, Stats          uint64
	Heads, TeamHeads, Segments, LeastTiles uint32
	Ways                                   uint32
	Scale                                  float32
}

type appending struct {
	Pages                       pages
	Keys, Values, Fault, Tokens uint64
}

type part struct {
	Output, Stats uint64
	Type, Form    uint32
}

type target struct {
	Output, LogSumExp, Rows uint64
	Size, Type              uint32
}

type packing struct {
	Part     part
	Layout   layout
	Messages uint64
}

type stackMerge struct {
	Target target
	First  part
	Count  uint64
}

type messageMerge struct {
	Target          target
	Layout          layout
	Messages, Fault uint64
}

func layoutOf(g *shard.Geometry, batch int) layout {
	return layout{uint32(g.Ranks), uint32(g.OwnHeads()), uint32(g.ValueSize), uint32(batch)}
}

// quads returns how many runs of four elements the rows for one rank have.
func (l layout) quads() int { return int(l.Batch) * int(l.OwnHeads) * int(l.Size/4) }

func pagesOf(g *shard.Geometry, c *shard.Cache) pages {
	token, head := g.Strides()
	size := g.Type.Size()
	reciprocal, shift := reciprocalOf(g.PageTokens)
	return pages{
		Keys: c.Keys.Addr, Values: c.Values.Addr, Table: c.Table.Addr, Lengths: c.Lengths.Addr,
		Width: uint64(c.Width), PageBytes: uint64(g.PageElements() * size), TokenBytes: uint64(token * size), HeadBytes: uint64(head * size),
		Count:      uint32(min(c.Pages, 1<<31)), // so that a negative entry is always beyond it
		PageTokens: uint32(g.PageTokens), Rank: uint32(g.Rank), Ranks: uint32(g.Ranks), Batch: uint32(c.Batch),
		KVHeads: uint32(g.KVHeads), KeySize: uint32(g.KeySize), Type: uint32(g.Type), Reciprocal: reciprocal, Shift: shift,
	}
}

// reciprocalOf returns numbers such that n*reciprocal>>shift is n/divisor, if both are below 2^31. The reciprocal
// is rounded up by less than 1, which adds less than 2^(31-shift) <= 1/divisor to the quotient.
func reciprocalOf(divisor int) (reciprocal, shift uint32) {
	shift = 31 + uint32(bits.Len(uint(divisor-1)))
	return uint32(divideUp(1<<shift, divisor)), shift
}

func partOf(p *shard.Part) part {
	return part{p.Output.Addr, p.Stats.Addr, uint32(p.Output.Type), uint32(p.Form)}
}

func targetOf(r *shard.Result) target {
	return target{r.Output.Addr, r.LogSumExp.Addr, uint64(r.Rows), uint32(r.Size), uint32(r.Output.Type)}
}

func (p *pages) rowBytes() int { return int(p.KeySize) * dtype.Type(p.Type).Size() }

func divideUp(n, unit int) int { return (n + unit - 1) / unit }
