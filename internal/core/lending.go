package core

import (
	"cmp"
	"slices"
	"sync"
)

// lending is what a communicator knows of its windows and pools.
type lending struct {
	mu      sync.Mutex
	windows int // how many have been numbered
	kept    int // likewise for pools
	pools   []Pool
	leaked  error
	waits   []*signalWait // on the host, those that have had to wait
}

// A Pool is closed with its communicator, if not before.
type Pool interface {
	// Close reports the leases that were never released. Closing again does nothing.
	Close() error
	// Outstanding gives the report that Close would give now. It frees nothing and never waits.
	Outstanding() error
}

// Keep has the communicator close a pool, until forget is called. The pool's number is the same on all ranks.
func (c *Comm) Keep(p Pool) (number int, forget func()) {
	l := &c.lending
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pools = append(l.pools, p)
	l.kept++
	return l.kept, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pools = slices.DeleteFunc(l.pools, func(other Pool) bool { return other == p })
	}
}

func (l *lending) openPools() []Pool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.pools)
}

func (l *lending) outstanding() (err error) {
	for _, p := range l.openPools() {
		err = cmp.Or(err, p.Outstanding())
	}
	return err
}

func (c *Comm) endLending() {
	l := &c.lending
	for _, p := range l.openPools() {
		err := p.Close()
		l.mu.Lock()
		l.leaked = cmp.Or(l.leaked, err)
		l.mu.Unlock()
	}
	if c.collectives != nil {
		c.collectives.Windows().Close()
	}
}

func (l *lending) leak() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.leaked
}
