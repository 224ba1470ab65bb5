package device

import (
	"math"
	"slices"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/dtype"
)

// A token is one that a launch works on, with the choices that the launch sees.
type token struct {
	sender, index, box int
	sheet              routing.Sheet
	choices            []choice
}

type choice struct {
	k, entry, place int
	first           bool // of those for its place
	row, cell       int  // if the place is a member
}

func (t *twin) forEachToken(work func(token)) {
	senders, firstOwnBox := []int32{int32(t.rank)}, int(t.lists[2*t.Ranks])
	if t.p.Relaying != 0 {
		senders = t.lists[2*t.Ranks+2:][:t.lists[2*t.Ranks+1]]
	}
	for i, sender := range senders {
		k := token{sender: int(sender), box: firstOwnBox + i, sheet: t.sheet(int(sender))}
		tokens := t.tokens // which in a graph need not be the sheet's
		if t.p.Relaying != 0 {
			tokens = k.sheet.Count()
		}
		for k.index = t.round * t.Chunk; k.index < min((t.round+1)*t.Chunk, tokens); k.index++ {
			if k.choices = nil; !t.faulty() && k.index < k.sheet.Count() {
				k.choices = t.choicesOf(&k)
			}
			work(k)
		}
	}
}

func (t *twin) faulty() bool { return t.placement(t.own).Fault().Kind != routing.NoFault }

func (t *twin) choicesOf(of *token) (choices []choice) {
	experts := of.sheet.Experts[of.index*t.TopK:][:t.TopK]
	for k, expert := range experts {
		if expert < 0 {
			continue
		}
		c := choice{k: k, entry: of.index*t.TopK + k, place: t.placeOf(int(expert) / t.Local)}
		if c.place == nowhere || (c.place < 0 && t.p.Relaying != 0) {
			continue
		}
		if c.first = !slices.ContainsFunc(choices, func(earlier choice) bool { return earlier.place == c.place }); c.place >= 0 {
			c.row = t.Row(new(t.placement(t.members[c.place])), of.sender, &of.sheet, c.entry)
			c.cell = c.row*t.Columns() + t.Column(experts, k)
		}
		choices = append(choices, c)
	}
	return choices
}

// parcel returns the channels and the values in which a choice travels.
func (t *twin) parcel(k *token, c choice) ([]byte, []float32) {
	box := k.box
	if c.place < 0 {
		box = firstBox - c.place
	}
	at := uint64(box)*uint64(t.p.BoxBytes) + uint64(k.sheet.Slots[c.entry])*uint64(t.p.ParcelBytes)
	values := span{t.own.Boxes.Address + at + uint64(t.p.ValuesAt), uint64(t.p.ParcelBytes - t.p.ValuesAt)}
	return view[byte](t, t.own.Boxes)[at:][:t.p.ValuesAt], view[float32](t, values)
}

func (t *twin) label(m member, from, to int, weight float32, expert int64) {
	weights, experts := view[float32](t, m.Weights), view[int64](t, m.Experts)
	for cell := from; cell < min(to, len(weights)); cell++ {
		weights[cell] = weight
	}
	for cell := from; cell < min(to, len(experts)); cell++ {
		experts[cell] = expert
	}
}

func (t *twin) describe() {
	p, rowBytes, scales := t.placement(t.own), t.Hidden*t.Wire.Size(), t.Scales(t.Wire)
	copy(view[int32](t, t.own.Counts), p.Counts)
	copy(view[int32](t, t.own.Sources), p.Sources)
	copy(view[int32](t, t.own.Offsets), p.Offsets)
	for zone, used := range t.Used(&p) {
		from, to := int(p.Offsets[zone]+used), int(p.Offsets[zone+1])
		if t.label(t.own, from*t.Columns(), to*t.Columns(), 0, -1); !t.Fixed {
			clear(view[byte](t, t.own.Rows)[from*rowBytes : to*rowBytes])
			clear(view[float32](t, t.own.Scales)[from*scales : to*scales])
		}
	}
	t.label(t.own, p.Count()*t.Columns(), math.MaxInt, 0, -1)
}

// load returns a token as it is delivered.
func (t *twin) load(k *token) ([]byte, []float32) {
	channels, scales := make([]byte, t.Hidden*t.Wire.Size()), make([]float32, t.Scales(t.Wire))
	switch {
	case t.placeOf(k.sender) == nowhere:
	case t.p.Relaying != 0:
		parcel, values := t.parcel(k, k.choices[0])
		return parcel[:len(channels)], values[:len(scales)]
	case len(scales) > 0 && t.own.InScales.Bytes == 0:
		quantize(channels, scales, rowIn[byte](t, t.own.InRows, k.index, t.Hidden*t.Type.Size()), &t.Geometry, t.p.RoundScales != 0)
	default:
		return rowIn[byte](t, t.own.InRows, k.index, len(channels)), rowIn[float32](t, t.own.InScales, k.index, len(scales))
	}
	return channels, scales
}

func (t *twin) dispatch() {
	if t.p.Relaying == 0 && t.round == 0 {
		t.describe()
	}
	t.forEachToken(func(k token) {
		for _, c := range k.choices {
			channels, scales := t.load(&k)
			if c.place < 0 {
				parcel, values := t.parcel(&k, c)
				copy(parcel, channels)
				copy(values, scales)
				continue
			}
			m, weight := t.members[c.place], k.sheet.Weight(c.entry)
			copy(rowIn[byte](t, m.Rows, c.row, len(channels)), channels)
			copy(rowIn[float32](t, m.Scales, c.row, len(scales)), scales)
			if c.first {
				t.label(m, c.row*t.Columns(), (c.row+1)*t.Columns(), 0, -1)
			}
			if t.placeOf(k.sender) == nowhere {
				weight = 0
			}
			t.label(m, c.cell, c.cell+1, weight, int64(int(k.sheet.Experts[c.entry])%t.Local))
		}
	})
}

func (t *twin) combine() {
	t.forEachToken(func(k token) {
		if t.p.Relaying != 0 && (len(k.choices) == 0 || t.placeOf(k.sender) == nowhere) {
			return
		}
		sum, gradients := t.addUp(&k)
		var dst []byte
		dstType := dtype.Float32
		if t.p.Relaying != 0 {
			var values []float32
			dst, values = t.parcel(&k, k.choices[0])
			copy(values, gradients)
		} else if dst, dstType = rowIn[byte](t, t.own.Rows, k.index, t.Hidden*t.Type.Size()), t.Type; t.p.Gradients != 0 {
			copy(rowIn[float32](t, t.own.Weights, k.index, t.TopK), gradients)
		}
		for channel, value := range sum {
			dstType.Store(dst, channel, dstType.FromFloat64(float64(value)))
		}
	})
}

func (t *twin) addUp(k *token) (sum, gradients []float32) {
	var initial float32
	if t.faulty() {
		initial = float32(math.NaN())
	}
	sum, gradients = slices.Repeat([]float32{initial}, t.Hidden), slices.Repeat([]float32{initial}, t.TopK)
	order := func(c choice) int { return max(c.place, -c.place*maxIsland) } // members, and then boxes
	slices.SortStableFunc(k.choices, func(a, b choice) int { return order(a) - order(b) })
	part := make([]float32, t.Hidden)
	for i, c := range k.choices {
		var row []byte
		rowType, weight := dtype.Float32, float32(1)
		if c.place < 0 {
			var values []float32
			row, values = t.parcel(k, c)
			gradients[c.k] = values[c.k]
		} else {
			if row, rowType = rowIn[byte](t, t.members[c.place].InRows, c.row, t.Hidden*t.Type.Size()), t.Type; t.p.Weighted != 0 {
				weight = k.sheet.Weight(c.entry)
			}
			if t.p.Gradients != 0 {
				gradients[c.k] = view[float32](t, t.members[c.place].InWeights)[c.cell]
			}
		}
		for channel := range part {
			if c.first || (t.ByExpert && c.place >= 0) {
				part[channel] += float32(weight * float32(rowType.ToFloat64(rowType.Load(row, channel))))
			}
			if i+1 == len(k.choices) || k.choices[i+1].first {
				sum[channel], part[channel] = sum[channel]+part[channel], 0
			}
		}
	}
	return sum, gradients
}
