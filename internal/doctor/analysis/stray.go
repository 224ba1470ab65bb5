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
	if s.outvoted && s.expected.rank == s.rank {
		usual += ", as its peers still do"
	} else if s.outvoted {
		usual = fmt.Sprintf("its peers, such as rank %d, made %s in %s", s.expected.rank.number, s.expected.what(), s.expected.group.label())
	}
	return fmt.Sprintf("Rank %d broke the pattern: it made %s in %s where %s.", s.rank.number, made.what(), made.group.label(), usual)
}

// blame adds the evidence for a stray to a finding, and says how far it goes.
func (f *finding) blame(s *stray) {
	f.citeStray(s)
	if !s.outvoted {
		f.notes = append(f.notes, fmt.Sprintf("Only earlier steps single out rank %d. If the program is meant to do something new here, "+
			"such as its first evaluation, the fault is the other side's.", s.rank.number))
	}
}

// A party is a rank that may have caused a fault.
type party struct {
	rank     *rank
	at       int               // the call at which the fault shows
	relevant func(*group) bool // the groups in which straying would explain it
}

// whoStrayed returns the parties that strayed, or nil if that cannot be told. Peers outweigh a
// rank's own past, since the program may have reached a new phase. By that past alone a rank is
// blamed only if no other broke its pattern, and another is seen to have kept to it. Sizes are left
// out only if there is no pattern with them.
func (v *view) whoStrayed(parties []party) []*stray {
	for at := range grains {
		var strays []*stray
		for _, p := range parties {
			if s := v.findStray(p, at); s != nil {
				strays = append(strays, s)
			}
		}
		outvoted := slices.DeleteFunc(slices.Clone(strays), func(s *stray) bool { return !s.outvoted })
		kept := func(p party) bool { return p.rank != strays[0].rank && v.historyOf(p.rank, at).loops(p.at) }
		switch {
		case len(outvoted) > 0 && 2*len(outvoted) <= len(parties):
			return outvoted
		case len(strays) == 1 && slices.ContainsFunc(parties, kept):
			return strays
		case len(strays) > 0:
			return nil
		}
	}
	return nil
}

// findStray looks for the place, up to the call at which the fault shows, at which a party strayed.
func (v *view) findStray(p party, at grain) *stray {
	var found *stray
	var longest int32
	r, paths := p.rank, v.pathsAt(at)
	paths.walk(r, p.at-lookBack, p.at+1, func(i int, place, mark uint64) {
		alike, rival := paths.vote(place, mark)
		if (found != nil && found.outvoted) || (alike > 1 && (rival == nil || rival.ranks <= alike)) {
			return
		}
		h := v.historyOf(r, at)
		var s stray
		switch {
		case rival != nil && rival.ranks > max(alike, 1) && v.sameRole(position{r, i}, alike, rival, at):
			if s = (stray{r, i, rival.call(), true}); h.breaks(i) && r.calls[h.expected(i)].form == s.expected.form {
				s.expected = r.calls[h.expected(i)]
			}
		case alike <= 1 && h.breaks(i) && h.run[i-1] >= longest && v.brokeAlone(r, i, p.at, at):
			s = stray{r, i, r.calls[h.expected(i)], false}
		default:
			return
		}
		if p.relevant(r.calls[i].group) || p.relevant(s.expected.group) {
			if found = &s; !s.outvoted {
				longest = h.run[i-1]
			}
		}
	})
	return found
}

// sameRole reports whether ranks that parted ways were meant to stay together. The stages of a
// pipeline start alike too, and part for good at their first sends and receives.
func (v *view) sameRole(p position, alike int, rival *turn, at grain) bool {
	mine, theirs := v.historyOf(p.rank, at), v.historyOf(rival.rank, at)
	if theirs.loops(rival.at) && mine.breaks(p.at) {
		return true
	}
	return alike <= 1 && !p.call().transfer() && !rival.call().transfer() && (!mine.follows(p.at) || theirs.breaks(rival.at))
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
