package gpu

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/regcache"
	"github.com/tutti/tutti/internal/roster"
)

// Config says how a communicator's ranks reach each other's GPU memory. But for Family, Span and
// Bound, it is equal on all of them.
type Config struct {
	Family     [16]byte // names the job's engine on this host
	OneProcess bool     // the ranks meet on the host and need no engine
	// SharesProcess is set if any two ranks, here or in a parent, share a process and so its hardware
	// queues. A stream is then held only once nothing that it waits for can be queued behind it.
	SharesProcess bool
	Span          Span // nil if all ranks are on one host
	Layout        string
	CacheSize     int
	Bound         func(*Device) // hears which GPU the member uses, once
	Embedding
}

// An Embedding suits a communicator to a program that has its own streams and graphs.
type Embedding struct {
	// ForeignGraphs lets ranks that share a process be captured in another library's graphs. Their
	// replays then need a hardware queue each.
	ForeignGraphs bool
	// HoldStreams keeps a failed communicator's streams waiting until this rank leaves it, for
	// callers who would otherwise go on with the leavings of a call that never ran.
	HoldStreams bool
	// TrustRecent lets ranks in one process skip the check of a buffer that passed it a moment ago.
	TrustRecent bool
	// OnFault, if set, hears of a failure once this rank's calls are withdrawn. It must not block.
	OnFault func(error)
}

// A Member is the GPU side of one rank's communicator. It costs nothing until its first call.
type Member struct {
	roster   *roster.Roster
	cfg      Config
	device   atomic.Pointer[Device] // fixed by the first call
	recent   recentLookups
	unposted unposted

	// Each is set by the first call that needs it.
	attaching  sync.Mutex
	seat       atomic.Pointer[seat]
	attachment atomic.Pointer[attachment]

	// These outlive the roster, so streams and graphs can always look at them.
	loss     atomic.Pointer[error] // why streams were freed before their calls had run
	reported atomic.Bool
	closed   atomic.Bool

	mu             sync.Mutex // held to use the roster from a stream or graph; excludes closing
	replays        []replay
	inForeignGraph atomic.Bool // whose launches cannot be seen
}

// A replay is the latest launch on a stream of a graph with a member's calls. The stream may be
// closed before the launch has finished, so an event stands for it.
type replay struct {
	stream *Stream
	event  cuda.Event
}

// NewMember returns the GPU side of r's rank.
func NewMember(r *roster.Roster, cfg Config) *Member { return &Member{roster: r, cfg: cfg} }

// bind fixes the member's GPU, or refuses a second one.
func (m *Member) bind(op string, d *Device) error {
	if m.device.Load() == nil && m.device.CompareAndSwap(nil, d) {
		m.cfg.Bound(d)
	}
	if own := m.device.Load(); own != d {
		return refused(op, "give each GPU a rank of its own", "the call is on GPU %d, but this rank's communicator uses GPU %d", d.Ordinal(), own.Ordinal())
	}
	return nil
}

// Bind fixes the member's GPU and does now what its first call would have to.
func (m *Member) Bind(ctx context.Context, d *Device) (err error) {
	switch err = m.bind("join", d); {
	case err != nil:
	case m.cfg.OneProcess:
		err = m.sit()
	default:
		var a *attachment
		if a, err = m.attach(ctx, roster.Subject{}); err == nil {
			a.client.catchUp(ctx) // it may be compiling its kernels
			err = a.client.failure()
		}
	}
	return err
}

// sit joins the meeting, if that is still to do.
func (m *Member) sit() error {
	if m.seat.Load() != nil {
		return nil
	}
	m.attaching.Lock()
	defer m.attaching.Unlock()
	if m.seat.Load() != nil {
		return nil
	}
	s, err := takeSeat(m)
	m.seat.Store(s)
	return err
}

// attach joins the engine, if that is still to do.
func (m *Member) attach(ctx context.Context, subject roster.Subject) (*attachment, error) {
	if a := m.attachment.Load(); a != nil {
		return a, nil
	}
	m.attaching.Lock()
	defer m.attaching.Unlock()
	if a := m.attachment.Load(); a != nil {
		return a, nil
	}
	c, err := m.device.Load().connect(ctx, &m.cfg, func() error {
		if ctx.Err() != nil {
			return m.roster.Interrupted(ctx, subject)
		}
		if rank := m.roster.Fatal(); rank >= 0 { // a starting engine can take seconds to answer
			return m.roster.Departure(rank, m.roster.Label(subject))
		}
		return m.roster.Err()
	})
	if err == nil {
		m.attachment.Store(newAttachment(m, c))
	}
	return m.attachment.Load(), err
}

// CacheStats returns the counters of the registration cache, if the member uses one.
func (m *Member) CacheStats() regcache.Stats {
	if a := m.attachment.Load(); a != nil {
		return a.client.cache.Stats()
	}
	return regcache.Stats{}
}

// Reported reports whether a stream has returned the communicator's failure.
func (m *Member) Reported() bool { return m.reported.Load() }

// replayOn admits the launch of a graph that holds calls of this member.
func (m *Member) replayOn(s *Stream) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed.Load() {
		return *cmp.Or(m.loss.Load(), &fault.ErrClosed)
	}
	if err := m.roster.Err(); err != nil {
		return err
	}
	s.dependOn(m)
	return nil
}

// replayedOn notes such a launch, for Drain.
func (m *Member) replayedOn(cur cuda.Current, s *Stream) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed.Load() {
		return nil
	}
	i := slices.IndexFunc(m.replays, func(r replay) bool { return r.stream == s })
	if i < 0 {
		i = slices.IndexFunc(m.replays, func(r replay) bool { return r.over(cur) })
	}
	if i < 0 {
		event, err := cur.NewEvent()
		if err != nil {
			return err
		}
		i, m.replays = len(m.replays), append(m.replays, replay{event: event})
	}
	m.replays[i].stream = s
	return cur.Record(m.replays[i].event, s.handle)
}

func (r replay) over(cur cuda.Current) bool {
	done, err := cur.EventDone(r.event)
	return done || err != nil
}

// replaying reports whether a graph with this member's calls has yet to finish.
func (m *Member) replaying() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	cur := m.device.Load().context.Enter()
	defer cur.Exit()
	return slices.ContainsFunc(m.replays, func(r replay) bool { return !r.over(cur) })
}

// heldUp returns the error for a wait that ctx ended, if other ranks hold up a call of this member.
func (m *Member) heldUp(ctx context.Context, waited time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.attachment.Load()
	if m.closed.Load() || a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if p := a.stalled(); p != nil {
		return m.roster.GaveUp(ctx, waited, &waiter{m.roster, *p})
	}
	return nil
}

// Drain waits until the calls queued on streams have run, or the communicator has failed.
func (m *Member) Drain() {
	a := m.attachment.Load()
	if a == nil { // at a meeting, a call is queued only when nothing can stop it any more
		return
	}
	m.eachQueued(nil, func(mark call.Mark) { m.roster.Flight.Await(mark, recorder.SyncerOf(0)) })
	_ = a.await(context.Background(), 0, new(callWait)) // a failure stays in the roster
	var syncing atomic.Bool
	if m.inForeignGraph.Load() {
		syncing.Store(true)
		go func() { // the driver's wait outlasts a failure that holds the streams
			defer syncing.Store(false)
			cur := a.client.device.context.Enter()
			defer cur.Exit()
			_ = cur.SyncAll()
		}()
	}
	for m.roster.Err() == nil && (syncing.Load() || m.replaying()) {
		time.Sleep(time.Millisecond)
	}
}

// Close frees the member. The roster must have stopped, and no call be under way.
func (m *Member) Close() {
	a := m.attachment.Load()
	if a != nil {
		<-a.done
	}
	m.mu.Lock()
	m.closed.Store(true)
	m.mu.Unlock()
	if a != nil {
		a.client.release()
		cur := a.client.device.context.Enter()
		for _, r := range m.replays {
			_ = cur.DestroyEvent(r.event)
		}
		cur.Exit()
	}
	if s := m.seat.Load(); s != nil {
		s.leave()
	}
}
