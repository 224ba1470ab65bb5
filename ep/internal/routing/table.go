package routing

import "math"

// FaultKind says what is wrong with a routing.
type FaultKind int32

// The kinds of fault.
const (
	NoFault FaultKind = iota
	OutOfRange
	Repeated
	Overflow
	Unrouted // only in a table that no routing has been written to
)

// A Fault is the first thing wrong with a routing. Bad ids come before an overflow.
type Fault struct {
	Kind FaultKind
	Rank int
	// Index is the entry, token×TopK + choice; in an overflow it is the zone if zones are fixed.
	Index int
	Value int64 // the id, or the rows needed
}

// A Header starts a sheet and a placement. It holds a Fault and a count: tokens in a sheet, and rows
// in a placement.
type Header [HeaderWords]int32

// HeaderWords is the length of a Header.
const HeaderWords = 8

// Fault returns the header's fault.
func (h *Header) Fault() Fault {
	return Fault{FaultKind(h[0]), int(h[1]), int(h[2]), int64(uint32(h[3])) | int64(h[4])<<32}
}

// Count returns the header's count.
func (h *Header) Count() int { return int(h[5]) }

func (h *Header) set(f Fault, count int) {
	*h = Header{int32(f.Kind), int32(f.Rank), int32(f.Index), int32(f.Value), int32(f.Value >> 32), int32(count)}
}

// A Layout gives the offsets, in words, within a table: a placement followed by sheets.
type Layout struct {
	Counts, Sources, Offsets, Bases, Sheets int // in the table

	Tallies, Lengths, Experts, Ordinals, Weights, Slots, SheetWords int // in a sheet
}

// Layout returns the layout of the group's tables.
func (g *Geometry) Layout() (l Layout) {
	at := HeaderWords
	take := func(words int) int { at += words; return at - words }
	l.Counts, l.Sources, l.Offsets = take(g.Local), take(g.Ranks), take(g.Zones()+1)
	l.Bases, l.Sheets = take(g.Ranks*g.basesPerSource()), roundUp(at, 32)

	at = HeaderWords
	entries, abroad := g.MaxTokens*g.TopK, min(g.Islands-1, 1)
	l.Tallies, l.Lengths = take(g.Experts+g.Ranks), take(abroad*g.Rounds(g.MaxTokens)*g.Islands)
	l.Experts, l.Ordinals, l.Weights = take(entries), take(entries), take(entries)
	l.Slots, l.SheetWords = take(abroad*entries), roundUp(at, 32)
	return l
}

func (g *Geometry) basesPerSource() int {
	if g.ByExpert {
		return g.Local
	}
	return 1
}

// A Sheet is the routing of one rank's tokens. An entry is one of a token's TopK choices.
type Sheet struct {
	*Header
	Tallies []int32 // the tokens for each expert, and then for each rank
	Lengths []int32 // the tokens for each island, round after round

	// By entry.
	Experts  []int32 // -1 for none
	Ordinals []int32 // the earlier tokens that go to the same zone
	Weights  []int32 // the bits of float32 values
	Slots    []int32 // the earlier tokens of the round that go to the same island
}

// Sheet returns a view of a sheet's words.
func (l *Layout) Sheet(words []int32) Sheet {
	entries := l.Ordinals - l.Experts
	return Sheet{
		(*Header)(words), words[l.Tallies:l.Lengths], words[l.Lengths:l.Experts],
		words[l.Experts:][:entries], words[l.Ordinals:][:entries], words[l.Weights:][:entries], words[l.Slots:l.SheetWords],
	}
}

// Weight returns an entry's weight.
func (s *Sheet) Weight(entry int) float32 { return math.Float32frombits(uint32(s.Weights[entry])) }

// A Placement is the rows of one rank. After a fault there are none.
type Placement struct {
	*Header
	Counts  []int32 // the tokens for each of its experts
	Sources []int32 // the tokens from each rank
	Offsets []int32 // the first row of each zone, and the end of the last
	Bases   []int32 // the first row for each sender and, if zones are by expert, expert
}

// Placement returns a view of the start of a table.
func (l *Layout) Placement(words []int32) Placement {
	return Placement{(*Header)(words), words[l.Counts:l.Sources], words[l.Sources:l.Offsets], words[l.Offsets:l.Bases], words[l.Bases:l.Sheets]}
}

// Row returns the row that an entry of a sender's sheet has in the placement of its expert's rank.
func (g *Geometry) Row(p *Placement, sender int, s *Sheet, entry int) int {
	base := sender
	if g.ByExpert {
		base = sender*g.Local + int(s.Experts[entry])%g.Local
	}
	return int(p.Bases[base] + s.Ordinals[entry])
}

// Column returns where a choice's weight and id stand in its row, given all the token's choices.
func (g *Geometry) Column(choices []int32, choice int) (column int) {
	switch {
	case g.ByExpert:
		return 0
	case g.Fixed:
		return choice
	}
	own := choices[choice]
	for _, expert := range choices {
		if expert < own && expert >= own-own%int32(g.Local) {
			column++
		}
	}
	return column
}

// Used returns how many rows of each zone hold tokens.
func (g *Geometry) Used(p *Placement) []int32 {
	if g.ByExpert {
		return p.Counts
	}
	return p.Sources
}
