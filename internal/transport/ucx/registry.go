package ucx

import (
	"log/slog"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/regcache"
)

// cacheCapacity is how many registrations outlast the ops that used them.
const cacheCapacity = 64

// A registry registers payloads with UCX, through the registration cache.
//
// The cache finds entries by allocation ID, and host memory has none: nobody announces a free, be it
// by Go's collector, free or munmap. So an ID here names a lease, a range that somebody has promised
// not to free: a caller until Release, or an op until it ends. A lease ends with its last promise,
// and the same address then gets a new ID.
type registry struct {
	mapMemory func(base, nbytes uint64) (uintptr, error)
	unmap     func(memory uintptr)
	cache     *regcache.Cache
	log       *slog.Logger
	warn      sync.Once

	// using is held from finding a lease until its mapping has a user, and to end a lease. So the
	// cache is never asked about a lease that has ended.
	using sync.Mutex

	mu       sync.Mutex // never held across a call of the cache
	leases   []lease
	lastID   uint64
	mappings map[uint64]*mapping // by the cache's key
}

type lease struct {
	regcache.Segment
	promises int
}

// A mapping is a ucp_mem_h. It is unmapped once the cache and every op have let go of it.
type mapping struct {
	memory uintptr
	users  int
}

// A use is one op's claim on a registration.
type use struct {
	mapping  *mapping // nil if registering failed; UCX then copies
	region   regcache.Region
	promised []byte // the payload, if the op made a promise of its own
}

func (u *use) memory() uintptr {
	if u.mapping == nil {
		return 0
	}
	return u.mapping.memory
}

func newRegistry(mapMemory func(base, nbytes uint64) (uintptr, error), unmap func(uintptr), log *slog.Logger) *registry {
	r := &registry{mapMemory: mapMemory, unmap: unmap, log: log, mappings: map[uint64]*mapping{}}
	r.cache = regcache.New(r, cacheCapacity)
	r.cache.LogAs("host", "ucx")
	return r
}

func (r *registry) indexOf(b []byte) int {
	return slices.IndexFunc(r.leases, func(l lease) bool { return l.Base == uint64(addressOf(b)) && l.Size == uint64(len(b)) })
}

// promise starts or prolongs the lease on exactly b.
func (r *registry) promise(b []byte) regcache.Segment {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := r.indexOf(b)
	if i < 0 {
		r.lastID++
		i, r.leases = len(r.leases), append(r.leases, lease{Segment: regcache.Segment{ID: r.lastID, Base: uint64(addressOf(b)), Size: uint64(len(b))}})
	}
	r.leases[i].promises++
	return r.leases[i].Segment
}

// retract undoes one promise, and does nothing if there is none.
func (r *registry) retract(b []byte) {
	r.using.Lock()
	defer r.using.Unlock()
	r.mu.Lock()
	i, ended := r.indexOf(b), false
	if i >= 0 {
		r.leases[i].promises--
		if ended = r.leases[i].promises == 0; ended {
			r.leases = slices.Delete(r.leases, i, i+1)
		}
	}
	r.mu.Unlock()
	if ended {
		r.cache.Sweep()
	}
}

// cover returns the widest lease that contains a range.
func (r *registry) cover(base, nbytes uint64) (widest regcache.Segment, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.leases {
		if l.Base <= base && base+nbytes <= l.Base+l.Size && l.Size > widest.Size {
			widest, ok = l.Segment, true
		}
	}
	return widest, ok
}

// acquire returns a registration of a payload, which lasts until release.
func (r *registry) acquire(payload []byte) (u use) {
	r.using.Lock()
	defer r.using.Unlock()
	// An op vouches only for its own bytes, so it never prolongs a wider lease.
	segment, ok := r.cover(uint64(addressOf(payload)), uint64(len(payload)))
	if !ok {
		segment, u.promised = r.promise(payload), payload
	}
	var err error
	if u.region, err = r.cache.Acquire([]regcache.Segment{segment}); err != nil {
		r.warn.Do(func() {
			r.log.Warn("UCX cannot register a buffer and falls back to copying; raise the limit on locked memory (ulimit -l)", "nbytes", segment.Size, "cause", err)
		})
		return u
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if u.mapping = r.mappings[u.region.Key]; u.mapping != nil {
		u.mapping.users++
	}
	return u
}

func (r *registry) release(u use) {
	r.cache.Release(u.region)
	r.letGo(u.mapping)
	if u.promised != nil {
		r.retract(u.promised)
	}
}

func (r *registry) letGo(m *mapping) {
	if m == nil {
		return
	}
	r.mu.Lock()
	m.users--
	last := m.users == 0
	r.mu.Unlock()
	if last {
		r.unmap(m.memory)
	}
}

// Locate returns the lease that starts at addr, which is all that the cache asks.
func (r *registry) Locate(addr uint64) (widest regcache.Segment, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.leases {
		if l.Base == addr && l.Size > widest.Size {
			widest, ok = l.Segment, true
		}
	}
	return widest, ok
}

func (r *registry) Register(key uint64, segments []regcache.Segment) error {
	memory, err := r.mapMemory(segments[0].Base, segments[0].Size)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.mappings[key] = &mapping{memory: memory, users: 1}
	return nil
}

func (r *registry) Deregister(key uint64) {
	r.mu.Lock()
	m := r.mappings[key]
	delete(r.mappings, key)
	r.mu.Unlock()
	r.letGo(m)
}
