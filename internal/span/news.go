package span

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gossip"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/gate"
)

// crashGrace lets a call finish that a rank of another host had done its part in before it crashed.
// On one host the others can always finish at once.
const crashGrace = 200 * time.Millisecond

// news keeps a roster in step with the other hosts.
type news struct {
	roster  *roster.Roster
	node    *gossip.Node
	timeout time.Duration
	life    context.Context
	end     context.CancelFunc
	workers sync.WaitGroup
	notices sync.Map // the cards of this rank's new communicators, by their names
	inquiry
}

func newNews(g *gate.Gate, r *roster.Roster, cfg Config) *news {
	n := &news{roster: r, timeout: cfg.HeartbeatTimeout, inquiry: inquiry{cases: make(chan suspicion, maxSuspicions)}}
	n.life, n.end = context.WithCancel(context.Background())
	n.node = gossip.New(g, gossip.Config{
		Rank: r.Rank, HostOf: cfg.HostOf, Timeout: cfg.HeartbeatTimeout, Log: r.Log,
		OnDeparture: n.departed, OnUnreachable: n.unreachable, Answer: n.answer,
		OnFailure: func(report []byte) { _ = r.RaiseHere(fault.Decode(report)) },
	})
	return n
}

func (n *news) start() {
	n.node.Start()
	n.workers.Go(n.inquire)
}

func (n *news) Announce(report []byte) { n.node.Announce(report) }
func (n *news) Watch(rank int)         { n.node.Watch(rank) }

func (n *news) departed(rank int, how gossip.Departure, lastWords []byte) {
	r := n.roster
	if r.IsLocal(rank) {
		return
	}
	if last, ok := decodeTestimony(lastWords, r.Size()); ok {
		r.NoteFarewell(rank, last)
	}
	if how == gossip.Closed {
		r.Depart(rank, roster.Closed)
		return
	}
	n.workers.Go(func() {
		select {
		case <-n.life.Done():
		case <-time.After(crashGrace):
			r.Depart(rank, map[gossip.Departure]roster.Presence{gossip.Aborted: roster.Aborted, gossip.Died: roster.Died}[how])
		}
	})
}

// unreachable fails this host only: each side of a split names the other.
func (n *news) unreachable(ranks []int, cause error) {
	r := n.roster
	global := make([]int, len(ranks))
	for i, rank := range ranks {
		global[i] = r.Global[rank]
	}
	err := &fault.PeerError{
		Peer: global[0], Cause: fmt.Sprintf("has been silent for %v", n.timeout),
		Remedy: "check those hosts and the network, or allow longer pauses with TUTTI_HEARTBEAT_TIMEOUT",
	}
	if cause != nil {
		err = fault.Unreachable(global[0], "", cause)
	}
	if err.Unreachable = global; len(global) > 1 {
		err.Cause += "; " + fault.Ranks(global) + " are unreachable"
	}
	if !r.Left() {
		_ = r.RaiseHere(err)
	}
}

// close first announces the host's failure. Whoever raised it may not have done so yet, and the goodbye must not
// be taken for the cause. That ranks are unreachable stays on this side.
func (n *news) close() {
	if report := n.roster.Report(); report != nil {
		if peer, ok := errors.AsType[*fault.PeerError](fault.Decode(report)); !ok || peer.Unreachable == nil {
			n.Announce(report)
		}
	}
	how := gossip.Closed
	if n.roster.Presence(n.roster.Rank) == roster.Aborted {
		how = gossip.Aborted
	}
	n.node.Close(how, encodeTestimony(n.roster.Testify(0)))
	n.end()
	n.workers.Wait()
}
