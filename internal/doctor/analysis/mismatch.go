package analysis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A dispute is a call that its ranks disagree on.
type dispute struct {
	aspect aspect
	sides  [][]position // the largest first
}

// A position is a call, by its place in a rank's timeline.
type position struct {
	rank *rank
	at   int
}

func (p position) call() call { return p.rank.calls[p.at] }

func numbers(side []position) []int {
	list := make([]int, len(side))
	for k, p := range side {
		list[k] = p.rank.number
	}
	return distinct(list)
}

// firstMismatch reports the dispute that no other precedes on any of its ranks, or nil. Once ranks
// are out of step, everything after differs too.
func (v *view) firstMismatch() *finding {
	var disputes []*dispute
	for _, g := range v.groups {
		if d := v.firstDispute(g); d != nil && !g.blurred {
			disputes = append(disputes, d)
		}
	}
	disputes = append(disputes, v.disputedTransfers()...)
	if len(disputes) == 0 {
		return nil
	}
	earliest := map[*rank]int{}
	for _, d := range disputes {
		for _, p := range slices.Concat(d.sides...) {
			if at, ok := earliest[p.rank]; !ok || p.at < at {
				earliest[p.rank] = p.at
			}
		}
	}
	preceded := func(d *dispute) int64 {
		return one(slices.ContainsFunc(slices.Concat(d.sides...), func(p position) bool { return earliest[p.rank] < p.at }))
	}
	return v.judge(slices.MinFunc(disputes, func(a, b *dispute) int {
		return cmp.Or(cmp.Compare(preceded(a), preceded(b)), cmp.Compare(a.sides[0][0].call().IssuedNs, b.sides[0][0].call().IssuedNs))
	}))
}

func (v *view) firstDispute(g *group) *dispute {
	var calls []position
	for _, seq := range g.mixed {
		calls = calls[:0]
		for _, m := range g.members {
			if i := g.find(&v.ranks[m], seq); i >= 0 {
				calls = append(calls, position{&v.ranks[m], i})
			}
		}
		for a := range aspects {
			if sides := takeSides(calls, a); len(sides) > 1 {
				if sides[0][0].call().Shape.Op != sides[1][0].call().Shape.Op { // NCCL's barrier is a small all-reduce
					a = operation
				}
				return &dispute{a, sides}
			}
		}
	}
	return nil
}

// takeSides sorts calls by one aspect, leaving out those that do not give it.
func takeSides(calls []position, a aspect) [][]position {
	var sides [][]position
	index := map[form]int{}
	for _, p := range calls {
		if part, known := p.call().form.only(a); known {
			if _, ok := index[part]; !ok {
				index[part], sides = len(sides), append(sides, nil)
			}
			sides[index[part]] = append(sides[index[part]], p)
		}
	}
	slices.SortStableFunc(sides, func(a, b []position) int { return len(b) - len(a) })
	return sides
}

// disputedTransfers compares sends with their receives: all of them where they can be paired by
// counting, and otherwise those that both ranks are stuck in.
func (v *view) disputedTransfers() []*dispute {
	var disputes []*dispute
	compare := func(send, recv position) bool {
		a, differ := send.call().form.conflict(recv.call().form, count)
		if differ {
			disputes = append(disputes, &dispute{a, [][]position{{send}, {recv}}})
		}
		return differ
	}
	for n := range v.ranks {
		r := &v.ranks[n]
		for i, c := range r.calls {
			if c.Shape.Kind != evidence.Send || int(c.track.calls[0]) != i {
				continue
			}
			other, paired := v.counterpart(c)
			for k := 0; paired && k < min(len(c.track.calls), len(other.calls)); k++ {
				if compare(position{r, int(c.track.calls[k])}, position{&v.ranks[c.track.peer], int(other.calls[k])}) {
					break
				}
			}
		}
	}
	for _, w := range v.waits {
		if w.call.Shape.Kind == evidence.Send && len(w.calls) == 2 && v.overdue(w) {
			send, recv := w.calls[0], w.calls[1]
			if _, paired := v.counterpart(send); !paired && send.track.tag == recv.track.tag && recv.track.peer >= 0 {
				compare(position{send.rank, send.rank.indexOf(send)}, position{recv.rank, recv.rank.indexOf(recv)})
			}
		}
	}
	return disputes
}

// judge decides a dispute by a vote, and a tie by who strayed.
func (v *view) judge(d *dispute) *finding {
	example := d.sides[0][0].call()
	f := &finding{verdict: evidence.Mismatch, focus: example.key()}
	all := slices.Concat(d.sides...)
	var tiebreak *stray
	if len(d.sides[0]) == len(d.sides[1]) {
		var parties []party
		for _, p := range all {
			parties = append(parties, party{p.rank, p.at, func(g *group) bool { return g == example.group }})
		}
		strays := v.whoStrayed(parties)
		sound := slices.DeleteFunc(slices.Clone(d.sides), func(side []position) bool {
			on := numbers(side)
			return slices.ContainsFunc(strays, func(s *stray) bool { return holds(on, s.rank.number) })
		})
		if len(sound) != 1 {
			f.suspects = numbers(all)
			f.detail = d.describe() + " There is no majority, and nothing shows which side broke the pattern."
			f.remedy = "Compare the calls at the places cited: ranks must make matching calls in the same order."
			f.citeSides(d)
			return f
		}
		k := slices.IndexFunc(d.sides, func(side []position) bool { return side[0] == sound[0][0] })
		d.sides[0], d.sides[k] = d.sides[k], d.sides[0]
		tiebreak = strays[0]
	}
	f.culprits = numbers(slices.Concat(d.sides[1:]...))
	f.detail = d.describe()
	f.remedy = fmt.Sprintf("Make the %s the same on all ranks, starting from the call of %s.", d.aspect, ranks(f.culprits[:1]))
	if d.aspect == operation {
		f.remedy = sameCalls(f.culprits)
	}
	if shift := v.findShift(d); shift != nil {
		f.detail, f.remedy = shift.text+" "+f.detail, sameCalls(f.culprits)
		f.cite(shift.call, shift.remark)
	} else if tiebreak != nil {
		f.detail += " " + tiebreak.String()
	}
	if slices.ContainsFunc(d.sides, func(side []position) bool { return side[0].call().Shape.Op == "barrier" }) {
		f.remedy += " If the barrier follows a loop, check that all ranks have the same number of batches."
	}
	if !slices.ContainsFunc(all, func(p position) bool { return !endedQuietly(p) }) {
		f.detail += " The call ended with no error, so its result is probably wrong."
	}
	f.citeSides(d)
	if tiebreak != nil {
		f.blame(tiebreak)
	}
	return f
}

func endedQuietly(p position) bool {
	c := p.call()
	return c.State == evidence.Done || (c.State == evidence.Retired && p.at+1 < len(p.rank.calls))
}

func (d *dispute) describe() string {
	const shown = 3
	var parts []string
	for _, side := range d.sides[1:min(len(d.sides), 1+shown)] {
		parts = append(parts, ranks(numbers(side))+" made "+side[0].call().what())
	}
	if rest := len(d.sides) - 1 - shown; rest > 0 {
		parts = append(parts, fmt.Sprintf("%d more sides differ", rest))
	}
	c := d.sides[0][0].call()
	return fmt.Sprintf("Ranks disagree on the %s of %s: %s, but %s made %s.", d.aspect, c.place(), strings.Join(parts, "; "), ranks(numbers(d.sides[0])), c.what())
}

func (f *finding) citeSides(d *dispute) {
	for _, side := range d.sides[1:min(len(d.sides), 4)] {
		f.cite(side[0].call(), "")
	}
	f.cite(d.sides[0][0].call(), "")
}
