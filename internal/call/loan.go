package call

import (
	"sync/atomic"

	"github.com/tutti/tutti/internal/dtype"
)

// A Loan is memory that is its user's only for a time: a window, or an entry of a pool. Buffers over it
// carry the term in which they were made, so a late use is noticed even if the memory has been lent again.
type Loan struct {
	Memory Buffer // all of it, in bytes
	Comm   uint64 // the communicator whose ranks have its like
	Rank   int    // its owner there
	Window int    // if not 0, the number under which the ranks of this host map it
	Lender Lender

	term    atomic.Uint64
	borrows atomic.Int32
}

// A Lender answers for a loan.
type Lender interface {
	// Expired explains the use of a buffer whose term is over.
	Expired(op string, site Site) error
	// Misused is told of such a use by a function that cannot return an error.
	Misused(err error)
}

// A Site is the lender's number for the place in a program where a term began.
type Site uint16

// A term is a serial number, which is odd while the memory is lent, then a Site and a stamp.
const serialShift, siteShift = 32, 16

// Begin starts a term. Collectives compare a stamp that is not 0.
func (l *Loan) Begin(site Site, stamp uint16) (serial uint32) {
	serial = uint32(l.term.Load()>>serialShift) + 1
	l.term.Store(uint64(serial)<<serialShift | uint64(site)<<siteShift | uint64(stamp))
	return serial
}

// Buffer returns the start of the memory, for a term.
func (l *Loan) Buffer(serial uint32, site Site, t dtype.Type, count int) Buffer {
	m := &l.Memory
	return Buffer{Data: m.Data, Addr: m.Addr, Device: m.Device, Count: count, Loan: l, Serial: serial, Site: site, Type: t, Given: true}
}

// Lasts reports whether a term is the current one.
func (l *Loan) Lasts(serial uint32) bool {
	return serial&1 == 1 && serial == uint32(l.term.Load()>>serialShift)
}

// End ends the term.
func (l *Loan) End() { l.term.Add(1 << serialShift) }

// Hold changes the count of the calls that use the memory.
func (l *Loan) Hold(change int32) { l.borrows.Add(change) }

// Borrowed reports whether a call that uses the memory has yet to return.
func (l *Loan) Borrowed() bool { return l.borrows.Load() != 0 }

// Cover gives the current term to a buffer that was made from an address in the memory.
func (l *Loan) Cover(b *Buffer) {
	term := l.term.Load()
	b.Loan, b.Serial, b.Site = l, uint32(term>>serialShift), Site(term>>siteShift)
}

// Usable refuses a buffer whose term is over.
func (b *Buffer) Usable(op string) error {
	if b.Loan == nil || b.Current() {
		return nil
	}
	return b.Loan.Lender.Expired(op, b.Site)
}

// Overdue is Usable for a function that cannot return an error.
func (b *Buffer) Overdue(op string) bool {
	err := b.Usable(op)
	if err != nil {
		b.Loan.Lender.Misused(err)
	}
	return err != nil
}

// Current reports whether a buffer of a loan is still in its term.
func (b *Buffer) Current() bool { return b.Loan.Lasts(b.Serial) }

// NumBuffers returns the bound of BufferAt. An iterator would move every call to the heap.
func (c *Call) NumBuffers() int { return 2 + len(c.Dsts) + len(c.Srcs) }

// BufferAt returns one of the call's buffers, which may be the zero Buffer.
func (c *Call) BufferAt(i int) *Buffer {
	switch {
	case i == 0:
		return &c.Dst
	case i == 1:
		return &c.Src
	case i-2 < len(c.Dsts):
		return &c.Dsts[i-2]
	}
	return &c.Srcs[i-2-len(c.Dsts)]
}

// Borrow holds the loans of a checked call on a communicator until Return, unless it refuses the call.
// In the collectives whose ranks all give the same buffers, it signs the call with their stamps.
func (c *Call) Borrow(comm uint64) error {
	for i := range c.NumBuffers() {
		if err := c.BufferAt(i).Usable(c.Signature.Name()); err != nil {
			return err
		}
	}
	if k := c.Kind; k == AllReduce || k == ReduceScatter || k == AllGather || (k == AllToAll && c.Purpose == 0) {
		dst, src := c.Dst.stamp(comm), c.Src.stamp(comm)
		if c.Stamp = max(dst, src); dst != src && min(dst, src) != 0 { // two leases, either of which may have drifted
			c.Stamp = uint16((uint32(dst)+uint32(src))%0xffff) + 1
		}
		c.Signature.Stamp = c.Stamp
	}
	c.countBorrows(1)
	return nil
}

func (b *Buffer) stamp(comm uint64) uint16 {
	if b.Loan == nil || b.Loan.Comm != comm || b.Count == 0 {
		return 0
	}
	return uint16(b.Loan.term.Load())
}

// Return undoes Borrow.
func (c *Call) Return() { c.countBorrows(-1) }

func (c *Call) countBorrows(change int32) {
	for i := range c.NumBuffers() {
		if b := c.BufferAt(i); b.Loan != nil {
			b.Loan.Hold(change)
		}
	}
}
