package launch

import (
	"os"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/cuda/cudafake"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/kernels"
	"github.com/tutti/tutti/internal/nccl"
	"github.com/tutti/tutti/internal/ranktest"
	"github.com/tutti/tutti/internal/settings"
)

const gpuVariable = "LAUNCH_TEST_GPU"

func TestTheDropInShrinksAfterADeath(t *testing.T) {
	// A simulated GPU belongs to one process, so each must be a host.
	for kind, hosts := range map[string]string{"fake": "%r", "card": ""} {
		t.Run(kind, func(t *testing.T) {
			if _, err := gpu.System(); kind == "card" && err != nil {
				t.Skip("needs a GPU:", err)
			}
			job := surviving(3, 1, false, "unset "+jobVariable+"; exec $SELF -test.run=^TestDropInRank$")
			l := start(t, job, gpuVariable+"="+kind, settings.HostIDVariable+"="+hosts)
			if out := l.finish(StatusOK, "the job had gone on after rank 0 was killed by SIGKILL"); t.Failed() {
				t.Log(out)
			}
		})
	}
}

// TestDropInRank is the program of its ranks, which poll for an error and then shrink.
func TestDropInRank(t *testing.T) {
	gpus := gpu.System
	switch os.Getenv(gpuVariable) {
	case "":
		t.Skip("is started by another test")
	case "fake":
		_, runtime := ranktest.NewMachine(cudafake.Config{Kernel: kernels.Emulate}).Start()
		gpus = func() (*gpu.Runtime, error) { return runtime, nil }
	}
	library, rank := &nccl.Library{Process: capi.Process{GPUs: gpus}}, bootstrap.JobRank()
	device := ranktest.Must(library.Device(0))(t)
	stream, buffer := ranktest.Must(device.NewStream())(t), ranktest.Must(device.Alloc(dtype.Int32, 1))(t)
	// sum returns a bit for each rank, or the failure that holds the stream.
	sum := func(comm uintptr) (int32, error) {
		value := []int32{1 << rank}
		must(t, gpu.Copy(buffer, call.HostBuffer(value, dtype.Int32)))
		err := library.Call(nil, &nccl.Call{
			Kind: call.AllReduce, Send: uintptr(buffer.Addr), Recv: uintptr(buffer.Addr), Count: 1, Type: int32(dtype.Int32),
			Comm: comm, Stream: uintptr(stream.Handle()),
		})
		for idle := false; err == nil && !idle; time.Sleep(time.Millisecond) {
			cur := device.Context().Enter()
			idle = ranktest.Must(cur.StreamIdle(stream.Handle()))(t)
			cur.Exit()
			err = ranktest.Must(library.AsyncError(comm))(t)
		}
		if err == nil {
			must(t, gpu.Copy(call.HostBuffer(value, dtype.Int32), buffer))
		}
		return value[0], err
	}

	var comm, smaller uintptr
	must(t, library.Init(nil, &comm, bootstrap.DeriveID([]byte(os.Getenv(settings.SecretVariable))), rank, 3, nil))
	total, err := sum(comm)
	for ; err == nil; total, err = sum(comm) {
		if ranktest.Equal(t, "the first sum", total, 7); rank == 0 {
			ranktest.Die(t)
		}
	}
	time.Sleep(50 * time.Millisecond) // for the report to the launcher
	must(t, library.Shrink(nil, comm, []int32{0}, &smaller, nil, nccl.ShrinkAbort))
	must(t, library.Abort(comm))
	_ = stream.Sync(t.Context()) // which has the old failure
	ranktest.Equal(t, "the survivors' sum", ranktest.Must(sum(smaller))(t), 6)
	must(t, library.Destroy(smaller))
}
