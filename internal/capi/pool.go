package capi

import (
	"context"
	"structs"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/lease"
)

// PoolStats is tutti_pool_stats.
type PoolStats struct {
	_                                          structs.HostLayout
	Hits, Misses, Fallbacks, Evictions         uint64
	Bytes, Free, Leased, Quarantined, InGraphs int
	Reserved                                   [7]uint64
}

// A pool outlives its handle for as long as it has scopes, leases or claims.
type pool struct {
	member
	*lease.Pool
	handle uintptr

	inUse  sole
	leases []*term // those that have handles
	ctx    polled
}

// PoolCreate is tutti_pool_create.
func (l *Library) PoolCreate(comm uintptr, device, limit int) (uintptr, error) {
	p := new(pool)
	if err := p.enrol(l, "NewPool", comm, device, call.Call{Kind: call.AllGather}, nil); err != nil {
		return 0, err
	}
	err := p.comm.interrupt.run(func(ctx context.Context) (err error) {
		p.Pool, err = lease.New(ctx, p.comm.Comm, p.device, limit)
		return err
	})
	if err != nil {
		return 0, err
	}
	p.handle = l.pools.Add(p)
	return p.handle, nil
}

// with gives f the sole use of the pool.
func (p *pool) with(op string, f func() error) error {
	if err := p.inUse.acquire(op, "pool"); err != nil {
		return err
	}
	defer p.inUse.Unlock()
	return f()
}

func (l *Library) withPool(op string, handle uintptr, f func(*pool) error) error {
	p, err := l.pools.find(op, "pool", handle)
	if err != nil {
		return err
	}
	return p.with(op, func() error { return f(p) })
}

// lastingStream is for a stream that the pool returns to later, perhaps on another thread.
func (p *pool) lastingStream(op string, handle uintptr) (*gpu.Stream, error) {
	if p.device != nil && handle == PerThreadStream {
		return nil, Refuse(op, "create a stream", "a pool cannot use the per-thread default stream")
	}
	return p.stream(op, handle)
}

// PoolClose is tutti_pool_close.
func (l *Library) PoolClose(handle uintptr) error {
	return l.withPool("Pool.Close", handle, func(p *pool) error {
		l.pools.Take(handle)
		return p.Close()
	})
}

// PoolStats is tutti_pool_get_stats.
func (l *Library) PoolStats(handle uintptr, into *PoolStats) error {
	return l.withPool("Pool.Stats", handle, func(p *pool) error {
		s := p.Stats()
		*into = PoolStats{
			Hits: s.Hits, Misses: s.Misses, Fallbacks: s.Fallbacks, Evictions: s.Evictions,
			Bytes: s.Bytes, Free: s.Free, Leased: s.Leased, Quarantined: s.Quarantined, InGraphs: s.InGraphs,
		}
		return nil
	})
}

type claim struct {
	*lease.Claim
	pool *pool
}

// ClaimBegin is tutti_claim_begin.
func (l *Library) ClaimBegin(poolHandle uintptr) (handle uintptr, err error) {
	err = l.withPool("Pool.Claim", poolHandle, func(p *pool) error {
		c, err := p.Claim()
		if err == nil {
			handle = l.claims.Add(&claim{c, p})
		}
		return err
	})
	return handle, err
}

// ClaimSeal is tutti_claim_seal.
func (l *Library) ClaimSeal(handle uintptr) error {
	const op = "Claim.Seal"
	c, err := l.claims.find(op, "claim", handle)
	if err != nil {
		return err
	}
	return c.pool.with(op, func() error {
		c.Seal()
		return nil
	})
}

// ClaimClose is tutti_claim_close.
func (l *Library) ClaimClose(handle, stream uintptr) error {
	const op = "Claim.Close"
	c, err := l.claims.find(op, "claim", handle)
	if err != nil {
		return err
	}
	return c.pool.with(op, func() error {
		last, err := c.pool.lastingStream(op, stream)
		if err == nil {
			err = c.Close(last)
		}
		if err == nil {
			l.claims.Take(handle)
		}
		return err
	})
}
