package regcache

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
)

// A model is the cache done the obvious way: a list with the least recently released entry first.
type model struct {
	capacity int
	entries  []*modelEntry
	totals   Stats
}

type modelEntry struct {
	key         uint64
	segments    []Segment
	pins, holds int
}

func (m *model) invalidate(stale func([]Segment) bool) {
	before := len(m.entries)
	m.entries = slices.DeleteFunc(m.entries, func(e *modelEntry) bool { return stale(e.segments) })
	m.totals.Invalidations += uint64(before - len(m.entries))
}

func (m *model) evict(limit int) {
	for s := m.stats(); s.Entries-s.Explicit > limit; s = m.stats() {
		i := slices.IndexFunc(m.entries, func(e *modelEntry) bool { return e.pins+e.holds == 0 })
		if i < 0 {
			return
		}
		m.entries = slices.Delete(m.entries, i, i+1)
		m.totals.Evictions++
	}
}

// take returns the entry for segments, which gets newKey if it is new, or nil if it was refused.
func (m *model) take(segments []Segment, explicit, refused bool, newKey uint64) *modelEntry {
	i := slices.IndexFunc(m.entries, func(e *modelEntry) bool { return slices.Equal(e.segments, segments) })
	if i < 0 {
		for j, e := range m.entries {
			lacks := func(s Segment) bool { return !slices.Contains(e.segments, s) }
			if e.holds > 0 && !slices.ContainsFunc(segments, lacks) && (i < 0 || e.key < m.entries[i].key) {
				i = j
			}
		}
	}
	if i < 0 {
		m.invalidate(func(old []Segment) bool { return conflict(old, segments) })
		if !explicit {
			m.totals.Misses++
			m.evict(m.capacity - 1)
		}
		if refused {
			return nil
		}
		i = len(m.entries)
		m.entries = append(m.entries, &modelEntry{key: newKey, segments: slices.Clone(segments)})
	} else if !explicit {
		m.totals.Hits++
	}
	if explicit {
		m.entries[i].holds++
	} else {
		m.entries[i].pins++
	}
	return m.entries[i]
}

func (m *model) letGo(key uint64, explicit bool) {
	i := slices.IndexFunc(m.entries, func(e *modelEntry) bool { return e.key == key })
	if i < 0 {
		return
	}
	e := m.entries[i]
	if explicit {
		e.holds--
	} else {
		e.pins--
	}
	if m.entries = slices.Delete(m.entries, i, i+1); !explicit || e.pins+e.holds > 0 {
		m.entries = append(m.entries, e)
	}
	m.evict(m.capacity)
}

func (m *model) stats() Stats {
	s := m.totals
	for _, e := range m.entries {
		s.Entries++
		s.Explicit += min(e.holds, 1)
		for _, segment := range e.segments {
			s.Bytes += segment.Size
		}
	}
	return s
}

func (m *model) keys() (keys []uint64) {
	for _, e := range m.entries {
		keys = append(keys, e.key)
	}
	slices.Sort(keys)
	return keys
}

func TestAgainstModel(t *testing.T) {
	var seen Stats
	for seed := range uint64(200) {
		// Time stands still in the bubble, so the only sweeps are the test's own.
		synctest.Test(t, func(t *testing.T) {
			s := compareWithModel(t, seed)
			seen = Stats{Hits: seen.Hits + s.Hits, Evictions: seen.Evictions + s.Evictions, Invalidations: seen.Invalidations + s.Invalidations}
		})
	}
	if min(seen.Hits, seen.Evictions, seen.Invalidations) < 1000 {
		t.Errorf("the workload is too tame: %+v", seen)
	}
}

func compareWithModel(t *testing.T, seed uint64) Stats {
	const pages = 12
	type taken struct {
		Region
		explicit bool
	}
	random := rand.New(rand.NewPCG(seed, 0))
	mem, want := newMemory(), &model{capacity: random.IntN(6)}
	c := New(mem, want.capacity)
	defer mem.closeAndCheck(t, c)

	var claims []taken
	var segments []Segment // reused, as a caller would
	for step := range 300 {
		at := random.Uint64N(pages)
		switch action := random.IntN(20); {
		case action < 2:
			mem.alloc(at, 1+random.Uint64N(2))
		case action < 3:
			s, _ := mem.Locate(at * page)
			mem.free(s)
		case action < 4:
			gone := Segment{Base: at*page - min(at, random.Uint64N(2)), Size: page + random.Uint64N(2)}
			c.Forget(gone.Base, gone.Size)
			want.invalidate(func(old []Segment) bool { return conflict(old, []Segment{gone}) })
		case action < 5:
			c.Sweep()
			want.invalidate(func(old []Segment) bool {
				return slices.ContainsFunc(old, func(s Segment) bool { return !slices.Contains(mem.live, s) })
			})
		case action < 12:
			segments = segments[:0]
			for addr, count := at*page, 1+random.IntN(3); len(segments) < count; {
				s, ok := mem.Locate(addr)
				if !ok {
					s = mem.alloc(addr/page, 1)
				}
				segments, addr = append(segments, s), s.Base+s.Size
			}
			explicit, take := action == 11, c.Acquire
			if explicit {
				take = c.Hold
			}
			mem.refuse = random.IntN(10) == 0
			r, err := take(segments)
			switch e := want.take(segments, explicit, mem.refuse, mem.lastKey); {
			case e == nil && errors.Is(err, errRefused):
			case e != nil && err == nil && r == Region{Key: e.key, Base: e.segments[0].Base}:
				claims = append(claims, taken{r, explicit})
			default:
				t.Fatalf("seed %d, step %d: got %+v, %v; want %+v", seed, step, r, err, e)
			}
		case len(claims) > 0:
			i := random.IntN(len(claims))
			if claims[i].explicit {
				c.Unhold(claims[i].Region)
			} else {
				c.Release(claims[i].Region)
			}
			want.letGo(claims[i].Key, claims[i].explicit)
			claims = slices.Delete(claims, i, i+1)
		}
		if c.Stats() != want.stats() || !slices.Equal(mem.keys(), want.keys()) {
			t.Fatalf("seed %d, step %d: got %+v with keys %v; want %+v with %v", seed, step, c.Stats(), mem.keys(), want.stats(), want.keys())
		}
	}
	return c.Stats()
}
