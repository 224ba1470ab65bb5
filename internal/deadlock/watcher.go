package deadlock

import (
	"context"
	"encoding/json"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

// A Rank is what a Watcher watches, and its way to the others. It is called from one goroutine.
type Rank interface {
	// Observe returns the rank's state.
	Observe() State
	// Publish shows a report, or none, on all the rank's communicators. It reports whether a rank has
	// called Suspect on this one meanwhile.
	Publish(report []byte) (suspected bool)
	// Fetch returns the reports of those ranks that have one and share a communicator with this one.
	Fetch(ctx context.Context, ranks []int) map[int][]byte
	// Suspect asks ranks to look for other threads.
	Suspect(ctx context.Context, ranks []int)
	// Doubt says why a thread might make a call for the rank, while so many wait for its calls. It is
	// not ok if it has only what was true before since to go by.
	Doubt(waits int, since time.Time) (doubt string, ok bool)
	// Condemn fails those of the rank's communicators that are in a cycle.
	Condemn(cycle *fault.DeadlockError)
}

// Config says what becomes of a cycle.
type Config struct {
	Warns     bool          // a certain one is only warned of
	WarnAfter time.Duration // when one that is in doubt is warned of; 0 for never
	Log       *slog.Logger
}

const (
	tick = 200 * time.Millisecond
	// linger is how long the watcher outlasts the latest sign of a wait.
	linger = time.Second
	// restPerReport keeps a large job from spending its time on questions.
	restPerReport = 500 * time.Microsecond
)

// A Watcher looks for cycles while its rank waits. At other times it has no goroutine.
type Watcher struct {
	rank   Rank
	cfg    Config
	life   context.Context
	end    context.CancelFunc
	worker sync.WaitGroup

	mu       sync.Mutex
	stalled  time.Time
	watching bool

	// The worker's.
	report  Report
	changed time.Time // when the report's State last did
	warned  uint64    // the version that was warned of
	inquest inquest
}

// NewWatcher returns a watcher, which the caller must close.
func NewWatcher(rank Rank, cfg Config) *Watcher {
	w := &Watcher{rank: rank, cfg: cfg, report: Report{Warns: cfg.Warns}}
	w.life, w.end = context.WithCancel(context.Background())
	return w
}

// Stalled must be called twice a second, or more, while a wait of the rank's goes on and on.
func (w *Watcher) Stalled() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stalled = time.Now(); !w.watching && w.life.Err() == nil {
		w.watching = true
		w.worker.Go(w.watch)
	}
}

// Close waits for the watcher's goroutine to end.
func (w *Watcher) Close() {
	w.mu.Lock()
	w.end()
	w.mu.Unlock()
	w.worker.Wait()
}

func (w *Watcher) watch() {
	for w.goesOn() {
		w.publish()
		consulted := w.investigate()
		select {
		case <-w.life.Done():
		case <-time.After(tick + time.Duration(consulted)*restPerReport):
		}
	}
}

func (w *Watcher) goesOn() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.watching = w.life.Err() == nil && time.Since(w.stalled) < linger; !w.watching {
		w.rank.Publish(nil)
		w.inquest, w.report.State = inquest{}, State{}
	}
	return w.watching
}

func (w *Watcher) publish() {
	r := &w.report
	if state := w.rank.Observe(); !reflect.DeepEqual(state, r.State) {
		r.State, r.Examined, w.changed = state, false, time.Now()
		r.Version++
	}
	r.Round++
	if w.rank.Publish(encode(r)) {
		if doubt, ok := w.rank.Doubt(r.waits(), w.changed); ok {
			r.Doubt, r.Examined = doubt, true // for the next round, which shows whether the state has held
		}
	}
}

func encode(r *Report) []byte {
	encoded, _ := json.Marshal(r) // nothing in it can fail to
	return encoded
}

// investigate returns how many reports it has asked for.
func (w *Watcher) investigate() (consulted int) {
	own := w.report
	g := newGraph(&own, w.fetch)
	f := w.inquest.round(g, &own, time.Now)
	switch {
	case f.cycle == nil:
	case f.doubt == "" && !f.warns:
		w.rank.Condemn(f.cycle)
		return len(g.reports)
	case w.warned == own.Version:
	case f.doubt == "":
		w.warned = own.Version
		w.cfg.Log.Warn(f.cycle.Error(), "rank", own.Rank)
	case w.cfg.WarnAfter > 0 && time.Since(w.changed) >= w.cfg.WarnAfter:
		w.warned = own.Version
		w.cfg.Log.Warn(strings.Replace(f.cycle.Error(), "deadlock", "possible deadlock", 1), "rank", own.Rank, "doubt", f.doubt)
	}
	if len(f.suspects) > 0 {
		w.rank.Suspect(w.life, f.suspects)
	}
	return len(g.reports)
}

func (w *Watcher) fetch(ranks []int) map[int]*Report {
	reports := map[int]*Report{}
	for rank, encoded := range w.rank.Fetch(w.life, ranks) {
		if r := new(Report); json.Unmarshal(encoded, r) == nil && r.Rank == rank && r.valid() {
			reports[rank] = r
		}
	}
	return reports
}
