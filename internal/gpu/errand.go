package gpu

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// An errand is a call that involves other hosts. The engine parks its post, and the proxy makes it.
//
// Its slot stays Armed all the while, except during a job of the engine. So it is withdrawn like any
// other call, and then no job can touch its buffers, whichever rank asks for one.
type errand struct {
	claim
	call    call.Call       // a copy, since a queued call outlives its batch
	ctx     context.Context // the caller's, if that waits for the end
	started atomic.Bool     // the network is timing it
	// stayedHome is set if a receive from any rank has found a sender on this host.
	stayedHome atomic.Bool

	// For a captured call, which runs again and again. Guarded by the dispatcher's lock.
	capture  uint64
	previous *errand // in its lane and its capture
	runs     uint64

	done chan struct{} // closed after err is set, unless the call is captured
	err  error
}

// crossesHosts reports whether the call is an errand.
func (r *request) crossesHosts() bool {
	m, c := r.member, r.call
	return m.cfg.Span != nil && c.Kind != call.Custom && (!c.Kind.IsTransfer() || c.From != nil || !m.roster.IsLocal(c.Peer))
}

// checkSpan refuses what cannot cross hosts.
func (r *request) checkSpan() error {
	if c := r.call; c.Kind.IsOneSided() && r.crossesHosts() {
		return RefuseFar(c, r.member.roster.Global[c.Peer])
	}
	return nil
}

// RefuseFar returns the error for a one-sided call to a rank of another host.
func RefuseFar(c *call.Call, global int) error {
	return c.Refuse("use a send and a receive, or package p2p", "rank %d is on another host, and one-sided calls stay within one", global)
}

func newErrand(ctx context.Context, r *request) *errand {
	e := &errand{call: *r.call, ctx: context.Background(), capture: r.capture, done: make(chan struct{})}
	e.call.Dsts, e.call.Srcs = slices.Clone(e.call.Dsts), slices.Clone(e.call.Srcs)
	if r.awaitsErrand() {
		e.ctx = ctx
	}
	return e
}

// awaitsErrand reports whether the caller waits until the call has finished. Ranks that share a
// process must: nothing short of that shows that all their streams have reached it.
func (r *request) awaitsErrand() bool { return r.stream == nil || r.needsMatch() }

func (e *errand) subject() roster.Subject { return roster.SubjectOf(&e.call) }

// reached reports whether the stream waits for the call and the engine has parked it.
func (e *errand) reached() bool {
	if e.call.From != nil { // which is parked only later, if at all
		return e.matched() || e.Ready.Load() != 0
	}
	return e.Ready.Load() != 0 && e.matched() && e.Phase() == wire.Armed
}

func (e *errand) matched() bool {
	_, matched := e.Matched()
	return matched
}

// abroad reports whether the network, rather than the monitor, finds what keeps the call from finishing.
func (p *pending) abroad() bool { return p.errand != nil && !p.errand.stayedHome.Load() }

func (e *errand) end(err error) {
	if e.kind != inGraph {
		e.err = err
		roster.Background.Add(-1)
		close(e.done)
	}
}

// wait times the call only until it starts.
func (e *errand) wait(r *roster.Roster) error {
	var stall roster.Stall
	timer := time.NewTimer(time.Millisecond)
	defer timer.Stop()
	for {
		select {
		case <-e.done:
			return e.err
		case <-e.ctx.Done():
		case <-timer.C:
		}
		if !e.started.Load() {
			nap, err := r.Review(e.ctx, &stall, &waiter{r, pending{e.claim, e.subject(), e}})
			if err == nil {
				timer.Reset(nap)
				continue
			}
			_ = r.Raise(err)
		}
		<-e.done
		return e.err
	}
}

// make runs a call and frees its stream. After a failure, the monitor does that.
func (p *proxy) make(e *errand) (err error) {
	if e.kind == inGraph {
		roster.Background.Add(1)
		defer roster.Background.Add(-1)
		defer e.started.Store(false)
	}
	if e.call.Kind.IsTransfer() {
		err = p.transfer(e)
	} else {
		err = p.collective(e)
	}
	if err != nil {
		return p.roster.Raise(err)
	} else if e.stayedHome.Load() {
		return nil
	}
	for !e.Move(wire.Armed, wire.Running) { // another rank's job may be about to let go
		if err := p.roster.Err(); err != nil {
			return err
		}
		shm.Yield()
	}
	e.Ready.Store(0)
	e.Runs.Add(1)
	e.Done.Store(wire.Finished)
	if e.kind == inGraph {
		e.Move(wire.Running, wire.Armed)
	} else {
		e.Move(wire.Running, wire.Complete)
	}
	p.client.slots.flags.Bell.Ring()
	return nil
}

// unposted holds the numbers of direct collectives that have yet to reach the proxy. A later one,
// made by another goroutine, must not overtake them.
type unposted struct {
	mu   sync.Mutex
	seqs []uint64 // ascending
}

// Numbered must hear of every call that is about to be posted, in the order of their numbers.
func (m *Member) Numbered(k *call.Call) {
	if u := &m.unposted; m.cfg.Span != nil && k.Signature.Memory == call.GPU && !k.Kind.IsTransfer() && k.Kind != call.Custom {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.seqs = append(u.seqs, k.Seq)
	}
}

func (u *unposted) remove(k *call.Call) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if i := slices.Index(u.seqs, k.Seq); i >= 0 && !k.Kind.IsTransfer() {
		u.seqs = slices.Delete(u.seqs, i, i+1)
	}
}

// first returns the lowest number, or the highest possible if there is none or it does not matter.
func (u *unposted) first(matters bool) uint64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	if !matters || len(u.seqs) == 0 {
		return math.MaxUint64
	}
	return u.seqs[0]
}
