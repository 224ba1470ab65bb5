package lease

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/gpu"
)

// Sizes are rounded up to this, so that requests which differ by little share windows.
const granuleBytes = 4 << 10

func bySize(a, b *entry) int {
	return cmp.Or(cmp.Compare(a.nbytes, b.nbytes), cmp.Compare(a.number, b.number))
}

// shelve puts an entry in a list that is ordered by size.
func shelve(list *[]*entry, e *entry) {
	i, _ := slices.BinarySearchFunc(*list, e, bySize)
	*list = slices.Insert(*list, i, e)
}

// bestFit removes from such a list the smallest entry, and then the oldest, that is large enough and suits.
func bestFit(list *[]*entry, nbytes int, suits func(*entry) bool) *entry {
	i, _ := slices.BinarySearchFunc(*list, nbytes, func(e *entry, nbytes int) int { return cmp.Compare(e.nbytes, nbytes) })
	for ; i < len(*list); i++ {
		if e := (*list)[i]; suits(e) {
			*list = slices.Delete(*list, i, i+1)
			return e
		}
	}
	return nil
}

// choose returns an entry that work on a stream, which goes into a graph if that is not nil, may use at once.
func (p *Pool) choose(ctx context.Context, nbytes int, stream *gpu.Stream, graph owner) (*entry, error) {
	if graph != nil {
		if e := bestFit(&p.held, nbytes, func(e *entry) bool { return e.reusableIn == graph && e.stream == stream }); e != nil {
			p.stats.Hits++
			return e, nil
		}
	} else if err := p.reclaim(); err != nil {
		return nil, err
	}
	e := bestFit(&p.free, nbytes, func(e *entry) bool { return e.canPass(stream, graph) })
	if e == nil {
		return p.grow(ctx, max(nbytes+granuleBytes-1, granuleBytes)/granuleBytes*granuleBytes, graph == nil)
	}
	if err := e.pass(stream, graph); err != nil {
		shelve(&p.free, e)
		return nil, err
	}
	p.stats.Hits++
	return e, nil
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
		if err := p.makeRoom(nbytes); err != nil {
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
	e.number, p.entries = p.stats.Misses+p.stats.Fallbacks, append(p.entries, e)
	e.window.Loan().Lender = p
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

// makeRoom closes free windows, smallest first, if that is enough for a new one to stay within the limit.
func (p *Pool) makeRoom(nbytes int) error {
	excess, count := nbytes-(p.limit-p.stats.Bytes), 0
	for ; excess > 0 && count < len(p.free); count++ {
		excess -= p.free[count].nbytes
	}
	if excess > 0 {
		return nil
	}
	var err error
	for _, e := range p.free[:count] {
		p.note(evicted, e, 0)
		p.stats.Evictions++
		err = cmp.Or(err, p.discard(e))
	}
	p.free = slices.Delete(p.free, 0, count)
	return err
}

// putBack finds the place of an entry that no lease has.
func (p *Pool) putBack(e *entry) error {
	switch {
	case p.closed && slices.ContainsFunc(e.owners, mustOutlive):
	case len(e.owners) > 0 && !p.closed:
		shelve(&p.held, e)
		for _, o := range e.owners {
			if !slices.Contains(p.owners, o) {
				p.owners = append(p.owners, o)
			}
		}
	case e.plain || p.closed:
		return p.discard(e)
	default:
		shelve(&p.free, e)
	}
	return nil
}
