package call

import (
	"testing"

	"github.com/tutti/tutti/internal/dtype"
)

func TestALoanIsFoundByAnyOverlapWhileItIsListed(t *testing.T) {
	memory := HostBuffer(make([]byte, 40), dtype.Uint8)
	low, high, stray := &Loan{Memory: memory.Slice(10, 20)}, &Loan{Memory: memory.Slice(25, 30)}, &Loan{Memory: memory.Slice(10, 12)}
	expect := func(from, to int, want *Loan) {
		t.Helper()
		b := memory.Slice(from, to)
		if b.FindLoan(); b.Loan != want {
			t.Errorf("bytes %d to %d have the loan %p, want %p", from, to, b.Loan, want)
		}
	}
	high.List()
	low.List()
	stray.Unlist()
	expect(0, 10, nil)
	expect(0, 11, low)
	expect(0, 25, low)
	expect(15, 15, nil)
	expect(19, 21, low)
	expect(20, 25, nil)
	expect(26, 27, high)
	expect(30, 40, nil)
	high.Unlist()
	expect(26, 27, nil)
	low.Unlist()
	expect(0, 40, nil)
}
