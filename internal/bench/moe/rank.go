package moe

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/dtype"
)

// A Tensor is an input, or what an output should be. Row writes one into Width elements, and leaves
// alone what a call would.
type Tensor struct {
	Width int
	Row   func(i int, row []byte)
}

// A Rank is one rank's part in a problem. Its tensors belong to one goroutine.
type Rank struct {
	p    *Problem
	rank int

	own                      []token
	zones                    [][]token
	counts, sources, offsets []int

	row               []byte
	values, part, sum []float32
}

// Rank routes every token, and keeps those that a rank sends or receives.
func (p *Problem) Rank(rank int) *Rank {
	r := &Rank{
		p: p, rank: rank, zones: make([][]token, p.zones()),
		counts: make([]int, p.localExperts()), sources: make([]int, p.Ranks), offsets: []int{0},
		row:    make([]byte, p.Hidden*p.Type.Size()),
		values: make([]float32, p.Hidden), part: make([]float32, p.Hidden), sum: make([]float32, p.Hidden),
	}
	for sender := range p.Ranks {
		p.route(sender, r.note)
	}
	for zone, tokens := range r.zones {
		r.offsets = append(r.offsets, r.offsets[zone]+p.span(len(tokens)))
	}
	return r
}

func (r *Rank) holds(expert int) bool { return expert >= 0 && expert/r.p.localExperts() == r.rank }

func (r *Rank) note(t *token) {
	arrives := slices.ContainsFunc(t.experts, r.holds)
	if !arrives && t.sender != r.rank {
		return
	}
	kept := token{t.sender, t.index, slices.Clone(t.experts), slices.Clone(t.weights)}
	if t.sender == r.rank {
		r.own = append(r.own, kept)
	}
	if arrives {
		r.sources[t.sender]++
	}
	for k, expert := range t.experts {
		if r.holds(expert) {
			r.counts[expert%r.p.localExperts()]++
		}
		if at, ok := r.p.placeOf(t, k); ok && at.rank == r.rank {
			r.zones[at.zone] = append(r.zones[at.zone], kept)
		}
	}
}

// Tokens is the rank's tokens.
func (r *Rank) Tokens() Tensor {
	return Tensor{r.p.Hidden, func(i int, row []byte) { r.p.channels(row, r.rank, i, itself) }}
}

// Experts is their choices, as int64.
func (r *Rank) Experts() Tensor {
	return Tensor{r.p.TopK, func(i int, row []byte) { putInts(dtype.Int64, row, r.own[i].experts) }}
}

// Weights is their weights.
func (r *Rank) Weights() Tensor {
	return Tensor{r.p.TopK, func(i int, row []byte) {
		for k, weight := range r.own[i].weights {
			putFloat(row, k, weight)
		}
	}}
}

func putInts(t dtype.Type, row []byte, values []int) {
	for i, v := range values {
		t.Store(row, i, uint64(v))
	}
}

// find returns the token in a received row and its zone. If there is none, it says whether the row is padding.
func (r *Rank) find(i int) (t *token, zone int, padding bool) {
	next, _ := slices.BinarySearch(r.offsets, i+1)
	if zone = next - 1; zone == len(r.zones) {
		return nil, 0, false
	}
	if i -= r.offsets[zone]; i < len(r.zones[zone]) {
		return &r.zones[zone][i], zone, false
	}
	return nil, 0, !r.p.Blocks
}

// received makes a tensor that has zeros in padding, and nothing in other rows without a token.
func (r *Rank) received(width int, write func(t *token, zone int, row []byte)) Tensor {
	return Tensor{width, func(i int, row []byte) {
		if t, zone, padding := r.find(i); t != nil {
			write(t, zone, row)
		} else if padding {
			clear(row)
		}
	}}
}

// valuesOf returns those of a token or an answer, which are valid until the next call.
func (r *Rank) valuesOf(t *token, answerer int) []float32 {
	r.p.channels(r.row, t.sender, t.index, answerer)
	r.p.widen(r.values, r.row)
	return r.values
}

// ReceivedTokens is the rows that a dispatch delivers.
func (r *Rank) ReceivedTokens() Tensor {
	return r.received(r.p.Hidden, func(t *token, _ int, row []byte) {
		if r.p.Wire == r.p.Type {
			r.p.channels(row, t.sender, t.index, itself)
		} else {
			r.p.quantize(row, nil, r.valuesOf(t, itself))
		}
	})
}

// ReceivedScales is their scales.
func (r *Rank) ReceivedScales() Tensor {
	return r.received(r.p.scales(), func(t *token, _ int, row []byte) { r.p.quantize(nil, row, r.valuesOf(t, itself)) })
}

// columns makes a tensor with an element for each choice that goes with a received row. Without a
// choice, write gets expert -1 and weight 0.
func (r *Rank) columns(write func(row []byte, column, localExpert int, weight float32)) Tensor {
	local, width := r.p.localExperts(), r.p.TopK
	if r.p.ByExpert {
		width = 1
	}
	return Tensor{width, func(i int, row []byte) {
		for column := range width {
			write(row, column, -1, 0)
		}
		t, zone, _ := r.find(i)
		if t == nil {
			return
		}
		var choices []int
		for k, expert := range t.experts {
			if r.holds(expert) && (!r.p.ByExpert || expert%local == zone) {
				choices = append(choices, k)
			}
		}
		slices.SortFunc(choices, func(a, b int) int { return cmp.Compare(t.experts[a], t.experts[b]) })
		for column, k := range choices {
			if r.p.Blocks && !r.p.ByExpert {
				column = k
			}
			write(row, column, t.experts[k]%local, t.weights[k])
		}
	}}
}

// ReceivedWeights is the weights of the received rows.
func (r *Rank) ReceivedWeights() Tensor {
	return r.columns(func(row []byte, column, _ int, weight float32) { putFloat(row, column, weight) })
}

// ReceivedExperts is their local experts, as int64.
func (r *Rank) ReceivedExperts() Tensor {
	return r.columns(func(row []byte, column, expert int, _ float32) { dtype.Int64.Store(row, column, uint64(expert)) })
}

// Counts is the tokens for each local expert, as int32.
func (r *Rank) Counts() Tensor { return list(r.counts) }

// Sources is the tokens from each rank, as int32.
func (r *Rank) Sources() Tensor { return list(r.sources) }

// Offsets is the first row of each zone and the end of the last, as int32.
func (r *Rank) Offsets() Tensor { return list(r.offsets) }

func list(values []int) Tensor {
	return Tensor{len(values), func(_ int, row []byte) { putInts(dtype.Int32, row, values) }}
}

// Answers is what the experts give to a combine. No two rows are alike, even those of one token.
func (r *Rank) Answers() Tensor {
	return Tensor{r.p.Hidden, func(i int, row []byte) {
		if t, zone, _ := r.find(i); t != nil {
			r.p.channels(row, t.sender, t.index, r.p.answerer(place{r.rank, zone}))
		}
	}}
}

func (p *Problem) answerer(at place) int { return at.rank*p.zones() + at.zone }

// Combined is each token's sum of its answers: those of each rank in the order of its choices, and
// then the ranks' sums in their order.
func (r *Rank) Combined() Tensor {
	return Tensor{r.p.Hidden, func(i int, row []byte) {
		if i >= len(r.own) {
			return
		}
		clear(r.sum)
		for rank := range r.p.Ranks {
			if r.sumPart(&r.own[i], rank) {
				addTo(r.sum, r.part, 1)
			}
		}
		r.p.narrow(row, r.sum)
	}}
}

// sumPart adds up one rank's answers to a token in r.part, and reports whether there are any.
func (r *Rank) sumPart(t *token, rank int) (found bool) {
	for k, weight := range t.weights {
		at, ok := r.p.placeOf(t, k)
		if !ok || at.rank != rank {
			continue
		}
		if !found {
			clear(r.part)
		}
		if found = true; !r.p.ByExpert || (!r.p.Blocks && !r.p.Weighted) {
			weight = 1
		}
		addTo(r.part, r.valuesOf(t, r.p.answerer(at)), weight)
	}
	return found
}

func addTo(sum, values []float32, weight float32) {
	for i, x := range values[:len(sum)] {
		sum[i] += float32(weight * x) // the conversion forbids fusing
	}
}
