package capi

import (
	"cmp"
	"structs"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
)

// Buffer is tutti_buffer. Data is a number, since Go must not take a GPU's address for a pointer.
type Buffer struct {
	_      structs.HostLayout
	Data   uintptr
	Count  uint64
	Type   int32
	Memory int16
	Device int16
}

// Values of Buffer.Memory.
const (
	Unused = iota
	Host
	GPU
)

// Call is tutti_call.
type Call struct {
	_                               structs.HostLayout
	Operation, Reduction, Peer, Tag int32
	Dst, Src                        Buffer
	Dsts, Srcs                      *Buffer
	Stream                          uintptr
	Sender                          *int32
	Scalar                          [8]byte
	Reserved                        [3]uint64
}

// MaxCount keeps the bytes of a buffer with a block for every rank within an int.
const MaxCount = 1 << 48

var kinds = [...]call.Kind{
	1: call.AllReduce, call.Reduce, call.Broadcast, call.AllGather, call.ReduceScatter, call.Gather, call.Scatter,
	call.AllToAll, call.AllGatherV, call.AllToAllV, call.Barrier, call.Send, call.Recv,
}

// KindOf returns the kind of a tutti_operation, or 0 if it is none.
func KindOf(operation int32) call.Kind {
	if operation < 0 || int(operation) >= len(kinds) {
		return 0
	}
	return kinds[operation]
}

func refuseOperation(operation int32) error {
	return Refuse("", "use one of the header's constants", "%d is no operation", operation)
}

// TypeOf checks an element type, which both C interfaces number alike.
func TypeOf(op string, t int32) (dtype.Type, error) {
	if t < 0 || t >= dtype.NumTypes {
		return 0, Refuse(op, "use one of the header's constants", "%d is no element type", t)
	}
	return dtype.Type(t), nil
}

// A translator turns C calls into Go ones.
type translator struct {
	library *Library
	comm    *comm
	lists   []call.Buffer // backs the latest call's
}

// translate leaves in k whatever it has understood, even with an error.
func (t *translator) translate(k *call.Call, c *Call) (stream *gpu.Stream, err error) {
	*k = call.Call{Kind: KindOf(c.Operation), Peer: int(c.Peer), Tag: int(c.Tag)}
	op := k.Kind.String()
	switch {
	case k.Kind == 0:
		return nil, refuseOperation(c.Operation)
	case c.Reserved != [len(c.Reserved)]uint64{}:
		return nil, refuseReserved(op)
	case k.Kind == call.Barrier:
		return nil, nil
	case k.Kind.Reduces() && (c.Reduction < 0 || c.Reduction >= dtype.NumOps):
		return nil, Refuse(op, "use one of the header's constants", "%d is no reduction", c.Reduction)
	}
	if err := cmp.Or(t.buffer(op, &k.Dst, &c.Dst), t.buffer(op, &k.Src, &c.Src), t.bufferLists(k, c)); err != nil {
		return nil, err
	}
	if k.Op = dtype.Op(c.Reduction); k.Op == dtype.PreMulSum {
		k.ScalarType, k.Scalar = k.Src.Type, k.Src.Type.Load(c.Scalar[:], 0)
	}
	if b := k.AnyBuffer(); b != nil && b.Device != nil {
		if err := t.admitStream(op, c.Stream); err != nil {
			return nil, err
		}
		t.comm.device.Store(b.Device.(*gpu.Device))
		return t.comm.streams.Get(b.Device.(*gpu.Device), c.Stream)
	}
	return nil, nil
}

func (t *translator) admitStream(op string, handle uintptr) error {
	if handle == PerThreadStream && t.comm.SharesProcess() {
		return Refuse(op, "create a stream", "ranks that share a process cannot use the per-thread default stream")
	}
	return nil
}

func (t *translator) bufferLists(k *call.Call, c *Call) (err error) {
	if k.Kind != call.AllGatherV && k.Kind != call.AllToAllV {
		return nil
	}
	size, op := t.comm.Size(), k.Kind.String()
	if len(t.lists) < 2*size {
		t.lists = make([]call.Buffer, 2*size)
	}
	fill := func(into []call.Buffer, from *Buffer, name string) []call.Buffer {
		if from == nil {
			err = RefuseNull(op, name)
			return nil
		}
		for i, b := range unsafe.Slice(from, size) {
			err = cmp.Or(err, t.buffer(op, &into[i], &b))
		}
		return into[:size]
	}
	if k.Dst, k.Dsts = (call.Buffer{}), fill(t.lists, c.Dsts, "dsts"); k.Kind == call.AllToAllV {
		k.Src, k.Srcs = call.Buffer{}, fill(t.lists[size:], c.Srcs, "srcs")
	}
	return err
}

func (t *translator) buffer(op string, into *call.Buffer, b *Buffer) error {
	if *into = (call.Buffer{}); *b == (Buffer{}) {
		return nil
	}
	element, err := TypeOf(op, b.Type)
	switch {
	case err != nil:
		return err
	case b.Memory != Host && b.Memory != GPU:
		return Refuse(op, "make buffers with tutti_host or tutti_gpu", "a buffer's memory is %d, neither the host nor a GPU", b.Memory)
	case b.Count > MaxCount:
		return Refuse(op, "check how the count is computed", "no buffer can have %d elements", int64(b.Count))
	case b.Count > 0 && b.Data == 0:
		return RefuseNull(op, "the data of a buffer with elements")
	}
	into.Count, into.Type, into.Given = int(b.Count), element, true
	if b.Memory == Host {
		if b.Count > 0 {
			into.Data = *(*unsafe.Pointer)(unsafe.Pointer(&b.Data))
		}
		return nil
	}
	d := t.comm.device.Load()
	if d == nil || d.Ordinal() != int(b.Device) {
		if d, err = t.library.Device(int(b.Device)); err != nil {
			return err
		}
	}
	into.Addr, into.Device = uint64(b.Data), d
	return nil
}
