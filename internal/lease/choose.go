package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/transport/shm"
)

// sizeFor rounds a request up to the pages that it takes anyway, so that the limit counts true sizes.
func sizeFor(nbytes int) int {
	const small, huge = 4 << 10, 2 << 20
	if nbytes > huge/2 {
		return shm.RoundUp(nbytes, huge)
	}
	return shm.RoundUp(max(nbytes, 1), small)
}

// firstOfSize returns the index of the first entry that has at least nbytes. A generic search would be a
// third of the time of a lease.
func (p *Pool) firstOfSize(nbytes int) int {
	low, high := 0, len(p.entries)
	for low < high {
		if middle := (low + high) / 2; p.entries[middle].nbytes < nbytes {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

func (e *entry) isFree() bool { return e.state == idle && len(e.owners) == 0 }

// choose returns an entry that work on a stream, which goes into a graph if that is not nil, may use at once.
func (p *Pool) choose(ctx context.Context, nbytes int, stream *gpu.Stream, graph owner) (*entry, error) {
	if len(p.owners) > 0 || p.leftovers {
		if err := p.reclaim(graph != nil); err != nil {
			return nil, err
		}
	}
	fitting := p.entries[p.firstOfSize(nbytes):]
	if graph != nil {
		for _, e := range fitting {
			if e.state == idle && e.reusableIn == graph && e.stream == stream {
				p.stats.Hits++
				return e, nil
			}
		}
	}
	for _, e := range fitting {
		if e.isFree() && (stream == nil || e.canPass(stream, graph)) {
			p.stats.Hits++
			return e, e.pass(stream, graph)
		}
	}
	return p.grow(ctx, sizeFor(nbytes), graph == nil)
}

// grow is the only collective among a pool's calls. Its barrier meets another call if some rank had no need to grow.
func (p *Pool) grow(ctx context.Context, nbytes int, mayEvict bool) (*entry, error) {
	opening := call.Call{Kind: call.Barrier, Purpose: call.GrowPool, Stamp: stamp(mix(p.history + uint64(nbytes)))}
	op := opening.Purpose.String()
	if err := p.comm.Do(ctx, nil, &opening); err != nil {
		return nil, err
	}
	if err := core.Agree(ctx, p.comm, op, []core.Term{core.Number("size", nbytes)}); err != nil { // which the stamp could miss
		return nil, err
	}
	if mayEvict {
		if err := cmp.Or(p.dropQuarantinedFallbacks(), p.makeRoom(nbytes)); err != nil {
			return nil, p.comm.Fail(err)
		}
	}
	e, reason := &entry{pool: p, nbytes: nbytes, plain: true}, "its limit is reached"
	if nbytes <= p.limit-p.stats.Bytes {
		var err error
		e.window, err = p.comm.Allocate(ctx, op, p.device, nbytes, true)
		if _, lost := errors.AsType[core.Shortfall](err); lost {
			reason = err.Error()
		} else if e.plain = false; err != nil {
			return nil, err
		}
	}
	if e.plain {
		if err := p.fallBack(ctx, e, reason); err != nil {
			return nil, err
		}
	} else {
		p.stats.Misses++
		p.stats.Bytes += nbytes
	}
	e.number, p.entries = p.stats.Misses+p.stats.Fallbacks, slices.Insert(p.entries, p.firstOfSize(nbytes+1), e)
	e.window.Loan().Lender = e
	return e, nil
}

func (p *Pool) fallBack(ctx context.Context, e *entry, reason string) (err error) {
	if e.window, err = p.comm.Allocate(ctx, call.GrowPool.String(), p.device, e.nbytes, false); err != nil {
		return err
	}
	if p.stats.Fallbacks++; p.stats.Fallbacks == 1 && p.limit > 0 && p.comm.Rank() == 0 {
		p.comm.Log().WarnContext(ctx, "tutti: a pool lends ordinary memory, which is allocated anew for each lease",
			"reason", reason, "bytes", e.nbytes, "limit", p.limit, "pooled", p.stats.Bytes)
	}
	return nil
}

// dropQuarantinedFallbacks frees ordinary memory that no limit bounds. All ranks have come past the failure that
// withheld it, so on a GPU the calls that were queued then can end, which the freeing waits for.
func (p *Pool) dropQuarantinedFallbacks() (err error) {
	for _, e := range slices.Clone(p.entries) {
		if e.plain && e.state == quarantined && !e.window.Loan().Borrowed() && !slices.ContainsFunc(e.owners, isOpen) {
			err = cmp.Or(err, p.discard(e))
		}
	}
	return err
}

// makeRoom closes free windows, smallest first, if that is enough for a new one to stay within the limit.
func (p *Pool) makeRoom(nbytes int) error {
	var doomed []*entry
	excess := nbytes - (p.limit - p.stats.Bytes)
	for _, e := range p.entries {
		if excess > 0 && e.isFree() {
			doomed, excess = append(doomed, e), excess-e.nbytes
		}
	}
	if excess > 0 {
		return nil
	}
	var err error
	for _, e := range doomed {
		p.note(evicted, e, 0)
		p.stats.Evictions++
		err = cmp.Or(err, p.discard(e))
	}
	return err
}

// putBack frees an entry that no lease has, unless it is to be lent again or a graph owns it.
func (p *Pool) putBack(e *entry) error {
	switch {
	case p.closed && slices.ContainsFunc(e.owners, mustOutlive):
	case p.closed || (e.plain && len(e.owners) == 0):
		return p.discard(e)
	default:
		for _, o := range e.owners {
			include(&p.owners, o)
		}
	}
	return nil
}
