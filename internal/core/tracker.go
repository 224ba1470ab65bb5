package core

import (
	"maps"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/deadlock"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/hotline"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A tracker is what a rank has once for all its communicators: its flight recorder, and its watch for
// cycles of waits. It lasts from the first of them to the last.
type tracker struct {
	trackerKey
	flight  *recorder.Flight
	watcher *deadlock.Watcher // nil if that is off
	log     debuglog.Log
	joiner  deadlock.Joiner // zero in a program of another language
	users   int             // guarded by trackers

	mu           sync.Mutex
	comms        []*Comm      // oldest first
	threads      map[int]bool // the ids of those that have called, in such a program
	countThreads func() int
}

type trackerKey struct {
	job  string
	rank int
}

var trackers = struct {
	sync.Mutex
	open    map[trackerKey]*tracker
	tidying sync.Once
}{open: map[trackerKey]*tracker{}}

func allTrackers() []*tracker {
	trackers.Lock()
	defer trackers.Unlock()
	return slices.Collect(maps.Values(trackers.open))
}

// acquireTracker returns the tracker of a rank, which the caller must release.
func acquireTracker(of lineage, rank int, cfg Config) (*tracker, error) {
	t, fresh, err := findTracker(of, rank, cfg)
	if err != nil {
		return nil, &fault.JoinError{Problem: "the flight recorder could not be made", Err: err, Remedy: "raise the limits on open files and memory"}
	}
	if fresh {
		t.log.Alloc(sharedBlock("flight recorder", t.flight.Memory()))
		hotline.Deposit(cfg.Job, cfg.Secret, bootstrap.JobRank(), t.job, rank, t.flight.File())
	}
	return t, nil
}

func findTracker(of lineage, rank int, cfg Config) (t *tracker, fresh bool, err error) {
	joiner, key := joiner(cfg), trackerKey{of.job, rank}
	trackers.Lock()
	defer trackers.Unlock()
	if t = trackers.open[key]; t != nil {
		t.users++
		return t, false, nil
	}
	t = &tracker{trackerKey: key, log: cfg.debugLog, joiner: joiner, users: 1, threads: map[int]bool{}}
	if t.flight, err = recorder.New(of.job, rank, of.size); err != nil {
		return nil, false, err
	}
	if cfg.Deadlock != settings.DeadlockOff {
		t.watcher = deadlock.NewWatcher(t, deadlock.Config{Warns: cfg.Deadlock == settings.DeadlockWarn, WarnAfter: cfg.WarnAfter, Log: cfg.Log})
	}
	if cfg.Dumps != "" { // a launcher may give each run the same name, and an earlier run's dump would mislead
		trackers.tidying.Do(func() { cfg.Dumps.Remove(of.job, rank) })
	}
	trackers.open[key] = t
	return t, true, nil
}

func (t *tracker) release() {
	trackers.Lock()
	t.users--
	last := t.users == 0
	if last {
		delete(trackers.open, t.trackerKey)
	}
	trackers.Unlock()
	if !last {
		return
	}
	if t.watcher != nil {
		t.watcher.Close()
	}
	t.log.Free(sharedBlock("flight recorder", t.flight.Memory()))
	t.flight.Close()
}

func sharedBlock(purpose string, memory []byte) debuglog.Block {
	return debuglog.Block{Memory: "shared", Purpose: purpose, Address: shm.AddressOf(memory), Bytes: uint64(len(memory))}
}

// stalled is roster.Config.Stalled.
func (t *tracker) stalled() {
	if t.watcher != nil {
		t.watcher.Stalled()
	}
}

func (t *tracker) add(c *Comm) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.comms = append(t.comms, c)
}

func (t *tracker) remove(c *Comm) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.comms = slices.DeleteFunc(t.comms, func(other *Comm) bool { return other == c })
}

func (t *tracker) communicators() []*Comm {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.comms)
}

// eachWorking visits the communicators that have neither failed nor been freed, and keeps each mapped
// meanwhile. One that is closing still counts, since it may be waiting for its streams.
func (t *tracker) eachWorking(visit func(*Comm)) {
	for _, c := range t.communicators() {
		c.whileMapped(func() {
			if c.roster.Err() == nil {
				visit(c)
			}
		})
	}
}

func (t *tracker) callers() (threads []int, count func() int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.threads)), t.countThreads
}

// CalledFrom notes, by the kernel's id, a thread of another language that makes this rank's calls. While
// one of those is not waiting, no cycle of waits through the rank is certain.
func (c *Comm) CalledFrom(thread uintptr) {
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	c.tracker.threads[int(thread)] = true
}

// CountThreadsWith has the program say how many threads may make this rank's calls.
func (c *Comm) CountThreadsWith(count func() int) {
	c.tracker.mu.Lock()
	defer c.tracker.mu.Unlock()
	c.tracker.countThreads = count
}
