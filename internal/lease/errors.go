package lease

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
)

// Expired explains the use of a lease that has ended.
func (e *entry) Expired(op string, site call.Site) error { return e.pool.Expired(op, site) }

// Expired does so for any lease of the pool.
func (p *Pool) Expired(op string, site call.Site) error {
	problem, remedy := "is used after its release", "use it within its scope, let it escape, or clone it"
	if op == "Lease.Release" {
		problem, remedy = "has been released already", "release it once, or leave that to its scope"
	}
	return &fault.LeaseError{Op: op, Taken: p.sites.name(site), Problem: problem, Remedy: remedy}
}

// Misused keeps an error for the next end of a scope, or for Close.
func (e *entry) Misused(err error) { e.pool.misuse.CompareAndSwap(nil, &err) }

func (p *Pool) takeMisuse() error {
	if p.misuse.Load() == nil {
		return nil
	}
	return *p.misuse.Swap(nil)
}

func (p *Pool) stillInUse(op string, e *entry) error {
	return &fault.LeaseError{
		Op: op, Taken: p.sites.name(e.site), Problem: "is still used by a call in progress, so it is quarantined",
		Remedy: "wait for that call before the release",
	}
}

// leak names the first of the entries that outlast their pool, and where the next few were taken.
func (p *Pool) leak() error {
	entries := slices.DeleteFunc(slices.Clone(p.entries), func(e *entry) bool { return !e.isHeld() })
	if len(entries) == 0 {
		return nil
	}
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.number, b.number) })
	err := &fault.LeaseError{
		Op: "Pool.Close", Taken: p.sites.name(entries[0].site), Problem: "was never released",
		Remedy: "end every scope, and release what escapes from the outermost",
	}
	if entries[0].state != leased {
		err.Problem, err.Remedy = "belongs to a graph that is still open", "close graphs before their pool"
	}
	var others []string
	for _, e := range entries[1:] {
		if name := p.sites.name(e.site); len(others) < 4 && !slices.Contains(others, name) {
			others = append(others, name)
		}
	}
	if len(others) > 0 {
		err.Problem += fmt.Sprintf(" (%d more are left, from %s)", len(entries)-1, strings.Join(others, ", "))
	}
	return err
}

func (p *Pool) scopeLeftOpen(inner *frame) error {
	const op, remedy = "Scope.End", "end inner scopes first"
	scope := "the scope begun at " + p.sites.name(inner.site)
	if len(inner.entries) == 0 {
		return &fault.ArgumentError{Op: op, Problem: scope + " is still open", Remedy: remedy}
	}
	return &fault.LeaseError{
		Op: op, Taken: p.sites.name(inner.entries[0].site), Problem: "is quarantined, since " + scope + " was left open", Remedy: remedy,
	}
}

func (p *Pool) scopeEnded(op string, site call.Site) error {
	return &fault.ArgumentError{Op: op, Problem: "the scope begun at " + p.sites.name(site) + " has ended", Remedy: "begin another"}
}

func (s Scope) whyNone(op string) error {
	return cmp.Or[error](s.err, &fault.ArgumentError{Op: op, Problem: "this is the zero Scope", Remedy: "get one from Pool.Begin"})
}

func noLease(op string) error {
	return &fault.ArgumentError{Op: op, Problem: "this is the zero Lease", Remedy: "get one from Scope.Take"}
}

// closedError prefers the communicator's reason, since that closes its pools.
func (p *Pool) closedError(op string) error {
	if err := p.comm.Err(); errors.Is(err, fault.ErrClosed) || errors.Is(err, fault.ErrAborted) {
		return err
	}
	return &fault.ArgumentError{Op: op, Problem: "the pool is closed", Remedy: "make another"}
}
