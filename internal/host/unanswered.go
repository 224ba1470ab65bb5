package host

import (
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/roster"
)

// An Unanswered transfer is one of whose other half this rank has seen nothing.
type Unanswered struct {
	roster.Subject
	Heard   bool // the rank takes the peer's messages meanwhile, one of which may be the answer
	Expires bool // its context may withdraw it
}

// Traffic counts the messages to and from a peer.
type Traffic struct {
	Peer        int
	Sent, Taken uint64
}

// Observe returns, for one instant, what the search for a cycle of waits needs.
func (t *Transfers) Observe() (unanswered []Unanswered, traffic []Traffic) {
	t.lock()
	defer t.mu.Unlock()
	add := func(list []*transfer, heard bool) {
		for _, x := range list {
			b := x.batch
			expires := b.ctx != nil && t.roster.Expires(b.ctx) && !b.committed()
			unanswered = append(unanswered, Unanswered{roster.SubjectOf(x.call), heard, expires})
		}
	}
	add(t.posted, true)
	for _, l := range t.links {
		add(l.offered, true)
		if add(l.unsent, false); l.sent+l.taken > 0 {
			traffic = append(traffic, Traffic{l.peer, l.sent, l.taken})
		}
	}
	return unanswered, traffic
}

// committed reports whether it is too late to withdraw the batch. The caller holds the owner's lock.
func (b *Batch) committed() bool {
	return slices.ContainsFunc(b.transfers, func(x transfer) bool { return x.seen && !x.finished })
}

// Algorithm names the way in which a collective will run, for the debug log.
func (c *Collectives) Algorithm(k *call.Call) string {
	switch s := k.Signature; {
	case s.Kind == call.Barrier:
		return "flags"
	case c.mayGoDirect(s.BlockBytes()) && c.spotOf(&k.Src).window > 0:
		return "window"
	case !s.Kind.Reduces():
		return "copy"
	case s.Kind == call.ReduceScatter || c.inOneShot(s.Kind, s.BlockBytes()):
		return "one-shot"
	}
	return "two-shot"
}
