package p2p

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/unwrap"
)

// accept unwraps a buffer that can stay allocated for as long as a region needs it. That of a window or
// a lease cannot: its end waits for no peer, and a pool knows nothing of the streams that transfers use.
func accept(op string, public tutti.Buffer) (call.Buffer, error) {
	b := unwrap.Buffer(public)
	if b.FindLoan(); b.Loan == nil {
		return b, nil
	}
	if err := b.Usable("p2p." + op); err != nil || allocationOf(&b) != nil {
		return b, err
	}
	return b, refuse(op, "use memory of your own, such as a clone or that from AllocHost",
		"the memory belongs to a window or a pool, which could take it back while a peer uses it")
}

// An allocation lends the memory from AllocHost, so that no call or region touches it after its end.
type allocation struct {
	loan call.Loan
	log  *slog.Logger

	mu      sync.Mutex       // taken before any endpoint's
	tenants map[*Region]bool // regions and messages within the memory, of any endpoint
}

func lend(memory []byte, log *slog.Logger) (*allocation, call.Buffer) {
	a := &allocation{log: log, tenants: map[*Region]bool{}}
	a.loan.Memory, a.loan.Lender = call.HostBuffer(memory, dtype.Uint8), a
	b := a.loan.Buffer(a.loan.Begin(0, 0), 0, dtype.Uint8, len(memory))
	a.loan.List()
	return a, b
}

// allocationOf returns nil for other memory.
func allocationOf(b *call.Buffer) (a *allocation) {
	if b.Loan != nil {
		a, _ = b.Loan.Lender.(*allocation)
	}
	return a
}

// Expired explains the use of the memory after its end.
func (a *allocation) Expired(op string, _ call.Site) error {
	return &tutti.ArgumentError{Op: op, Problem: "the memory from p2p's AllocHost has been freed", Remedy: "close its region after its last use"}
}

// Misused can only warn, since a closed region has no more calls.
func (a *allocation) Misused(err error) { a.log.Warn(err.Error()) }

// admit adds a region within the memory to its endpoint.
func (a *allocation) admit(op string, r *Region) (*Region, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := r.buffer.Usable("p2p." + op); err != nil {
		return nil, err
	}
	added, err := r.e.add(r, false)
	if err == nil {
		a.tenants[r] = true
	}
	return added, err
}

func (a *allocation) forget(r *Region) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.tenants, r)
}

// end closes the regions within the memory, and returns when they and all calls have let go of it.
func (a *allocation) end() {
	a.mu.Lock()
	a.loan.End()
	tenants := slices.Collect(maps.Keys(a.tenants))
	a.mu.Unlock()
	for _, r := range tenants {
		r.release()
	}
	for _, r := range tenants {
		<-r.released
	}
	for a.loan.Borrowed() { // a loan wakes nobody, which keeps it cheap for collectives
		time.Sleep(time.Millisecond)
	}
	a.loan.Unlist()
}
