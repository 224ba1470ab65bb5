package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// A Scope is one use of a frame. One that could not begin has only the reason, and gives that from each call.
type Scope struct {
	frame  *frame
	serial uint64
	site   call.Site
	err    error
}

// A frame is reused, so that scopes allocate nothing.
type frame struct {
	pool     *Pool
	serial   uint64 // changes when its scope ends
	site     call.Site
	stream   *gpu.Stream
	parent   *frame
	children []*frame
	entries  []*entry // in the order of their coming
}

// Begin opens an outermost scope. On a GPU, its leases are for work on a stream.
func (p *Pool) Begin(stream *gpu.Stream, at Origin) Scope {
	const op = "Pool.Begin"
	var err error
	switch {
	case p.device == nil && stream != nil:
		err = &fault.ArgumentError{Op: op, Problem: "a pool on the host has no use for a stream", Remedy: "pass none"}
	case p.device == nil:
	case stream != nil && stream.Device() != p.device:
		err = &fault.ArgumentError{Op: op, Problem: "the stream is not on the pool's GPU", Remedy: "pass one that is"}
	default:
		err = stream.Remember(op)
	}
	if err != nil {
		return Scope{err: err}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open(nil, stream, at)
}

// Begin opens a scope within this one.
func (s Scope) Begin(at Origin) Scope {
	p, err := s.lock("Scope.Begin")
	if err != nil {
		return Scope{err: err}
	}
	defer p.mu.Unlock()
	return p.open(s.frame, s.frame.stream, at)
}

func (p *Pool) open(parent *frame, stream *gpu.Stream, at Origin) Scope {
	if len(p.frames) == 0 {
		p.frames = append(p.frames, &frame{pool: p})
	}
	f := p.frames[len(p.frames)-1]
	p.frames = p.frames[:len(p.frames)-1]
	if f.parent, f.stream, f.site = parent, stream, p.sites.number(at); parent != nil {
		parent.children = append(parent.children, f)
	}
	return Scope{frame: f, serial: f.serial, site: f.site}
}

// lock returns the pool locked, unless the scope is not open.
func (s Scope) lock(op string) (*Pool, error) {
	if s.frame == nil {
		return nil, s.whyNone(op)
	}
	p := s.frame.pool
	if p.mu.Lock(); s.serial != s.frame.serial {
		p.mu.Unlock()
		return nil, p.scopeEnded(op, s.site)
	}
	return p, nil
}

// Take leases count elements.
func (s Scope) Take(ctx context.Context, t dtype.Type, count int, at Origin) (Lease, error) {
	const op = "Scope.Take"
	p, err := s.lock(op)
	if err != nil {
		return Lease{}, err
	}
	defer p.mu.Unlock()
	if p.closed {
		return Lease{}, p.closedError(op)
	}
	if err := core.CheckSize(op, t, count); err != nil {
		return Lease{}, err
	}
	f, nbytes := s.frame, count*t.Size()
	graph, err := p.graphOn(f.stream)
	if err != nil {
		return Lease{}, err
	}
	e, err := p.choose(ctx, nbytes, f.stream, graph)
	if err != nil {
		return Lease{}, err
	}
	p.note(took, e, nbytes)
	e.site, e.state, e.reusableIn = p.sites.number(at), leased, graph
	serial := e.window.Loan().Begin(e.site, stamp(p.history))
	e.enter(f.stream, graph)
	f.add(e)
	return Lease{e, count, serial, e.site, t}, nil
}

func (f *frame) add(e *entry) { e.frame, e.escapes, f.entries = f, false, append(f.entries, e) }

// remove looks from the end, since the latest lease is most often the first to go.
func (f *frame) remove(e *entry) {
	if e.frame = nil; f == nil {
		return
	}
	i := len(f.entries) - 1
	for f.entries[i] != e {
		i--
	}
	f.entries = append(f.entries[:i], f.entries[i+1:]...)
}

func (p *Pool) check(op string, l Lease) error {
	switch {
	case l.entry == nil || l.entry.pool != p:
		return &fault.ArgumentError{Op: op, Problem: "the lease is not of this scope's pool", Remedy: "pass one that is"}
	case !l.current():
		return p.Expired(op, l.site)
	}
	return nil
}

// Escape has a lease outlive the scope, if that ends well. One that would do so anyway is left as it is.
func (s Scope) Escape(l Lease) error {
	const op = "Scope.Escape"
	p, err := s.lock(op)
	if err != nil {
		return err
	}
	defer p.mu.Unlock()
	if err := p.check(op, l); err != nil {
		return err
	}
	if l.entry.frame == s.frame {
		l.entry.escapes = true
		return nil
	}
	for f := l.entry.frame; f != nil; f = f.parent {
		if f == s.frame {
			return &fault.LeaseError{
				Op: op, Taken: p.sites.name(l.site), Problem: "belongs to a scope within this one", Remedy: "let it escape that first",
			}
		}
	}
	return nil
}

// Adopt makes a lease of the same pool this scope's.
func (s Scope) Adopt(l Lease) error {
	const op = "Scope.Adopt"
	p, err := s.lock(op)
	if err != nil {
		return err
	}
	defer p.mu.Unlock()
	if err := p.check(op, l); err != nil {
		return err
	}
	e, f := l.entry, s.frame
	graph, err := p.graphOn(f.stream)
	if err == nil && e.stream != f.stream {
		err = p.handOver(op, e, f.stream, graph)
	}
	if err != nil {
		return err
	}
	e.leave()
	if e.stream != f.stream {
		e.reusableIn = nil
	}
	e.enter(f.stream, graph)
	e.frame.remove(e)
	f.add(e)
	return nil
}

// End releases the scope's leases or, after a failure, quarantines them. It returns the failure, joined with
// any fault in the use of leases.
func (s Scope) End(failure error) error {
	p, err := s.lock("Scope.End")
	if err == nil {
		if err = p.end(s.frame, failure != nil); p.misuse.Load() != nil {
			err = cmp.Or(p.takeMisuse(), err)
		}
		p.mu.Unlock()
	}
	if err == nil || errors.Is(failure, err) {
		return failure
	}
	if failure == nil {
		return err
	}
	return errors.Join(failure, err)
}

func (p *Pool) end(f *frame, failed bool) (err error) {
	for len(f.children) > 0 {
		inner := f.children[len(f.children)-1]
		if !failed { // an error or a panic may well have skipped its end
			err = cmp.Or(err, p.scopeLeftOpen(inner))
		}
		_ = p.end(inner, true)
	}
	for _, e := range f.entries {
		switch e.frame = nil; {
		case failed:
			p.withhold(e)
		case !e.escapes:
			if problem := p.release(e, "Scope.End"); err == nil {
				err = problem
			}
		case f.parent != nil:
			f.parent.add(e)
		}
	}
	if f.parent != nil {
		f.parent.children = slices.DeleteFunc(f.parent.children, func(child *frame) bool { return child == f })
	}
	f.entries, f.parent, f.stream = f.entries[:0], nil, nil
	f.serial++
	p.frames = append(p.frames, f)
	return err
}
