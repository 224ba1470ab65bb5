// Package nccl gives Tutti's communicators the semantics of NCCL's host API. It needs no cgo:
// cmd/libtutti converts the arguments, and keeps each thread's group.
//
// A method with a *Group parameter acts at once if that is nil, and otherwise when the group ends.
package nccl

import (
	"errors"
	"fmt"
	"sync"

	"github.com/tutti/tutti/internal/capi"
)

// A Library holds what a process has made through NCCL's interface.
type Library struct {
	capi.Process
	comms         capi.Handles[comm]
	registrations capi.Handles[registration]
	windows       capi.Handles[window]
	allocations   sync.Map // call.Buffer by address
}

// A Result is an ncclResult_t.
type Result int

// The results.
const (
	Success Result = iota
	UnhandledCUDAError
	SystemError
	InternalError
	InvalidArgument
	InvalidUsage
	RemoteError
	InProgress
	Timeout
)

// Values of NCCL's arguments.
const (
	NumOps         = 5 // the built-in reductions have the values of dtype.Op; created ones follow
	ScalarOnDevice = 0
	ScalarOnHost   = 1
	NoColor        = -1
	ShrinkAbort    = 1
	SuspendMemory  = 1
	StatSuspended  = 1
	LastStat       = 3
)

// ErrInProgress says that a non-blocking communicator has work under way.
var ErrInProgress = errors.New("tutti: the communicator is still at work")

// A usageError is a call that is wrong for the state of its communicator or thread.
type usageError struct{ error }

func misused(op, remedy, format string, args ...any) error {
	return usageError{errors.New(capi.Refuse(op, remedy, "%s", fmt.Sprintf(format, args...)).Error())}
}

// ResultOf classifies a result.
func ResultOf(err error) Result {
	if err == nil {
		return Success
	}
	if errors.Is(err, ErrInProgress) {
		return InProgress
	}
	if errors.As(err, new(usageError)) {
		return InvalidUsage
	}
	switch capi.StatusOf(err) {
	case capi.ErrorArgument:
		return InvalidArgument
	case capi.ErrorMismatch, capi.ErrorClosed, capi.ErrorInterrupted:
		return InvalidUsage
	case capi.ErrorPeer:
		return RemoteError
	case capi.ErrorTimeout:
		return Timeout
	case capi.ErrorDevice:
		return UnhandledCUDAError
	default:
		return SystemError
	}
}
