package tutti

import "github.com/tutti/tutti/internal/fault"

// Ranks in errors are global ranks: see [Comm.GlobalRank]. Use [errors.As] with a pointer type.
type (
	// A PeerError reports that a rank died, closed or aborted the communicator, or refused its own
	// call, while others needed it. Peer is that rank; Op, Cause and Remedy are text.
	PeerError = fault.PeerError

	// A MismatchError reports calls that should agree and do not. Field says in what: "operation",
	// "memory", "capture", "type", "count", "reduction", "root" or another term. Odd lists the ranks outside the
	// majority, or all of them in a tie. Sides gives each Value with the Ranks that gave it. Rule is text, and may be empty.
	MismatchError = fault.MismatchError

	// A Side is the Ranks that gave one Value in a [MismatchError].
	Side = fault.Side

	// A DeadlockError reports ranks that wait for each other, so that none can ever go on. In its
	// Cycle, each rank is awaited by the one before it.
	DeadlockError = fault.DeadlockError

	// A Wait is a step of a [DeadlockError]: Rank waits for Awaited, in the call Op on the communicator
	// that dumps and the debug log call Comm.
	Wait = fault.Wait

	// A TimeoutError reports that Rank stopped waiting for the Awaited ranks after Waited. If its
	// context ended, [errors.Is] finds the context's error there. In package p2p, Rank is -1.
	TimeoutError = fault.TimeoutError

	// An ArgumentError reports a call or setting that was refused before any data moved, with the
	// Problem and the Remedy.
	ArgumentError = fault.ArgumentError

	// A LeaseError reports a lease that was used after its release, released twice or too early, or
	// never released. Taken is the file and the line where it was taken.
	LeaseError = fault.LeaseError

	// A JoinError reports that a communicator could not be formed, with the Problem and the Remedy.
	JoinError = fault.JoinError

	// A DeviceError reports a missing, unsuitable or failed GPU or driver, with the Problem and
	// the Remedy.
	DeviceError = fault.DeviceError
)

var (
	// ErrClosed is returned by calls on a communicator that this rank has closed. The errors for closed objects
	// of the other packages match it too.
	ErrClosed = fault.ErrClosed
	// ErrAborted is returned by calls on a communicator that this rank has aborted.
	ErrAborted = fault.ErrAborted
)
