package roster

import (
	"fmt"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
)

// A Subject is the call that a wait belongs to.
type Subject struct {
	Signature call.Signature
	Seq       uint64
	Tag       int
}

// SubjectOf returns the part of c that messages need.
func SubjectOf(c *call.Call) Subject { return Subject{c.Signature, c.Seq, c.Tag} }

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
	if peer == call.AnyRank || mine.Kind.IsOneSided() || s.Seq >= recorder.Depth {
		return nil
	}
	if first, _ := r.firstTransfer(r.Rank, mine.Kind, peer, s.Tag); first.ID.Seq != s.Seq {
		return nil
	}
	theirs, ok := r.firstTransfer(peer, call.Send+call.Recv-mine.Kind, r.Rank, s.Tag)
	switch {
	case !ok || (theirs.Signature.Memory == call.Host) == (mine.Memory == call.Host):
		return nil
	case mine.Kind == call.Send:
		return call.CompareTransfer(mine, theirs.Signature, r.Rank, peer, s.Tag, r.Global)
	default:
		return call.CompareTransfer(theirs.Signature, mine, peer, r.Rank, s.Tag, r.Global)
	}
}

// firstTransfer returns a rank's first send to or receive from peer with a tag. It is not ok if
// there is none, or if the rank has used both memories or a receive from any rank for that tag.
func (r *Roster) firstTransfer(rank int, kind call.Kind, peer, tag int) (first recorder.Entry, ok bool) {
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
	var first call.Signature
	complete, alike := true, true
	for rank := range r.seats {
		entry, ok := r.seats[rank].calls.Collective(seq)
		if ok && entry.Refused {
			return r.refusedBy(rank, Subject{Signature: entry.Signature, Seq: seq})
		}
		if rank == 0 {
			first = entry.Signature
		}
		complete, alike = complete && ok, alike && entry.Signature == first
	}
	if !complete || alike { // the odd rank is known only when all have voted
		return nil
	}
	signatures := make([]call.Signature, len(r.seats))
	for rank := range r.seats {
		entry, ok := r.seats[rank].calls.Collective(seq)
		if !ok {
			return nil
		}
		signatures[rank] = entry.Signature
	}
	return call.Compare(seq, signatures, r.Global)
}

func (r *Roster) refusedBy(rank int, s Subject) error {
	err := &fault.PeerError{Peer: r.Global[rank], Op: r.Label(s), Cause: "refused its own call", Remedy: "correct the call on that rank"}
	refusal := &r.seats[rank].refusal
	if reason := string(refusal.text[:min(refusal.length, uint64(len(refusal.text)))]); refusal.key.Load() == s.Seq {
		err.Cause, err.Remedy = err.Cause+": "+reason, ""
	}
	return err
}

// Absent returns the ranks that have not yet made collective number seq.
func (r *Roster) Absent(seq uint64) []int {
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
	err := &fault.PeerError{Peer: r.Global[rank], Op: op, Remedy: "see that rank's output for the cause"}
	presence := r.Presence(rank)
	switch err.Left = presence != Died; presence {
	case Closed:
		err.Cause, err.Remedy = "closed the communicator", "make the same calls on every rank before Close"
	case Aborted:
		err.Cause = "aborted the communicator"
	default:
		err.Cause = "died, or exited without Close"
	}
	if last, ok := r.seats[rank].calls.LastCollective(); ok {
		err.Cause += fmt.Sprintf(" (its last collective was %v #%d)", last.Signature.Kind, last.ID.Seq)
	}
	return err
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
