// Package routing works out where tokens go. It does no I/O, and its tables have one layout on the
// host and on GPUs, whose kernels do the same sums.
//
// Each rank writes a Sheet about its own tokens. From all sheets, each rank works out a Placement of
// the rows that it receives. A token's row is then a base from the receiver's placement plus an
// ordinal from the sender's sheet, so rows are in the order of sender and then token.
package routing

import "github.com/tutti/tutti/internal/dtype"

// ScaleChannels is how many channels share one scale in FP8.
const ScaleChannels = 128

// A Geometry is the numbers that all ranks of a group share.
//
// A receiver's rows lie in zones: one for each of its experts if ByExpert, and else one for each sender.
type Geometry struct {
	Ranks, Experts          int
	Local                   int // experts on a rank; the last ranks may have fewer
	TopK, Hidden, MaxTokens int
	ByExpert                bool
	Fixed                   bool       // zones are Capacity rows apart; otherwise they follow each other
	Alignment               int        // of zones that follow each other
	Capacity                int        // of a zone if Fixed, and else of all zones together
	Type, Wire              dtype.Type // of tokens, and of dispatched ones
	RoundScales, Weighted   bool

	// An island is ranks that reach each other's memory. Tokens move Chunk a rank at a time.
	Islands, Chunk int
}

// Zones returns the number of zones on a rank.
func (g *Geometry) Zones() int {
	if g.ByExpert {
		return g.Local
	}
	return g.Ranks
}

// Rows returns how many rows an output must have.
func (g *Geometry) Rows() int {
	if g.Fixed {
		return g.Zones() * g.Capacity
	}
	return g.Capacity
}

// WorstCase returns the least Capacity that no routing exceeds.
func (g *Geometry) WorstCase() int {
	tokens := g.Ranks * g.MaxTokens
	switch {
	case g.Fixed && !g.ByExpert:
		return g.MaxTokens
	case g.Fixed || !g.ByExpert:
		return tokens
	}
	// The first row of an expert opens a block, and each further block takes Alignment more.
	rows := tokens * min(g.TopK, g.Local)
	opened := min(g.Local, rows)
	return g.Alignment * min(g.Local*divideUp(tokens, g.Alignment), opened+(rows-opened)/g.Alignment)
}

// Columns returns the number of weights, and of expert ids, that go with a row.
func (g *Geometry) Columns() int {
	if g.ByExpert {
		return 1
	}
	return g.TopK
}

// Scales returns the number of scales that go with a row of type t.
func (g *Geometry) Scales(t dtype.Type) int {
	if t == g.Type {
		return 0
	}
	return divideUp(g.Hidden, ScaleChannels)
}

// Rounds returns how many chunks the given number of tokens make.
func (g *Geometry) Rounds(tokens int) int { return divideUp(tokens, g.Chunk) }

// A Parcel is the layout of a row on its way: its channels, and then float32 values.
type Parcel struct{ ValuesAt, Bytes int }

func (g *Geometry) parcel(t dtype.Type, values int) Parcel {
	at := roundUp(g.Hidden*t.Size(), 16)
	return Parcel{at, roundUp(at+4*values, 64)}
}

// Outbound returns the layout of a token of type t, with its scales.
func (g *Geometry) Outbound(t dtype.Type) Parcel { return g.parcel(t, g.Scales(t)) }

// Inbound returns the layout of a partial sum, with its weight gradients. No parcel is longer.
func (g *Geometry) Inbound() Parcel { return g.parcel(dtype.Float32, g.TopK) }

// BoxBytes returns the room for the parcels of one chunk.
func (g *Geometry) BoxBytes() int { return g.Chunk * g.Inbound().Bytes }

func divideUp(n, unit int) int { return (n + unit - 1) / unit }
func roundUp(n, unit int) int  { return divideUp(n, unit) * unit }
