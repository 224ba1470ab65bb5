package analysis

import (
	"fmt"
	"slices"
)

// lookBack is how many calls before a hang its cause is sought. A rank that skips one of several
// like calls gets through the others before anything shows.
const lookBack = 512

// A stray is a rank that left the way that its peers, or its own earlier steps, took.
type stray struct {
	rank     *rank
	at       int  // the call with which it did
	expected call // what a peer made there, or the rank itself in an earlier step
	outvoted bool // by its peers
}

func (s *stray) String() string {
	made := s.rank.calls[s.at]
	usual := "in its earlier steps it made " + s.expected.what() + " in " + s.expected.group.label()
	if s.outvoted {
		usual = fmt.Sprintf("its peers, such as rank %d, made %s in %s", s.expected.rank.number, s.expected.what(), s.expected.group.label())
	}
	return fmt.Sprintf("Rank %d broke the pattern: it made %s in %s where %s.", s.rank.number, made.what(), made.group.label(), usual)
}

// A party is a rank that may have caused a fault.
type party struct {
	rank     *rank
	at       int               // the call at which the fault shows
	relevant func(*group) bool // the groups in which straying would explain it
}

// whoStrayed returns the parties that strayed, or nil if that cannot be told. Peers outweigh a
// rank's own past, since the program may have reached a new phase. By that past alone a rank is
// blamed only if no other broke its pattern, and another is seen to have kept to it.
func (v *view) whoStrayed(parties []party) []*stray {
	for at := range grains {
		var strays []*stray
		for _, p := range parties {
			if s := v.findStray(p.rank, p.at, at, p.relevant); s != nil {
				strays = append(strays, s)
			}
		}
		outvoted := slices.DeleteFunc(slices.Clone(strays), func(s *stray) bool { return !s.outvoted })
		switch {
		case len(outvoted) > 0 && 2*len(outvoted) <= len(parties):
			return outvoted
		case len(strays) == 1 && slices.ContainsFunc(parties, func(p party) bool {
			return p.rank != strays[0].rank && v.historyOf(p.rank, at).follows(p.at)
		}):
			return strays
		}
	}
	return nil
}

// findStray looks for the place, up to the given call, at which a rank strayed.
func (v *view) findStray(r *rank, upTo int, at grain, relevant func(*group) bool) *stray {
	var found *stray
	var longest int32
	p := v.pathsAt(at)
	p.walk(r, upTo-lookBack, upTo+1, func(i int, place, mark uint64) {
		alike, rival := p.vote(place, mark)
		if (found != nil && found.outvoted) || (alike > 1 && (rival == nil || rival.ranks <= alike)) {
			return
		}
		h := v.historyOf(r, at)
		var s stray
		switch {
		case rival != nil && rival.ranks > max(alike, 1) && v.sameRole(h, i, alike, rival, at):
			s = stray{r, i, rival.rank.calls[rival.at], true}
		case alike <= 1 && h.breaks(i) && h.run[i-1] >= longest && v.brokeAlone(r, i, upTo, at):
			s = stray{r, i, r.calls[h.expected(i)], false}
		default:
			return
		}
		if relevant(r.calls[i].group) || relevant(s.expected.group) {
			if found = &s; !s.outvoted {
				longest = h.run[i-1]
			}
		}
	})
	return found
}

// sameRole reports whether ranks that parted ways were meant to stay together. They were not if
// each did as it always does, as the stages of a pipeline do.
func (v *view) sameRole(h *history, i, alike int, rival *turn, at grain) bool {
	theirs := v.historyOf(rival.rank, at)
	if h.follows(i) {
		return alike <= 1 && theirs.breaks(rival.at)
	}
	return alike <= 1 || (h.breaks(i) && theirs.follows(rival.at))
}

// brokeAlone reports whether a break in a rank's pattern was a one-off that nobody joined in.
func (v *view) brokeAlone(r *rank, i, upTo int, at grain) bool {
	if again := int(v.historyOf(r, at).again[i]); again != 0 && again <= upTo {
		return false
	}
	c := r.calls[i]
	if c.transfer() {
		return true
	}
	const asked = 4
	for _, m := range c.group.members[:min(asked, len(c.group.members))] {
		other := &v.ranks[m]
		if j := c.group.find(other, c.Seq); other != r && j >= 0 && other.calls[j].form == c.form {
			if h := v.historyOf(other, at); !h.follows(j) {
				return false
			}
		}
	}
	return true
}
