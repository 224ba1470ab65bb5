package link

import (
	"runtime"
	"time"

	"github.com/tutti/tutti/internal/transport/shm"
)

var (
	// pollFor is how long a stream is polled after its last progress. A sleeper takes tens of
	// microseconds to wake, which is as long as a whole request and its reply.
	pollFor = 200 * time.Microsecond
	// turn is how often a poller lets other goroutines run. That may wake a thread, so it is not done
	// at every look.
	turn = 50 * time.Microsecond
)

// A wait paces one Read or Write between its looks at a stream. Progress resets it to zero.
type wait struct {
	start    time.Time
	nextTurn time.Duration
	sawEnd   bool
}

// poll reports whether it is too early to sleep, and then lets others run.
func (w *wait) poll() bool {
	if w.start.IsZero() {
		w.start = time.Now()
	}
	waited := time.Since(w.start)
	switch {
	case waited >= pollFor:
		return false
	case waited >= w.nextTurn: // at once at first, for the goroutine that the last frame has woken
		w.nextTurn = waited + turn
		runtime.Gosched()
	default:
		shm.Yield()
	}
	return true
}

// hopeless reports whether a Read that has found nothing should give up. It looks once more after an
// ending, and for as long as bytes that the peer wrote are on their way.
func (w *wait) hopeless(k *Link) bool {
	e := k.ending.Load()
	if e == nil {
		return false
	}
	if !w.sawEnd {
		w.start, w.sawEnd = time.Now(), true
		return e.ours
	}
	return k.read.Load() >= e.written || time.Since(w.start) > linger
}
