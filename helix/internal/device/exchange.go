package device

import (
	"context"
	"errors"
	"slices"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/work"
)

const (
	exchangeDsts   = 3   // the output, its logarithms and the fault record
	exchangeBlocks = 256 // the most that merge for one rank
)

// defineExchange returns one operation for all batches, and for GPUs of any size, since ranks must agree on it.
func defineExchange(g *shard.Geometry) *work.Operation {
	blocks := 1 + min(max(divideUp(layoutOf(g, g.MaxBatch).quads(), blockThreads), 1), exchangeBlocks)
	return define(g, work.Kernel{Entry: exchangeKernel, Blocks: uint32(blocks), Threads: blockThreads})
}

func define(g *shard.Geometry, k work.Kernel) *work.Operation {
	return work.Define(work.Operation{
		PTX: exchangePTX, Kernels: []work.Kernel{k}, Args: []uint64{uint64(g.OwnHeads()), uint64(g.ValueSize)},
		Dsts: exchangeDsts, Srcs: 1, Probe: k.Entry == probeKernel,
	})
}

// Exchange is Merge of the messages that all ranks have for this one, which its kernel reads where their senders
// wrote them. It is a collective, for ranks that all had true from CanExchange. It completes
// and makes a call that has its Purpose and Routing.
func (k *Kernels) Exchange(
	ctx context.Context, comm *core.Comm, stream *gpu.Stream, c *call.Call, result *shard.Result, messages call.Buffer, batch int,
) (err error) {
	outputs := [...]call.Buffer{result.Output, result.LogSumExp}
	for i := range outputs {
		if k.dsts[i], err = k.reachable(i, outputs[i]); err != nil {
			comm.Refuse(c, err)
			return err
		}
	}
	k.dsts[len(outputs)], k.srcs[0] = k.fault, messages
	c.Kind, c.Operation, c.Dsts, c.Srcs = call.Custom, k.exchange, k.dsts[:], k.srcs[:]
	c.Scalar = uint64(batch) | uint64(result.Output.Type)<<32
	err = comm.Do(ctx, stream, c)
	for i, output := range outputs {
		if err == nil && output.Count > 0 && k.dsts[i].Addr != output.Addr {
			err = stream.Copy(output, k.dsts[i])
		}
	}
	return err
}

// reachable returns an output or, if it is in memory that only its own context can reach, a stand-in.
func (k *Kernels) reachable(i int, output call.Buffer) (_ call.Buffer, err error) {
	if output.Count == 0 {
		return call.Buffer{}, nil
	}
	if private, err := k.device.IsPrivate(&output); !private {
		return output, err
	}
	if !k.standIns[i].Given { // of the largest size, since graphs may keep its address
		if k.standIns[i], err = k.device.Alloc(dtype.Float32, k.g.MaxBatch*k.g.OwnHeads()*[...]int{k.g.ValueSize, 1}[i]); err != nil {
			return call.Buffer{}, err
		}
	}
	output.Addr, output.Loan = k.standIns[i].Addr, nil
	return output, nil
}

// CanExchange reports whether this rank's kernel reaches every rank's messages: the ranks share a host, one launch
// takes them all, and their GPUs have peer access. It is a collective, and also has the engine compile the kernel.
func (k *Kernels) CanExchange(ctx context.Context, comm *core.Comm, stream *gpu.Stream, messages call.Buffer) (can bool, err error) {
	if comm.Size() > k.exchange.MaxRanks() || slices.Max(comm.HostOf()) > 0 {
		return false, nil
	}
	answer, err := k.device.Alloc(dtype.Int32, 1)
	if err == nil {
		defer func() { err = errors.Join(err, k.device.Free(answer)) }()
		err = stream.Fill(answer, 0)
	}
	probe := call.Call{
		Kind: call.Custom, Operation: define(&k.g, work.Kernel{Entry: probeKernel, Blocks: 1, Threads: 32}),
		Dsts: []call.Buffer{answer, {}, {}}, Srcs: []call.Buffer{messages},
	}
	if err != nil {
		comm.Refuse(&probe, err)
		return false, err
	}
	if err := comm.Await(ctx, stream, comm.Do(ctx, stream, &probe)); err != nil {
		return false, err
	}
	var reaches [1]int32
	err = stream.Copy(call.HostBuffer(reaches[:], dtype.Int32), answer)
	return reaches[0] != 0, err
}
