// Package call describes one rank's call: what it asks for, whether its buffers make sense, and
// whether it agrees with the calls of other ranks. It does no I/O, so every engine shares it.
package call

import (
	"fmt"

	"github.com/tutti/tutti/internal/dtype"
)

// Kind is an operation.
type Kind uint8

// The operations. Those before Send are collectives.
const (
	AllReduce Kind = iota + 1
	Reduce
	Broadcast
	AllGather
	ReduceScatter
	Gather
	Scatter
	AllToAll
	AllGatherV
	AllToAllV
	Barrier
	Split  // an all-gather of colours and keys
	Custom // a GPU operation that a feature defines, among the ranks of each host
	Send
	Recv
	PutSignal // a Put, and then a Signal of window 0, which stands for all of NCCL's; on GPUs only
	GetSignal // a wait for signals of a peer, which it uses up
	Put       // a copy into a peer's window
	Get       // a copy out of it
	Signal    // counts one for a pair of ranks and a window
)

var kindNames = [...]string{
	AllReduce: "all-reduce", Reduce: "reduce", Broadcast: "broadcast", AllGather: "all-gather",
	ReduceScatter: "reduce-scatter", Gather: "gather", Scatter: "scatter", AllToAll: "all-to-all",
	AllGatherV: "variable all-gather", AllToAllV: "variable all-to-all", Barrier: "barrier",
	Split: "split", Custom: "custom operation", Send: "send", Recv: "receive",
	PutSignal: "put", GetSignal: "wait for signals", Put: "put", Get: "get", Signal: "signal",
}

func (k Kind) String() string {
	if k == 0 || int(k) >= len(kindNames) {
		return fmt.Sprintf("operation(%d)", uint8(k))
	}
	return kindNames[k]
}

// IsTransfer reports whether k involves two ranks rather than all of them.
func (k Kind) IsTransfer() bool { return k >= Send }

// IsOneSided reports whether k is a transfer for which the peer makes no matching call.
func (k Kind) IsOneSided() bool { return k >= PutSignal }

// Opposite returns the kind that pairs with a Send or a Recv.
func (k Kind) Opposite() Kind { return Send + Recv - k }

// Reduces reports whether k combines elements.
func (k Kind) Reduces() bool { return k == AllReduce || k == Reduce || k == ReduceScatter }

// Rooted reports whether k has a root.
func (k Kind) Rooted() bool { return k == Reduce || k == Broadcast || k == Gather || k == Scatter }

// Memory says where a call's buffers are and how the call reaches its engine.
type Memory uint8

// The kinds of memory.
const (
	Host Memory = iota
	GPU
	Captured // GPU memory, in a call that a CUDA graph replays
)

// AnyRank is the peer of a receive that takes a message from any sender.
const AnyRank = -1

// A Signature is the part of a call that all its ranks must give alike.
// It holds no pointer and no padding, so it can lie in shared memory and be compared with ==.
type Signature struct {
	Kind   Kind
	Type   dtype.Type
	Op     dtype.Op
	Memory Memory
	Root   int16 // for a transfer, the peer, which is not compared
	// Stamp is a hash of a pool's history, if the call uses a lease of it. In an AllToAll with a Purpose, it is from the Routing.
	Stamp uint16
	// Count is the elements in one block: what one rank contributes to, or receives from, one other.
	// It is 0 in the variable-count forms. In a Barrier and a Custom call, it and Op are as sign sets them.
	Count uint64
}

// BlockBytes returns the size of one block.
func (s Signature) BlockBytes() int { return int(s.Count) * s.Type.Size() }

// An ID places a call among all calls of a job.
type ID struct {
	Comm       uint64
	Generation uint32 // how often the communicator has been rebuilt after a failure
	Seq        uint64 // from 1; collectives and transfers are counted apart
}

// A Call is one rank's part in an operation.
type Call struct {
	Kind       Kind
	Op         dtype.Op
	ScalarType dtype.Type // of Scalar, for PreMulSum
	Scalar     uint64     // also the offset in a window in bytes, and the signals that a GetSignal takes
	// ScalarAt, if not 0, is GPU memory from which the stream reads Scalar when it reaches the call. In a transfer
	// between hosts it holds a uint32 instead, the same at both ends: only that many times Scalar bytes travel.
	ScalarAt   uint64
	Peer       int // the root, or the other end of a transfer
	Tag        int // of a one-sided call, the window; of a Custom call, the island
	Dst, Src   Buffer
	Dsts, Srcs []Buffer // one a rank in the variable-count forms; any number in a Custom call
	From       *int     // if not nil, receives the sender of a Recv
	Operation  Operation
	Purpose    Purpose // or 0
	Routing    uint32  // with a Purpose, the number of the routing that the call follows
	Stamp      uint16  // for the Signature

	Signature Signature // set by Check
	Seq       uint64    // set when the call is posted, like Mark
	Mark      Mark
}

// A Mark finds a call in its rank's flight recorder. The library's own calls have the zero Mark.
type Mark uint64

// An Operation is the definition of a Custom call, which only the GPU engine can read.
type Operation interface {
	// Fingerprint is equal on ranks that run the same operation.
	Fingerprint() uint64
}

// Label names a call in messages. global maps the communicator's ranks to global ones.
func Label(s Signature, seq uint64, tag int, global []int) string {
	switch {
	case s.Kind == 0: // a wait outside any call
		return ""
	case s.Kind == Send:
		return fmt.Sprintf("send to rank %d with tag %d", global[s.Root], tag)
	case s.Kind == PutSignal || s.Kind == Put || s.Kind == Signal:
		return fmt.Sprintf("%v to rank %d", s.Kind, global[s.Root])
	case s.Kind == Get:
		return fmt.Sprintf("get from rank %d", global[s.Root])
	case s.Kind == GetSignal:
		return fmt.Sprintf("wait for a signal from rank %d", global[s.Root])
	case s.Kind == Recv && s.Root == AnyRank:
		return fmt.Sprintf("receive from any rank with tag %d", tag)
	case s.Kind == Recv:
		return fmt.Sprintf("receive from rank %d with tag %d", global[s.Root], tag)
	default:
		return fmt.Sprintf("%s #%d", s.Name(), seq)
	}
}
