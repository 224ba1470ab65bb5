package wire

import "github.com/tutti/tutti/internal/dtype"

// JobMark is the first byte of a packet with a job.
const JobMark = 1

// A Job has the engine move data between a member's pad, which is pinned host memory, and the
// buffers of a parked call. It travels as its memory, followed by that of its scalars and its Moves.
//
// The engine claims the slots of the ranks that a job names, and of its sender, only while the job
// runs. It answers by raising the sender's Runs. A job for a call that was given up gets no answer.
type Job struct {
	Mark     uint8
	More     bool // the next packet for this pad has more moves
	Transfer bool // which of the two counts Seq is from
	Type     dtype.Type
	Op       dtype.Op
	_        [3]byte
	Member   uint32
	Pad      uint32
	Seq      uint64
	Scalars  uint32 // for PreMulSum; without any, each call's own is used
	Moves    uint32
}

// MaxMoves fit in one packet, along with the scalars.
const MaxMoves = 2048

// AllRanks in a Move means a reduction from, or a copy to, every rank of the host.
const AllRanks = -1

// A Move is a copy between a pad and one of a call's buffers.
type Move struct {
	Rank      int32
	Buffer    uint16
	Fetch     bool // from a source to the pad; otherwise from the pad to a destination
	_         byte
	Offset    uint64 // in the buffer
	At, Bytes uint32 // in the pad
}
