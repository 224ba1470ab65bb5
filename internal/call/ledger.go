package call

import (
	"cmp"
	"slices"
	"sync"
)

// The ledger has all loans of the process, for callers that have an address and no communicator to ask.
var ledger = struct {
	sync.RWMutex
	loans map[Device][]*Loan // by address, and disjoint
}{loans: map[Device][]*Loan{}}

func firstFrom(loans []*Loan, address uint64) int {
	i, _ := slices.BinarySearchFunc(loans, address, func(l *Loan, at uint64) int { return cmp.Compare(l.Memory.Start(), at) })
	return i
}

// List lets FindLoan find a loan, whose memory is not empty, until Unlist.
func (l *Loan) List() {
	ledger.Lock()
	defer ledger.Unlock()
	loans := ledger.loans[l.Memory.Device]
	ledger.loans[l.Memory.Device] = slices.Insert(loans, firstFrom(loans, l.Memory.Start()), l)
}

// Unlist precedes the freeing of the memory. It does nothing to a loan that is not listed.
func (l *Loan) Unlist() {
	ledger.Lock()
	defer ledger.Unlock()
	loans := ledger.loans[l.Memory.Device]
	if i := firstFrom(loans, l.Memory.Start()); i < len(loans) && loans[i] == l {
		ledger.loans[l.Memory.Device] = slices.Delete(loans, i, i+1)
	}
}

// FindLoan gives a buffer that was made from an address the current term of a listed loan that it overlaps.
func (b *Buffer) FindLoan() {
	if b.Loan != nil || b.Count == 0 {
		return
	}
	ledger.RLock()
	defer ledger.RUnlock()
	loans := ledger.loans[b.Device]
	if i := firstFrom(loans, b.Start()+uint64(b.Bytes())); i > 0 {
		if l := loans[i-1]; b.Start() < l.Memory.Start()+uint64(l.Memory.Bytes()) {
			l.Cover(b)
		}
	}
}
