package window

import (
	"maps"
	"sync"
	"sync/atomic"
)

// A Table is a communicator's windows by their numbers, which are the same on all ranks. It keeps one mapped
// until every rank has closed it, since until then a peer may name it in a collective.
type Table struct {
	mu      sync.Mutex                      // held to change it
	windows atomic.Pointer[map[int]*Memory] // never changed in place
}

// InUse reports whether the table has ever had a window. That is the same on all ranks at any collective.
func (t *Table) InUse() bool { return t.windows.Load() != nil }

// Find returns a window, or nil.
func (t *Table) Find(number int) *Memory { return (*t.windows.Load())[number] }

// Add adds a window, and drops those that all ranks have closed.
func (t *Table) Add(number int, m *Memory) {
	t.mu.Lock()
	defer t.mu.Unlock()
	kept := t.without((*Memory).abandoned)
	m.holders.Add(1)
	kept[number] = m
	t.windows.Store(&kept)
}

// Close drops all windows, which stay mapped until this rank has closed them.
func (t *Table) Close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.windows.Store(new(t.without(func(*Memory) bool { return true })))
}

func (t *Table) without(dropped func(*Memory) bool) map[int]*Memory {
	kept := map[int]*Memory{}
	if t.InUse() {
		maps.Copy(kept, *t.windows.Load())
	}
	for number, m := range kept {
		if dropped(m) {
			delete(kept, number)
			m.letGo()
		}
	}
	return kept
}

func (m *Memory) abandoned() bool {
	for place := range m.Ranks {
		if !m.Closed(place) {
			return false
		}
	}
	return true
}
