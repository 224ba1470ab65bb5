// Package lease lends a communicator's windows for short terms.
//
// Ranks choose windows without a word to each other, so a pool changes only in calls that every rank makes at
// the same point: never by the garbage collector, a clock or the progress of a stream. It keeps a hash of those
// changes, and collectives on its leases compare that.
package lease

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
)

// Stats counts a pool's work and its windows.
type Stats struct {
	Hits, Misses, Fallbacks, Evictions  uint64
	Bytes                               int // of all windows
	Free, Leased, Quarantined, InGraphs int
}

// A Pool is one rank's end.
type Pool struct {
	comm   *core.Comm
	device *gpu.Device // nil on the host
	limit  int
	forget func()
	misuse atomic.Pointer[error] // the first that had no call to be returned from

	mu      sync.Mutex
	closed  bool
	history uint64
	stats   Stats // but for the counts of windows
	sites   sites
	entries []*entry // by size, then age
	owners  []owner  // of those that are idle
	// leftovers is set if ordinary memory is idle, and waits for a capture to end before it is freed.
	leftovers bool
	claim     *Claim   // the one that is open
	frames    []*frame // spare
}

type state uint8

const (
	idle state = iota
	leased
	quarantined
)

// An entry is a window, or the ordinary memory that stands in for one during a single lease.
type entry struct {
	pool   *Pool
	window *core.Window
	number uint64
	nbytes int
	plain  bool
	state  state

	// While it is leased.
	site    call.Site
	frame   *frame // nil once it has escaped from the outermost
	escapes bool

	custody
}

// New is a collective that makes a pool of at most limit bytes on each rank.
func New(ctx context.Context, comm *core.Comm, device *gpu.Device, limit int) (*Pool, error) {
	const op = "NewPool"
	if err := core.Agree(ctx, comm, op, []core.Term{core.Place(device != nil), core.Number("limit", limit)}); err != nil {
		return nil, err
	}
	if limit < 0 {
		return nil, &fault.ArgumentError{Op: op, Problem: fmt.Sprintf("the limit is %d bytes", limit), Remedy: "give 0 or more"}
	}
	if device != nil {
		device.NotePool()
	}
	p := &Pool{comm: comm, device: device, limit: limit, sites: sites{byPC: map[uintptr]call.Site{}, byText: map[string]call.Site{}}}
	number, forget := comm.Keep(p)
	p.history, p.forget = mix(uint64(number)), forget // so that no pool passes for another
	return p, nil
}

// An event is a kind of change.
type event uint64

const (
	took event = iota + 1
	released
	withheld
	evicted
)

// note adds an event to the history.
func (p *Pool) note(what event, e *entry, nbytes int) {
	p.history = mix(mix(p.history+uint64(what)+e.number<<3) + uint64(nbytes))
}

// mix is a bijection in which every bit moves all others.
func mix(x uint64) uint64 {
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	x = (x ^ x>>29) * 0xbf58476d1ce4e5b9
	return x ^ x>>32
}

// stamp shortens a history for a call's signature, where 0 means none.
func stamp(history uint64) uint16 { return uint16(history%0xffff) + 1 }

// Stats returns the figures of now.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.stats
	for _, e := range p.entries {
		switch {
		case e.state == leased:
			s.Leased++
		case e.state == quarantined:
			s.Quarantined++
		case slices.ContainsFunc(e.owners, isOpen):
			s.InGraphs++
		default:
			s.Free++
		}
	}
	return s
}

// Close frees the windows, and reports those that leases or graphs still have. Such memory stays, so that
// nothing which uses it can crash, and a lease's goes when it is released after all.
func (p *Pool) Close() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil
	}
	p.closed, p.owners = true, nil
	p.forget()
	for _, e := range slices.Clone(p.entries) {
		if !e.isHeld() {
			err = cmp.Or(err, p.discard(e))
		}
	}
	return cmp.Or(p.takeMisuse(), p.leak(), err)
}

// Outstanding gives the report that Close would give now, or none while another goroutine is in the pool.
func (p *Pool) Outstanding() error {
	if misuse := p.misuse.Load(); misuse != nil {
		return *misuse
	}
	if !p.mu.TryLock() {
		return nil
	}
	defer p.mu.Unlock()
	return p.leak()
}

func (e *entry) isHeld() bool { return e.state == leased || slices.ContainsFunc(e.owners, mustOutlive) }

func (p *Pool) discard(e *entry) error {
	if p.entries = slices.DeleteFunc(p.entries, func(other *entry) bool { return other == e }); !e.plain {
		p.stats.Bytes -= e.nbytes
	}
	return e.window.Close()
}
