package tutti_test

import (
	"bytes"
	"context"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti"
)

// pattern has a prime period, so no misplaced piece goes unnoticed.
func pattern(factor byte) []byte {
	period := make([]byte, 251)
	for i := range period {
		period[i] = byte(i) * factor
	}
	return bytes.Repeat(period, 16<<10)
}

func (r *rank) fill(b tutti.Buffer, pattern []byte) {
	for at := 0; at < b.Len(); at += len(pattern) {
		n := min(len(pattern), b.Len()-at)
		r.ok(tutti.Copy(b.Slice(at, at+n), tutti.Host(pattern[:n])))
	}
}

func (r *rank) expect(b tutti.Buffer, pattern []byte) {
	r.Helper()
	got := make([]byte, len(pattern))
	for at := 0; at < b.Len(); at += len(pattern) {
		n := min(len(pattern), b.Len()-at)
		if r.ok(tutti.Copy(tutti.Host(got[:n]), b.Slice(at, at+n))); !bytes.Equal(got[:n], pattern[:n]) {
			stop(r, "wrong bytes somewhere in [%d, %d)", at, at+n)
		}
	}
}

func TestMoreThanTwoToThe31Elements(t *testing.T) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil || info.Totalram*uint64(info.Unit) < 12<<30 || race || testing.Short() {
		t.Skip("needs 12 GiB of memory, and is too slow under the race detector")
	}
	each(t, []world{hostProcesses, cardGoroutines, cardProcesses}, 2, func(r *rank) {
		const count = 1<<31 + 1001
		a := r.arena(count)
		defer a.free()
		b := a.bytes(0, count)
		r.fill(b, pattern(byte(1+r.index)))
		r.ok(r.AllReduce(r.ctx, b, b, tutti.Sum))
		r.expect(b, pattern(3))
		if r.index == 0 {
			r.fill(b, pattern(5))
			r.ok(r.Send(r.ctx, b, 1, 0))
			return
		}
		r.ok(r.Recv(r.ctx, b, 0, 0))
		r.expect(b, pattern(5))
	})
}

// The size is a multiple of neither 2 MiB nor 64 KiB.
func TestAllGatherOf213942272Bytes(t *testing.T) {
	kinds := cardProcesses.with("kinds", func(w *world) { w.memory = []memoryKind{virtual, pooled} })
	each(t, []world{hostProcesses, cardGoroutines, cardProcesses, kinds}, 2, func(r *rank) {
		const nbytes = 213_942_272
		a := r.arena(nbytes)
		defer a.free()
		halves := must(a.bytes(0, nbytes).Split(nbytes/2, nbytes/2))(r)
		r.fill(halves[r.index], pattern(byte(1+2*r.index)))
		r.ok(r.AllGather(r.ctx, a.bytes(0, nbytes), halves[r.index]))
		r.expect(halves[0], pattern(1))
		r.expect(halves[1], pattern(3))
	})
}

func TestCallsDoNotAllocate(t *testing.T) {
	if race {
		t.Skip("pools allocate under the race detector")
	}
	each(t, []world{hostGoroutines, hostProcesses, spanProcesses, cardGoroutines, cardProcesses}, 2, func(r *rank) {
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		c, outcome := r.view()
		long, a, b, peer := zeros[float32](r, 100_000), zeros[float32](r, 4), zeros[float32](r, 4), 1-r.index
		as, bs := must(a.Split(2, 2))(r), must(b.Split(2, 2))(r)
		shift, started := c.Group().Send(a, peer, 0).Recv(b, peer, 0), c.Group().AllGather(b, as[0]).Send(a, peer, 1).Recv(long.Slice(0, 4), peer, 1)
		check := func(err error) {
			if err != nil {
				r.ok(err)
			}
		}
		step := func() {
			check(c.AllReduce(ctx, long, long, tutti.Sum))
			check(r.AllReduce(ctx, a, b, tutti.PreMulSum[float32](2)))
			check(c.AllToAllV(ctx, as, bs))
			check(shift.Run(ctx))
			check(started.Start(ctx).Wait())
			if r.index == 0 {
				check(c.Send(ctx, long, peer, 2))
			} else {
				_, err := c.RecvAny(ctx, long, 2)
				check(err)
			}
			check(outcome(nil))
		}
		const runs = 200
		for range 10 {
			step()
		}
		if r.index == 1 && !r.world.processes { // the count is of the whole process
			for range runs + 1 {
				step()
			}
			return
		}
		equal(r, "allocations in a step", testing.AllocsPerRun(runs, step), 0)
	})
}
