package cpu

import "context"

// describe writes all outputs but the rows that hold tokens.
func (m *Mover) describe() {
	out, p := &m.step.Out, &m.placement
	copy(elements[int32](&out.Counts), p.Counts)
	copy(elements[int32](&out.Sources), p.Sources)
	copy(elements[int32](&out.Offsets), p.Offsets)
	clear(elements[float32](&out.Weights))
	ids := elements[int64](&out.Experts)
	for i := range ids {
		ids[i] = -1
	}
	rows := 0
	for zone, used := range m.Used(p) {
		rows += int(used)
		for padding := p.Offsets[zone] + used; !m.Fixed && padding < p.Offsets[zone+1]; padding++ {
			m.writeRow(int(padding), token{})
		}
	}
	m.streaming = rows*m.Hidden*out.Rows.Type.Size() >= streamFrom
}

// A token is the channels and the scales of one, wherever they lie. The zero token is all zeros.
type token struct{ channels, scales []byte }

func (m *Mover) dispatchRound(ctx context.Context) error {
	for index, end := m.chunk(m.Rank); index < end; index++ {
		m.shelve(index)
		m.receive(m.Rank, index) // while the token is in the cache
	}
	if err := m.exchange(ctx, m.Outbound(m.Delivered(m.step.Purpose)).Bytes); err != nil {
		return err
	}
	if err := m.publish(ctx); err != nil {
		return err
	}
	for sender := range m.Ranks {
		for index, end := m.chunk(sender); index < end && sender != m.Rank; index++ {
			m.receive(sender, index)
		}
	}
	return nil
}

func (m *Mover) quantizes() bool { return m.step.In.Rows.Type != m.Delivered(m.step.Purpose) }

// parcel returns the token in a slot of a box.
func (m *Mover) parcel(box []byte, slot int) token {
	t := m.Delivered(m.step.Purpose)
	layout := m.Outbound(t)
	whole := box[slot*layout.Bytes:]
	return token{whole[:m.Hidden*t.Size()], whole[layout.ValuesAt:][:4*m.Scales(t)]}
}

// own returns one of this rank's tokens as it is delivered. If that takes quantising, it is on the shelf.
func (m *Mover) own(index int) token {
	in := &m.step.In
	if m.quantizes() {
		return m.parcel(m.shelf(m.Rank, m.Rank), index%m.Chunk)
	}
	return token{row(&in.Rows, index, m.Hidden), row(&in.Scales, index, m.Scales(in.Rows.Type))}
}

// shelve puts one of this rank's tokens where the other ranks of its host, and its relays, will get it.
func (m *Mover) shelve(index int) {
	sheet, shelf := &m.sheets[m.Rank], m.shelf(m.Rank, m.Rank)
	shelved := m.parcel(shelf, index%m.Chunk)
	m.findParts(m.Rank, index)
	if mates := m.sums.mates; m.quantizes() {
		m.quantize(shelved.channels, shelved.scales, row(&m.step.In.Rows, index, m.Hidden))
	} else if len(mates) > 1 || (len(mates) == 1 && mates[0].key != m.Rank) {
		m.copyToken(shelved, m.own(index), false)
	}
	for _, p := range m.sums.boxes {
		m.copyToken(m.parcel(m.box(p.key), int(sheet.Slots[index*m.TopK+p.choice])), m.own(index), false)
	}
}

func (m *Mover) copyToken(dst, src token, streaming bool) {
	m.copyRow(dst.channels, src.channels, streaming)
	copy(dst.scales, src.scales)
}

// receive writes the rows of one of a sender's tokens in this round.
func (m *Mover) receive(sender, index int) {
	sheet := &m.sheets[sender]
	weights, ids := elements[float32](&m.step.Out.Weights), elements[int64](&m.step.Out.Experts)
	choices, written := sheet.Experts[index*m.TopK:][:m.TopK], false
	for choice, expert := range choices {
		if !m.holds(expert) {
			continue
		}
		entry := index*m.TopK + choice
		at := m.Row(&m.placement, sender, sheet, entry)
		if m.ByExpert || !written {
			m.writeRow(at, m.find(sender, entry))
			written = true
		}
		cell := at*m.Columns() + m.Column(choices, choice)
		if weights != nil && !m.Masked(sender) {
			weights[cell] = sheet.Weight(entry)
		}
		if ids != nil {
			ids[cell] = int64(int(expert) % m.Local)
		}
	}
}

// find returns the token of an entry of a sender's sheet.
func (m *Mover) find(sender, entry int) token {
	switch index := entry / m.TopK; {
	case sender == m.Rank:
		return m.own(index)
	case m.Masked(sender):
		return token{}
	case m.IsMate(sender):
		return m.parcel(m.shelf(sender, sender), index%m.Chunk)
	}
	return m.parcel(m.shelf(m.Keeper[sender], sender), int(m.sheets[sender].Slots[entry]))
}

func (m *Mover) writeRow(at int, src token) {
	out := &m.step.Out
	dst := token{row(&out.Rows, at, m.Hidden), row(&out.Scales, at, m.Scales(out.Rows.Type))}
	if src.channels == nil {
		clear(dst.channels)
		clear(dst.scales)
	} else {
		m.copyToken(dst, src, m.streaming)
	}
}
