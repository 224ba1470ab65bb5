package engine

import "maps"

// A call that involves other hosts is parked: the engine pins its buffers and runs jobs on them, but
// its own rank decides when it has finished.
type parkKey struct {
	rank     int
	seq      uint64
	transfer bool
}

// park tells the rank, which asks for no job and lets no other rank ask until then.
func (e *engine) park(p *post, sender int) {
	p.member.comm.parked[parkKey{p.Rank, p.Seq, p.Signature.Kind.IsTransfer()}] = p
	e.parked++
	p.setMatched(sender)
}

// divert gives a receive from any rank to a sender on another host, if it still has none.
func (e *engine) divert(m *member, seq uint64, sender int) {
	if m == nil {
		return
	}
	m.comm.matcher.Drop(func(p *post) bool {
		found := p.member == m && p.Signature.Kind.IsTransfer() && p.Seq == seq
		if found {
			e.park(p, sender)
		}
		return found
	})
}

// unpark retires the parked posts of a communicator that have finished or been given up.
func (e *engine) unpark(group *comm) {
	maps.DeleteFunc(group.parked, func(_ parkKey, p *post) bool {
		if p.running || (!p.abandoned && p.ticket.Live()) {
			return false
		}
		e.parked--
		e.retire(p)
		return true
	})
}

// abandonParked is for a member that leaves. What a job still uses goes when that has landed.
func (e *engine) abandonParked(m *member) {
	for _, p := range m.comm.parked {
		p.abandoned = p.abandoned || p.member == m
	}
	e.unpark(m.comm)
	for key := range m.pads {
		m.unpin(key)
	}
}
