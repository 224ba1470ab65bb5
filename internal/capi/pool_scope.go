package capi

import (
	"errors"
	"slices"
	"structs"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/lease"
)

// Lease is tutti_lease. Its handle goes when it ends, so it carries what an error then needs.
type Lease struct {
	_            structs.HostLayout
	Buffer       Buffer
	Pooled       uint64
	handle, pool uintptr
	site         uint64
	_            uint64
}

type scope struct {
	lease.Scope
	pool *pool
}

// A term is a lease that has a handle.
type term struct {
	lease.Lease
	pool   *pool
	handle uintptr
}

// ScopeBegin is tutti_scope_begin.
func (l *Library) ScopeBegin(poolHandle, stream uintptr, origin string) (handle uintptr, err error) {
	const op = "Pool.Begin"
	err = l.withPool(op, poolHandle, func(p *pool) error {
		on, err := p.lastingStream(op, stream)
		if err == nil {
			handle = l.scopes.Add(&scope{p.Begin(on, lease.Origin{Text: origin}), p})
		}
		return err
	})
	return handle, err
}

func (l *Library) withScope(op string, handle uintptr, f func(*scope) error) error {
	s, err := l.scopes.find(op, "scope", handle)
	if err != nil {
		return err
	}
	return s.pool.with(op, func() error { return f(s) })
}

// ScopeNest is tutti_scope_nest.
func (l *Library) ScopeNest(parent uintptr, origin string) (handle uintptr, err error) {
	err = l.withScope("Scope.Begin", parent, func(s *scope) error {
		handle = l.scopes.Add(&scope{s.Begin(lease.Origin{Text: origin}), s.pool})
		return nil
	})
	return handle, err
}

// errProgram stands for a failure that only the program knows.
var errProgram = errors.New("tutti: the scope's work failed")

// ScopeEnd is tutti_scope_end.
func (l *Library) ScopeEnd(handle uintptr, failed bool) error {
	return l.withScope("Scope.End", handle, func(s *scope) error {
		l.scopes.Take(handle)
		defer s.pool.dropEnded()
		if !failed {
			return s.End(nil)
		}
		if both, ok := s.End(errProgram).(interface{ Unwrap() []error }); ok {
			return both.Unwrap()[1]
		}
		return nil
	})
}

// dropEnded frees the handles of the leases that have ended.
func (p *pool) dropEnded() {
	p.leases = slices.DeleteFunc(p.leases, func(t *term) bool {
		b := t.Buffer()
		return !b.Current() && p.library.leases.Take(t.handle) != nil
	})
}

// ScopeTake is tutti_scope_take, by a thread as CalledFrom names it.
func (l *Library) ScopeTake(handle uintptr, element int32, count int, origin string, into *Lease, thread uintptr) error {
	const op = "Scope.Take"
	*into = Lease{}
	return l.withScope(op, handle, func(s *scope) error {
		t, err := TypeOf(op, element)
		if err != nil {
			return err
		}
		p := s.pool
		p.calledFrom(thread)
		p.ctx = p.comm.interrupt.polled()
		taken, err := s.Take(&p.ctx, t, count, lease.Origin{Text: origin})
		if err != nil {
			return err
		}
		held := &term{Lease: taken, pool: p}
		held.handle, p.leases = l.leases.Add(held), append(p.leases, held)
		*into = Lease{Buffer: describe(taken.Buffer(), p.device), handle: held.handle, pool: p.handle, site: uint64(taken.Buffer().Site)}
		if taken.Pooled() {
			into.Pooled = 1
		}
		return nil
	})
}

func (l *Library) term(op string, c *Lease) (*term, error) {
	if t := l.leases.Get(c.handle); t != nil {
		return t, nil
	}
	if c.handle == 0 {
		return nil, Refuse(op, "get one from tutti_scope_take", "this is the zero lease")
	}
	p, err := l.pools.find(op, "lease's pool", c.pool)
	if err != nil {
		return nil, err
	}
	return nil, p.Expired(op, call.Site(c.site))
}

// ScopeAdopt is tutti_scope_adopt.
func (l *Library) ScopeAdopt(handle uintptr, c *Lease) error {
	return l.withBoth("Scope.Adopt", handle, c, lease.Scope.Adopt)
}

// ScopeEscape is tutti_scope_escape.
func (l *Library) ScopeEscape(handle uintptr, c *Lease) error {
	return l.withBoth("Scope.Escape", handle, c, lease.Scope.Escape)
}

func (l *Library) withBoth(op string, handle uintptr, c *Lease, f func(lease.Scope, lease.Lease) error) error {
	t, err := l.term(op, c)
	if err != nil {
		return err
	}
	return l.withScope(op, handle, func(s *scope) error { return f(s.Scope, t.Lease) })
}

// LeaseRelease is tutti_lease_release.
func (l *Library) LeaseRelease(c *Lease) error {
	const op = "Lease.Release"
	t, err := l.term(op, c)
	if err != nil {
		return err
	}
	return t.pool.with(op, func() error {
		defer t.pool.dropEnded()
		return t.Release()
	})
}

// LeasePin is tutti_lease_pin. Ordinary host memory is Go's, so a reference keeps it.
func (l *Library) LeasePin(c *Lease) (uintptr, error) {
	t, err := l.term("Lease.Pin", c)
	if err != nil {
		return 0, err
	}
	return l.pins.Add(new(t.Buffer())), nil
}

// PinDrop is tutti_pin_drop.
func (l *Library) PinDrop(handle uintptr) error {
	if l.pins.Take(handle) == nil {
		return staleError{"Pin.Drop", "pin"}
	}
	return nil
}
