package gpu

import (
	"sync"
	"time"

	"github.com/tutti/tutti/internal/regcache"
)

// trustFor is about what a free and an allocation take, so that an address can hardly change hands in it.
const trustFor = 250 * time.Microsecond

// recentLookups spares calls in quick succession the driver's lock, for which the ranks of a meeting
// all reach at the same moment. A meeting uses addresses as they are, so a stale answer can only
// miss a caller's mistake. An engine maps allocations by their ids, and must never be given one.
type recentLookups struct {
	mu      sync.Mutex
	entries [4]lookup
	next    int
}

type lookup struct {
	regcache.Segment
	at time.Time
}

// find returns the plain allocation that held a buffer a moment ago.
func (r *recentLookups) find(addr, nbytes uint64) (regcache.Segment, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range r.entries {
		if e := &r.entries[i]; e.Base <= addr && addr+nbytes <= e.Base+e.Size && time.Since(e.at) < trustFor {
			return e.Segment, true
		}
	}
	return regcache.Segment{}, false
}

func (r *recentLookups) add(s regcache.Segment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries[r.next], r.next = lookup{s, time.Now()}, (r.next+1)%len(r.entries)
}
