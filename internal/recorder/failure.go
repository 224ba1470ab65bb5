package recorder

import (
	"errors"
	"slices"

	"github.com/tutti/tutti/internal/dump"
	"github.com/tutti/tutti/internal/fault"
)

// failureOf keeps what an error knows and the calls may not show, such as a refusal's reason.
func failureOf(err error) dump.Failure {
	const longest = 4 << 10
	text := err.Error()
	f := dump.Failure{Error: text[:min(len(text), longest)]}
	var (
		peer     *fault.PeerError
		mismatch *fault.MismatchError
		cycle    *fault.DeadlockError
		timeout  *fault.TimeoutError
		device   *fault.DeviceError
	)
	switch {
	case errors.As(err, &peer):
		if f.Cause, f.Blamed = dump.Departure, []int{peer.Peer}; peer.Refused {
			f.Cause = dump.Refusal
		} else if peer.Unreachable != nil {
			f.Cause, f.Blamed = dump.Unreachable, peer.Unreachable
		}
	case errors.As(err, &mismatch):
		f.Cause, f.Blamed = dump.Mismatch, mismatch.Odd
	case errors.As(err, &cycle):
		for _, w := range cycle.Cycle {
			f.Blamed = append(f.Blamed, w.Rank)
		}
		f.Cause, f.Blamed = dump.Deadlock, slices.Compact(slices.Sorted(slices.Values(f.Blamed)))
	case errors.As(err, &timeout):
		f.Cause, f.Blamed = dump.Timeout, timeout.Awaited
	case errors.As(err, &device):
		f.Cause = dump.Device
	}
	return f
}
