package p2p

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// users counts those who use something, which can be shut to newcomers.
type users struct {
	count atomic.Int64 // plus shutBit
	once  sync.Once
	gone  chan struct{}
}

const shutBit = 1 << 62

func (u *users) enter() bool {
	for n := u.count.Load(); n < shutBit; n = u.count.Load() {
		if u.count.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// join is enter for one who is in already, and succeeds even after shut.
func (u *users) join() { u.count.Add(1) }

func (u *users) leave() {
	if u.count.Add(-1) == shutBit {
		close(u.gone)
	}
}

// shut returns a channel that is closed when the last user has left.
func (u *users) shut() <-chan struct{} {
	u.once.Do(func() {
		u.gone = make(chan struct{})
		if u.count.Add(shutBit) == shutBit {
			close(u.gone)
		}
	})
	return u.gone
}

func (u *users) isShut() bool { return u.count.Load() >= shutBit }

// A mailbox is a queue whose takers can give up.
type mailbox[T any] struct {
	mu      sync.Mutex
	items   []T
	changed chan struct{} // closed at the next put, if a taker waits
}

// put returns false if the mailbox already holds limit items.
func (m *mailbox[T]) put(item T, limit int) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.items) >= limit {
		return false
	}
	if m.items = append(m.items, item); m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
	return true
}

// take prefers an item to the end of ctx, and to the closing of ended.
func (m *mailbox[T]) take(ctx context.Context, ended <-chan struct{}) (item T, ok bool) {
	for {
		m.mu.Lock()
		if len(m.items) > 0 {
			defer m.mu.Unlock()
			item, m.items[0], m.items = m.items[0], item, m.items[1:]
			return item, true
		}
		if m.changed == nil {
			m.changed = make(chan struct{})
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return item, false
		case <-ended:
			return item, false
		}
	}
}

// remove drops the first item that matches. It shifts those before, since old items are the likeliest to go.
func (m *mailbox[T]) remove(matches func(T) bool) {
	m.edit(func(items []T) []T {
		i := slices.IndexFunc(items, matches)
		if i < 0 {
			return items
		}
		copy(items[1:], items[:i])
		clear(items[:1])
		return items[1:]
	})
}

func (m *mailbox[T]) edit(change func([]T) []T) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.items = change(m.items)
}

// A line keeps calls in the order in which they joined it.
type line struct{ last atomic.Pointer[chan struct{}] }

// join returns a channel that is closed when all before have ended their turns, and a function that ends
// this one. That may be called early, and again.
func (l *line) join() (before <-chan struct{}, endTurn func()) {
	over := make(chan struct{})
	if last := l.last.Swap(&over); last != nil {
		before = *last
	} else {
		first := make(chan struct{})
		close(first)
		before = first
	}
	return before, sync.OnceFunc(func() { go func() { <-before; close(over) }() })
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
