package bootstrap

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/tcpstore"
)

// tick is how often a waiting rank looks for what no message announces, such as a death that a
// forked child hides by keeping the socket open.
const tick = 50 * time.Millisecond

const shortestPause = 250 * time.Microsecond

// guestTick is how often a waiting guest is woken. It grows with the world, or the ranks that wait would
// take the cores from those that are still starting.
func (m Meeting) guestTick() time.Duration { return tick * time.Duration(max(m.Size/16, 1)) }

// An attempt is one rank's call of Join. It knows who is awaited, and words the errors.
type attempt struct {
	Meeting
	cfg       Config
	hello     hello
	callerErr func() error // of the caller's context, which lacks cfg.Timeout
	began     time.Time

	// What the venues keep from one try to the next.
	tcpStore          *tcpstore.Client
	published, called ID        // in a store: by the leader, and the last whose leader this guest asked to listen
	tries             int       // over the network
	unresolved        sync.Once // the warning
	obstacle          atomic.Pointer[obstacle]

	mu      sync.Mutex
	awaited rankSet
}

func newAttempt(ctx context.Context, m Meeting, cfg Config) *attempt {
	a := &attempt{Meeting: m, cfg: cfg, callerErr: ctx.Err, began: time.Now()}
	a.hello = hello{Size: m.Size, SegmentBytes: cfg.segmentBytes(m.Size), Member: thisMember()}
	a.hello.Member.Host, a.hello.Member.Generation = m.machine+"/"+cfg.HostID, cfg.Generation
	a.ownAddresses = sync.OnceValue(m.ownAddresses)
	for _, name := range slices.Sorted(maps.Keys(cfg.Agree)) {
		a.hello.Agree = append(a.hello.Agree, setting{name, cfg.Agree[name]})
	}
	if m.Rank == 0 {
		a.awaited = guestsOf(m.Size)
	}
	return a
}

func (a *attempt) close() {
	if a.tcpStore != nil {
		a.tcpStore.Close()
	}
}

func (a *attempt) setAwaited(ranks rankSet) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.awaited = ranks
}

// awaitedRanks returns global ranks. A guest that knows of nobody else is waiting for the leader.
func (a *attempt) awaitedRanks() []int {
	a.mu.Lock()
	ranks := a.awaited
	a.mu.Unlock()
	ranks.remove(a.Rank)
	if ranks.empty() && a.Rank != 0 {
		ranks.add(0)
	}
	return a.globals(ranks)
}

func (a *attempt) globals(set rankSet) []int {
	var ranks []int
	for rank := range set.all() {
		ranks = append(ranks, a.cfg.global(rank))
	}
	slices.Sort(ranks)
	return ranks
}

func (a *attempt) name(rank int) string { return fmt.Sprintf("rank %d", a.cfg.global(rank)) }

// scheduleWarning returns a function that cancels the warning, or waits until it has been logged.
func (a *attempt) scheduleWarning() (stop func()) {
	if a.cfg.WarnAfter <= 0 {
		return func() {}
	}
	logged := make(chan struct{})
	timer := time.AfterFunc(a.cfg.WarnAfter, func() {
		defer close(logged)
		if awaited := a.awaitedRanks(); len(awaited) > 0 {
			a.cfg.Log.Warn(fmt.Sprintf("tutti: join: %s has waited %v for %s%s", a.name(a.Rank), a.cfg.WarnAfter, fault.Ranks(awaited), a.hindrance()))
		}
	})
	return func() {
		if !timer.Stop() {
			<-logged
		}
	}
}

// timedOut is the error of a rank whose own wait has ended.
func (a *attempt) timedOut() error {
	err := &fault.TimeoutError{Rank: a.cfg.global(a.Rank), Op: "join", Awaited: a.awaitedRanks(), Waited: time.Since(a.began), Err: a.callerErr()}
	if why := a.hindrance(); why != "" {
		return fmt.Errorf("%w%s", err, why)
	}
	return err
}

// failure turns the message that ended the join into this rank's error.
func (a *attempt) failure(ctx context.Context, verdict message) error {
	switch v := verdict.(type) {
	case *refusal:
		return v.asError()
	case *loss:
		return &fault.PeerError{Peer: a.cfg.global(v.Rank), Op: "join", Cause: "died", Remedy: "see its output for the cause"}
	case *quit:
		if ctx.Err() != nil || a.callerErr() != nil {
			a.setAwaited(v.Awaited)
			return a.timedOut()
		}
		return &fault.TimeoutError{Rank: a.cfg.global(v.Rank), Op: "join", Awaited: a.globals(v.Awaited), Waited: v.Waited}
	default:
		return a.garbled(0).asError()
	}
}

// pause waits before another try, and reports whether to make it. Waiting in proportion to the time
// spent keeps a short wait prompt and a long one cheap.
func pause(ctx context.Context, began time.Time) bool {
	return pauseWithin(ctx, began, shortestPause, tick)
}

// wait is the pause between tries at a venue. It grows longer where they burden a network or a name server.
func (a *attempt) wait(ctx context.Context) bool {
	longest := a.guestTick()
	if a.obstacle.Load() != nil {
		longest = max(longest, 10*tick)
	}
	return pauseWithin(ctx, a.began, min(shortestPause*time.Duration(1+a.Size*a.Size/256), tick), longest)
}

func pauseWithin(ctx context.Context, began time.Time, shortest, longest time.Duration) bool {
	timer := time.NewTimer(min(max(time.Since(began)/16, shortest), longest))
	defer timer.Stop()
	select {
	case <-timer.C:
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
