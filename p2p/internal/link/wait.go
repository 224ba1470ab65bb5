package link

import (
	"time"

	"github.com/tutti/tutti/internal/transport/shm"
)

// pollFor is how long a stream is polled after its last progress. A sleeper takes tens of microseconds
// to wake, which is as long as a whole request and its reply.
const pollFor = 200 * time.Microsecond

// A wait paces one Read or Write between its looks at a stream. Progress resets it to zero.
type wait struct {
	start  time.Time
	sawEnd bool
}

// poll reports whether it is too early to sleep, and then lets others run: first the goroutine that the
// last frame has woken, and then the peer, if it has no other core.
func (w *wait) poll() bool {
	if w.start.IsZero() {
		w.start = time.Now()
	} else if time.Since(w.start) >= pollFor {
		return false
	}
	shm.YieldGoroutine()
	shm.Yield()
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
