package analysis

import "fmt"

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
	seq        int64 // at which they differ
}

// findShift recognises a skipped or an extra collective behind a dispute. It returns nil if the
// calls also bear out another reading, such as that one call was merely changed.
func (v *view) findShift(d *dispute) *shift {
	odd, sound := d.sides[1][0].call(), d.sides[0][0].call()
	if len(d.sides) > 2 || odd.transfer() {
		return nil
	}
	l, who := lineup{v, odd.group, odd.rank, sound.rank, odd.Seq}, capital(ranks(numbers(d.sides[1])))
	skipped, changed, extra := l.fit(0, 1), l.fit(1, 1), l.fit(1, 0)
	switch {
	case skipped > 0 && max(changed, extra) <= 0:
		c, rest := l.at(l.sound, l.start(l.odd, l.sound)), "and went on to the next call"
		if extra == 0 && l.alike(odd, l.at(l.odd, l.seq-1)) {
			rest = "or else made the call before it twice"
		}
		return &shift{fmt.Sprintf("%s skipped %s, %s.", who, c.label(), rest), c, "is the call that was skipped"}
	case extra > 0 && max(changed, skipped) <= 0:
		c := l.at(l.odd, l.start(l.sound, l.odd))
		return &shift{fmt.Sprintf("%s made an extra call, %s.", who, c.label()), c, "is the extra call"}
	}
	return nil
}

// fit lines up the two ranks' calls from the given distances after the dispute. It returns how many
// pairs there are, or -1 if any differs.
func (l lineup) fit(odd, sound int64) (pairs int) {
	const compared = 16
	for k := range int64(compared) {
		a, b := l.at(l.odd, l.seq+odd+k), l.foresee(sound+k)
		if a.Call == nil || b.Call == nil {
			break
		}
		if !l.alike(a, b) {
			return -1
		}
		pairs++
	}
	return pairs
}

// start returns where one rank got ahead of the other. Calls of the same size match even when they
// are out of step, and only their sites show it.
func (l lineup) start(ahead, behind *rank) int64 {
	for s := l.seq; ; s-- {
		earlier, beside := l.at(ahead, s-1), l.at(behind, s-1)
		if beside.Call == nil || l.alike(earlier, beside) || !l.alike(earlier, l.at(behind, s)) {
			return s
		}
	}
}

// at returns a rank's call, or the zero call.
func (l lineup) at(r *rank, seq int64) call {
	if i := l.group.find(r, seq); i >= 0 {
		return r.calls[i]
	}
	return call{}
}

// alike reports whether two calls exist and look like the same line of the program.
func (l lineup) alike(a, b call) bool {
	if a.Call == nil || b.Call == nil || a.form != b.form {
		return false
	}
	siteA, siteB := l.v.sites.number(a.Site), l.v.sites.number(b.Site)
	return siteA == siteB || siteA == 0 || siteB == 0
}

// foresee returns the sound rank's nth call after the disputed one: as it made it, or else as it did
// the last time that it was at this place.
func (l lineup) foresee(n int64) call {
	if c := l.at(l.sound, l.seq+n); c.Call != nil {
		return c
	}
	if i, h := l.group.find(l.sound, l.seq), l.v.historyOf(l.sound, fine); h.follows(i) {
		return l.at(l.sound, l.sound.calls[h.source[i]].Seq+n)
	}
	return call{}
}
