package roster

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
)

// A Subject is the call that a wait belongs to.
type Subject struct {
	Signature call.Signature
	Seq       uint64
	Tag       int
	Mark      call.Mark
}

// SubjectOf returns the part of c that messages need.
func SubjectOf(c *call.Call) Subject { return Subject{c.Signature, c.Seq, c.Tag, c.Mark} }

func (s Subject) String() string { return fmt.Sprintf("%v #%d", s.Signature.Kind, s.Seq) }

// Label names a call in messages.
func (r *Roster) Label(s Subject) string { return call.Label(s.Signature, s.Seq, s.Tag, r.Global) }

// Disagreement looks in the ranks' logs for a reason why an unmatched call cannot happen. It finds
// what no engine can see: a rank that refused the call, or gave it to the other engine.
func (r *Roster) Disagreement(s Subject) error {
	if s.Signature.Kind.IsTransfer() {
		return r.transferDisagreement(s)
	}
	return r.collectiveDisagreement(s.Seq)
}

// transferDisagreement judges only the first transfer of a pair and tag, since the logs do not say
// which later ones belong together.
func (r *Roster) transferDisagreement(s Subject) error {
	mine, peer := s.Signature, int(s.Signature.Root)
	if peer == call.AnyRank || mine.Kind.IsOneSided() || s.Seq == 0 || s.Seq >= recorder.Depth {
		return nil
	}
	if first, _ := r.FirstTransfer(r.Rank, mine.Kind, peer, s.Tag); first.ID.Seq != s.Seq {
		return nil
	}
	if !r.IsLocal(peer) {
		r.Far.Suspect(s)
	} else if theirs, ok := r.FirstTransfer(peer, mine.Kind.Opposite(), r.Rank, s.Tag); ok {
		return r.CompareMemory(s, theirs.Signature)
	}
	return nil
}

// CompareMemory returns an error if the other end of a transfer went to the other engine.
func (r *Roster) CompareMemory(s Subject, theirs call.Signature) error {
	switch mine, peer := s.Signature, int(s.Signature.Root); {
	case (theirs.Memory == call.Host) == (mine.Memory == call.Host):
		return nil
	case mine.Kind == call.Send:
		return call.CompareTransfer(mine, theirs, r.Rank, peer, s.Tag, r.Global)
	default:
		return call.CompareTransfer(theirs, mine, peer, r.Rank, s.Tag, r.Global)
	}
}

// FirstTransfer returns a local rank's first send to or receive from peer with a tag. It is not ok if
// there is none, or if the rank has used both memories or a receive from any rank for that tag.
func (r *Roster) FirstTransfer(rank int, kind call.Kind, peer, tag int) (first recorder.Entry, ok bool) {
	for e := range r.seats[rank].calls.FirstTransfers {
		switch s := e.Signature; {
		case s.Kind != kind || int(e.Tag) != tag || (int(s.Root) != peer && s.Root != call.AnyRank):
		case s.Root == call.AnyRank || (ok && s.Memory != first.Signature.Memory):
			return recorder.Entry{}, false
		case !ok:
			first, ok = e, true
		}
	}
	return first, ok
}

func (r *Roster) collectiveDisagreement(seq uint64) error {
	if err := r.refusal(seq); err != nil {
		return err
	}
	if r.Spans() {
		r.Far.Suspect(Subject{Seq: seq})
		return nil
	}
	first, _ := r.seats[0].calls.Collective(seq)
	alike := true
	for _, s := range r.seats {
		entry, ok := s.calls.Collective(seq)
		if !ok { // the odd rank is known only when all have voted
			return nil
		}
		alike = alike && entry.Signature == first.Signature
	}
	if alike {
		return nil
	}
	signatures := make([]call.Signature, len(r.seats))
	for rank, s := range r.seats {
		entry, ok := s.calls.Collective(seq)
		if !ok {
			return nil
		}
		signatures[rank] = entry.Signature
	}
	return call.Compare(seq, signatures, r.Global)
}

// refusal returns the error for a collective that a rank is known to have refused.
func (r *Roster) refusal(seq uint64) error {
	for _, rank := range r.Local {
		if t, ok := r.testimony(rank, seq); ok && t.Refused {
			return r.RefusedBy(rank, t)
		}
	}
	if r.Spans() && r.Departures() > 0 {
		for rank, last := range r.farewells.Range {
			if t := last.(Testimony); t.Refused && t.ID.Seq == seq {
				return r.RefusedBy(rank.(int), t)
			}
		}
	}
	return nil
}

func (r *Roster) testimony(rank int, seq uint64) (t Testimony, ok bool) {
	s := r.seats[rank]
	if t.Entry, ok = s.calls.Collective(seq); ok && t.Refused {
		if reason := string(s.refusal.text[:min(s.refusal.length, uint64(len(s.refusal.text)))]); s.refusal.key.Load() == seq {
			t.Reason = reason
		}
	}
	return t, ok
}

// RefusedBy returns the error for a collective that a rank has refused.
func (r *Roster) RefusedBy(rank int, t Testimony) error {
	op := r.Label(Subject{Signature: t.Signature, Seq: t.ID.Seq})
	err := &fault.PeerError{Peer: r.Global[rank], Op: op, Cause: "refused its own call", Remedy: "correct the call on that rank", Refused: true}
	if t.Reason != "" {
		err.Cause, err.Remedy = err.Cause+": "+t.Reason, ""
	}
	return err
}

// Absent returns the ranks that have not yet made collective number seq.
func (r *Roster) Absent(seq uint64) []int {
	if r.Spans() {
		return r.Far.Absent(seq)
	}
	var absent []int
	for rank := range r.seats {
		if _, ok := r.seats[rank].calls.Collective(seq); !ok {
			absent = append(absent, rank)
		}
	}
	return absent
}

// Fatal returns a rank whose departure fails the communicator though no call needs it, or -1.
func (r *Roster) Fatal() int {
	if r.Lenient {
		return -1
	}
	return r.crashed()
}

// crashed returns a rank that died or, failing that, one that aborted; or -1.
// The dead come first: an abort is often only the answer to a death.
func (r *Roster) crashed() int {
	if r.Departures() == 0 {
		return -1
	}
	if rank := r.find(Died); rank >= 0 {
		return rank
	}
	return r.find(Aborted)
}

func (r *Roster) find(p Presence) int {
	for rank := range r.seats {
		if rank != r.Rank && r.Presence(rank) == p {
			return rank
		}
	}
	return -1
}

// Missed returns a rank whose departure dooms a call that has not finished, or -1. A crash dooms
// every call, unless the roster is lenient. A close dooms collectives, transfers with that rank, and
// a receive from any rank once no other rank is left.
//
// The rank may have done its part just before it left, so callers look at the call once more.
func (r *Roster) Missed(s call.Signature) int {
	if r.Departures() == 0 {
		return -1
	}
	crashed, peer := r.crashed(), int(s.Root)
	if r.Spans() && !s.Kind.IsTransfer() && (crashed < 0 || r.Lenient) {
		// A rank of another host may have finished the call. Whoever waits for its messages knows.
		if i := slices.IndexFunc(r.Local, func(rank int) bool { return rank != r.Rank && r.Presence(rank) != Present }); i >= 0 {
			return r.Local[i]
		}
		return -1
	}
	needsAll := !s.Kind.IsTransfer() || (peer == call.AnyRank && r.Departures() >= r.Size()-1)
	switch {
	case crashed >= 0 && (needsAll || !r.Lenient):
		return crashed
	case needsAll:
		return r.find(Closed)
	case peer != call.AnyRank && r.Presence(peer) != Present:
		return peer
	}
	return -1
}

// Departure returns the error for a call, named by op, that needs a rank that has left.
func (r *Roster) Departure(rank int, op string) error {
	err := fault.Aborted(r.Global[rank], op)
	switch r.Presence(rank) {
	case Closed:
		err.Cause, err.Remedy = "closed the communicator", "make the same calls on every rank before Close"
	case Aborted:
	default:
		err.Cause, err.Left = "died, or exited without Close", false
	}
	if last, ok := r.lastCollective(rank); ok {
		err.Cause += fmt.Sprintf(" (its last collective was %v #%d)", last.Signature.Kind, last.ID.Seq)
	}
	return err
}

func (r *Roster) lastCollective(rank int) (recorder.Entry, bool) {
	if r.IsLocal(rank) {
		return r.seats[rank].calls.LastCollective()
	}
	last, _ := r.farewells.Load(rank)
	t, ok := last.(Testimony)
	return t.Entry, ok
}

// Partners returns the ranks that a transfer waits for.
func (r *Roster) Partners(s call.Signature) []int {
	if s.Root != call.AnyRank {
		return []int{int(s.Root)}
	}
	var ranks []int
	for rank := range r.seats {
		if rank != r.Rank && r.Presence(rank) == Present {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
