package nccl_test

import (
	"encoding/binary"
	"math"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/nccl"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // as in world_test.go
)

const floatBytes = 4

func TestCollectivesFollowNCCLsCounts(t *testing.T) {
	each(t, allWorlds, 3, func(r *rank) {
		me, mine := float32(r.index), uintptr(r.index*floatBytes)
		fresh := func() uintptr { return r.put(10*me, 10*me+1, 10*me+2) }
		atRoot := func(addr uintptr) uintptr { return map[int]uintptr{1: addr}[r.index] } // NULL elsewhere
		src, dst := fresh(), r.zeros(3)

		r.do(call.AllReduce, src, dst, 3, 0)
		r.holds(dst, 30, 33, 36)
		r.do(call.Broadcast, atRoot(src), dst, 3, 1)
		r.holds(dst, 10, 11, 12)
		r.do(call.AllGather, src, dst, 1, 0)
		r.holds(dst, 0, 10, 20)
		r.do(call.AllToAll, src, dst, 1, 0)
		r.holds(dst, me, 10+me, 20+me)
		r.do(call.ReduceScatter, src, dst, 1, 0)
		r.holds(dst, 30+3*me, 10+me)
		r.do(call.Scatter, atRoot(src), dst, 1, 1)
		r.holds(dst, 10+me, 10+me)
		if r.do(call.Reduce, src, atRoot(dst), 2, 1); r.index == 1 {
			r.holds(dst, 30, 33, 21)
		}
		if r.do(call.Gather, src, atRoot(dst), 1, 1); r.index == 1 {
			r.holds(dst, 0, 10, 20)
		}

		x := fresh()
		r.do(call.AllGather, x+mine, x, 1, 0)
		r.holds(x, 0, 11, 22)
		x = fresh()
		r.do(call.ReduceScatter, x, x+mine, 1, 0)
		r.holds(x+mine, 30+3*me)
		x = fresh()
		r.do(call.AllToAll, x, x, 1, 0) // nccl-tests does this
		r.holds(x, me, 10+me, 20+me)
		for reduction, want := range []float32{33, 231, 21, 1, 11} { // sum, product, maximum, minimum, average
			c := r.call(call.AllReduce, src+floatBytes, dst, 1, 0)
			c.Reduction = int32(reduction)
			r.ok(r.Call(nil, c))
			r.holds(dst, want)
		}
		r.ok(r.Destroy(r.comm))
	})
}

func TestARefusedCallHasNoEffect(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		for words, spoil := range map[string]func(*nccl.Call){
			"the communicator is NULL":    func(c *nccl.Call) { c.Comm = 0 },
			"is not a communicator":       func(c *nccl.Call) { c.Comm = 0xbad0 },
			"2 is not a rank":             func(c *nccl.Call) { c.Peer = 2 },
			"-1 is not a rank":            func(c *nccl.Call) { c.Kind, c.Peer = call.Recv, -1 },
			"12 is no element type":       func(c *nccl.Call) { c.Type = 12 },
			"5 is no created reduction":   func(c *nccl.Call) { c.Reduction = 5 },
			"no buffer can have -1 eleme": func(c *nccl.Call) { c.Count = math.MaxUint64 },
		} {
			if c := r.call(call.Reduce, x, x, 1, 0); r.index == 0 {
				spoil(c)
				r.gives(r.Call(nil, c), nccl.InvalidArgument, words)
				r.gives(r.together(r.call(call.AllReduce, x, x, 1, 0), c), nccl.InvalidArgument, words)
			}
		}
		r.sums(r.comm, r.index, 2, 1)
	})
}

func TestEmptyCallsWaitForNobody(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x := r.put(1)
		if r.index == 1 {
			r.meet("rank 0 is through")
		}
		r.do(call.AllReduce, 0, 0, 0, 0)
		r.do(call.AllGather, x, x, 0, 0)
		if r.holds(x, 1); r.index == 0 {
			r.meet("rank 0 is through")
		}
		r.ok(r.together(
			r.call(call.AllReduce, x, x, 1, 0), r.call(call.Broadcast, 0, 0, 0, 1),
			r.call(call.Send, 0, 0, 0, 1-r.index), r.call(call.Recv, 0, 0, 0, 1-r.index),
		))
		r.holds(x, 2)
		r.sums(r.comm, r.index, 2, 1)
	})
}

func floatOnHost(value float32) func(int) []byte {
	return func(int) []byte { return binary.NativeEndian.AppendUint32(nil, math.Float32bits(value)) }
}

func TestPreMulSum(t *testing.T) {
	const float = int32(dtype.Float32)
	each(t, allWorlds, 2, func(r *rank) {
		src, dst, scalar, later := r.put(1, 10), r.zeros(2), r.zeros(1), r.put(float32(4+r.index))
		c := r.call(call.AllReduce, src, dst, 2, 0)

		c.Reduction = Must(r.CreatePreMulSum(r.comm, 1, float, nccl.ScalarOnHost, floatOnHost(float32(2+r.index))))(r)
		g := nccl.NewGroup()
		r.ok(r.Call(g, c))
		r.ok(r.DestroyOperator(r.comm, c.Reduction)) // NCCL allows that inside the group
		r.ok(g.End())
		r.holds(dst, 5, 50)
		r.gives(r.Call(nil, c), nccl.InvalidArgument, "no created reduction")
		r.gives(r.DestroyOperator(r.comm, 0), nccl.InvalidArgument, "no created reduction")

		// A scalar on the GPU is read in the stream's order.
		c.Reduction = Must(r.CreatePreMulSum(r.comm, scalar, float, nccl.ScalarOnDevice, nil))(r)
		r.ok(r.stream.Copy(r.at(scalar, 1), r.at(later, 1)))
		r.ok(r.Call(nil, c))
		r.holds(dst, 9, 90)
		c.Type = int32(dtype.Int32)
		r.gives(r.Call(nil, c), nccl.InvalidArgument, "created for float32")
	})
}

func TestTransfersOfAGroupAdvanceTogether(t *testing.T) {
	each(t, allWorlds, 3, func(r *rank) {
		src, dst := r.put(float32(r.index), float32(10+r.index)), r.zeros(6)
		var calls []*nccl.Call
		for peer := range 3 { // every rank receives first, and from itself too
			for i := range uintptr(2) {
				calls = append(calls, r.call(call.Recv, 0, dst+(2*uintptr(peer)+i)*floatBytes, 1, peer), r.call(call.Send, src+i*floatBytes, 0, 1, peer))
			}
		}
		r.ok(r.together(calls...))
		r.holds(dst, 0, 10, 1, 11, 2, 12)
	})
}

func TestCollectivesOfAGroupMayShareBuffers(t *testing.T) {
	each(t, allWorlds, 2, func(r *rank) {
		x, y := r.put(1), r.zeros(1)
		twice := r.call(call.AllReduce, x, x, 1, 0)
		r.ok(r.together(twice, twice, r.call(call.AllReduce, x, y, 1, 0)))
		r.holds(y, 8)
		send, discard := r.call(call.Send, x, 0, 1, 1-r.index), r.call(call.Recv, 0, y, 1, 1-r.index)
		r.ok(r.together(discard, send, send, discard))
		r.holds(y, 4)
		warned := func() bool { return strings.Contains(r.log.String(), "the result is undefined") }
		Equal(r, "whether the log warns", warned(), false)
		r.meet("nothing is logged")

		// nccl-tests times this without looking at the result.
		r.ok(r.together(send, r.call(call.Recv, 0, x, 1, 1-r.index)))
		r.holds(x, 4)
		Equal(r, "whether the log warns", warned(), true)
	})
}

func TestAGroupWaitsForAllItsStreamsAndHoldsUpAll(t *testing.T) {
	each(t, queueWorlds, 2, func(r *rank) {
		other := r.newStream()
		for round := float32(0); round < 20; round++ {
			input, x, y, result := r.put(round), r.zeros(1), r.zeros(1), r.zeros(1)
			r.ok(other.Copy(r.at(x, 1), r.at(input, 1)))
			second := r.call(call.AllReduce, y, y, 1, 0)
			second.Stream = uintptr(other.Handle())
			r.ok(r.together(r.call(call.AllReduce, x, x, 1, 0), second))
			r.ok(other.Copy(r.at(result, 1), r.at(x, 1)))
			r.ok(other.Sync(r.Context()))
			r.holds(result, 2*round)
		}
	})
}

func TestOneThreadDrivesSeveralRanks(t *testing.T) {
	apart(t, threadWorlds, 1, func(r *rank) {
		all, grouped := make([]uintptr, 3), make([]uintptr, 3)
		r.gives(r.InitAll(nil, nil), nccl.InvalidArgument, "no rank 0 of 0")
		r.gives(r.InitAll(all, []int32{0, 99, 0}), nccl.UnhandledCUDAError, "no GPU 99")
		r.ok(r.InitAll(all, []int32{0, 0, 0}))
		g := nccl.NewGroup()
		for i := range grouped {
			r.ok(r.Init(g, &grouped[i], r.id("grouped"), i, 3, nil))
		}
		r.ok(g.End())

		streams := []*gpu.Stream{r.stream, r.newStream(), r.stream}
		for _, comms := range [][]uintptr{all, grouped} {
			var calls []*nccl.Call
			for i, comm := range comms {
				x := r.put(float32(i + 1))
				c := r.call(call.AllReduce, x, x, 1, 0)
				c.Comm, c.Stream = r.keep(comm), uintptr(streams[i].Handle())
				calls = append(calls, c)
			}
			r.ok(r.together(calls...))
			r.ok(streams[1].Sync(r.Context()))
			for i, c := range calls {
				r.holds(c.Recv, 6)
				r.ok(r.Destroy(comms[i]))
			}
		}
	})
}

func TestAnEstimateRunsNothing(t *testing.T) {
	each(t, threadWorlds, 2, func(r *rank) {
		x := r.put(1)
		estimate := func(count int) float64 {
			g := nccl.NewGroup()
			r.ok(r.Call(g, r.call(call.AllReduce, x, x, count, 0)))
			return Must(g.Estimate())(r)
		}
		if small, large := estimate(1), estimate(1<<28); small <= 0 || large < 10*small {
			r.Errorf("4 bytes take %v µs, and 1 GiB %v", small, large)
		}
		r.holds(x, 1)
	})
}

// capture records f in a graph that the library knows nothing of.
func (r *rank) capture(f func()) (launch, destroy func()) {
	driver := func(f func(cur cuda.Current) error) {
		cur := r.device.Context().Enter()
		defer cur.Exit()
		r.ok(f(cur))
	}
	var graph cuda.GraphExec
	driver(func(cur cuda.Current) error { return cur.BeginCapture(r.stream.Handle()) })
	f()
	driver(func(cur cuda.Current) (err error) {
		graph, err = cur.EndCapture(r.stream.Handle())
		return err
	})
	return func() { driver(func(cur cuda.Current) error { return cur.LaunchGraph(graph, r.stream.Handle()) }) },
		func() { driver(func(cur cuda.Current) error { return cur.DestroyGraph(graph) }) }
}

func TestGraphsReplayCallsAmongDirectOnes(t *testing.T) {
	each(t, append(queueWorlds, fakeProcesses), 2, func(r *rank) {
		x, mine, theirs, scalar, three := r.put(1), r.put(float32(r.index+1)), r.zeros(1), r.put(1), r.put(3)
		scaled := r.call(call.AllReduce, x, x, 1, 0)
		scaled.Reduction = Must(r.CreatePreMulSum(r.comm, scalar, int32(dtype.Float32), nccl.ScalarOnDevice, nil))(r)
		launch, destroy := r.capture(func() {
			r.ok(r.Call(nil, scaled))
			r.ok(r.together(r.call(call.Recv, 0, theirs, 1, 1-r.index), r.call(call.Send, mine, 0, 1, 1-r.index)))
		})
		r.holds(x, 1)
		r.meet("nothing has run")
		launch()
		launch()
		r.holds(x, 4)
		r.holds(theirs, float32(2-r.index))
		r.do(call.AllReduce, x, x, 1, 0)
		r.ok(r.stream.Copy(r.at(scalar, 1), r.at(three, 1)))
		launch()
		r.ok(r.Destroy(r.comm)) // which waits for the launch
		r.holds(x, 48)
		destroy()
	})
}
