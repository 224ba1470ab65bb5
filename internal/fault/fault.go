// Package fault defines the errors that users see. Each says who failed, why, and what to try.
// Ranks in errors are global: ranks of the communicator that was joined, not of one split from it.
package fault

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	// ErrClosed is returned by calls on a communicator that this rank has closed.
	ErrClosed = errors.New("tutti: the communicator is closed")
	// ErrAborted is returned by calls on a communicator that this rank has aborted.
	ErrAborted = errors.New("tutti: this rank aborted the communicator")
)

// A PeerError reports that a call cannot finish because of what another rank did.
type PeerError struct {
	Peer   int    // the rank at fault
	Op     string // the call that needed it, such as "all-reduce #7"; may be empty
	Cause  string // what it did, such as "died"
	Remedy string
	Left   bool // it closed or aborted the communicator, and may well be alive
	// Refused is set if it refused its own call, and is still there.
	Refused bool `json:",omitempty"`
	// Unreachable lists Peer and all other ranks that the network has cut off, if that is the cause.
	Unreachable []int `json:",omitempty"`
}

func (e *PeerError) Error() string {
	return sentence(e.Op, fmt.Sprintf("rank %d %s", e.Peer, e.Cause), e.Remedy)
}

// A MismatchError reports that ranks made calls that should agree and do not.
type MismatchError struct {
	Op    string
	Field string // such as "operation", "count", "type", "reduction", "root", "memory" or "capture"
	Odd   []int  // the ranks outside the largest side; in a tie, all ranks
	Sides []Side // largest first
	// Rule is what the ranks must do instead, if it is not to match their calls.
	Rule string `json:",omitempty"`
}

// PoolHistory is the Field of a MismatchError between ranks whose pools have drifted apart.
const PoolHistory = "history of their pools"

// A Side is a set of ranks that gave the same value.
type Side struct {
	Ranks []int
	Value string
}

func (e *MismatchError) Error() string {
	sides := make([]string, len(e.Sides))
	for i, side := range e.Sides {
		sides[len(sides)-1-i] = Ranks(side.Ranks) + " gave " + side.Value
	}
	problem := fmt.Sprintf("ranks disagree on the %s: %s", e.Field, strings.Join(sides, ", but "))
	if e.Field == PoolHistory {
		return sentence(e.Op, problem, "the pools have drifted apart, so check the leases of "+Ranks(e.Odd)+
			": ranks must take, pass and release the same ones in the same order, and end their scopes alike")
	}
	return sentence(e.Op, problem, "check the call on "+Ranks(e.Odd)+": "+cmp.Or(e.Rule, "ranks must make matching calls in the same order"))
}

// A DeadlockError reports ranks that wait for each other in a cycle.
type DeadlockError struct {
	Cycle []Wait // each is awaited by the one before it
}

// A Wait is a rank that cannot go on before another has made a call.
type Wait struct {
	Rank    int
	Op      string
	Comm    string // the communicator's name, as in dumps and the debug log
	Awaited int
}

func (e *DeadlockError) Error() string {
	const shown = 8
	var waits []string
	for _, w := range e.Cycle[:min(len(e.Cycle), shown)] {
		waits = append(waits, fmt.Sprintf("rank %d waits in %s on communicator %s for rank %d", w.Rank, w.Op, w.Comm, w.Awaited))
	}
	if len(e.Cycle) > shown {
		waits = append(waits, fmt.Sprintf("and so on, back to rank %d", e.Cycle[0].Rank))
	}
	return sentence("deadlock", strings.Join(waits, "; "), "make these calls in the same order on all ranks, or start those that depend on each other together")
}

// A TimeoutError reports that a rank stopped waiting for others: its timeout or its context's
// deadline passed, or its context was cancelled.
type TimeoutError struct {
	Rank    int // the rank that stopped waiting; -1 outside a communicator
	Op      string
	Awaited []int
	Waited  time.Duration
	Err     error `json:"-"` // the context's error, on the rank whose context ended; otherwise nil
}

func (e *TimeoutError) Error() string {
	problem := fmt.Sprint("gave up after ", e.Waited.Round(time.Millisecond))
	if e.Rank >= 0 {
		problem = fmt.Sprintf("rank %d %s", e.Rank, problem)
	}
	remedy := "allow more time with TUTTI_TIMEOUT or the program's own timeout"
	if len(e.Awaited) > 0 {
		problem += " waiting for " + Ranks(e.Awaited)
		remedy = "see what holds up " + Ranks(e.Awaited) + ", or " + remedy
	}
	if e.Err != nil {
		problem += " (" + e.Err.Error() + ")"
	}
	return sentence(e.Op, problem, remedy)
}

func (e *TimeoutError) Unwrap() error { return e.Err }

// An ArgumentError reports a call or setting that was refused before any data moved.
type ArgumentError struct {
	Op      string
	Problem string
	Remedy  string
}

func (e *ArgumentError) Error() string { return sentence(e.Op, e.Problem, e.Remedy) }

// A LeaseError reports a lease that was used after its release, released twice or too early, or never released.
type LeaseError struct {
	Op      string
	Taken   string // the file and the line where the lease was taken
	Problem string
	Remedy  string
}

func (e *LeaseError) Error() string {
	return sentence(e.Op, "the lease taken at "+e.Taken+" "+e.Problem, e.Remedy)
}

// A JoinError reports that a communicator could not be formed.
type JoinError struct {
	Problem string
	Remedy  string
	Err     error // the underlying error, if there is one
}

func (e *JoinError) Error() string { return sentence("join", withCause(e.Problem, e.Err), e.Remedy) }
func (e *JoinError) Unwrap() error { return e.Err }

// A DeviceError reports a missing, unsuitable or failed GPU, driver or GPU engine.
type DeviceError struct {
	Problem string
	Remedy  string
	Err     error `json:"-"` // the underlying error, if there is one
}

func (e *DeviceError) Error() string { return sentence("", withCause(e.Problem, e.Err), e.Remedy) }
func (e *DeviceError) Unwrap() error { return e.Err }

func withCause(problem string, err error) string {
	if err == nil {
		return problem
	}
	return problem + ": " + err.Error()
}

func sentence(op, problem, remedy string) string {
	text := "tutti: "
	if op != "" {
		text += op + ": "
	}
	text += problem
	if remedy != "" {
		text += "; " + remedy
	}
	return text
}

// Aborted returns the error for a call, which may be empty, that needs a rank that has aborted.
func Aborted(peer int, op string) *PeerError {
	return &PeerError{Peer: peer, Op: op, Cause: "aborted the communicator", Remedy: "see that rank's output for the cause", Left: true}
}

// Unreachable returns the error for a call, which may be empty, that needs a rank that cannot be dialled.
func Unreachable(peer int, op string, cause error) *PeerError {
	return &PeerError{
		Peer: peer, Op: op, Cause: "cannot be reached (" + cause.Error() + ")",
		Remedy: "check the network and its firewall, or choose another interface with TUTTI_INTERFACE",
	}
}

// Ranks names ascending ranks briefly: "rank 3", or "ranks 0-2, 5".
func Ranks(ranks []int) string {
	if len(ranks) == 1 {
		return fmt.Sprintf("rank %d", ranks[0])
	}
	var parts []string
	for first := 0; first < len(ranks); {
		last := first
		for last+1 < len(ranks) && ranks[last+1] == ranks[last]+1 {
			last++
		}
		if last-first >= 2 {
			parts = append(parts, fmt.Sprintf("%d-%d", ranks[first], ranks[last]))
			first = last + 1
		} else {
			parts = append(parts, fmt.Sprint(ranks[first]))
			first++
		}
	}
	return "ranks " + strings.Join(parts, ", ")
}
