package tutti_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/tutti/tutti"
)

// view returns the communicator as a user of the world would use it, and a way to learn the outcome
// of a call on it.
func (r *rank) view() (comm *tutti.Comm, outcome func(error) error) {
	if r.dev == nil {
		return r.Comm, func(err error) error { return err }
	}
	s := r.stream()
	return r.On(s), func(err error) error { return r.settle(s, err) }
}

func choose[T any](odd bool, oddValue, usual T) T {
	if odd {
		return oddValue
	}
	return usual
}

func TestMismatchesNameTheOddRank(t *testing.T) {
	type args struct {
		*rank
		c        *tutti.Comm
		dst, src tutti.Buffer
		odd      bool
	}
	thirds := func(a args, b tutti.Buffer, last int) []tutti.Buffer { return must(b.Split(2, 2, last))(a.rank) }
	cases := []struct {
		name, field string
		values      []string
		call        func(a args) error
	}{
		{"operation", "operation", []string{"broadcast", "all-reduce"}, func(a args) error {
			if a.odd {
				return a.c.Broadcast(a.ctx, a.dst, a.src, 1)
			}
			return a.c.AllReduce(a.ctx, a.dst, a.src, tutti.Sum)
		}},
		{"count", "count", []string{"0 elements", "6 elements"}, func(a args) error {
			n := choose(a.odd, 0, 6)
			return a.c.AllReduce(a.ctx, a.dst.Slice(0, n), a.src.Slice(0, n), tutti.Sum)
		}},
		{"type", "type", []string{"int32", "float32"}, func(a args) error {
			if a.odd {
				return a.c.AllToAll(a.ctx, zeros[int32](a.rank, 6), zeros[int32](a.rank, 6))
			}
			return a.c.AllToAll(a.ctx, a.dst, a.src)
		}},
		{"reduction", "reduction", []string{"max", "sum"}, func(a args) error {
			return a.c.Reduce(a.ctx, a.dst, a.src, choose(a.odd, tutti.Max, tutti.Sum), 0)
		}},
		{"root", "root", []string{"gave rank 1", "gave rank 0"}, func(a args) error {
			return a.c.Broadcast(a.ctx, a.dst, a.src, choose(a.odd, 1, 0))
		}},
		{"allgatherv", "count", []string{"1 element for rank 2", "2 elements for rank 2"}, func(a args) error {
			return a.c.AllGatherV(a.ctx, thirds(a, a.dst, choose(a.odd, 1, 2)), a.src.Slice(0, 2))
		}},
		{"alltoallv", "count", []string{"1 element to send", "2 elements to receive"}, func(a args) error {
			srcs := choose(a.odd, must(a.src.Split(1, 2, 1))(a.rank), thirds(a, a.src, 2))
			return a.c.AllToAllV(a.ctx, thirds(a, a.dst, 2), srcs)
		}},
	}
	each(t, allWorlds, 3, func(r *rank) {
		for _, tc := range cases {
			parent := r.Comm
			r.Comm = must(parent.Split(r.ctx, 0, 0))(r)
			c, outcome := r.view()
			a := args{r, c, place[float32](r, 9, 9, 9, 9, 9, 9), place[float32](r, 1, 2, 3, 4, 5, 6), r.index == 1}
			err := failure[*tutti.MismatchError](r, outcome(tc.call(a)), tc.values...)
			equal(r, tc.name+": the verdict", fmt.Sprint(err.Field, err.Odd), fmt.Sprint(tc.field, []int{1}))
			if r.world.hosts == nil { // across hosts, ranks that agree may have begun
				holds[float32](r, a.dst, 9, 9, 9, 9, 9, 9)
			}
			failsWith[*tutti.MismatchError](r, c.Barrier(r.ctx))
			failsWith[*tutti.MismatchError](r, r.Err())
			r.ok(r.Close())
			r.Comm = parent
		}
	})
}

func TestATieNamesBothSidesByGlobalRank(t *testing.T) {
	each(t, allWorlds, 4, func(r *rank) {
		pair := must(r.Split(r.ctx, r.index%2, -r.index))(r)
		b := zeros[int64](r, 1+r.index/2)
		err := failure[*tutti.MismatchError](r, pair.AllReduce(r.ctx, b, b, tutti.Sum), "1 element,", "2 elements")
		equal(r, "Odd", err.Odd, []int{r.index % 2, r.index%2 + 2})
		r.ok(pair.Close())
		r.ok(r.Barrier(r.ctx)) // the parent is unharmed
	})
}

func TestASendAndItsReceiveMustAgree(t *testing.T) {
	for _, count := range []int{3, 1 << 20} {
		t.Run(fmt.Sprint(count), func(t *testing.T) {
			each(t, allWorlds, 3, func(r *rank) {
				c, outcome := r.view()
				var err error
				switch r.index {
				case 0:
					err = c.Send(r.ctx, zeros[float32](r, count), 2, 5)
				case 2:
					dst := place[float32](r, 7, 7)
					err = outcome(c.Recv(r.ctx, dst, 0, 5))
					failsWith[*tutti.MismatchError](r, err)
					holds[float32](r, dst, 7, 7)
				}
				if err == nil {
					err = c.Barrier(r.ctx)
				}
				mismatch := failure[*tutti.MismatchError](r, outcome(err), fmt.Sprint(count, " elements to send"), "2 elements to receive", "tag 5")
				equal(r, "Odd", mismatch.Odd, []int{0, 2})
			})
		})
	}
}

func TestHostAndGPUCallsDoNotPair(t *testing.T) {
	each(t, gpuWorlds, 3, func(r *rank) {
		b := choose(r.index == 2, tutti.Host(make([]float32, 4)), zeros[float32](r, 4))
		err := failure[*tutti.MismatchError](r, r.AllReduce(r.ctx, b, b, tutti.Sum), "rank 2 gave host memory", "GPU memory")
		equal(r, "Odd", err.Odd, []int{2})
	})
}

func TestHostAndGPUTransfersDoNotPair(t *testing.T) {
	for onHost := range 2 {
		t.Run(fmt.Sprint("onHost=", onHost), func(t *testing.T) {
			each(t, gpuWorlds, 2, func(r *rank) {
				b := choose(r.index == onHost, tutti.Host(make([]float32, 4)), zeros[float32](r, 4))
				var err error
				if r.index == 1 {
					err = r.Recv(r.ctx, b, 0, 3)
				} else if err = r.Send(r.ctx, b, 1, 3); err == nil {
					err = r.stayAway()
				}
				failsWith[*tutti.MismatchError](r, err, fmt.Sprintf("rank %d gave host memory", onHost), "GPU memory", "tag 3")
			})
		})
	}
}

func TestAShortBufferFailsEveryRank(t *testing.T) {
	for _, goesOn := range []bool{false, true} {
		t.Run(fmt.Sprint("goesOn=", goesOn), func(t *testing.T) {
			each(t, allWorlds, 3, func(r *rank) {
				c, outcome := r.view()
				dst, src := zeros[int32](r, 6), zeros[int32](r, 2)
				if r.index != 1 {
					err := failure[*tutti.PeerError](r, outcome(c.AllGather(r.ctx, dst, src)), "destination has 5 elements", "exactly 6")
					equal(r, "Peer", err.Peer, 1)
					return
				}
				failsWith[*tutti.ArgumentError](r, c.AllGather(r.ctx, dst.Slice(0, 5), src), "3 ranks times the source's 2 make 6")
				if goesOn { // this call must not be taken for the one that the others are in
					failsWith[*tutti.PeerError](r, outcome(c.AllGather(r.ctx, dst, src)))
				}
				eventually(r, "the failure", func() bool { return r.Err() != nil })
			})
		})
	}
}

func TestBadArgumentsOnAllRanksLeaveTheCommunicatorUsable(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		b, other, ints, ctx := zeros[float32](r, 8), zeros[float32](r, 8), zeros[int32](r, 8), r.ctx
		halves := must(b.Split(4, 4))(r)
		for words, call := range map[string]func() error{
			"has 7 elements, but the source has 8": func() error { return r.AllReduce(ctx, b.Slice(0, 7), other, tutti.Sum) },
			"pass the same buffer twice":           func() error { return r.AllReduce(ctx, b.Slice(0, 4), b.Slice(1, 5), tutti.Sum) },
			"make the source block":                func() error { return r.AllGather(ctx, b, halves[1-r.Rank()]) },
			"make the destination block":           func() error { return r.ReduceScatter(ctx, b.Slice(1, 5), b, tutti.Sum) },
			"source has 8 elements, but 2 ranks":   func() error { return r.ReduceScatter(ctx, other, b, tutti.Sum) },
			"float32 and another int32":            func() error { return r.AllReduce(ctx, b, ints, tutti.Sum) },
			"xor is not defined on float32":        func() error { return r.AllReduce(ctx, b, b, tutti.Xor) },
			"the scalar is float64":                func() error { return r.AllReduce(ctx, b, b, tutti.PreMulSum(0.5)) },
			"root 2 is not a rank":                 func() error { return r.Broadcast(ctx, b, b, 2) },
			"destination is the zero Buffer":       func() error { return r.AllReduce(ctx, tutti.Buffer{}, b, tutti.Sum) },
			"7 elements do not divide":             func() error { return r.AllToAll(ctx, b.Slice(0, 7), other.Slice(0, 7)) },
			"1 destinations for 2 ranks":           func() error { return r.AllGatherV(ctx, halves[:1], other) },
			"this rank's destination":              func() error { return r.AllGatherV(ctx, halves, other) },
			"make each source the destination":     func() error { return r.AllToAllV(ctx, halves, []tutti.Buffer{halves[1], halves[0]}) },
			"peer -1 is not a rank":                func() error { return r.Recv(ctx, b, -1, 0) },
			"tag -3 is out of range":               func() error { return r.Send(ctx, b, 0, -3) },
			"calls 0 and 1 of the group overlap":   func() error { return r.Group().Send(b, 0, 0).Recv(halves[1], 0, 0).Start(ctx).Wait() },
		} {
			failsWith[*tutti.ArgumentError](r, call(), words)
		}
		sum := place(r, int32(r.Rank()+1))
		r.ok(r.AllReduce(ctx, sum, sum, tutti.Sum))
		holds[int32](r, sum, 3)
	})
}

func TestCloseReturnsAFailureThatNoCallHas(t *testing.T) {
	hostGoroutines.run(t, 2, func(r *rank) {
		watch := must(r.Split(r.ctx, 0, 0))(r)
		defer watch.Abort()
		if r.index == 1 {
			failsWith[*tutti.MismatchError](r, r.Recv(r.ctx, zeros[int32](r, 1), 0, 0))
			r.ok(watch.Barrier(r.ctx))
			return
		}
		r.ok(r.Send(r.ctx, zeros[uint32](r, 1), 1, 0))
		r.ok(watch.Barrier(r.ctx))
		failsWith[*tutti.MismatchError](r, r.Close(), "uint32 to send")
		equal(r, "a later call's error", errors.Is(r.Barrier(r.ctx), tutti.ErrClosed), true)
	})
}
