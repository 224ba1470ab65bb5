// Package evidence is what the doctor knows about a job, whatever it was read from. Readers fill it
// in and the analysis reads it. All its text comes from users' files, and is never to be trusted.
package evidence

// Unknown stands for a rank, root or tag that the input does not give.
const Unknown = -1

// SignalTag is the tag of a receive that stands for a wait for a signal. No send has it.
const SignalTag = -2

// A Job is everything that was read.
type Job struct {
	Ranks []*Rank // in any order; a rank that is in several inputs appears once for each
	Size  int     // the number of ranks, or 0 if no input states it
	Clues []Clue
	Live  bool // the job was still running, so a pending call may yet finish
}

// Origin says what a rank's record was read from, which decides how far its states can be trusted.
type Origin uint8

// The kinds of input.
const (
	TuttiDump Origin = iota + 1
	NCCLDump         // PyTorch's flight recorder over NCCL
	GlooDump         // the same over gloo, which retires a failed call like a finished one
	CallLog          // a debug log with a line for every call, and none for its end
	ErrorLog         // only the calls that errors name
)

// Fate is what became of a rank.
type Fate uint8

// The fates. Most inputs do not tell.
const (
	FateUnknown Fate = iota
	Running
	Finished // it left in good order
	GaveUp   // it left, or was stopped, after a failure of communication
	Died     // it crashed or was killed
)

// A Rank is one rank's record in one input.
type Rank struct {
	Number int // global
	Host   string
	GPU    string
	PID    int
	Origin Origin
	File   string

	Groups  []*Group // those that the input describes, whether or not Calls has any of theirs
	Calls   []Call   // oldest first
	Wrapped bool     // earlier calls were dropped
	Cut     bool     // the input is damaged, so later calls may be lost
	AsOfNs  int64    // when the record was taken, in Unix time, or 0

	Fate  Fate
	Error string // how it died, or the error that it met

	// Only Tutti's dumps have these.
	Awaited []int // the ranks that its timeout names
	Lost    []int // the ranks that it has gone on without
	Fatal   bool  // the launcher ended the job because this rank had ended
	Stopped bool  // by a signal or a debugger
}

// WorldPurpose is what PyTorch calls the group of all ranks.
const WorldPurpose = "default_pg"

// A Group is a communicator as one rank describes it.
type Group struct {
	Name    string // the same on all members; groups that were split off together may share it
	Purpose string // such as "tp"
	Members []int  // global ranks in the group's order, or nil if the input does not list them
	Size    int    // 0 if unknown

	TimeoutNs int64 // how long its calls wait, or 0
	Broken    bool  // a fault failed it, not a wait; calls that were made afterwards are not recorded
	Left      bool  // the rank is known to have closed or aborted it

	Recovery   string // "shrink" or "grow", if the rank is in that call or has failed in it
	RecoveryNs int64  // when that began
}

// State is how far a call had got.
type State uint8

// The states.
const (
	Issued  State = iota // nothing is known but that the rank made it
	Pending              // it had not ended
	Retired              // it had ended, well or badly
	Done
	Failed
)

// Kind says how a call is paired with those of other ranks.
type Kind uint8

// The kinds of call.
const (
	Collective Kind = iota
	Send
	Recv
)

// A Call is one rank's part in an operation. There are millions, so what repeats is shared.
type Call struct {
	Group *Group
	Shape *Shape
	Site  *Site // or nil
	Seq   int64 // from 1 in each group, with collectives and transfers counted apart

	IssuedNs, EndedNs int64 // Unix time, or 0

	Place int32 // the line of a log, or the index of the entry in a dump
	State State
	Async bool // the rank could go on without waiting for it; false if the input does not tell
	// Aside says that if the rank has finished a later call, the thread which made that does not wait for this one.
	Aside bool
	// Started says that its GPU was seen to begin it. Few inputs tell.
	Started bool
}

// A Shape is what a call asks for. Fields that the input lacks are empty or Unknown.
type Shape struct {
	Kind Kind
	// Op is spelt alike for all inputs: all_reduce, reduce, broadcast, all_gather, reduce_scatter,
	// gather, scatter, all_to_all, barrier, send, recv. Others keep their own names.
	Op              string
	Inputs, Outputs [][]int64 // the dimensions of each tensor
	Type            string    // such as float32; several are joined by commas
	Reduction       string
	Peer            int  // the root, or the other end of a transfer, as a rank of the group
	Tag             int  // of a transfer
	Uneven          bool // sizes may differ between ranks
}

// A Site is the stack that made a call, innermost frame first.
type Site struct{ Frames []Frame }

// A Frame is a place in a program.
type Frame struct {
	Function, File string
	Line           int
}
