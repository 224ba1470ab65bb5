package ep_test

import (
	"sync"
	"testing"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/transcript"
)

// tutti_ep.h is tested from C on the host. Its calls on streams are tested here, since the kernels' twins are
// internal to this package.
func TestTheCInterfaceOnStreams(t *testing.T) {
	machine, id := ranktest.NewMachine(*fake(cudafake.Config{})), bootstrap.NewID()
	defer machine.Finish(t)
	var ranks sync.WaitGroup
	for index := range int32(2) {
		_, gpus := machine.Start()
		library := &capi.Library{Process: capi.Process{
			GPUs: func() (*gpu.Runtime, error) { return gpus, nil },
			Base: core.Config{Log: new(transcript.Buffer).Logger(), ProcessOf: func(rank int) int { return rank }},
		}}
		ranks.Go(func() {
			useTheCInterface(t, library, capi.Options{ID: &id, Rank: index, Size: 2, TimeoutMillis: 40_000})
		})
	}
	ranks.Wait()
}

func useTheCInterface(t *testing.T, library *capi.Library, options capi.Options) {
	ok := func(err error) { t.Helper(); must(0, err)(t) }
	comm := must(library.Join(options, func() bool { return false }))(t)
	config := capi.EPConfig{Experts: 2, TopK: 1, Hidden: 1, MaxTokens: 1, Type: uint8(dtype.Float32)}
	group := must(library.EPCreate(comm, &config, 0))(t)
	defer library.EPClose(group, true) //nolint:errcheck // it may be closed
	ok(library.Close(comm))

	d := must(library.Device(0))(t)
	stream := must(d.NewStream())(t)
	alloc := func(element dtype.Type, count int) (call.Buffer, capi.Buffer) {
		b := must(d.Alloc(element, count))(t)
		return b, capi.Buffer{Data: uintptr(b.Addr), Count: uint64(count), Type: int32(element), Memory: capi.GPU}
	}
	token, cToken := alloc(dtype.Float32, 1)
	sum, cSum := alloc(dtype.Float32, 1)
	expert, cExpert := alloc(dtype.Int64, 1)
	_, cRows := alloc(dtype.Float32, 2)
	_, cNoRows := alloc(dtype.Float32, 0)
	run := func(c capi.EPCall) {
		t.Helper()
		c.Stream = uintptr(stream.Handle())
		ok(library.EPRun(group, &c, 1))
	}
	choose := func(id int64, value float32) {
		ok(gpu.Copy(expert, call.HostBuffer([]int64{id}, dtype.Int64)))
		ok(gpu.Copy(token, call.HostBuffer([]float32{value}, dtype.Float32)))
	}
	sumIs := func(want float32) {
		t.Helper()
		got := []float32{0}
		ok(gpu.Copy(call.HostBuffer(got, dtype.Float32), sum))
		equal(t, "the sum", got[0], want)
	}

	// Both tokens go to rank 1, and rank 0 gets by with no rows.
	var rows int64
	choose(1, float32(options.Rank+1))
	run(capi.EPCall{Operation: capi.EPRoute, Src: capi.EPBuffers{capi.EPExperts: cExpert}, Rows: &rows})
	equal(t, "the rows", rows, int64(2*options.Rank))
	exact := capi.EPBuffers{[]capi.Buffer{cNoRows, cRows}[options.Rank]}
	run(capi.EPCall{Operation: capi.EPDispatch, Dst: exact, Src: capi.EPBuffers{cToken}})
	run(capi.EPCall{Operation: capi.EPCombine, Dst: capi.EPBuffers{cSum}, Src: exact})
	ok(stream.Sync(t.Context()))
	sumIs(float32(options.Rank + 1))

	graph := must(stream.Capture(func() error {
		run(capi.EPCall{Operation: capi.EPDispatch, Handle: 7, SendOnly: 1, Dst: capi.EPBuffers{cRows}, Src: capi.EPBuffers{cToken, capi.EPExperts: cExpert}})
		run(capi.EPCall{Operation: capi.EPComplete, Handle: 7})
		run(capi.EPCall{Operation: capi.EPCombine, Handle: 7, Dst: capi.EPBuffers{cSum}, Src: capi.EPBuffers{cRows}})
		return nil
	}))(t)
	replay := func(id int64, value float32) error {
		choose(id, value)
		ok(graph.Launch(t.Context(), stream))
		ok(stream.Sync(t.Context()))
		return library.EPCheck(group)
	}
	equal(t, "the status", capi.StatusOf(replay(int64(5*options.Rank), 0)), capi.ErrorExpert)
	var fault capi.EPFault
	ok(library.EPLastFault(group, &fault))
	equal(t, "the fault", fault, capi.EPFault{Rank: 1, Expert: 5, Rows: -1, Zone: -1})
	ok(replay(int64(1-options.Rank), 8))
	sumIs(8)
	ok(graph.Close())
	ok(library.EPClose(group, false))
}
