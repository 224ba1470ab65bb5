package analysis

import (
	"fmt"
	"slices"
)

// A shift is a mismatch that comes of a rank being a call ahead of the others, or behind them.
type shift struct {
	text   string
	call   call // that was skipped, or is extra
	remark string
}

// A lineup is the collectives of a group on a rank that is at fault and on one that is not.
type lineup struct {
	v          *view
	group      *group
	odd, sound *rank
}

// at returns a rank's call, or the zero call.
func (l lineup) at(r *rank, seq int64) call {
	if i := l.group.find(r, seq); i >= 0 {
		return r.calls[i]
	}
	return call{}
}

// alike reports whether two calls exist and look like the same line of the program.
func (l lineup) alike(a, b call, at grain) bool {
	if a.Call == nil || b.Call == nil || a.form.at(at) != b.form.at(at) {
		return false
	}
	siteA, siteB := l.v.sites.number(a.Site), l.v.sites.number(b.Site)
	return siteA == siteB || siteA == 0 || siteB == 0
}

// findShift recognises a skipped or an extra collective behind a dispute, or returns nil.
func (v *view) findShift(d *dispute) *shift {
	odd, sound := d.sides[1][0].call(), d.sides[0][0].call()
	if len(d.sides) > 2 || odd.transfer() {
		return nil
	}
	l, seq, who := lineup{v, odd.group, odd.rank, sound.rank}, odd.Seq, capital(ranks(numbers(d.sides[1])))
	at := fine
	if d.aspect == operation {
		at = coarse
	}
	// Calls of the same size match even when they are out of step, and only their sites show it.
	start := func(ahead, behind *rank) int64 {
		s := seq
		for l.at(behind, s-1).Call != nil && !l.alike(l.at(ahead, s-1), l.at(behind, s-1), at) && l.alike(l.at(ahead, s-1), l.at(behind, s), at) {
			s--
		}
		return s
	}
	const longestSkip = 4
	for n := int64(1); n <= longestSkip; n++ {
		if !l.alike(odd, l.foresee(seq, n), at) {
			continue
		}
		skipped := l.at(l.sound, start(l.odd, l.sound))
		if n > 1 && (l.alike(odd, l.at(l.odd, seq-1), at) || l.resumes(seq, at)) {
			break // as well explained by one extra call
		}
		more := map[bool]string{true: fmt.Sprintf(" and the %d after it", n-1)}[n > 1]
		if n == 1 && l.resumes(seq, at) && !l.alike(l.at(l.odd, seq+1), l.foresee(seq, 2), at) {
			break
		}
		return &shift{fmt.Sprintf("%s skipped %s%s, and went on to the next call.", who, skipped.label(), more), skipped, "is the call that was skipped"}
	}
	if l.resumes(seq, at) || l.alike(odd, l.at(l.odd, seq-1), at) {
		extra := l.at(l.odd, start(l.sound, l.odd))
		return &shift{fmt.Sprintf("%s made an extra call, %s.", who, extra.label()), extra, "is the extra call"}
	}
	return nil
}

// resumes reports whether the odd rank's next call is the one that the others made.
func (l lineup) resumes(seq int64, at grain) bool {
	return l.alike(l.at(l.odd, seq+1), l.at(l.sound, seq), at)
}

// foresee returns the sound rank's nth call after the given one: as it made it, or else as it did
// the last time that it was at this place.
func (l lineup) foresee(seq, n int64) call {
	if c := l.at(l.sound, seq+n); c.Call != nil {
		return c
	}
	i := l.group.find(l.sound, seq)
	for _, at := range slices.Backward([]grain{coarse, fine}) {
		if h := l.v.historyOf(l.sound, at); h.run[i] > 0 {
			return l.at(l.sound, l.sound.calls[h.source[i]].Seq+n)
		}
	}
	return call{}
}
