package cpu

import (
	"context"
	"slices"
	"time"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/simd"
)

// A part is a rank's, or another island's, share in a token's sum.
type part struct {
	key    int // the rank, or the box
	choice int // its first
	rows   int
}

// sums is scratch for adding up one token.
type sums struct {
	mates, boxes []part // ascending
	terms, rows  []simd.Term
	own          []byte // a parcel with this rank's part
}

func newSums(g *routing.Geometry) sums {
	return sums{
		mates: make([]part, 0, g.TopK), boxes: make([]part, 0, g.TopK),
		terms: make([]simd.Term, 0, g.TopK), rows: make([]simd.Term, 0, g.TopK), own: make([]byte, g.Inbound().Bytes),
	}
}

func (m *Mover) combineRound(ctx context.Context) error {
	m.stores.begin(m.round, m.rounds, time.Since(m.made))
	parcelBytes := m.Inbound().Bytes
	for sender, keeper := range m.Keeper {
		if keeper == m.Rank || m.Masked(sender) {
			continue
		}
		for index, end := m.chunk(sender); index < end; index++ {
			parcel := m.shelf(m.Rank, sender)[index%m.Chunk*parcelBytes:]
			if rows := m.ownRows(sender, index, parcel); len(rows) == 1 {
				m.copyTerm(parcel, rows[0], m.stores.streaming)
			} else if len(rows) > 1 {
				m.addUp(parcel, true, rows, m.stores.streaming)
			}
		}
	}
	if err := m.publish(ctx); err != nil {
		return err
	}
	for i, sender := range m.Relayed {
		for index, end := m.chunk(sender); index < end && !m.Masked(sender); index++ {
			if m.findParts(sender, index); len(m.sums.mates) > 0 {
				slot := int(m.sheets[sender].Slots[index*m.TopK+m.sums.mates[0].choice])
				parcel := m.box(len(m.Outward) + i)[slot*parcelBytes:]
				m.addUp(parcel, true, m.collect(sender, index, m.gradients(parcel)), false)
			}
		}
	}
	if err := m.exchange(ctx, parcelBytes); err != nil {
		return err
	}
	out := &m.step.Out
	for index, end := m.chunk(m.Rank); index < end; index++ {
		var gradients []float32
		if m.step.Purpose == call.CombineGradients {
			gradients = floats(row(&out.Weights, index, m.TopK), m.TopK)
		}
		m.findParts(m.Rank, index)
		m.addUp(row(&out.Rows, index, m.Hidden), false, m.collect(m.Rank, index, gradients), m.streaming)
	}
	return nil
}

// gradients returns a parcel's weight gradients, or nil if the step has none.
func (m *Mover) gradients(parcel []byte) []float32 {
	if m.step.Purpose != call.CombineGradients {
		return nil
	}
	return floats(parcel[m.Inbound().ValuesAt:], m.TopK)
}

func (m *Mover) weight(sender, entry int) float32 {
	if m.Weighted && m.step.Purpose == call.Combine {
		return m.sheets[sender].Weight(entry)
	}
	return 1
}

// ownRows returns this rank's rows of a token, and puts their weight gradients in a parcel.
func (m *Mover) ownRows(sender, index int, parcel []byte) []simd.Term {
	sheet, in, gradients := &m.sheets[sender], &m.step.In, m.gradients(parcel)
	choices, rows := sheet.Experts[index*m.TopK:][:m.TopK], m.sums.rows
	for choice, expert := range choices {
		if !m.holds(expert) {
			continue
		}
		entry := index*m.TopK + choice
		at := m.Row(&m.placement, sender, sheet, entry)
		if m.ByExpert || len(rows) == 0 {
			rows = append(rows, m.term(row(&in.Rows, at, m.Hidden), m.Type, m.weight(sender, entry)))
		}
		if gradients != nil {
			gradients[choice] = elements[float32](&in.Weights)[at*m.Columns()+m.Column(choices, choice)]
		}
	}
	return rows
}

// findParts lists the mates that have rows of a token and, if it is this rank's, the boxes too.
func (m *Mover) findParts(sender, index int) {
	s := &m.sums
	s.mates, s.boxes = s.mates[:0], s.boxes[:0]
	for choice, expert := range m.sheets[sender].Experts[index*m.TopK:][:m.TopK] {
		switch receiver := m.receiver(expert); {
		case receiver < 0:
		case m.IsMate(receiver):
			s.mates = note(s.mates, receiver, choice)
		case sender == m.Rank:
			s.boxes = note(s.boxes, m.Box[m.IslandOf[receiver]], choice)
		}
	}
}

// note counts a choice towards its part.
func note(parts []part, key, choice int) []part {
	i, found := slices.BinarySearchFunc(parts, key, func(p part, key int) int { return p.key - key })
	if !found {
		parts = slices.Insert(parts, i, part{key: key, choice: choice})
	}
	parts[i].rows++
	return parts
}

// openWith puts rows before terms, and returns the last of all apart from the others.
func openWith(terms, rows []simd.Term) (others []simd.Term, last simd.Term) {
	terms = slices.Insert(terms, 0, rows...)
	return terms[:len(terms)-1], terms[len(terms)-1]
}

// collect returns the terms of the parts that were found, and gathers the token's weight gradients.
// A mate's single row has come as it is, which is shorter than its product and gives the same bits.
func (m *Mover) collect(sender, index int, gradients []float32) []simd.Term {
	sheet, terms, parcelBytes := &m.sheets[sender], m.sums.terms, m.Inbound().Bytes
	choices := sheet.Experts[index*m.TopK:][:m.TopK]
	clear(gradients)
	take := func(parcel []byte, from func(receiver int) bool) {
		for choice, gradient := range m.gradients(parcel) {
			if receiver := m.receiver(choices[choice]); receiver >= 0 && from(receiver) {
				gradients[choice] = gradient
			}
		}
	}
	for _, p := range m.sums.mates {
		parcel := m.sums.own
		if p.key != m.Rank {
			parcel = m.shelf(p.key, sender)[index%m.Chunk*parcelBytes:]
		}
		term := m.term(parcel, dtype.Float32, 1)
		switch single := p.rows == 1 || !m.ByExpert; {
		case p.key == m.Rank && single:
			term = m.ownRows(sender, index, parcel)[0]
		case p.key == m.Rank && len(terms) <= 1:
			// The first two parts commute, so this one's rows can open the sum, which saves a pass.
			terms, term = openWith(terms, m.ownRows(sender, index, parcel))
		case p.key == m.Rank:
			m.addUp(parcel, true, m.ownRows(sender, index, parcel), false)
		case single:
			term = m.term(parcel, m.Type, m.weight(sender, index*m.TopK+p.choice))
		}
		terms = append(terms, term)
		take(parcel, func(receiver int) bool { return receiver == p.key })
	}
	for _, p := range m.sums.boxes {
		parcel := m.box(p.key)[int(sheet.Slots[index*m.TopK+p.choice])*parcelBytes:]
		terms = append(terms, m.term(parcel, dtype.Float32, 1))
		take(parcel, func(receiver int) bool { return m.Box[m.IslandOf[receiver]] == p.key })
	}
	return terms
}
