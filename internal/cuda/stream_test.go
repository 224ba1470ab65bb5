package cuda

import (
	"encoding/binary"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"
)

// storePTX stores its second parameter at its first.
const storePTX = `.version 8.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 at, .param .u64 value) {
	.reg .b64 %r<2>;
	ld.param.u64 %r0, [at];
	ld.param.u64 %r1, [value];
	st.u64 [%r0], %r1;
	ret;
}`

var oneThread = Launch{Grid: [3]uint32{1, 1, 1}, Block: 1}

func (g gpu) storeKernel(t testing.TB) Function {
	return got(g.Function(got(g.LoadModule(storePTX))(t), "store"))(t)
}

func TestLaunch(t *testing.T) {
	g := onGPU(t)
	p := g.alloc(t, 8)
	must(t, g.Launch(g.stream, g.storeKernel(t), oneThread, []uint64{uint64(p), 1<<63 + 5}))
	g.expect(t, p, binary.LittleEndian.AppendUint64(nil, 1<<63+5))

	if _, err := g.LoadModule(strings.Replace(storePTX, "ret", "nonsense", 1)); err == nil || !strings.Contains(err.Error(), "nonsense") {
		t.Errorf("bad PTX gave %v, want the compiler's message", err)
	}
	if _, err := g.Function(got(g.LoadModule(storePTX))(t), "absent"); !errors.Is(err, ErrNotFound) {
		t.Errorf("a missing kernel gave %v", err)
	}
}

func TestWaitHoldsStreamAndEvent(t *testing.T) {
	g := onGPU(t)
	const writes = 2*memOpsPerBatch + 7
	mem, addr := g.pinned(t, 8+4*writes)
	defer atomic.StoreUint32(word(mem, 4), 1) // lets the cleanup finish after a failure
	ops := []MemOp{{Write32, addr, 1}, {WaitAny64, addr, 2 | 1<<32}}
	for i := range uint64(writes) {
		ops = append(ops, MemOp{Write32, addr + 8 + Ptr(4*i), i + 1})
	}
	event, other := got(g.NewEvent())(t), got(g.NewStream())(t)
	must(t, g.MemOps(g.stream, ops))
	must(t, g.Record(event, g.stream))
	must(t, g.WaitEvent(other, event))

	eventually(t, "the first write", func() bool { return atomic.LoadUint32(word(mem, 0)) == 1 })
	if got(g.EventDone(event))(t) || got(g.StreamIdle(other))(t) || atomic.LoadUint32(word(mem, 8)) != 0 {
		t.Fatal("work passed the wait")
	}
	atomic.StoreUint32(word(mem, 4), 1)
	must(t, g.SyncStream(other))
	if !got(g.EventDone(event))(t) || !got(g.StreamIdle(g.stream))(t) {
		t.Error("finished work is reported as running")
	}
	for i := range writes {
		if have := *word(mem, 8+4*i); have != uint32(i+1) {
			t.Fatalf("write %d left %d", i, have)
		}
	}
	must(t, errors.Join(g.DestroyEvent(event), g.DestroyStream(other)))
}

func TestGraphReplaysWaitsAndMarksTombstone(t *testing.T) {
	g := onGPU(t)
	mem, addr := g.pinned(t, 4096)
	defer atomic.StoreUint32(word(mem, 4), 1)
	state, tombstone := word(mem, 0), (*Tombstone)(unsafe.Pointer(&mem[64]))
	if id := got(g.CaptureID(g.stream))(t); id != 0 || g.MarkOnDestroy(g.stream, tombstone) == nil {
		t.Fatalf("a stream outside any capture has id %d, or took a tombstone", id)
	}

	must(t, g.BeginCapture(g.stream))
	if got(g.CaptureID(g.stream))(t) == 0 || got(g.StreamDevice(g.stream))(t) != 0 {
		t.Error("wrong capture id or device during a capture")
	}
	must(t, g.MemOps(g.stream, []MemOp{{Write32, addr, 1}, {WaitAny64, addr, 4 | 1<<32}, {Write32, addr, 2}}))
	must(t, g.MarkOnDestroy(g.stream, tombstone))
	must(t, g.Relaxed(func() error { return g.Free(got(g.Alloc(8))(t)) }))
	graph := got(g.EndCapture(g.stream))(t)

	for range 3 {
		must(t, g.LaunchGraph(graph, g.stream))
		eventually(t, "the replay to start", func() bool { return atomic.LoadUint32(state) == 1 })
		atomic.StoreUint32(state, 4)
		must(t, g.SyncStream(g.stream))
		if *state != 2 || tombstone.Marked() {
			t.Fatalf("after a replay the state is %d and marked is %v", *state, tombstone.Marked())
		}
	}
	must(t, g.DestroyGraph(graph))
	eventually(t, "the tombstone", tombstone.Marked)
}

func TestEntriesNest(t *testing.T) {
	g := onGPU(t)
	second := got(g.driver.NewContext(0))(t)
	inner := second.Enter()
	stream := got(inner.NewStream())(t)
	must(t, inner.EnablePeer(g.context))
	inner.Exit()
	if ordinal := got(g.StreamDevice(stream))(t); ordinal != 0 {
		t.Errorf("another context's stream is on GPU %d", ordinal)
	}

	// Memory would vanish with the second context if that were still current.
	p := g.alloc(t, 8)
	must(t, second.Destroy())
	if a := got(g.Describe(p))(t); a.Kind != Legacy {
		t.Errorf("got %+v after destroying another context", a)
	}
	if g.context.Destroy() == nil {
		t.Error("the primary context was destroyed")
	}
	if _, err := g.driver.Primary(len(g.driver.Devices())); err == nil {
		t.Error("a GPU beyond the last has a context")
	}
}

type hotCall struct {
	name string
	call func() error
}

func hotCalls(t testing.TB, g gpu) []hotCall {
	p, f, event := g.alloc(t, 64), g.storeKernel(t), got(g.NewEvent())(t)
	t.Cleanup(func() { must(t, g.DestroyEvent(event)) })
	params, ops := []uint64{uint64(p), 1}, []MemOp{{Write32, p, 1}, {WaitAny64, p, 1}}
	must(t, g.BeginCapture(g.stream))
	must(t, g.MemOps(g.stream, ops))
	graph := got(g.EndCapture(g.stream))(t)
	t.Cleanup(func() { must(t, g.DestroyGraph(graph)) })
	onHost := make([]byte, 8)
	return []hotCall{
		{"Enter", func() error { g.context.Enter().Exit(); return nil }},
		{"Describe", func() error { _, err := g.Describe(p); return err }},
		{"Launch", func() error { return g.Launch(g.stream, f, oneThread, params) }},
		{"Copy", func() error { return g.Copy(g.stream, p+8, p, 8) }},
		{"Download", func() error { return g.Download(g.stream, onHost, p) }},
		{"Fill", func() error { return g.Fill(g.stream, p+8, 1, 8) }},
		{"MemOps", func() error { return g.MemOps(g.stream, ops) }},
		{"Record", func() error { return g.Record(event, g.stream) }},
		{"WaitEvent", func() error { return g.WaitEvent(g.stream, event) }},
		{"EventDone", func() error { _, err := g.EventDone(event); return err }},
		{"StreamIdle", func() error { _, err := g.StreamIdle(g.stream); return err }},
		{"CaptureID", func() error { _, err := g.CaptureID(g.stream); return err }},
		{"LaunchGraph", func() error { return g.LaunchGraph(graph, g.stream) }},
	}
}

func TestHotCallsDoNotAllocate(t *testing.T) {
	for _, c := range hotCalls(t, onGPU(t)) {
		// The average is rounded down, which forgives the race detector for emptying pools.
		if n := testing.AllocsPerRun(200, func() { must(t, c.call()) }); n != 0 {
			t.Errorf("%s allocates %v times", c.name, n)
		}
	}
}

func BenchmarkHotCalls(b *testing.B) {
	var names []string
	for _, c := range hotCalls(b, onGPU(b)) {
		names = append(names, c.name)
	}
	for i, name := range names {
		b.Run(name, func(b *testing.B) {
			call := hotCalls(b, onGPU(b))[i].call // this goroutine needs an entry of its own
			for b.Loop() {
				if err := call(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
