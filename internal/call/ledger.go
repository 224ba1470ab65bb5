package call

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
)

// The ledger has all loans of the process, since memory that one communicator lends may go to any call.
// Every call reads it, so it is replaced rather than changed.
var ledger struct {
	writing sync.Mutex
	pages   atomic.Pointer[[]page] // nil while there is no loan
}

// A page has the loans of one device.
type page struct {
	device Device
	loans  []*Loan // by address, and disjoint
}

func firstFrom(loans []*Loan, address uint64) int {
	i, _ := slices.BinarySearchFunc(loans, address, func(l *Loan, at uint64) int { return cmp.Compare(l.Memory.Start(), at) })
	return i
}

func loansOn(d Device) []*Loan {
	if pages := ledger.pages.Load(); pages != nil {
		for _, p := range *pages {
			if p.device == d {
				return p.loans
			}
		}
	}
	return nil
}

func rewrite(d Device, edit func(loans []*Loan) []*Loan) {
	ledger.writing.Lock()
	defer ledger.writing.Unlock()
	var pages []page
	if old := ledger.pages.Load(); old != nil {
		pages = slices.DeleteFunc(slices.Clone(*old), func(p page) bool { return p.device == d })
	}
	if loans := edit(slices.Clone(loansOn(d))); len(loans) > 0 {
		pages = append(pages, page{d, loans})
	}
	if len(pages) == 0 {
		ledger.pages.Store(nil)
	} else {
		ledger.pages.Store(&pages)
	}
}

// List lets FindLoan find a loan, whose memory is not empty, until Unlist.
func (l *Loan) List() {
	rewrite(l.Memory.Device, func(loans []*Loan) []*Loan { return slices.Insert(loans, firstFrom(loans, l.Memory.Start()), l) })
}

// Unlist precedes the freeing of the memory. It does nothing to a loan that is not listed.
func (l *Loan) Unlist() {
	rewrite(l.Memory.Device, func(loans []*Loan) []*Loan {
		return slices.DeleteFunc(loans, func(other *Loan) bool { return other == l })
	})
}

// FindLoan gives a buffer that was made from an address the current term of a listed loan that it overlaps.
func (b *Buffer) FindLoan() {
	if b.Loan != nil || b.Count == 0 {
		return
	}
	loans := loansOn(b.Device)
	if i := firstFrom(loans, b.Start()+uint64(b.Bytes())); i > 0 {
		if l := loans[i-1]; b.Start() < l.Memory.Start()+uint64(l.Memory.Bytes()) {
			l.Cover(b)
		}
	}
}

// FindLoans does so for a call's buffers, and reports whether any of them is lent.
func (c *Call) FindLoans() (found bool) {
	if ledger.pages.Load() == nil && len(c.Dsts)+len(c.Srcs) == 0 {
		return c.Dst.Loan != nil || c.Src.Loan != nil
	}
	for n := range c.NumBuffers() {
		b := c.BufferAt(n)
		b.FindLoan()
		found = found || b.Loan != nil
	}
	return found
}

// Holds reports whether a buffer that overlaps the memory lies wholly in it.
func (l *Loan) Holds(b *Buffer) bool {
	return l.Memory.Start() <= b.Start() && b.Start()+uint64(b.Bytes()) <= l.Memory.Start()+uint64(l.Memory.Bytes())
}
