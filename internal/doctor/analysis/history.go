package analysis

import (
	"fmt"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A grain says how closely calls are compared when they are searched for a pattern.
type grain uint8

const (
	fine   grain = iota
	coarse       // without sizes, which some programs change at every step
	grains
)

// A history says, for each call of a rank, whether the calls that lead up to it came before.
type history struct {
	run    []int32 // the length of the longest run that ends here and also ends at an earlier call
	source []int32 // where that run first ended
	again  []int32 // the first later call whose source this is, or 0
}

// follows reports whether call i is what came after the same calls before.
func (h *history) follows(i int) bool { return i > 0 && h.run[i] > 1 && h.run[i] > h.run[i-1] }

// loops reports whether call i follows, and ends a run that covers a whole turn of a loop: the rank
// has been round at least twice. A shorter run may be chance.
func (h *history) loops(i int) bool {
	return h.follows(i) && h.run[i] > max(int32(i)-h.source[i], 2)
}

// breaks reports whether the calls before call i came before, and were never followed by it.
func (h *history) breaks(i int) bool { return i > 0 && h.run[i-1] > 0 && h.run[i] <= h.run[i-1] }

// expected returns the earlier call that call i would have repeated.
func (h *history) expected(i int) int { return int(h.source[i-1]) + 1 }

func (v *view) historyOf(r *rank, at grain) *history {
	if r.histories[at] == nil {
		type token struct {
			track *track
			form  form
			site  int
		}
		type key struct {
			step *step
			site *evidence.Site
		}
		tokens, known := map[token]int32{}, map[key]int32{}
		text := make([]int32, len(r.calls))
		for i, c := range r.calls {
			n, ok := known[key{c.step, c.Site}]
			if !ok {
				t := token{c.track, c.form.at(at), v.sites.number(c.Site)}
				if n, ok = tokens[t]; !ok {
					n = int32(len(tokens))
					tokens[t] = n
				}
				known[key{c.step, c.Site}] = n
			}
			text[i] = n
		}
		r.histories[at] = findRepeats(text)
	}
	return r.histories[at]
}

func (f *form) at(g grain) form {
	if g == coarse {
		return form{op: f.op}
	}
	return *f
}

// findRepeats builds the suffix automaton of a text, in linear time. After each symbol, the last
// state's link stands for the longest suffix that occurred before.
func findRepeats(text []int32) *history {
	type state struct{ length, link, firstEnd, edges int32 }
	type edge struct{ symbol, next int32 } // in a state's list, which is only for copying it
	type key struct{ state, symbol int32 }
	n := len(text)
	h := &history{make([]int32, n), make([]int32, n), make([]int32, n)}
	states := append(make([]state, 0, 2*n+1), state{link: -1})
	edges := make([]edge, 1, 2*n+1)
	target := make(map[key]int32, n)
	connect := func(from, symbol, to int32) {
		edges = append(edges, edge{symbol, states[from].edges})
		states[from].edges, target[key{from, symbol}] = int32(len(edges)-1), to
	}
	var last int32
	for i, symbol := range text {
		p := last
		last = int32(len(states))
		states = append(states, state{length: int32(i + 1), firstEnd: int32(i)})
		for ; p >= 0 && target[key{p, symbol}] == 0; p = states[p].link {
			connect(p, symbol, last)
		}
		if p < 0 {
			continue
		}
		q := target[key{p, symbol}]
		if states[q].length != states[p].length+1 {
			clone := int32(len(states))
			states = append(states, state{length: states[p].length + 1, link: states[q].link, firstEnd: states[q].firstEnd})
			for e := states[q].edges; e != 0; e = edges[e].next {
				connect(clone, edges[e].symbol, target[key{q, edges[e].symbol}])
			}
			for ; p >= 0 && target[key{p, symbol}] == q; p = states[p].link {
				target[key{p, symbol}] = clone
			}
			states[q].link, q = clone, clone
		}
		states[last].link = q
		h.run[i], h.source[i] = states[q].length, states[q].firstEnd
		if h.again[h.source[i]] == 0 {
			h.again[h.source[i]] = int32(i)
		}
	}
	return h
}

// siteNumbers gives equal stacks one number, on whichever rank they are. No stack is 0.
type siteNumbers struct {
	byPointer map[*evidence.Site]int
	byText    map[string]int
}

func (s *siteNumbers) number(site *evidence.Site) int {
	if site == nil || len(site.Frames) == 0 {
		return 0
	}
	if s.byPointer == nil {
		s.byPointer, s.byText = map[*evidence.Site]int{}, map[string]int{}
	}
	if s.byPointer[site] == 0 {
		var text []byte
		for _, frame := range site.Frames { // without files, whose folders may differ between hosts
			text = fmt.Appendf(text, "%s:%d\n", frame.Function, frame.Line)
		}
		if s.byText[string(text)] == 0 {
			s.byText[string(text)] = len(s.byText) + 1
		}
		s.byPointer[site] = s.byText[string(text)]
	}
	return s.byPointer[site]
}
