package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// The grid's size is bounded whatever the job's.
const (
	maxColumns = 4096
	maxCells   = 16 << 20
	maxKinds   = 2000 // past this many, older calls are described by their operation alone
)

// A cell is the index of a kind of call, above a mark and a state. Zero is a cell with no call.
type cell = uint16

const (
	stateMask cell = 7
	cited     cell = 8
	kindShift      = 4
	absent    cell = 7 // as a state: others of the group made the call, and this rank has not
)

// severities orders the states, for the calls of a batch that share a cell. The page has the same.
var severities = [...]cell{evidence.Done: 1, evidence.Retired: 2, evidence.Issued: 3, evidence.Pending: 4, evidence.Failed: 5}

// A grid is the data of the page's table of ranks by calls.
type grid struct {
	Lanes   []string   `json:"lanes"`
	Columns [][3]int64 `json:"columns"` // lane, 1 for transfers, and the number of collectives
	Kinds   []kind     `json:"kinds"`
	Rows    []*row     `json:"rows"`
	Cells   []byte     `json:"cells"` // row by row, little-endian and deflated
	Focus   int        `json:"focus"` // the column where things went wrong, or Unknown
	Odd     bool       `json:"odd"`   // the culprits' calls in that column differ from the rest
	Hidden  int        `json:"-"`     // columns that did not fit
}

type kind struct {
	Op   string `json:"op"`
	Text string `json:"text"`
	Site string `json:"site,omitempty"`
}

type gridBuilder struct {
	*layout
	grid    *grid
	kinds   map[kind]cell
	cited   map[citedCall]bool
	kindFor func(kindKey) cell
}

type kindKey struct {
	shape *evidence.Shape
	site  *evidence.Site
}

type citedCall struct {
	file  string
	rank  int
	place int32
}

func (c *Case) grid() *grid {
	records := map[int][]*evidence.Rank{}
	for number := range min(c.Job.Size, maxCells) {
		records[number] = nil
	}
	culprits := map[int]bool{}
	for _, culprit := range c.Diagnosis.Culprits {
		records[culprit.Rank], culprits[culprit.Rank] = nil, true
	}
	for _, rank := range c.Job.Ranks {
		records[rank.Number] = append(records[rank.Number], rank)
	}
	b := &gridBuilder{layout: newLayout(c.Job), grid: &grid{Kinds: []kind{{}}}, kinds: map[kind]cell{}, cited: map[citedCall]bool{}}
	if len(b.columns) == 0 {
		return nil
	}
	b.kindFor = remember(b.newKind)
	b.chooseColumns(c, max(1, min(maxColumns, maxCells/len(records))))
	for _, citation := range c.Diagnosis.Citations {
		b.cited[citedCall{citation.File, citation.Rank, int32(cmp.Or(citation.Line, citation.Entry))}] = true
	}

	// Culprits come first, in the page and in their claim to full descriptions.
	numbers := slices.DeleteFunc(slices.Sorted(maps.Keys(records)), func(n int) bool { return culprits[n] })
	if len(records) > foldAbove {
		distance := distances(&c.Diagnosis)
		slices.SortStableFunc(numbers, func(a, b int) int { return cmp.Compare(distance(a), distance(b)) })
	}
	for _, number := range append(slices.Sorted(maps.Keys(culprits)), numbers...) {
		r := &row{Ranks: []int{number}, Culprit: culprits[number], Note: noteOn(records[number]), cells: make([]cell, len(b.columns))}
		for _, record := range records[number] {
			b.fill(r.cells, record)
		}
		b.grid.Rows = append(b.grid.Rows, r)
	}
	b.grid.foldRows()
	return b.grid
}

// chooseColumns keeps the latest columns, or those around the fault if it is older.
func (b *gridBuilder) chooseColumns(c *Case, most int) {
	focus := b.focus(c)
	first := max(0, len(b.columns)-most)
	if focus != evidence.Unknown {
		first = min(first, max(0, focus-most/2))
		focus -= first
	}
	b.grid.Focus, b.grid.Hidden = focus, max(0, len(b.columns)-most)
	b.grid.Odd = focus != evidence.Unknown && c.Diagnosis.Verdict == evidence.Mismatch && len(c.Diagnosis.Culprits) > 0
	b.columns = b.columns[first:min(first+most, len(b.columns))]
	for i, column := range b.columns {
		column.place, b.grid.Columns = i, append(b.grid.Columns, [3]int64{int64(column.lane.index), 0, column.seq})
		if column.transfer() {
			b.grid.Columns[i][1] = 1
		}
	}
	b.grid.Lanes = each(b.lanes, func(l *lane) string { return l.name })
}

func (b *gridBuilder) focus(c *Case) int {
	if key := c.Diagnosis.Focus; key != nil {
		if rank, i := findCall(c.Job.Ranks, *key); rank != nil {
			return slices.Index(b.columns, b.placed[rank][i])
		}
	}
	return evidence.Unknown
}

// findCall returns the first of the ranks that made a call, and where that is in its record.
func findCall(ranks []*evidence.Rank, key evidence.CallKey) (*evidence.Rank, int) {
	for _, rank := range ranks {
		for i := range slices.Backward(rank.Calls) {
			if call := &rank.Calls[i]; call.Seq == key.Seq && call.Shape.Kind == key.Kind && call.Group.Name == key.Group {
				return rank, i
			}
		}
	}
	return nil, 0
}

func (b *gridBuilder) fill(cells []cell, rank *evidence.Rank) {
	teams := b.teams[rank]
	reached := map[*team]int64{}
	for i, column := range slices.Backward(b.placed[rank]) {
		call, place := &rank.Calls[i], column.place
		if t := teams[call.Group]; call.Seq > reached[t] && !column.transfer() {
			reached[t] = call.Seq
		}
		if place == evidence.Unknown {
			continue
		}
		// A dump says more than an error that names the same call.
		was, state := cells[place]&stateMask, severities[call.State]
		if was == 0 || was == absent || state >= was && rank.Origin != evidence.ErrorLog {
			cells[place] = b.kindFor(kindKey{call.Shape, call.Site})<<kindShift | cells[place]&cited | state
		}
		if len(b.cited) > 0 && b.cited[citedCall{rank.File, rank.Number, call.Place}] {
			cells[place] |= cited
		}
	}
	if rank.Cut || rank.Origin == evidence.ErrorLog {
		return // what it lacks may only be lost
	}
	for _, t := range teams {
		if reached[t] == t.lastSeq || reached[t] == 0 && rank.Wrapped {
			continue
		}
		for place, column := range b.columns {
			if column.lane == t.lane && reached[t] < column.seq && column.seq <= t.lastSeq && cells[place] == 0 {
				cells[place] = absent
			}
		}
	}
}

func (b *gridBuilder) newKind(key kindKey) cell {
	k := kind{opName(key.shape), shapeLine(key.shape), siteLine(key.site)}
	if _, known := b.kinds[k]; !known && len(b.kinds) >= maxKinds {
		k = kind{Op: k.Op, Text: k.Op}
	}
	if _, known := b.kinds[k]; !known && len(b.kinds) < 2*maxKinds {
		b.kinds[k], b.grid.Kinds = cell(len(b.grid.Kinds)), append(b.grid.Kinds, k)
	}
	return b.kinds[k]
}

// noteOn says what is odd about a rank's records, if anything.
func noteOn(records []*evidence.Rank) string {
	switch {
	case slices.ContainsFunc(records, func(r *evidence.Rank) bool { return r.Fate == evidence.Died }):
		return "died"
	case len(records) == 0:
		return "no record"
	case slices.ContainsFunc(records, func(r *evidence.Rank) bool { return r.Cut }):
		return "damaged record"
	}
	return ""
}
