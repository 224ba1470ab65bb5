// Package regcache is the owner's side of the registration cache: it remembers which memory has
// been made reachable to an importer, so that a buffer is registered once and not at every call.
//
// It knows no kind of memory; a Backend does. Entries are found by allocation ID and never by
// address, so a freed and reused address cannot be mistaken for the memory that it replaced.
package regcache

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// ErrClosed is returned by Acquire and Hold after Close.
var ErrClosed = errors.New("regcache: the cache is closed")

// A Segment is one allocation or mapped piece. An ID is never reused.
type Segment struct{ ID, Base, Size uint64 }

// A Region names a registration. An address within it lies at offset address-Base for the importer.
type Region struct {
	Key  uint64 // never 0, and never reused within a process
	Base uint64 // of the first segment
}

// A Backend makes memory reachable to an importer. Calls of Register and Deregister never overlap
// one another; Locate may be called at any time. Each may block, but none may call the Cache.
type Backend interface {
	// Locate returns the segment that holds addr now.
	Locate(addr uint64) (s Segment, ok bool)
	// Register makes adjacent segments reachable under a fresh key. It must not change segments.
	Register(key uint64, segments []Segment) error
	// Deregister withdraws a key. Freed memory is withdrawn even while it is pinned, so the
	// importer must defer the real unmapping while calls use it.
	Deregister(key uint64)
}

// Stats describes a Cache. The first four fields are totals; the rest describe the present.
type Stats struct {
	Hits, Misses  uint64 // calls of Acquire
	Evictions     uint64 // entries dropped to stay within capacity
	Invalidations uint64 // entries dropped because their memory was freed
	Explicit      int    // entries kept by Hold
	Entries       int    // all entries, explicit ones included
	Bytes         uint64 // the sum of the entries' sizes
}

// A Cache holds registrations. It is safe for concurrent use, and a hit never waits for the Backend.
type Cache struct {
	backend  Backend
	capacity int

	// changing is held, before mu, from deciding to add or drop an entry until the backend has been
	// told. So racing misses register once, and stale memory is withdrawn before its successor appears.
	changing sync.Mutex
	journal  journal

	mu     sync.Mutex // never held across a call of the backend
	table  table
	closed bool

	filled  chan struct{} // tells the sweeper that an entry was added
	stop    chan struct{}
	sweeper sync.WaitGroup
}

// lastKey is shared by all caches, so that an importer which outlives one never sees a key twice.
var lastKey atomic.Uint64

// New returns a cache that keeps at most capacity dynamic entries, or more while they are pinned.
// The caller must Close it.
func New(b Backend, capacity int) *Cache {
	c := &Cache{
		backend:  b,
		capacity: max(capacity, 0),
		table:    newTable(),
		filled:   make(chan struct{}, 1),
		stop:     make(chan struct{}),
	}
	c.sweeper.Go(c.sweepWhileFilled)
	return c
}

// Acquire returns the region of these adjacent segments, or a held one that contains them, and
// registers them if there is neither. It pins the region against eviction until Release.
// It does not keep segments, and a hit does not allocate.
func (c *Cache) Acquire(segments []Segment) (Region, error) { return c.take(segments, pin) }

// Release undoes one Acquire. It is harmless if the entry has been dropped since.
func (c *Cache) Release(r Region) {
	c.mu.Lock()
	surplus := c.table.unclaim(r.Key, pin) && c.table.dynamic() > c.capacity
	c.mu.Unlock()
	if surplus {
		c.drop(func() []uint64 { return c.table.evict(c.capacity) })
	}
}

// Hold registers segments explicitly: until Unhold has been called as many times, the entry is
// neither evicted nor counted against the capacity. It is still dropped if its memory is freed.
func (c *Cache) Hold(segments []Segment) (Region, error) { return c.take(segments, hold) }

// Unhold undoes one Hold. The last drops the entry, whose memory is likely to be freed next, or leaves
// it an ordinary dynamic one if it is pinned. It is harmless if the entry has been dropped since.
func (c *Cache) Unhold(r Region) {
	c.drop(func() []uint64 {
		if !c.table.unclaim(r.Key, hold) {
			return nil
		}
		dropped := c.table.removeIf(func(e *entry) bool { return e.Key == r.Key && e.evictable() })
		return append(dropped, c.table.evict(c.capacity)...)
	})
}

// Forget drops every entry that touches a range which its owner is about to free.
func (c *Cache) Forget(base, size uint64) {
	c.drop(func() []uint64 {
		return c.table.invalidate(func(e *entry) bool { return overlap(e.Base, e.size, base, size) })
	})
}

// Stats returns the cache's counters.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.table.stats
}

// Close deregisters everything and waits for the sweeper to stop. Repeating it is harmless.
func (c *Cache) Close() {
	c.drop(func() []uint64 {
		if !c.closed {
			c.closed = true
			close(c.stop)
		}
		return c.table.removeIf(func(*entry) bool { return true })
	})
	c.sweeper.Wait()
}

func (c *Cache) take(segments []Segment, kind claim) (Region, error) {
	if len(segments) == 0 {
		return Region{}, errors.New("regcache: a region needs at least one segment")
	}
	if r, ok := c.lookUp(segments, kind); ok {
		return r, nil
	}
	// The copy also keeps the caller's slice from escaping to the heap.
	return c.register(slices.Clone(segments), kind)
}

func (c *Cache) lookUp(segments []Segment, kind claim) (Region, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.table.find(segments)
	if e == nil {
		return Region{}, false
	}
	if kind == pin {
		c.table.stats.Hits++
	}
	c.table.claim(e, kind)
	return e.Region, true
}

func (c *Cache) register(segments []Segment, kind claim) (Region, error) {
	size, err := span(segments)
	if err != nil {
		return Region{}, err
	}
	c.changing.Lock()
	defer c.changing.Unlock()
	if r, ok := c.lookUp(segments, kind); ok {
		return r, nil
	}
	e := &entry{Region: Region{Key: lastKey.Add(1), Base: segments[0].Base}, size: size, segments: segments}
	dropped, err := c.makeRoom(e, kind)
	if err != nil {
		return Region{}, err
	}
	c.deregister(dropped)
	if err := c.backend.Register(e.Key, segments); err != nil {
		return Region{}, err
	}
	c.journal.registered(e, kind)

	c.mu.Lock()
	c.table.insert(e)
	c.table.claim(e, kind)
	// Entries that were pinned when room was made may have been released since.
	dropped = c.table.evict(c.capacity)
	c.mu.Unlock()
	c.deregister(dropped)

	select {
	case c.filled <- struct{}{}:
	default:
	}
	return e.Region, nil
}

// makeRoom removes the entries that must go before e is registered, and returns their keys.
func (c *Cache) makeRoom(e *entry, kind claim) ([]uint64, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	dropped := c.table.invalidate(e.supersedes)
	if kind == pin {
		c.table.stats.Misses++
		dropped = append(dropped, c.table.evict(c.capacity-1)...)
	}
	return dropped, nil
}

// drop calls remove with both locks held, then deregisters the keys that it returns.
func (c *Cache) drop(remove func() []uint64) {
	c.changing.Lock()
	defer c.changing.Unlock()
	c.mu.Lock()
	keys := remove()
	c.mu.Unlock()
	c.deregister(keys)
}

func (c *Cache) deregister(keys []uint64) {
	for _, key := range keys {
		c.backend.Deregister(key)
		c.journal.deregistered(key)
	}
}

// span returns the total size of segments, which must be adjacent and not empty.
func span(segments []Segment) (uint64, error) {
	end := segments[0].Base
	for i, s := range segments {
		if s.Base+s.Size <= s.Base {
			return 0, fmt.Errorf("regcache: segment %d at %#x has the impossible size %d", i, s.Base, s.Size)
		}
		if s.Base != end {
			return 0, fmt.Errorf("regcache: segment %d starts at %#x, but the one before it ends at %#x", i, s.Base, end)
		}
		end += s.Size
	}
	return end - segments[0].Base, nil
}
