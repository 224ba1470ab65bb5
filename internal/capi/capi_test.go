package capi_test

import (
	"math"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"go.uber.org/goleak"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // its assertions are most of these tests' words
	"github.com/tutti/tutti/internal/transcript"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Values of tutti_operation.
const allReduce, allToAllV, barrier, send, recv = 1, 10, 11, 12, 13

type rank struct {
	testing.TB
	*capi.Library
	index       int
	comm        uintptr
	interrupted atomic.Bool
	pins        runtime.Pinner
}

func (r *rank) Index() int { return r.index }

// pair runs body on two simulated processes that share a GPU.
func pair(t *testing.T, body func(r *rank)) {
	machine, id := NewMachine(cudafake.Config{Kernel: emulate}), bootstrap.NewID()
	defer machine.Finish(t)
	var wg sync.WaitGroup
	for index := range 2 {
		_, gpus := machine.Start()
		r := &rank{TB: t, index: index, Library: &capi.Library{Process: capi.Process{
			GPUs: func() (*gpu.Runtime, error) { return gpus, nil },
			Base: core.Config{Log: new(transcript.Buffer).Logger(), ProcessOf: func(rank int) int { return rank }},
		}}}
		wg.Go(func() {
			defer r.pins.Unpin()
			r.comm = Must(r.Join(capi.Options{ID: &id, Rank: int32(index), Size: 2, TimeoutMillis: 40_000}, r.interrupted.Load))(r)
			defer r.Abort(r.comm) //nolint:errcheck // the body may have closed it
			body(r)
		})
	}
	wg.Wait()
}

func (r *rank) gives(err error, want capi.Status, words string) {
	r.Helper()
	if capi.StatusOf(err) != want || (err != nil && !strings.Contains(err.Error(), words)) {
		Stop(r, "got status %d (%v), want %d and %q", capi.StatusOf(err), err, want, words)
	}
}

func (r *rank) run(calls ...capi.Call) error { return r.Run(r.comm, calls) }

func (r *rank) onHost(values ...int32) (capi.Buffer, []int32) {
	r.pins.Pin(&values[0]) // which keeps it off a stack that may move
	return capi.Buffer{Data: uintptr(unsafe.Pointer(&values[0])), Count: uint64(len(values)), Type: int32(dtype.Int32), Memory: capi.Host}, values
}

func (r *rank) onGPU(value int32) (b capi.Buffer, read func() int32) {
	memory, host := Must(Must(r.Device(0))(r).Alloc(dtype.Int32, 1))(r), []int32{value}
	Must(0, gpu.Copy(memory, call.HostBuffer(host, dtype.Int32)))(r)
	return capi.Buffer{Data: uintptr(memory.Addr), Count: 1, Type: int32(dtype.Int32), Memory: capi.GPU}, func() int32 {
		Must(0, gpu.Copy(call.HostBuffer(host, dtype.Int32), memory))(r)
		return host[0]
	}
}

func TestAMalformedCallFailsThePeerInsteadOfPairingWithItsNext(t *testing.T) {
	for words, spoil := range map[string]func(*capi.Call){
		"9 is no reduction":          func(c *capi.Call) { c.Reduction = 9 },
		"-1 is no element type":      func(c *capi.Call) { c.Src.Type = -1 },
		"neither the host nor a GPU": func(c *capi.Call) { c.Src.Memory = capi.Unused },
		"no buffer can have -1":      func(c *capi.Call) { c.Src.Count = math.MaxUint64 },
		"with elements is NULL":      func(c *capi.Call) { c.Src.Data = 0 },
		"reserved field":             func(c *capi.Call) { c.Reserved[2] = 1 },
		"dsts is NULL":               func(c *capi.Call) { c.Operation, c.Srcs = allToAllV, &new([2]capi.Buffer)[0] },
		"no GPU 3":                   func(c *capi.Call) { c.Src.Memory, c.Src.Device = capi.GPU, 3 },
	} {
		t.Run(words, func(t *testing.T) {
			pair(t, func(r *rank) {
				x, _ := r.onHost(1)
				sum := capi.Call{Operation: allReduce, Dst: x, Src: x}
				if spoilt := sum; r.index == 1 {
					spoil(&spoilt)
					if err := r.run(spoilt); err == nil || !strings.Contains(err.Error(), words) {
						Stop(r, "got %v", err)
					}
				}
				r.gives(r.run(sum), capi.ErrorPeer, "rank 1")
			})
		})
	}
}

func TestBadJoins(t *testing.T) {
	library := capi.Library{Process: capi.System()}
	r := &rank{TB: t}
	for words, options := range map[string]capi.Options{"without an id": {Size: 2}, "reserved field": {Reserved: [7]uint64{6: 1}}} {
		_, err := library.Join(options, nil)
		r.gives(err, capi.ErrorArgument, words)
	}
	id := bootstrap.NewID()
	_, err := library.Join(capi.Options{ID: &id, Size: 2, TimeoutMillis: 20}, nil)
	r.gives(err, capi.ErrorTimeout, "rank 1")
	_, err = library.Join(capi.Options{ID: &id, Size: 2, TimeoutMillis: math.MaxInt64}, func() bool { return true })
	r.gives(err, capi.ErrorInterrupted, "")
}

func TestHostAndGPUCallsStartTogether(t *testing.T) {
	pair(t, func(r *rank) {
		x, read := r.onGPU(int32(r.index + 1))
		mine, _ := r.onHost(int32(r.index + 5))
		theirs, got := r.onHost(0)
		r.gives(r.run(
			capi.Call{Operation: recv, Peer: int32(1 - r.index), Dst: theirs}, capi.Call{Operation: allReduce, Dst: x, Src: x},
			capi.Call{Operation: barrier}, capi.Call{Operation: send, Peer: int32(1 - r.index), Src: mine},
		), capi.OK, "")
		r.gives(r.Sync(r.comm, 0), capi.OK, "")
		Equal(r, "the results", []int32{read(), got[0]}, []int32{3, int32(6 - r.index)})
		r.gives(r.Close(r.comm), capi.OK, "")
		r.gives(r.run(), capi.ErrorClosed, "")
	})
}

func TestSyncReturnsTheFailureOfAQueuedCall(t *testing.T) {
	pair(t, func(r *rank) {
		x, read := r.onGPU(1)
		err := r.run(capi.Call{Operation: allReduce, Reduction: int32(r.index), Dst: x, Src: x})
		if err == nil {
			err = r.Sync(r.comm, 0)
		}
		r.gives(err, capi.ErrorMismatch, "reduction")
		Equal(r, "the buffer", read(), 1)
	})
}

func TestAnInterruptEndsAWaitOfAnyKind(t *testing.T) {
	for name, wait := range map[string]func(r *rank) error{
		"barrier": func(r *rank) error { return r.run(capi.Call{Operation: barrier}) },
		"split": func(r *rank) error {
			_, err := r.Split(r.comm, 0, 0)
			return err
		},
		"mixed": func(r *rank) error {
			x, _ := r.onHost(0)
			return r.run(capi.Call{Operation: barrier}, capi.Call{Operation: recv, Peer: 1, Dst: x})
		},
		"stream": func(r *rank) error {
			x, _ := r.onGPU(0)
			r.interrupted.Store(false)
			r.gives(r.run(capi.Call{Operation: allReduce, Dst: x, Src: x}), capi.OK, "")
			r.interrupted.Store(true)
			return r.Sync(r.comm, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			done := make(chan struct{})
			pair(t, func(r *rank) {
				if r.index == 1 {
					<-done
					return
				}
				defer close(done)
				r.interrupted.Store(true)
				r.gives(wait(r), capi.ErrorInterrupted, "")
			})
		})
	}
}
