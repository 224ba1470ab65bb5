package wire

import (
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/gpu/work"
)

// Version is part of the engine's address, so only equal versions ever meet.
const Version = 4

// A Kind says what a Message means, and which of its fields are set.
type Kind string

// From a rank's process to the engine.
const (
	Hello      Kind = "hello"      // GPU; carries the descriptor of the Flags
	Join       Kind = "join"       // Member, Comm, Rank, Global, Local, Layout
	Leave      Kind = "leave"      // Member
	Register   Kind = "register"   // Key, and Handle or Pieces with their descriptors; More if pieces follow
	Deregister Kind = "deregister" // Key
	Expose     Kind = "expose"     // Member, Window, Ref
	Conceal    Kind = "conceal"    // Member, Window
	Load       Kind = "load"       // Key, PTX: the next piece of a module
	Define     Kind = "define"     // Operation, without the PTX of its module
	Staged     Kind = "staged"     // Error
	Pin        Kind = "pin"        // Member, Pad, Ref.Bytes; carries the descriptor of the pad
	Unpin      Kind = "unpin"      // Member, Pad
	Divert     Kind = "divert"     // Member, Seq, Rank: parks a receive from any rank for that sender, unless it is matched
)

// From the engine to a rank's process.
const (
	Welcome Kind = "welcome" // carries the descriptor of staging memory and, if it has one, a pidfd
	Failure Kind = "failure" // Member, Error; member 0 means all
	Stage   Kind = "stage"   // Copy
)

// Flush goes to the engine and comes back once all earlier messages have had their effect.
const Flush Kind = "flush"

// A Message is anything but a Post or a Job. These are rare, and travel as JSON.
type Message struct {
	Kind      Kind
	GPU       cuda.UUID       `json:",omitzero"`
	Member    uint32          `json:",omitzero"`
	Comm      call.ID         `json:",omitzero"`
	Rank      int             `json:",omitzero"`
	Global    []int           `json:",omitzero"`
	Local     []int           `json:",omitzero"` // the ranks on this host, if there are others
	Pad       uint32          `json:",omitzero"`
	Seq       uint64          `json:",omitzero"`
	Layout    string          `json:",omitzero"`
	Key       uint64          `json:",omitzero"`
	Window    int             `json:",omitzero"`
	Ref       Ref             `json:",omitzero"`
	Handle    cuda.IPCHandle  `json:",omitzero"`
	Pieces    []uint64        `json:",omitzero"` // sizes
	More      bool            `json:",omitzero"`
	PTX       string          `json:",omitzero"`
	Operation *work.Operation `json:",omitzero"`
	Copy      work.StagedCopy `json:",omitzero"`
	Error     []byte          `json:",omitzero"` // from fault.Encode
}

// PostMark is the first byte of a packet of posts, and of no JSON.
const PostMark = 0

// A Post announces a call. It travels as its memory, followed by that of its Refs: the
// destinations, then the sources. A packet may hold several.
type Post struct {
	Mark         uint16
	ScalarInSlot bool
	Parked       bool // the call involves other hosts, so the engine only runs jobs for it
	Member       uint32
	ID           call.ID
	Signature    call.Signature
	Scalar       uint64
	Slot, Use    uint32
	Dsts, Srcs   uint16
	Tag          int32
}

// A Ref is a buffer within a registration. With Key 0 the memory cannot be exported, and Offset is
// the owner's address.
type Ref struct {
	Key, Offset, Bytes uint64
}
