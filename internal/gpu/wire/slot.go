// Package wire is what a rank's process and the GPU engine agree on: the flags in shared memory
// that hold and free streams, and the messages on the socket between them.
package wire

import (
	"sync/atomic"
	"unsafe"

	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/transport/shm"
)

// NumSlots is how many calls a process can have in flight or in live graphs on one GPU.
const NumSlots = 16383

// Flags is pinned memory that a process shares with its GPU and with the engine.
type Flags struct {
	Bell  shm.Bell // rung when the engine matches or finishes a call
	Slots [NumSlots]Slot
}

// A Slot is the flags of one call. The call's stream sets Ready, waits until Done is Finished or
// Released is set, and then sets Done to Passed. No value depends on the call, so a graph can
// replay those operations; and each call has its own flags, so none can free another's stream.
//
// The engine touches a call's buffers only while its phase is Running, and a rank frees a stream
// early only after it has changed Armed to Withdrawn. Both changes are compare-and-swaps, so giving
// up a call needs no answer from the engine.
//
// A parked call is Running only during each Job. It counts as matched once the engine has its post,
// and its rank finishes it in the engine's stead.
type Slot struct {
	Done     atomic.Uint32
	Released atomic.Uint32 // set for good by the rank; waited on together with Done
	Ready    atomic.Uint32 // cleared by the engine as it starts
	state    atomic.Uint32 // use<<2 | phase
	matched  atomic.Uint64 // use<<32 | 1 + the sender
	Runs     atomic.Uint32
	GivenUp  atomic.Uint32 // set by a rank that waits to withdraw, so that a staged call ends early
	// Awaited lists, each plus one, some ranks whose streams have yet to reach a matched call.
	// For a wait for signals it is the peer, if those have not come.
	Awaited   [14]atomic.Uint32
	Scalar    atomic.Uint64 // copied here by the stream before it sets Ready, if the post says so
	Tombstone cuda.Tombstone
}

// Values of Slot.Done, and the bits of Done and Released that let a stream go on.
const (
	Finished = 1
	Passed   = 2
	WaitMask = Finished | 1<<32
)

// Offsets in a Slot, for stream operations.
const (
	DoneOffset   = cuda.Ptr(unsafe.Offsetof(Slot{}.Done))
	ReadyOffset  = cuda.Ptr(unsafe.Offsetof(Slot{}.Ready))
	ScalarOffset = cuda.Ptr(unsafe.Offsetof(Slot{}.Scalar))
)

// A Phase is how far a call has come.
type Phase uint32

// The phases. A captured call goes from Running back to Armed.
const (
	Withdrawn Phase = iota // also what a slot shows once it has been used again
	Armed
	Running
	Complete
)

// A Ticket is one use of a slot.
type Ticket struct {
	*Slot
	Use uint32
}

// Arm starts a new use of a slot that nobody else touches any more.
func (s *Slot) Arm() Ticket {
	t := Ticket{s, (s.state.Load()>>2 + 1) & (1<<30 - 1)}
	*s = Slot{}
	s.state.Store(t.Use<<2 | uint32(Armed))
	return t
}

// Phase returns the phase of the call.
func (t Ticket) Phase() Phase {
	if state := t.state.Load(); state>>2 == t.Use {
		return Phase(state & 3)
	}
	return Withdrawn
}

// Live reports whether the call has neither been withdrawn nor completed.
func (t Ticket) Live() bool {
	phase := t.Phase()
	return phase == Armed || phase == Running
}

// Move changes the phase if it is from.
func (t Ticket) Move(from, to Phase) bool {
	return t.state.CompareAndSwap(t.Use<<2|uint32(from), t.Use<<2|uint32(to))
}

// SetMatched says that all ranks of the call have posted it. sender matters to a receive.
func (t Ticket) SetMatched(sender int) {
	if t.Phase() == Armed {
		t.matched.Store(uint64(t.Use)<<32 | uint64(sender+1))
	}
}

// Matched returns what SetMatched was given, if it has been called.
func (t Ticket) Matched() (sender int, ok bool) {
	word := t.matched.Load()
	return int(uint32(word)) - 1, uint32(word) != 0 && uint32(word>>32) == t.Use
}
