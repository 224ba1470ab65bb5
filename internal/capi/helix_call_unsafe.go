package capi

import (
	"cmp"
	"context"
	"slices"
	"structs"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/unwrap"
)

// HelixCache is tutti_helix_cache.
type HelixCache struct {
	_                            structs.HostLayout
	Keys, Values, Table, Lengths Buffer
	Reserved                     [6]uint64
}

// HelixResult is tutti_helix_result.
type HelixResult struct {
	_                 structs.HostLayout
	Output, LogSumExp Buffer
	Reserved          [3]uint64
}

// HelixPartial is tutti_helix_partial.
type HelixPartial struct {
	_                         structs.HostLayout
	Output, MaxSum, LogSumExp Buffer
	Base2                     int64
	Reserved                  [3]uint64
}

// helixArguments translates those of one call. It keeps the first error, after which its results mean nothing.
type helixArguments struct {
	*translator
	op  string
	err error
}

// one takes NULL for the zero buffer, which package helix refuses wherever it needs another.
func (a *helixArguments) one(from *Buffer) (b tutti.Buffer) {
	if from != nil && a.err == nil {
		a.err = a.buffer(a.op, unwrap.InPlace(&b), from)
	}
	return b
}

func (a *helixArguments) lacks(name string, null bool) bool {
	if null {
		a.err = cmp.Or(a.err, RefuseNull(a.op, name))
	}
	return null
}

func (a *helixArguments) reserved(words []uint64) {
	if slices.Max(words) != 0 {
		a.err = cmp.Or(a.err, refuseReserved(a.op))
	}
}

func (a *helixArguments) cache(c *HelixCache) helix.Cache {
	if a.lacks("the cache", c == nil) {
		return helix.Cache{}
	}
	a.reserved(c.Reserved[:])
	return helix.Cache{Keys: a.one(&c.Keys), Values: a.one(&c.Values), Table: a.one(&c.Table), Lengths: a.one(&c.Lengths)}
}

func (a *helixArguments) result(r *HelixResult) helix.Result {
	if a.lacks("dst", r == nil) {
		return helix.Result{}
	}
	a.reserved(r.Reserved[:])
	return helix.Result{Output: a.one(&r.Output), LogSumExp: a.one(&r.LogSumExp)}
}

func (a *helixArguments) partial(p *HelixPartial) helix.Partial {
	if a.lacks("the partial result", p == nil) {
		return helix.Partial{}
	}
	a.reserved(p.Reserved[:])
	return helix.Partial{Output: a.one(&p.Output), MaxSum: a.one(&p.MaxSum), LogSumExp: a.one(&p.LogSumExp), Base2: p.Base2 != 0}
}

// begin starts a call of the group.
func (g *helixGroup) begin(op string, stream uintptr) (helixArguments, *tutti.Stream) {
	on, err := g.stream(op, stream)
	g.ctx = g.comm.interrupt.polled()
	return helixArguments{&g.translator, op, err}, (*tutti.Stream)(on)
}

// HelixAppend is tutti_helix_append.
func (l *Library) HelixAppend(handle uintptr, c *HelixCache, keys, values *Buffer, stream uintptr) error {
	return l.withHelix(handle, func(g *helixGroup) error {
		a, on := g.begin("append", stream)
		cache, newKeys, newValues := a.cache(c), a.one(keys), a.one(values)
		if a.err != nil {
			return a.err
		}
		return g.On(on).Append(&g.ctx, cache, newKeys, newValues)
	})
}

// HelixAttend is tutti_helix_attend, by a thread as CalledFrom names it.
func (l *Library) HelixAttend(handle uintptr, r *HelixResult, c *HelixCache, q *Buffer, stream, thread uintptr) error {
	return l.withHelix(handle, func(g *helixGroup) error {
		g.calledFrom(thread)
		a, on := g.begin(call.Attend.String(), stream)
		dst, cache, queries := a.result(r), a.cache(c), a.one(q)
		if a.err != nil {
			g.Refuse(a.err)
			return a.err
		}
		return g.On(on).Attend(&g.ctx, dst, cache, queries)
	})
}

// HelixMerge is tutti_helix_merge, by a thread as CalledFrom names it.
func (l *Library) HelixMerge(handle uintptr, r *HelixResult, p *HelixPartial, stream, thread uintptr) error {
	return l.withHelix(handle, func(g *helixGroup) error {
		g.calledFrom(thread)
		a, on := g.begin(call.MergeAttention.String(), stream)
		dst, partial := a.result(r), a.partial(p)
		if a.err != nil {
			g.Refuse(a.err)
			return a.err
		}
		return g.On(on).Merge(&g.ctx, dst, partial)
	})
}

// HelixMergeLocal is tutti_helix_merge_local.
func (l *Library) HelixMergeLocal(r *HelixResult, p *HelixPartial, count int, stream uintptr) error {
	a := helixArguments{translator: &translator{library: l, comm: new(comm)}, op: "helix.Merge"}
	dst, parts := a.result(r), a.partial(p)
	if a.err != nil {
		return a.err
	}
	d, _ := unwrap.InPlace(&dst.Output).Device.(*gpu.Device)
	on, err := l.streams.on(a.op, d, stream)
	if err != nil {
		return err
	}
	return helix.Merge(context.Background(), (*tutti.Stream)(on), dst, parts, count)
}
