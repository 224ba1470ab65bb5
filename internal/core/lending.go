package core

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
)

// lending is what a communicator knows of its windows and pools.
type lending struct {
	mu      sync.Mutex
	loans   atomic.Pointer[[]*call.Loan] // by address; never changed in place
	windows int                          // how many have been numbered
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

// Keep has the communicator close a pool, until the returned function is called.
func (c *Comm) Keep(p Pool) (forget func()) {
	l := &c.lending
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pools = append(l.pools, p)
	return func() {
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

func (l *lending) change(edit func([]*call.Loan) []*call.Loan) {
	l.mu.Lock()
	defer l.mu.Unlock()
	loans := edit(slices.Clone(l.list()))
	slices.SortFunc(loans, func(a, b *call.Loan) int { return cmp.Compare(a.Memory.Start(), b.Memory.Start()) })
	l.loans.Store(&loans)
}

func (l *lending) list() []*call.Loan {
	if loans := l.loans.Load(); loans != nil {
		return *loans
	}
	return nil
}

// findLoans reports whether a call uses lent memory. Buffers that were made from addresses or slices get
// their loans here, if those are this communicator's.
func (c *Comm) findLoans(k *call.Call) (found bool) {
	loans := c.lending.list()
	if len(loans)+len(k.Dsts)+len(k.Srcs) == 0 {
		return k.Dst.Loan != nil || k.Src.Loan != nil
	}
	for n := range k.NumBuffers() {
		b := k.BufferAt(n)
		cover(loans, b)
		found = found || b.Loan != nil
	}
	return found
}

// FindLoan does the same for a buffer that goes to a kernel rather than into a call.
func (c *Comm) FindLoan(b *call.Buffer) { cover(c.lending.list(), b) }

func cover(loans []*call.Loan, b *call.Buffer) {
	if b.Loan == nil && b.Count > 0 {
		i, _ := slices.BinarySearchFunc(loans, b.Start()+1, func(l *call.Loan, at uint64) int { return cmp.Compare(l.Memory.Start(), at) })
		if i > 0 && holds(&loans[i-1].Memory, b) {
			loans[i-1].Cover(b)
		}
	}
}

func holds(whole, part *call.Buffer) bool {
	return whole.Device == part.Device && part.Start()+uint64(part.Bytes()) <= whole.Start()+uint64(whole.Bytes())
}
