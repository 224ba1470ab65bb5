package report

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"slices"
)

// foldAbove is the number of rows that can be taken in at a glance.
const foldAbove = 16

// A row is ranks whose calls are alike.
type row struct {
	Label   string `json:"label"`
	Ranks   []int  `json:"ranks"`
	Culprit bool   `json:"culprit,omitempty"`
	Note    string `json:"note,omitempty"`
	Example *int   `json:"example,omitempty"` // whose calls are shown, if the ranks agree only in operations and states

	cells []cell
}

// foldRows merges equal rows. If many remain, as when each replica has its own sequence lengths, it
// merges those that differ only in sizes, peers and call sites. Then it packs the cells.
func (g *grid) foldRows() {
	if len(g.Rows) > foldAbove {
		g.Rows = mergeRows(g.Rows, func(c cell) cell { return c })
	}
	if len(g.Rows) > foldAbove {
		firstOfOp := map[string]cell{}
		for i, k := range slices.Backward(g.Kinds) {
			firstOfOp[k.Op] = cell(i)
		}
		plain := each(g.Kinds, func(k kind) cell { return firstOfOp[k.Op] })
		g.Rows = mergeRows(g.Rows, func(c cell) cell { return plain[c>>kindShift]<<kindShift | c&(cited|stateMask) })
	}
	var packed bytes.Buffer
	packer, _ := flate.NewWriter(&packed, flate.DefaultCompression) // fails only for a bad level
	for _, r := range g.Rows {
		slices.Sort(r.Ranks)
		r.Label = rankList(r.Ranks, 30)
		_, _ = packer.Write(cellBytes(r.cells)) // a buffer takes everything
	}
	_ = packer.Close()
	g.Cells = packed.Bytes()
}

func mergeRows(rows []*row, essence func(cell) cell) (merged []*row) {
	type likeness struct {
		cells, note string
		culprit     bool
	}
	alike := map[likeness]*row{}
	for _, r := range rows {
		key := likeness{string(cellBytes(each(r.cells, essence))), r.Note, r.Culprit}
		into := alike[key]
		if into == nil {
			alike[key], merged = r, append(merged, r)
			continue
		}
		if into.Ranks = append(into.Ranks, r.Ranks...); !slices.Equal(into.cells, r.cells) {
			into.Example = new(into.Ranks[0])
		}
	}
	return merged
}

func cellBytes(cells []cell) []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, cells) // fails only for a bad type
	return raw
}
