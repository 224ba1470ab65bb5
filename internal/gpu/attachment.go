package gpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
)

const (
	// maxQueued calls may be ahead of the GPU; then the caller waits. Peers can thus still find an
	// unfinished call in the recorder.
	maxQueued = recorder.Depth / 2
	// A stream cannot announce that it has reached a call, so the monitor looks this often.
	monitorTick = 20 * time.Millisecond
)

// An attachment is a member's place at an engine. Its monitor goroutine does the waiting that the
// callers of queued calls have left behind: it finds out when such a call cannot finish, and frees
// the streams when the communicator fails. It never calls the driver, which may be blocked by those
// very streams.
type attachment struct {
	member *Member
	roster *roster.Roster
	client *client
	proxy  *proxy // nil on one host
	id     uint32
	done   chan struct{} // closed when the monitor has freed every stream

	mu       sync.Mutex
	queued   []pending // on streams, oldest first
	others   []pending // in graphs, or waited for by their callers
	asleep   bool      // the monitor has nothing to watch
	stopping bool
}

// A pending is a call that the engine knows of.
type pending struct {
	claim
	subject roster.Subject
	errand  *errand // nil unless it involves other hosts
}

func newAttachment(m *Member, c *client) *attachment {
	r := m.roster
	a := &attachment{member: m, roster: r, client: c, done: make(chan struct{})}
	c.mu.Lock()
	c.lastID++
	a.id = c.lastID
	c.attachments[a.id] = a
	if c.err != nil {
		_ = r.Raise(c.err)
	}
	c.mu.Unlock()
	join := wire.Message{Kind: wire.Join, Member: a.id, Comm: r.ID(0), Rank: r.Rank, Global: r.Global, Layout: m.cfg.Layout}
	if m.cfg.Span != nil {
		join.Local, a.proxy = r.Local, newProxy(a)
	}
	c.send(join)
	go a.monitor()
	return a
}

// add arms a slot for a call and puts it under watch.
func (a *attachment) add(kind claimKind, stream *Stream, subject roster.Subject, e *errand) (claim, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopping {
		return claim{}, a.roster.Err()
	}
	c, ok := a.client.slots.take(kind)
	if !ok {
		return c, &fault.DeviceError{
			Problem: fmt.Sprintf("this process has %d calls in flight or in graphs on one GPU, which is the limit", wire.NumSlots),
			Remedy:  "destroy graphs that are no longer used, or make smaller groups",
		}
	}
	if c.stream = stream; kind == onStream {
		a.queued = append(a.queued, pending{c, subject, e})
	} else {
		a.others = append(a.others, pending{c, subject, e})
	}
	if a.asleep {
		a.asleep = false
		a.roster.Alarm().Ring()
	}
	return c, nil
}

// remove takes back the slot of a call that its caller has waited for.
func (a *attachment) remove(c claim) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if i := slices.IndexFunc(a.others, func(p pending) bool { return p.claim == c }); i >= 0 {
		a.others = slices.Delete(a.others, i, i+1)
	}
	a.client.slots.give(c)
}

// reap takes back the slots of finished calls. The caller holds a.mu.
func (a *attachment) reap() {
	a.queued = slices.DeleteFunc(a.queued, func(p pending) bool {
		finished := p.Phase() == wire.Complete
		if finished {
			a.roster.End(p.subject.Mark, recorder.Done)
			a.client.slots.give(p.claim)
		}
		return finished
	})
}

// await waits until at most limit calls are queued. w is room for the wait's goal.
func (a *attachment) await(ctx context.Context, limit int, w *callWait) error {
	for {
		a.mu.Lock()
		// Looking through the queue only once in a while keeps the cost of a call constant.
		if len(a.queued) > limit || len(a.queued)%64 == 63 {
			a.reap()
		}
		if len(a.queued) <= limit {
			a.mu.Unlock()
			return nil
		}
		*w = callWait{waiter: waiter{a.roster, a.queued[0]}, bell: &a.client.slots.flags.Bell}
		a.mu.Unlock()
		if err := w.wait(ctx); err != nil {
			return err
		}
	}
}

// stalled returns the oldest call whose stream waits for it now, or nil. The caller holds a.mu.
func (a *attachment) stalled() *pending {
	for _, list := range [...][]pending{a.queued, a.others} {
		for i := range list {
			if p := &list[i]; p.kind != onHost && (p.Phase() == wire.Running || p.waiting()) {
				return p
			}
		}
	}
	return nil
}

func (p *pending) waiting() bool { return p.Ready.Load() != 0 && p.Phase() == wire.Armed }

func (a *attachment) monitor() {
	defer close(a.done)
	var w watch
	for alarm := a.roster.Alarm(); ; {
		ticket := alarm.Arm()
		if a.roster.Err() != nil {
			alarm.Disarm()
			break
		}
		nap, err := a.inspect(&w)
		if err != nil {
			_ = a.roster.Raise(err)
		} else {
			alarm.Sleep(ticket, nap)
		}
		alarm.Disarm()
	}
	a.stop()
}

// A watch times one run of one call.
type watch struct {
	waiter
	runs  uint32
	stall roster.Stall
}

func (a *attachment) inspect(w *watch) (nap time.Duration, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.reap()
	a.others = slices.DeleteFunc(a.others, func(p pending) bool {
		gone := p.kind == inGraph && p.Tombstone.Marked() && p.Move(wire.Armed, wire.Withdrawn)
		if gone {
			a.client.slots.give(p.claim)
		}
		return gone
	})
	if a.asleep = len(a.queued)+len(a.others) == 0; a.asleep {
		return time.Hour, nil
	}
	for _, list := range [...][]pending{a.queued, a.others} {
		if err := a.obstacle(list); err != nil {
			return 0, err
		}
	}
	if p := a.stalled(); p != nil && p.abroad() && p.errand.started.Load() {
		*w = watch{}
	} else if p != nil {
		if runs := p.Runs.Load(); w.Ticket != p.Ticket || w.runs != runs {
			*w = watch{waiter: waiter{a.roster, *p}, runs: runs}
		}
		_, err = a.roster.Review(context.Background(), &w.stall, w)
	}
	return monitorTick, err
}

// obstacle looks for a call that can never run.
func (a *attachment) obstacle(list []pending) error {
	compared := false // later calls get their turn once the first unmatched one has been matched
	for i := range list {
		p := &list[i]
		if p.abroad() { // the network would not notice a peer whose buffer is on the host
			if p.subject.Signature.Kind.IsTransfer() && p.waiting() && !compared {
				compared = true
				if err := a.roster.Disagreement(p.subject); err != nil {
					return err
				}
			}
			continue
		}
		gone := a.roster.Missed(p.subject.Signature)
		if _, matched := p.Matched(); !matched && !compared {
			compared = true
			if err := a.roster.Disagreement(p.subject); err != nil {
				return err
			}
		}
		if p.subject.Signature.Kind == call.GetSignal && p.Awaited[0].Load() == 0 {
			continue // the peer may have signalled before it left
		}
		// The engine claims every rank's call before any can finish. So if this one is still armed
		// after a rank has left, that rank left without it. A graph needs it only once launched.
		if gone >= 0 && (p.waiting() || (p.kind != inGraph && p.Phase() == wire.Armed)) {
			return a.roster.Departure(gone, a.roster.Label(p.subject))
		}
	}
	return nil
}

// stop frees the streams of a communicator that has ended. All calls are withdrawn before any
// stream goes on, so none can run on the leavings of another.
func (a *attachment) stop() {
	c, err := a.client, a.roster.Err()
	if a.proxy != nil {
		a.proxy.wake()
		defer a.proxy.close()
	}
	a.mu.Lock()
	a.stopping = true
	a.reap()
	all := slices.Concat(a.queued, a.others)
	if len(a.queued) > 0 || (len(all) > 0 && !errors.Is(err, fault.ErrClosed)) {
		a.member.loss.Store(&err)
	}
	for _, p := range all { // under the lock, or a caller could have given its slot to another call
		p.GivenUp.Store(1)
		a.roster.End(p.subject.Mark, a.roster.Outcome())
	}
	a.queued, a.others = nil, nil
	a.mu.Unlock()

	c.mu.Lock()
	delete(c.attachments, a.id)
	c.mu.Unlock()
	for _, p := range all {
		p.Move(wire.Armed, wire.Withdrawn)
	}
	c.slots.flags.Bell.Ring()
	for _, p := range all {
		c.withdraw(p.Ticket)
	}
	c.send(wire.Message{Kind: wire.Leave, Member: a.id})
	if embedding := a.member.cfg.Embedding; !a.roster.Left() {
		if embedding.OnFault != nil {
			embedding.OnFault(err)
		}
		if embedding.HoldStreams {
			a.awaitLeave()
		}
	}
	for _, p := range all {
		if p.kind != onHost { // which its caller gives back
			p.Released.Store(1)
			c.slots.give(p.claim)
		}
	}
}

func (a *attachment) awaitLeave() {
	for alarm := a.roster.Alarm(); !a.roster.Left(); alarm.Disarm() {
		if ticket := alarm.Arm(); !a.roster.Left() {
			alarm.Sleep(ticket, time.Hour)
		}
	}
}

// withdraw returns once no kernel can touch a call's buffers.
func (c *client) withdraw(t wire.Ticket) {
	for !t.Move(wire.Armed, wire.Withdrawn) && t.Live() && !c.hasEnded() {
		time.Sleep(100 * time.Microsecond)
	}
}
