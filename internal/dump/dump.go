// Package dump defines the files in which ranks leave their recent calls, and writes them.
// docs/recorder.md is the contract: a field or a name that has been written once keeps its meaning.
//
// The reader is the doctor's, in tuttidump, so that programs that only communicate do not link it.
package dump

import (
	"bufio"
	"encoding/json"
	"io"
)

// Format and Version begin every dump. Version rises only for a change that an older reader would
// misread; new fields, records and names need none.
const (
	Format  = "tutti-dump"
	Version = 1
)

// A Dump is one rank's record.
type Dump struct {
	Header
	Groups []Group
	Calls  []Call // oldest first
}

// A Header says whose record it is.
type Header struct {
	Job     string `json:"job"`
	Rank    int    `json:"rank"` // global
	Size    int    `json:"size"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	GPU     string `json:"gpu,omitempty"` // its number in the process
	GPUBus  string `json:"gpu_bus,omitempty"`
	TakenNs int64  `json:"taken_ns"`
	Fate    string `json:"fate"`
	Failure
	Fatal   bool   `json:"fatal,omitempty"`   // the launcher ended the job because this rank had ended
	Stopped bool   `json:"stopped,omitempty"` // by a signal or a debugger
	Dropped uint64 `json:"dropped"`           // earlier calls that are not in the dump
}

// The fates of a rank.
const (
	Running  = "running"
	Finished = "finished" // it closed all its communicators
	Quit     = "quit"     // it aborted one, though nothing had failed
	GaveUp   = "gave_up"  // it met a failure, and has not recovered
	Died     = "died"
)

// A Failure is what ended a communicator or a rank. It may be zero.
type Failure struct {
	Error  string `json:"error,omitempty"`
	Cause  string `json:"cause,omitempty"`
	Blamed []int  `json:"blamed,omitempty"` // the global ranks that the error points at
}

// The causes of a failure. It may have none of them.
const (
	Mismatch    = "mismatch"
	Refusal     = "refusal"
	Deadlock    = "deadlock"
	Departure   = "departure"
	Unreachable = "unreachable"
	Timeout     = "timeout"
	Device      = "device"
)

// A Group is a communicator.
type Group struct {
	Name    string `json:"name"`
	Members []int  `json:"members"` // global ranks, in the communicator's order
	State   string `json:"state"`
	Failure
	Overcome bool `json:"overcome,omitempty"` // the rank has gone on since it failed or was aborted
	// Recovery is "shrink" or "grow" while the rank is in that call, and after a shrink that failed.
	Recovery   string `json:"recovery,omitempty"`
	RecoveryNs int64  `json:"recovery_ns,omitempty"` // when that began
}

// The states of a group.
const (
	Open    = "open"
	Closed  = "closed"
	Aborted = "aborted"
)

// A Call is the rank's part in an operation.
type Call struct {
	Group     string `json:"group"`
	Seq       uint64 `json:"seq"`
	Op        string `json:"op"`
	Count     uint64 `json:"count"`
	Type      string `json:"type,omitempty"`
	Reduction string `json:"reduction,omitempty"`
	Peer      *int   `json:"peer,omitempty"` // the root or the other end, as a rank of the group
	Tag       int    `json:"tag,omitempty"`
	Memory    string `json:"memory"`
	Stream    string `json:"stream,omitempty"`
	Blocking  bool   `json:"blocking"`
	Started   bool   `json:"started,omitempty"` // it was made without waiting, even if a thread has waited since
	State     string `json:"state"`
	IssuedNs  int64  `json:"issued_ns"`
	EndedNs   int64  `json:"ended_ns,omitempty"`
}

// The states of a call.
const (
	Pending   = "pending"
	Done      = "done"
	Failed    = "failed"
	Refused   = "refused"   // the rank rejected its own arguments
	Withdrawn = "withdrawn" // its context ended before a peer had seen it
	Captured  = "captured"  // in a graph, whose launches are not recorded
)

// The kinds of line after the first.
const (
	GroupRecord = "group"
	CallRecord  = "call"
	EndRecord   = "end"
)

// Write writes d as JSON Lines.
func (d *Dump) Write(w io.Writer) error {
	type record struct {
		Kind string `json:"record"`
	}
	buffer := bufio.NewWriterSize(w, 64<<10)
	// Nothing here can fail to marshal, and the buffer keeps the first error of w for Flush.
	lines := json.NewEncoder(buffer)
	_ = lines.Encode(struct {
		Format  string `json:"format"`
		Version int    `json:"version"`
		Header
	}{Format, Version, d.Header})
	for _, g := range d.Groups {
		_ = lines.Encode(struct {
			record
			Group
		}{record{GroupRecord}, g})
	}
	for _, c := range d.Calls {
		_ = lines.Encode(struct {
			record
			Call
		}{record{CallRecord}, c})
	}
	_ = lines.Encode(record{EndRecord})
	return buffer.Flush()
}
