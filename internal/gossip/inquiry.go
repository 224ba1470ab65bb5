package gossip

import (
	"context"
	"errors"
	"time"
)

// A refused dial shows that a rank is gone but not how, and a process may exit just after its
// goodbye. So both start an inquiry, which whoever knows better answers with its journal.
//
// The rank that starts it and the one before the absentee on the ring are its judges. They conclude
// when all have answered a poll, so a busy machine delays the conclusion and does not change it.
// Should a rank be paused, or the judges leave, each rank concludes alone at the limit.
const (
	inquiryDelay  = 50 * time.Millisecond  // when all ranks close, that spares most inquiries
	suspicionTime = 50 * time.Millisecond  // before the poll, for a goodbye that is on its way
	absenceTime   = 300 * time.Millisecond // likewise, and for a rank to deny its absence
	witnessLimit  = 600 * time.Millisecond // for a judge that would have had the goodbye itself
	inquiryLimit  = 5 * time.Second
)

// ReportDeath says that a rank's process has ended, though its sockets may live on in a forked
// child. Every rank then hears that it died, unless one has its goodbye.
func (n *Node) ReportDeath(rank int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.learn(frame{kind: kindSuspected, rank: rank, by: n.cfg.Rank})
}

func (n *Node) refused(p *peer, err error) {
	n.cfg.Log.Debug("a peer's gate is gone", "error", err)
	f := frame{kind: kindMissing, rank: p.rank, by: n.cfg.Rank, payload: []byte(err.Error())}
	switch {
	case len(p.links) == 0 && p.owesGoodbye && !n.closing:
		f.kind = kindSuspected
		n.learn(f)
	case n.raise(p.rank, refusing):
		n.after(inquiryDelay, func() {
			if n.fates[p.rank].standing == refusing {
				n.learn(f)
			}
		})
	}
}

func (n *Node) considerInquiry(f frame) (urgent bool) {
	if f.rank == n.cfg.Rank { // here after all, so the refusal means that the address is wrong or barred
		return len(f.payload) > 0 && n.considerUnreachable(f.by, []int{f.rank}, errors.New(string(f.payload)))
	}
	level, patience, conclusion := missing, absenceTime, kindPresumed
	if f.kind == kindSuspected {
		level, patience, conclusion = suspected, suspicionTime, kindDied
	}
	judge := f.by == n.cfg.Rank || n.precedes(f.rank)
	if !n.raise(f.rank, level) {
		return n.fates[f.rank].standing == departed // the journal has the answer
	}
	n.record(f)
	open := func() bool {
		denied := len(f.payload) > 0 && n.unreachable[f.rank]
		return n.fates[f.rank].standing == level && !denied && !n.closing
	}
	var conclude func()
	conclude = func() {
		switch {
		case !open():
		case n.peer(f.rank).unheard():
			n.after(suspicionTime, conclude)
		default:
			n.learn(frame{kind: conclusion, rank: f.rank})
		}
	}
	if !judge {
		patience = inquiryLimit
	}
	n.after(patience, func() {
		if judge && open() {
			limit := inquiryLimit
			if level == suspected && n.peer(f.rank).owesGoodbye {
				limit = witnessLimit
			}
			ctx, cancel := context.WithTimeout(n.life, limit)
			defer cancel()
			n.poll(ctx)
		}
		conclude()
	})
	return true
}

func (n *Node) considerPresumption(f frame) (urgent bool) {
	if !n.raise(f.rank, presumed) {
		return n.fates[f.rank].standing == departed
	}
	n.record(f)
	n.report(f.rank, Closed, nil)
	return true
}
