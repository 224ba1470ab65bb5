package report

import (
	"bytes"
	"cmp"
	"compress/flate"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// The grid's size is bounded whatever the job's.
const (
	maxColumns = 4096
	maxCells   = 16 << 20
	maxKinds   = 2000 // past this many, older calls are described by their operation alone
	foldAbove  = 16   // ranks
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
	Columns [][3]int64 `json:"columns"` // lane, 1 for transfers, and number
	Kinds   []kind     `json:"kinds"`
	Rows    []*row     `json:"rows"`
	Cells   []byte     `json:"cells"` // row by row, little-endian and deflated
	Focus   int        `json:"focus"` // the column where things went wrong, or Unknown
	Hidden  int        `json:"-"`     // columns that did not fit
}

type kind struct {
	Op   string `json:"op"`
	Text string `json:"text"`
	Site string `json:"site,omitempty"`
}

// A row is ranks whose cells are all equal.
type row struct {
	Label   string `json:"label"`
	Ranks   []int  `json:"ranks"`
	Culprit bool   `json:"culprit,omitempty"`
	Note    string `json:"note,omitempty"`
	cells   []cell
}

type gridBuilder struct {
	*layout
	grid    *grid
	places  map[column]int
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
	b := &gridBuilder{layout: newLayout(c.Job), grid: &grid{Kinds: []kind{{}}}, places: map[column]int{}, kinds: map[kind]cell{}, cited: map[citedCall]bool{}}
	if len(b.columns) == 0 {
		return nil
	}
	b.kindFor = remember(b.newKind)
	b.chooseColumns(c, max(1, min(maxColumns, maxCells/len(records))))
	for _, citation := range c.Diagnosis.Citations {
		b.cited[citedCall{citation.File, citation.Rank, int32(cmp.Or(citation.Line, citation.Entry))}] = true
	}

	// Culprits come first, in the page and in their claim to full descriptions.
	numbers := slices.Sorted(maps.Keys(records))
	numbers = slices.Concat(slices.Sorted(maps.Keys(culprits)), slices.DeleteFunc(numbers, func(n int) bool { return culprits[n] }))
	type likeness struct {
		cells, note string
		culprit     bool
	}
	alike := map[likeness]*row{}
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(&packed, flate.DefaultCompression) // fails only for a bad level
	for _, number := range numbers {
		r := &row{Culprit: culprits[number], Note: noteOn(records[number]), cells: make([]cell, len(b.places))}
		for _, record := range records[number] {
			b.fill(r.cells, record)
		}
		raw, _ := binary.Append(nil, binary.LittleEndian, r.cells) // fails only for a bad type
		key := likeness{string(raw), r.Note, r.Culprit}
		if alike[key] == nil || len(numbers) <= foldAbove {
			alike[key], b.grid.Rows = r, append(b.grid.Rows, r)
			_, _ = packer.Write(raw) // a buffer takes everything
		}
		alike[key].Ranks = append(alike[key].Ranks, number)
	}
	_ = packer.Close()
	for _, r := range b.grid.Rows {
		r.Label = rankList(r.Ranks, 26)
	}
	b.grid.Cells = packed.Bytes()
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
	for i, column := range b.columns[first:min(first+most, len(b.columns))] {
		b.places[column] = i
		b.grid.Columns = append(b.grid.Columns, [3]int64{int64(column.lane.index), 0, column.seq})
		if column.transfer {
			b.grid.Columns[i][1] = 1
		}
	}
	b.grid.Lanes = each(b.lanes, func(l *lane) string { return l.name })
}

func (b *gridBuilder) focus(c *Case) int {
	key := c.Diagnosis.Focus
	if key == nil {
		return evidence.Unknown
	}
	for _, rank := range c.Job.Ranks {
		for i := range slices.Backward(rank.Calls) {
			if call := &rank.Calls[i]; call.Seq == key.Seq && call.Shape.Kind == key.Kind && call.Group.Name == key.Group {
				return slices.Index(b.columns, b.columnOf(b.teams[rank], call))
			}
		}
	}
	return evidence.Unknown
}

func (b *gridBuilder) fill(cells []cell, rank *evidence.Rank) {
	teams := b.teams[rank]
	reached := map[*team]int64{}
	for i := range slices.Backward(rank.Calls) {
		call := &rank.Calls[i]
		column := b.columnOf(teams, call)
		if t := teams[call.Group]; !column.transfer && call.Seq > reached[t] {
			reached[t] = call.Seq
		}
		place, shown := b.places[column]
		if !shown {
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
		for column, place := range b.places {
			if column.lane == t.lane && !column.transfer && reached[t] < column.seq && column.seq <= t.lastSeq && cells[place] == 0 {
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
