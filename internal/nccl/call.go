package nccl

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/capi"
	"github.com/tutti/tutti/internal/dtype"
)

// A Call is a collective, a send or a receive, with NCCL's arguments.
type Call struct {
	Kind                  call.Kind
	Send, Recv            uintptr
	Count                 uint64 // of one block
	Type, Reduction, Peer int32
	Comm, Stream          uintptr
}

// Call makes a call. One that NCCL would refuse has no effect, on this rank or any other.
func (l *Library) Call(g *Group, c *Call) error {
	var e entry
	if err := l.translate(&e, c); err != nil {
		return g.refuse(err)
	}
	return g.queue(&e)
}

// address checks and fills in what every call on a stream has.
func (l *Library) address(e *entry, c *Call) (element dtype.Type, err error) {
	op := c.Kind.String()
	if e.comm, err = l.usable(op, c.Comm); err != nil {
		return 0, err
	}
	inner := e.comm.core.Load()
	switch {
	case (c.Kind.Rooted() || c.Kind.IsTransfer()) && (c.Peer < 0 || int(c.Peer) >= inner.Size()):
		return 0, capi.Refuse(op, fmt.Sprintf("use a rank from 0 to %d", inner.Size()-1), "%d is not a rank of this communicator", c.Peer)
	case c.Count > capi.MaxCount:
		return 0, capi.Refuse(op, "check how the count is computed", "no buffer can have %d elements", int64(c.Count))
	}
	e.call.Kind, e.call.Peer = c.Kind, int(c.Peer)
	e.perThread = c.Stream == capi.PerThreadStream && inner.SharesProcess()
	if e.stream, err = e.comm.streams.Get(e.comm.device, c.Stream); err != nil {
		return 0, err
	}
	return capi.TypeOf(op, c.Type)
}

func (c *comm) buffer(addr uintptr, count int, t dtype.Type) call.Buffer {
	return call.Buffer{Device: c.device, Addr: uint64(addr), Count: count, Type: t, Given: true}
}

func (l *Library) translate(e *entry, c *Call) error {
	element, err := l.address(e, c)
	if err != nil {
		return err
	}
	inner, k := e.comm.core.Load(), &e.call
	receives, sends := 1, 1 // blocks
	switch c.Kind {
	case call.AllGather, call.Gather:
		receives = inner.Size()
	case call.ReduceScatter, call.Scatter:
		sends = inner.Size()
	case call.AllToAll:
		receives, sends = inner.Size(), inner.Size()
	}
	atRoot := inner.Rank() == k.Peer
	if c.Kind != call.Send && (atRoot || (c.Kind != call.Reduce && c.Kind != call.Gather)) {
		k.Dst = e.comm.buffer(c.Recv, receives*int(c.Count), element)
	}
	if c.Kind != call.Recv && (atRoot || (c.Kind != call.Broadcast && c.Kind != call.Scatter)) {
		k.Src = e.comm.buffer(c.Send, sends*int(c.Count), element)
	}
	if c.Kind.Reduces() {
		return e.comm.setReduction(k, c.Reduction)
	}
	return nil
}

// An operator is a created reduction.
type operator struct {
	element          dtype.Type
	scalar, scalarAt uint64
}

// lastOperator counts across communicators, so that one never accepts another's.
var lastOperator atomic.Int32

func (c *comm) setReduction(k *call.Call, reduction int32) error {
	if reduction >= 0 && reduction < NumOps {
		k.Op = dtype.Op(reduction)
		return nil
	}
	c.mu.Lock()
	o, ok := c.operators[reduction]
	c.mu.Unlock()
	switch {
	case !ok:
		return refuseOperator(k.Kind.String(), reduction)
	case o.element != k.Src.Type:
		return k.Refuse("create one for each type", "the reduction was created for %v, but the elements are %v", o.element, k.Src.Type)
	}
	k.Op, k.ScalarType, k.Scalar, k.ScalarAt = dtype.PreMulSum, o.element, o.scalar, o.scalarAt
	return nil
}

func refuseOperator(op string, reduction int32) error {
	return capi.Refuse(op, "use one that ncclRedOpCreatePreMulSum made for it", "%d is no created reduction of this communicator", reduction)
}

// CreatePreMulSum is ncclRedOpCreatePreMulSum. host returns the first bytes of a scalar on the host.
func (l *Library) CreatePreMulSum(handle, scalar uintptr, element int32, residence int, host func(nbytes int) []byte) (int32, error) {
	const op = "ncclRedOpCreatePreMulSum"
	c, err := l.ready(op, handle)
	t, typeErr := capi.TypeOf(op, element)
	o := operator{element: t}
	switch err = cmp.Or(err, typeErr); {
	case err != nil:
		return 0, err
	case scalar == 0:
		return 0, capi.RefuseNull(op, "the scalar")
	case residence == ScalarOnDevice:
		o.scalarAt = uint64(scalar)
	case residence == ScalarOnHost:
		o.scalar = t.Load(host(t.Size()), 0)
	default:
		return 0, capi.Refuse(op, "use one of the header's constants", "%d is no residence", residence)
	}
	reduction := NumOps + lastOperator.Add(1)&(1<<30-1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.operators[reduction] = o
	return reduction, nil
}

// DestroyOperator is ncclRedOpDestroy. Calls have copied what they need.
func (l *Library) DestroyOperator(handle uintptr, reduction int32) error {
	const op = "ncclRedOpDestroy"
	c, err := l.find(op, handle)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.operators[reduction]; !ok {
		return refuseOperator(op, reduction)
	}
	delete(c.operators, reduction)
	return nil
}
