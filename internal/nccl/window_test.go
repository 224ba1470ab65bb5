package nccl_test

import (
	"testing"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/nccl"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // as in world_test.go
)

func TestAllocatedMemoryCanBeRegistered(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		Equal(r, "an empty allocation", Must(r.Alloc(0))(r), 0)
		x := Must(r.Alloc(8))(r)
		if r.world.card {
			Equal(r, "the misalignment", x%4096, 0)
		}
		r.ok(gpu.Copy(r.at(x, 1), r.at(r.put(3), 1)))
		handle := Must(r.Register(r.comm, x, 8))(r)
		r.do(call.AllReduce, x, x, 1, 0)
		r.holds(x, 6)
		r.ok(r.Deregister(r.comm, handle))
		r.gives(r.Deregister(r.comm, handle), nccl.InvalidUsage, "no registration")
		_, err := r.Register(r.comm, 4096, 8)
		r.gives(err, nccl.InvalidArgument, "not GPU memory")

		r.ok(r.Destroy(r.comm)) // nccl-tests frees afterwards
		r.ok(r.Free(x))
		r.meet("nothing more is allocated")
		r.gives(r.Free(x), nccl.InvalidArgument, "not from ncclMemAlloc")
	})
}

func TestMemoryThatIsDeregisteredAndFreedReturnsAtOnce(t *testing.T) {
	const nbytes = 64 << 20
	each(t, []world{fakeProcesses}, 2, func(r *rank) {
		cur := r.device.Context().Enter()
		defer cur.Exit()
		x := Must(cur.Alloc(nbytes))(r)
		first, second := Must(r.Register(r.comm, uintptr(x), nbytes))(r), Must(r.Register(r.comm, uintptr(x), nbytes))(r)
		r.ok(r.Deregister(r.comm, first))
		r.do(call.Broadcast, uintptr(x), uintptr(x), 1, 0)
		r.ok(r.stream.Sync(r.Context()))
		r.ok(r.Deregister(r.comm, second))
		r.ok(cur.Free(x))
		r.meet("both have freed")
		Equal(r, "the buffers in use", r.machine.Used(0)/nbytes, 0)
	})
}

func (r *rank) window(addr uintptr, count int) (window uintptr) {
	r.Helper()
	r.ok(r.RegisterWindow(nil, r.comm, addr, uint64(count*floatBytes), &window))
	return window
}

func (r *rank) putTo(peer int, window uintptr, offset int, src uintptr, count int) error {
	return r.Put(nil, &nccl.Put{Call: *r.call(call.PutSignal, src, 0, count, peer), Window: window, Offset: uint64(offset * floatBytes)})
}

func (r *rank) await(peer, signals int) error {
	return r.WaitSignals(nil, []nccl.SignalWait{{Count: int32(signals), Peer: int32(peer)}}, r.comm, uintptr(r.stream.Handle()))
}

func TestPutsArriveInOrderAndBeforeTheirSignals(t *testing.T) {
	each(t, append(queueWorlds, fakeThreads, fakeProcesses), 3, func(r *rank) {
		next, previous := (r.index+1)%3, (r.index+2)%3
		inbox, src := r.zeros(3+r.index), r.put(float32(r.index), 10+float32(r.index))
		window := r.window(inbox, 3+r.index)
		Equal(r, "the window's address", Must(r.WindowAddress(r.comm, window))(r), inbox)

		r.ok(r.putTo(next, window, 1, src, 2))
		r.ok(r.putTo(next, window, 2, src, 1))
		r.ok(r.putTo(next, 0, 0, 0, 0)) // only a signal
		r.ok(r.await(previous, 1))
		r.ok(r.await(previous, 2))
		r.holds(inbox, 0, float32(previous), float32(previous))

		r.gives(r.putTo(0, window, 2, src, 2), nccl.InvalidArgument, "do not fit in the window of rank 0")
		r.gives(r.putTo(0, window, -1, src, 1), nccl.InvalidArgument, "do not fit")
		r.gives(r.await(previous, 0), nccl.InvalidArgument, "0 signals")
		r.meet("all have arrived")
		r.ok(r.DeregisterWindow(r.comm, window))
		r.gives(r.putTo(0, window, 0, src, 1), nccl.InvalidArgument, "no window")
		r.ok(r.Destroy(r.comm))
	})
}

func TestAWaitForASignalHoldsItsStream(t *testing.T) {
	each(t, processWorlds, 2, func(r *rank) {
		inbox, src := r.zeros(1), r.put(7)
		window := r.window(inbox, 1)
		if r.index == 1 {
			r.meet("rank 0 waits")
			r.ok(r.putTo(0, window, 0, src, 1))
			r.ok(r.Destroy(r.comm))
			return
		}
		r.ok(r.await(1, 1))
		r.staysHeld()
		r.meet("rank 0 waits")
		r.holds(inbox, 7)

		r.ok(r.await(1, 1)) // for a signal that will never come
		r.gives(r.failure(r.comm), nccl.RemoteError, "wait for a signal from rank 1", "closed")
	})
}

func TestAWindowIsRegisteredOnAllRanksOrOnNone(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		var window uintptr
		err := r.RegisterWindow(nil, r.comm, []uintptr{r.zeros(1), 4096}[r.index], floatBytes, &window)
		r.gives(err, []nccl.Result{nccl.RemoteError, nccl.InvalidArgument}[r.index], []string{"rank 1 refused", "not GPU memory"}[r.index])
		Equal(r, "the window", window, 0)
		r.sums(r.comm, r.index, 2, 1)
	})
}
