package lease

import (
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// A Lease is one term of an entry. It is a value, and all its copies end together.
type Lease struct {
	entry  *entry
	count  int
	serial uint32
	site   call.Site
	t      dtype.Type
}

// Buffer returns the memory, which calls refuse once the term is over.
func (l Lease) Buffer() call.Buffer {
	if l.entry == nil {
		return call.Buffer{}
	}
	return l.entry.window.Loan().Buffer(l.serial, l.site, l.t, l.count)
}

func (l Lease) current() bool { return l.entry.window.Loan().Lasts(l.serial) }

// Pooled reports whether the memory is a window.
func (l Lease) Pooled() bool { return l.entry != nil && !l.entry.plain }

// lock returns the pool locked, unless the term is over.
func (l Lease) lock(op string) (*Pool, error) {
	if l.entry == nil {
		return nil, noLease(op)
	}
	p := l.entry.pool
	if p.mu.Lock(); !l.current() {
		p.mu.Unlock()
		return nil, p.Expired(op, l.site)
	}
	return p, nil
}

// Release ends the term before the scope does.
func (l Lease) Release() error {
	const op = "Lease.Release"
	p, err := l.lock(op)
	if err != nil {
		return err
	}
	defer p.mu.Unlock()
	l.entry.frame.remove(l.entry)
	return p.release(l.entry, op)
}

func (p *Pool) release(e *entry, op string) error {
	loan := e.window.Loan()
	if loan.Borrowed() {
		p.withhold(e)
		return p.stillInUse(op, e)
	}
	loan.End()
	p.note(released, e, 0)
	e.state = idle
	e.leave()
	return p.putBack(e)
}

// withhold quarantines an entry: ranks that have not failed, or calls in progress, may still be using it.
func (p *Pool) withhold(e *entry) {
	e.window.Loan().End()
	p.note(withheld, e, 0)
	e.state = quarantined
	if e.leave(); p.closed && !slices.ContainsFunc(e.owners, mustOutlive) {
		_ = p.discard(e) // which leaves memory that a call still has
	}
}

// Clone returns a copy in memory of its own. On a GPU the copy is queued on the lease's stream.
func (l Lease) Clone() (call.Buffer, error) {
	p, err := l.lock("Lease.Clone")
	if err != nil {
		return call.Buffer{}, err
	}
	src, stream := l.Buffer(), l.entry.stream
	p.mu.Unlock()
	if p.device == nil {
		clone := call.HostBuffer(make([]byte, src.Bytes()), src.Type)
		clone.Count = src.Count
		return clone, gpu.Copy(clone, src)
	}
	clone, err := p.device.Alloc(src.Type, src.Count)
	if err != nil {
		return call.Buffer{}, err
	}
	if err := stream.Copy(clone, src); err != nil {
		return call.Buffer{}, errors.Join(err, p.device.Free(clone))
	}
	return clone, nil
}
