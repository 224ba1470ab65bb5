package analysis

import (
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// replay finds the logged calls that cannot have ended although all their ranks made them: a host
// goes on queueing calls behind one that is stuck, and those hold up their partners in turn.
// Each call is visited once.
func (v *view) replay() {
	var work []position
	queuedFrom := make([]int, len(v.ranks))
	for n := range v.ranks {
		r := &v.ranks[n]
		if queuedFrom[n] = len(r.calls); len(r.unfinished) > 0 && r.record.Origin == evidence.CallLog {
			work = append(work, position{r, r.unfinished[0]})
		}
	}
	seen := map[*column]bool{}
	for ; len(work) > 0; work = work[1:] {
		r, stuck := work[0].rank, work[0].at
		r.unfinished = append(r.unfinished, stuck)
		from := stuck + 1
		for from < queuedFrom[r.number] && (!r.blocks(from-1) || batched(r.calls[stuck], r.calls[from])) {
			from++
		}
		for i := from; i < queuedFrom[r.number]; i++ {
			r.unfinished = append(r.unfinished, i)
			work = v.appendPartners(work, position{r, i}, seen)
		}
		queuedFrom[r.number] = min(queuedFrom[r.number], from)
	}
	for n := range v.ranks {
		v.ranks[n].unfinished = distinct(v.ranks[n].unfinished)
	}
}

// appendPartners adds the calls that cannot end without the given one, but for those of columns already seen.
func (v *view) appendPartners(list []position, p position, seen map[*column]bool) []position {
	c := p.call()
	if c.transfer() {
		other, paired := v.counterpart(c)
		if k, _ := slices.BinarySearch(c.track.calls, int32(p.at)); paired && k < len(other.calls) && v.ranks[other.rank].sight == whole {
			list = append(list, position{&v.ranks[other.rank], int(other.calls[k])})
		}
	} else if col := c.group.columns[c.Seq]; col != nil && !seen[col] && !c.group.blurred {
		seen[col] = true
		for _, m := range c.group.members {
			if i := c.group.find(&v.ranks[m], c.Seq); i >= 0 && v.ranks[m].sight == whole {
				list = append(list, position{&v.ranks[m], i})
			}
		}
	}
	return list
}
