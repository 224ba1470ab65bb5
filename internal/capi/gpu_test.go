package capi_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // its assertions are most of these tests' words
)

const headSize = 64

func (r *rank) ok(err error) {
	r.Helper()
	r.gives(err, capi.OK, "")
}

// cuda calls the driver behind the library's back, as PyTorch does.
func (r *rank) cuda(f func(cuda.Current) error) {
	r.Helper()
	cur := Must(r.Device(0))(r).Context().Enter()
	defer cur.Exit()
	r.ok(f(cur))
}

func (r *rank) stream() uintptr {
	s := Must(Must(r.Device(0))(r).NewStream())(r)
	return uintptr(s.Handle())
}

func (r *rank) memory(b capi.Buffer) call.Buffer {
	return Must(Must(r.Device(0))(r).Wrap(cuda.Ptr(b.Data), dtype.Type(b.Type), int(b.Count)))(r)
}

// floats returns GPU memory that has headSize copies of each value.
func (r *rank) floats(values ...float32) capi.Buffer {
	var all []float32
	for _, value := range values {
		all = append(all, slices.Repeat([]float32{value}, headSize)...)
	}
	memory := Must(Must(r.Device(0))(r).Alloc(dtype.Float32, len(all)))(r)
	r.ok(gpu.Copy(memory, call.HostBuffer(all, dtype.Float32)))
	return capi.Buffer{Data: uintptr(memory.Addr), Count: uint64(len(all)), Type: int32(dtype.Float32), Memory: capi.GPU}
}

func (r *rank) holds(b capi.Buffer, want float32) {
	r.Helper()
	got := make([]float32, b.Count)
	r.ok(gpu.Copy(call.HostBuffer(got, dtype.Float32), r.memory(b)))
	Equal(r, "the elements", got, slices.Repeat([]float32{want}, len(got)))
}

func (r *rank) poolHas(pool uintptr, want capi.PoolStats) {
	r.Helper()
	var got capi.PoolStats
	r.ok(r.PoolStats(pool, &got))
	Equal(r, "the pool", got, want)
}

func TestAWindowOnAGPUTakesOneSidedCalls(t *testing.T) {
	pair(t, func(r *rank) {
		var memory capi.Buffer
		window, peer, stream := Must(r.WindowCreate(r.comm, 0, int32(dtype.Float32), headSize, &memory))(r), 1-r.index, r.stream()
		src, dst := r.floats(float32(10+r.index)), r.floats(0)
		for _, c := range []capi.WindowCall{{Kind: call.Put, Buffer: &src}, {Kind: call.Signal}, {Kind: call.GetSignal}, {Kind: call.Get, Buffer: &dst}} {
			c.Peer, c.Stream = peer, stream
			r.ok(r.WindowRun(window, c, 1))
		}
		r.ok(r.Sync(r.comm, stream))
		r.holds(memory, float32(10+peer))
		r.holds(dst, float32(10+r.index))
		r.ok(r.run(capi.Call{Operation: barrier}))
		r.ok(r.WindowClose(window))
	})
}

// This is the order of the Python package's calls: a step on the default stream, and then a capture on another.
func TestAnotherLibraryCapturesADecodeStepAndItsLease(t *testing.T) {
	for _, medium := range []helix.Medium{helix.AllToAll, helix.Windows} {
		pair(t, func(r *rank) {
			config := capi.HelixConfig{Heads: 2, KVHeads: 1, HeadSize: headSize, PageTokens: 1, MaxBatch: 1, Type: uint8(dtype.Float32), Medium: uint8(medium)}
			group, pool := Must(r.HelixCreate(r.comm, &config, 0))(r), Must(r.PoolCreate(r.comm, 0, 1<<20))(r)
			cache := capi.HelixCache{Keys: r.floats(9), Values: r.floats(9)}
			cache.Table, _ = r.onGPU(0)
			cache.Lengths, _ = r.onGPU(2)
			keys, values, queries, total := r.floats(0, 0), r.floats(1, 3), r.floats(1, 1), r.floats(0)
			step := func(stream uintptr) {
				var lease capi.Lease
				scope := Must(r.ScopeBegin(pool, stream, ""))(r)
				r.ok(r.ScopeTake(scope, int32(dtype.Float32), headSize, "step.py:7", &lease, 1))
				r.ok(r.HelixAppend(group, &cache, &keys, &values, stream))
				r.ok(r.HelixAttend(group, &capi.HelixResult{Output: lease.Buffer}, &cache, &queries, stream, 1))
				r.ok(r.run(capi.Call{Operation: allReduce, Dst: total, Src: lease.Buffer, Stream: stream}))
				r.ok(r.ScopeEnd(scope, false))
			}
			step(0)
			r.ok(r.Sync(r.comm, 0))
			r.holds(total, 2*(1+3)/2) // equal scores give the mean, on each of two ranks

			var graph cuda.GraphExec
			side, claim := cuda.Stream(r.stream()), Must(r.ClaimBegin(pool))(r)
			r.cuda(func(cur cuda.Current) error { return cur.BeginCapture(side) })
			step(uintptr(side))
			r.cuda(func(cur cuda.Current) (err error) { graph, err = cur.EndCapture(side); return err })
			r.ok(r.ClaimSeal(claim))
			r.poolHas(pool, capi.PoolStats{Hits: 1, Misses: 1, Bytes: 4096, InGraphs: 1})
			replay := func() {
				r.cuda(func(cur cuda.Current) error { return errors.Join(cur.LaunchGraph(graph, 0), cur.SyncStream(0)) })
			}
			r.ok(gpu.Copy(r.memory(values), r.memory(r.floats(5, 11))))
			replay()
			r.ok(r.HelixCheck(group))
			r.holds(total, 2*(5+11)/2)

			r.ok(gpu.Copy(r.memory(cache.Table), call.HostBuffer([]int32{int32(7 * r.index)}, dtype.Int32)))
			replay()
			r.gives(r.HelixCheck(group), capi.ErrorTable, "on rank 1 is 7")

			r.ok(r.ClaimClose(claim, 0))
			r.cuda(func(cur cuda.Current) error { return cur.DestroyGraph(graph) })
			r.poolHas(pool, capi.PoolStats{Hits: 1, Misses: 1, Bytes: 4096, Free: 1})
			_, err := r.ScopeBegin(pool, capi.PerThreadStream, "")
			r.gives(err, capi.ErrorArgument, "per-thread default stream")
			r.ok(errors.Join(r.PoolClose(pool), r.HelixClose(group)))
		})
	}
}

func TestAPoolSeesHelixsCallsOnItsLeases(t *testing.T) {
	pair(t, func(r *rank) {
		config := capi.HelixConfig{Heads: 2, KVHeads: 1, HeadSize: headSize, PageTokens: 1, MaxBatch: 1, Type: uint8(dtype.Float32)}
		group, pool := Must(r.HelixCreate(r.comm, &config, 0))(r), Must(r.PoolCreate(r.comm, 0, 1<<20))(r)
		cache := capi.HelixCache{Keys: r.floats(9), Values: r.floats(9)}
		cache.Table, _ = r.onGPU(0)
		cache.Lengths, _ = r.onGPU(1)
		var tokens capi.Lease
		scope, side := Must(r.ScopeBegin(pool, 0, ""))(r), cuda.Stream(r.stream())
		r.ok(r.ScopeTake(scope, int32(dtype.Float32), headSize, "step.py:7", &tokens, 1))
		store := func() error { return r.HelixAppend(group, &cache, &tokens.Buffer, &tokens.Buffer, uintptr(side)) }
		r.cuda(func(cur cuda.Current) error { return cur.BeginCapture(side) })
		r.ok(store())
		r.cuda(func(cur cuda.Current) error {
			graph, err := cur.EndCapture(side)
			return errors.Join(err, cur.DestroyGraph(graph))
		})
		r.ok(r.ScopeEnd(scope, false))
		r.poolHas(pool, capi.PoolStats{Misses: 1, Bytes: 4096, InGraphs: 1})
		r.gives(store(), capi.ErrorLease, "step.py:7 is used after its release")
		r.ok(errors.Join(r.PoolClose(pool), r.HelixClose(group)))
	})
}

func TestPartialResultsMergeOnAGPUWithoutAGroup(t *testing.T) {
	pair(t, func(r *rank) {
		out, parts, stream := r.floats(0), capi.HelixPartial{Output: r.floats(2, 6), LogSumExp: r.floats(0)}, r.stream()
		parts.LogSumExp.Count = 2
		r.ok(r.HelixMergeLocal(&capi.HelixResult{Output: out}, &parts, 2, stream))
		r.ok(Must(Must(r.Device(0))(r).WrapStream(cuda.Stream(stream)))(r).Sync(context.Background()))
		r.holds(out, 4)
	})
}
