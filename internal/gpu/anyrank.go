package gpu

import (
	"context"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/roster"
)

// A receive from any rank is posted to the engine as on one host, while the proxy listens for a
// notice from the other hosts. If one comes, the engine is asked to park the receive. It declines if
// a sender of this host came first, and the notice is kept for a later receive.

// keptNotices are those that no receive has taken: at most one for each sender and tag.
type keptNotices struct {
	mu   sync.Mutex
	list []keptNotice
}

type keptNotice struct {
	notice
	sender, tag int
}

func (k *keptNotices) add(n keptNotice) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.list = append(k.list, n)
}

// take removes the oldest notice that suits a receive.
func (k *keptNotices) take(sender, tag int) (n keptNotice, ok bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	i := slices.IndexFunc(k.list, func(n keptNotice) bool { return n.tag == tag && (n.sender == sender || sender == call.AnyRank) })
	if i >= 0 {
		n = k.list[i]
		k.list = slices.Delete(k.list, i, i+1)
	}
	return n, i >= 0
}

// yields reports whether a lane of receives must wait for another with its tag. A receive from any
// rank never listens beside a named one, whose pieces it could take for a notice.
func (d *dispatcher) yields(key laneKey, l *lane) bool {
	ahead := func(other *lane) bool {
		return other != nil && (other.busy || (len(other.direct) > 0 && len(l.direct) > 0 && other.direct[0].call.Seq < l.direct[0].call.Seq))
	}
	switch {
	case key.kind != call.Recv:
		return false
	case key.peer != call.AnyRank:
		return ahead(d.lanes[laneKey{call.Recv, call.AnyRank, key.tag}])
	case len(l.direct) == 0 || l.direct[0].matched():
		return false
	}
	for k, other := range d.lanes {
		if k.kind == call.Recv && k.tag == key.tag && other != l && ahead(other) {
			return true
		}
	}
	return false
}

// chooseSender returns once the engine has matched a receive from any rank.
func (p *proxy) chooseSender(e *errand) (sender int, err error) {
	if !e.matched() {
		n, ok := p.notices.take(call.AnyRank, e.call.Tag)
		if !ok {
			n, err = p.listen(e)
		}
		if err == nil {
			p.notices.add(n)
			p.client.send(wire.Message{Kind: wire.Divert, Member: p.id, Seq: e.call.Seq, Rank: n.sender})
			w := callWait{waiter{p.roster, pending{e.claim, e.subject(), e}}, &p.client.slots.flags.Bell, true}
			err = w.wait(e.ctx)
		}
	}
	sender, matched := e.Matched()
	if matched {
		return sender, p.roster.Err()
	}
	return sender, err
}

// listen waits for a notice from another host. It fails, harmlessly, once the engine has found a sender.
func (p *proxy) listen(e *errand) (keptNotice, error) {
	ctx, cancel := context.WithCancel(e.ctx)
	bell := &p.client.slots.flags.Bell
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer bell.Ring()
	defer cancel()
	watcher.Go(func() {
		for ; ctx.Err() == nil; bell.Disarm() {
			if ticket := bell.Arm(); e.matched() || e.ctx.Err() != nil {
				cancel()
			} else if ctx.Err() == nil {
				bell.Sleep(ticket, roster.LongestNap)
			}
		}
	})
	n := keptNotice{tag: e.call.Tag}
	err := p.carry(ctx, &call.Call{Kind: call.Recv, Peer: call.AnyRank, Tag: n.tag, From: &n.sender}, n.notice[:])
	return n, err
}
