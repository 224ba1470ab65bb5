package core

import (
	"context"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/deadlock"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/host"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
)

// The methods here make a tracker a deadlock.Rank.

// The lanes on which a rank's transfers travel, if they are sent before they are received.
const (
	hostLane  = 1
	relayLane = 2 // GPU memory, between hosts
)

func (t *tracker) Observe() deadlock.State {
	records, made := t.flight.Records()
	records = slices.DeleteFunc(records, func(r recorder.Record) bool { return r.State() != recorder.Pending })
	state := deadlock.State{Rank: t.rank, Made: made}
	t.eachWorking(func(c *Comm) { c.observe(&state, records) })
	return state
}

// observe adds the communicator, and those of the pending calls that are its own.
func (c *Comm) observe(state *deadlock.State, pending []recorder.Record) {
	c.order.mu.Lock()
	group := deadlock.Group{Name: c.group.Name, Collectives: c.order.collectives}
	c.order.mu.Unlock()
	onLane := func(lane int, transfers *host.Transfers) []host.Unanswered {
		unanswered, traffic := transfers.Observe()
		for _, t := range traffic {
			group.Links = append(group.Links, deadlock.Link{Lane: lane, Peer: c.global[t.Peer], Sent: t.Sent, Taken: t.Taken})
		}
		return unanswered
	}
	onHost, positions := onLane(hostLane, c.transfers), c.gpu.Positions()
	var relayed []host.Unanswered
	if c.span != nil && positions != nil {
		relayed = onLane(relayLane, c.span.Relayed())
	}
	for i := range pending {
		r := &pending[i]
		if r.Group != c.index {
			continue
		}
		at, s := positions[r.Mark()], r.Signature
		k := deadlock.Call{Group: len(state.Groups), Seq: r.Seq, Signature: s, Tag: int(r.Tag), Waiter: r.Waiter, Stream: at.Stream, Reached: at.Reached}
		if k.UntilMade = r.Manner()&recorder.OnStream != 0 && !r.Synced(); k.UntilMade && at.Matched {
			k.Waiter = 0
		}
		switch {
		case !s.Kind.IsTransfer():
		case s.Memory == call.Host && s.Kind.IsOneSided():
			k.Unanswered, k.Expires = c.lending.observeWait(r.Mark())
		case s.Memory == call.Host:
			if i := slices.IndexFunc(onHost, func(u host.Unanswered) bool { return u.Mark == r.Mark() }); i >= 0 {
				if k.Unanswered, k.Expires = true, onHost[i].Expires; onHost[i].Heard {
					k.Lane = hostLane
				}
			}
		case at.Abroad:
			k.Lane, k.Unanswered = relayLane, slices.ContainsFunc(relayed, func(u host.Unanswered) bool {
				return u.Signature.Kind == s.Kind && u.Signature.Root == s.Root && u.Tag == k.Tag
			})
		default:
			k.Unanswered = !at.Matched
		}
		group.Members, state.Calls = c.global, append(state.Calls, k)
	}
	state.Groups = append(state.Groups, group)
}

func (t *tracker) Publish(report []byte) (suspected bool) {
	t.eachWorking(func(c *Comm) { suspected = c.roster.Publish(report) || suspected })
	return suspected
}

func (t *tracker) Fetch(ctx context.Context, ranks []int) map[int][]byte {
	return t.consult(ctx, ranks, false)
}

func (t *tracker) Suspect(ctx context.Context, ranks []int) { t.consult(ctx, ranks, true) }

// consult reads each rank's bulletin: from shared memory if it can, and else through the first
// communicator that has the rank.
func (t *tracker) consult(ctx context.Context, ranks []int, suspect bool) map[int][]byte {
	wanted, bulletins := map[int]bool{}, map[int][]byte{}
	for _, rank := range ranks {
		wanted[rank] = true
	}
	var spanning []*Comm
	t.eachWorking(func(c *Comm) {
		for _, rank := range c.roster.Local {
			if global := c.global[rank]; wanted[global] {
				if suspect {
					c.roster.Suspect(rank)
				}
				// A rank whose end of this communicator has gone may still show one on another.
				if bulletins[global] = c.roster.Bulletin(rank); c.roster.Presence(rank) == roster.Present {
					delete(wanted, global)
				}
			}
		}
		if c.span != nil {
			spanning = append(spanning, c)
		}
	})
	for _, c := range spanning {
		var far []int
		c.whileMapped(func() {
			for rank, global := range c.global {
				if wanted[global] && c.roster.Presence(rank) == roster.Present {
					delete(wanted, global)
					far = append(far, rank)
				}
			}
		})
		for i, bulletin := range c.span.Bulletins(ctx, far, suspect) {
			bulletins[c.global[far[i]]] = bulletin
		}
	}
	return bulletins
}

func (t *tracker) Doubt(waits int, since time.Time) (doubt string, ok bool) {
	if t.joiner != (deadlock.Joiner{}) {
		var joiners []deadlock.Joiner
		for _, other := range allTrackers() {
			joiners = append(joiners, other.joiner)
		}
		records, _ := t.flight.Records()
		return t.joiner.Doubt(joiners, recorder.Concurrent(records), waits, since)
	}
	own, count := t.callers()
	if count != nil {
		return deadlock.ThreadDoubt(count(), waits), true
	}
	var known []int
	for _, other := range allTrackers() {
		theirs, _ := other.callers()
		known = append(known, theirs...)
	}
	return deadlock.ThreadDoubt(deadlock.CountThreads(own, known), waits), true
}

// Condemn is how the error goes round a cycle, too. Each rank of it waits on one communicator and is
// awaited on another, and fails the second as soon as it learns that the first has failed.
func (t *tracker) Condemn(cycle *fault.DeadlockError) {
	t.eachWorking(func(c *Comm) {
		if slices.ContainsFunc(cycle.Cycle, func(w fault.Wait) bool { return w.Comm == c.group.Name }) {
			_ = c.roster.Raise(cycle)
		}
	})
}
