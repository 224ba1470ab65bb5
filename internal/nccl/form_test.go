package nccl_test

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/nccl"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // as in world_test.go
)

func TestConfigurations(t *testing.T) {
	const blocking, minCTAs, graphUsage = 16, 24, 80
	shortened := func(c nccl.Config, nbytes int) nccl.Config {
		binary.NativeEndian.PutUint64(c, uint64(nbytes))
		return c[:nbytes]
	}
	for name, c := range map[string]struct {
		config nccl.Config
		forced string
		want   nccl.Result
		words  []string
	}{
		"unset":                   {config: configOf(23007, nil)},
		"newer":                   {config: configOf(23203, map[int]int32{minCTAs: 4})},
		"non-blocking":            {config: nonBlocking, want: nccl.InProgress},
		"forced to block":         {config: nonBlocking, forced: "1"},
		"forced not to":           {forced: "0", want: nccl.InProgress},
		"field beyond its size":   {config: shortened(configOf(23007, map[int]int32{minCTAs: -5}), minCTAs)},
		"field beyond its header": {config: configOf(22800, map[int]int32{graphUsage: 7})},
		"field out of range":      {config: configOf(22900, map[int]int32{graphUsage: 7}), want: nccl.InvalidArgument, words: []string{"graphUsageMode cannot be 7"}},
		"neither mode":            {config: configOf(21400, map[int]int32{blocking: 2}), want: nccl.InvalidArgument},
		"zeroed":                  {config: nccl.Config{}, want: nccl.InvalidArgument, words: []string{"NCCL_CONFIG_INITIALIZER"}},
		"no magic":                {config: make(nccl.Config, nccl.ConfigBytes), want: nccl.InvalidArgument},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("NCCL_COMM_BLOCKING", c.forced)
			apart(t, []world{fakeThreads}, 1, func(r *rank) {
				r.gives(r.Init(nil, &r.comm, r.id(""), 0, 1, c.config), c.want, c.words...)
				if r.keep(r.comm) != 0 {
					r.ok(r.settled(r.comm))
				}
				Equal(r, "whether there is a communicator", r.comm != 0, c.want != nccl.InvalidArgument)
			})
		})
	}
}

func TestBadInits(t *testing.T) {
	apart(t, []world{fakeThreads}, 1, func(r *rank) {
		r.gives(r.Init(nil, &r.comm, r.id(""), 2, 2, nil), nccl.InvalidArgument, "no rank 2 of 2")
		r.gives(r.Init(nil, nil, r.id(""), 0, 1, nil), nccl.InvalidArgument, "NULL")
		r.gives(r.Init(nil, &r.comm, bootstrap.ID{1}, 0, 2, nil), nccl.SystemError, "id")
		Equal(r, "the communicator", r.comm, 0)
	})
}

func TestNonBlockingCallsReturnBeforeThePeersCome(t *testing.T) {
	apart(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		// first has rank 0 go through f before rank 1 starts it.
		first := func(name string, f func()) {
			for turn := range 2 {
				if turn == r.index {
					f()
				}
				if turn == 0 {
					r.meet(name)
				}
			}
		}
		first("init", func() {
			r.gives(r.Init(nil, &r.comm, r.id(""), r.index, 2, nonBlocking), nccl.InProgress)
			if r.keep(r.comm); r.index == 0 {
				r.gives(Must(r.AsyncError(r.comm))(r), nccl.InProgress)
				r.gives(r.Call(nil, r.call(call.AllReduce, x, x, 1, 0)), nccl.InvalidArgument, "has not finished")
			}
		})
		r.ok(r.settled(r.comm))
		first("call", func() {
			want := map[bool]nccl.Result{false: nccl.InProgress}[r.world.processes] // which never wait on the host
			r.gives(r.Call(nil, r.call(call.AllReduce, x, x, 1, 0)), want)
		})
		r.ok(r.settled(r.comm))
		r.holds(x, 2)

		var child uintptr
		first("split", func() { r.gives(r.Split(nil, r.comm, 0, -r.index, &child, nil), nccl.InProgress) })
		r.ok(r.settled(r.keep(child)))
		r.sums(child, 1-r.index, 2, 1)
		r.ok(r.settled(r.comm))
		r.gives(r.Finalize(nil, r.comm), nccl.InProgress)
		r.ok(r.settled(r.comm))
		r.ok(r.Destroy(r.comm))
	})
}

func TestAbortEndsAnInitThatWaits(t *testing.T) {
	apart(t, threadWorlds, 1, func(r *rank) {
		r.gives(r.Init(nil, &r.comm, r.id("polled"), 1, 2, nonBlocking), nccl.InProgress)
		r.ok(r.Abort(r.comm))
		r.gives(r.Abort(r.comm), nccl.InvalidArgument, "has not freed")

		g := nccl.NewGroup()
		r.ok(r.Init(g, &r.comm, r.id("blocking"), 0, 2, nil))
		comm := r.comm
		time.AfterFunc(20*time.Millisecond, func() { _ = r.Abort(comm) })
		r.gives(g.End(), nccl.InvalidUsage, "aborted")
	})
}

func TestSplit(t *testing.T) {
	each(t, allWorlds, 4, func(r *rank) {
		child := uintptr(1)
		r.gives(r.Split(nil, r.comm, -2, 0, &child, nil), nccl.InvalidArgument, "-2 is no colour")
		r.ok(r.Split(nil, r.comm, []int{7, nccl.NoColor, 7, 3}[r.index], -r.index, &child, nil))
		switch r.keep(child); r.index {
		case 1:
			Equal(r, "the child", child, 0)
		case 3:
			r.sums(child, 0, 1, 3)
		default:
			r.sums(child, 1-r.index/2, 2, 2)
		}
		r.sums(r.comm, r.index, 4, 6)
	})
}

func TestShrinkAndGrow(t *testing.T) {
	each(t, allWorlds, 3, func(r *rank) {
		var smaller, larger uintptr
		id := r.id("grown")
		if r.index == 1 {
			r.gives(r.Shrink(nil, r.comm, []int32{1}, &smaller, nil, 0), nccl.InvalidArgument, "excludes itself")
			r.gives(r.Grow(nil, 0, 3, nil, 2, &larger, nil), nccl.InvalidArgument, "id is NULL")
			r.ok(r.Grow(nil, 0, 3, &id, 2, &larger, nil))
			r.sums(r.keep(larger), 2, 3, 3)
			return
		}
		r.gives(r.Shrink(nil, r.comm, []int32{1, 1}, &smaller, nil, 0), nccl.InvalidArgument, "once")
		for range 2 { // the same ranks must not run into their earlier meeting
			r.ok(r.Shrink(nil, r.comm, []int32{1}, &smaller, nil, 0))
			r.sums(r.keep(smaller), r.index/2, 2, 2)
		}
		r.gives(r.Grow(nil, smaller, 2, nil, -1, &larger, nil), nccl.InvalidArgument, "more than 2 ranks")
		r.ok(r.Grow(nil, smaller, 3, map[int]*bootstrap.ID{2: &id}[r.index], -1, &larger, nil))
		r.sums(r.keep(larger), r.index/2, 3, 3)
	})
}

func TestShrinkCanGiveUpTheParentsCalls(t *testing.T) {
	each(t, append(processWorlds, fakeHosts), 3, func(r *rank) {
		x := r.put(1)
		if r.index > 0 {
			r.do(call.AllReduce, x, x, 1, 0)
			r.staysHeld()
		}
		if r.meet("both wait for rank 0"); r.index > 0 {
			var smaller uintptr
			r.ok(r.Shrink(nil, r.comm, []int32{0}, &smaller, nil, nccl.ShrinkAbort))
			r.holds(x, 1)
			r.sums(r.keep(smaller), r.index-1, 2, 3)
			r.ok(r.Destroy(r.comm))
		}
		r.meet("the end")
	})
}

func TestARevokedCommunicatorOnlyBegetsOthers(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		r.meet("all have formed")
		r.gives(r.Revoke(r.comm, 4), nccl.InvalidArgument, "4 is no flag")
		r.ok(r.Revoke(r.comm, 0))
		r.ok(r.settled(r.comm))
		r.gives(r.Call(nil, r.call(call.AllReduce, x, x, 1, 0)), nccl.InvalidUsage, "revoked")
		r.gives(r.Finalize(nil, r.comm), nccl.InvalidUsage, "revoked")
		var child uintptr
		r.ok(r.Split(nil, r.comm, 0, 0, &child, nil))
		r.ok(r.Destroy(r.comm))
		r.sums(r.keep(child), r.index, 2, 1)
	})
}

func TestARevokeEndsThePeersCalls(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		if r.meet("both have formed"); r.index == 0 {
			r.ok(r.Revoke(r.comm, 0))
		} else {
			r.failsAndHolds(r.call(call.AllReduce, x, x, 1, 0), nccl.RemoteError, "rank 0 aborted")
		}
		r.meet("the end")
	})
}

func TestSuspendFinalizeAndDestroy(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		sum := r.call(call.AllReduce, x, x, 1, 0)
		r.gives(r.Resume(r.comm), nccl.InvalidUsage, "not suspended")
		r.ok(r.Suspend(nil, r.comm, nccl.SuspendMemory))
		Equal(r, "the statistic", Must(r.MemoryStat(r.comm, nccl.StatSuspended))(r), 1)
		r.gives(r.Call(nil, sum), nccl.InvalidUsage, "suspended")
		r.ok(r.Resume(r.comm))
		Equal(r, "the statistic", Must(r.MemoryStat(r.comm, nccl.StatSuspended))(r), 0)

		r.ok(r.Call(nil, sum))
		r.ok(r.Finalize(nil, r.comm))
		r.gives(r.Call(nil, sum), nccl.InvalidUsage, "finalized")
		r.ok(r.Destroy(r.comm))
		r.holds(x, 2)
		r.gives(r.Destroy(r.comm), nccl.InvalidArgument, "has not freed")
	})
}
