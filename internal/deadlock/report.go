// Package deadlock finds cycles of waits among running ranks.
//
// A rank that has waited a while publishes a Report of its unfinished calls, and follows the reports
// of those it waits for. A cycle counts only if all its reports were true at one instant, and if no
// rank in it has another thread, or a deadline, that could break it. Whatever is not known to be stuck
// is taken to be free, so a missing or stale report can hide a cycle but never make one.
package deadlock

import (
	"slices"

	"github.com/tutti/tutti/internal/call"
)

// A Report is what a rank says of itself. All ranks in it are global.
type Report struct {
	State
	Round   uint64 // rises with each report
	Version uint64 // rises with each change of the State
	Warns   bool   // the rank wants a warning in place of an error
	// Examined is set once the rank has looked for other threads, since its State last changed. Doubt
	// then says why one of them might yet make a call, or is empty.
	Examined bool
	Doubt    string
}

// A State is a rank's communicators that work, and its unfinished calls on them.
type State struct {
	Rank   int
	Made   uint64 // rises with each call
	Groups []Group
	Calls  []Call // oldest first
}

// A Group is a rank's end of a communicator.
type Group struct {
	Name        string
	Collectives uint64 // how many the rank has made
	Members     []int  `json:",omitempty"` // if the rank has a call in it
	Links       []Link `json:",omitempty"`
}

// A Link counts the messages between two ranks on a lane, to show that none is under way.
type Link struct {
	Lane, Peer  int
	Sent, Taken uint64
}

// A Call is one that has not finished.
type Call struct {
	Group     int // an index of State.Groups
	Seq       uint64
	Signature call.Signature
	Tag       int `json:",omitempty"`

	// Waiter is equal in the calls that one thread waits for together, and zero if none does.
	Waiter    uint32 `json:",omitempty"`
	UntilMade bool   `json:",omitempty"` // that thread goes on once the peers have made theirs
	Expires   bool   `json:",omitempty"` // its own context may end it, and no harm done

	// Unanswered marks a transfer of whose other half this rank has seen nothing. If Lane is not zero,
	// that half could have finished, and its message be on that lane.
	Unanswered bool `json:",omitempty"`
	Lane       int  `json:",omitempty"`

	// Stream is zero unless the call is queued on one, and has not begun to run.
	Stream  uint64 `json:",omitempty"`
	Reached bool   `json:",omitempty"` // the stream waits for it now
}

// behind reports whether the call's stream has yet to come to it.
func (c *Call) behind() bool { return c.Stream != 0 && !c.Reached }

func (s *State) group(name string) *Group {
	if i := slices.IndexFunc(s.Groups, func(g Group) bool { return g.Name == name }); i >= 0 {
		return &s.Groups[i]
	}
	return nil
}

func (g *Group) link(lane, peer int) Link {
	if i := slices.IndexFunc(g.Links, func(l Link) bool { return l.Lane == lane && l.Peer == peer }); i >= 0 {
		return g.Links[i]
	}
	return Link{}
}

// collective returns the rank's part in a collective, if that is unfinished.
func (s *State) collective(group string, seq uint64) *Call {
	for i := range s.Calls {
		if c := &s.Calls[i]; c.Seq == seq && !c.Signature.Kind.IsTransfer() && s.Groups[c.Group].Name == group {
			return c
		}
	}
	return nil
}

// transfers returns the rank's unfinished sends or receives that could pair with those of a peer.
func (s *State) transfers(group string, kind call.Kind, peer, tag int) (found []*Call) {
	for i := range s.Calls {
		c := &s.Calls[i]
		g, other := &s.Groups[c.Group], c.Signature.Root
		if c.Signature.Kind == kind && c.Tag == tag && g.Name == group && (other == call.AnyRank || g.Members[other] == peer) {
			found = append(found, c)
		}
	}
	return found
}

// valid reports whether a state from another process can be used without further checks.
func (s *State) valid() bool {
	return !slices.ContainsFunc(s.Calls, func(c Call) bool {
		if c.Group < 0 || c.Group >= len(s.Groups) {
			return true
		}
		members, peer := s.Groups[c.Group].Members, int(c.Signature.Root)
		inRange := (peer >= 0 && peer < len(members)) || (peer == call.AnyRank && c.Signature.Kind == call.Recv)
		return !slices.Contains(members, s.Rank) || (c.Signature.Kind.IsTransfer() && !inRange)
	})
}

// waits returns how many threads wait for the rank's calls.
func (s *State) waits() int { return len(s.waiters()) }

func (s *State) waiters() (waiters []uint32) {
	for _, c := range s.Calls {
		if c.Waiter != 0 && !slices.Contains(waiters, c.Waiter) {
			waiters = append(waiters, c.Waiter)
		}
	}
	return waiters
}
