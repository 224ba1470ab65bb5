// Package capi is the Go side of tutti.h and the headers beside it, and what the NCCL drop-in shares with them.
// It needs no cgo: cmd/libtutti converts the arguments, and the structures here have the layouts of the header's.
package capi

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/settings"
)

// A Process is where a library finds its GPUs. Tests put several on one simulated machine.
type Process struct {
	GPUs func() (*gpu.Runtime, error)
	Base core.Config // the settings come from the environment
}

// System is the real process.
func System() Process { return Process{gpu.System, core.Config{Log: slog.Default()}} }

// Config returns what a communicator of a foreign program is made with, as the environment is now.
func (p Process) Config() (cfg core.Config, err error) {
	cfg = p.Base
	cfg.Lenient, cfg.NameByJob, cfg.ForeignGraphs = true, true, true
	cfg.Settings, err = settings.FromEnvironment()
	return cfg, err
}

// Device returns a visible GPU.
func (p Process) Device(ordinal int) (*gpu.Device, error) {
	gpus, err := p.GPUs()
	if err != nil {
		return nil, err
	}
	return gpus.Device(ordinal)
}

// A Library holds what a process has made through tutti.h.
type Library struct {
	Process
	comms    Handles[comm]
	requests Handles[request]
	groups   Handles[epGroup]
	objects  Handles[p2pObject]
	streams  Streams               // of the calls that have no communicator
	failure  atomic.Pointer[error] // the latest that was returned

	helixGroups Handles[helixGroup]
	windows     Handles[window]
	pools       Handles[pool]
	scopes      Handles[scope]
	leases      Handles[term]
	pins        Handles[call.Buffer]
	claims      Handles[claim]
}

// A Status is a tutti_status.
type Status int

// The statuses.
const (
	OK Status = iota
	Pending
	ErrorArgument
	ErrorMismatch
	ErrorPeer
	ErrorTimeout
	ErrorJoin
	ErrorDevice
	ErrorClosed
	ErrorInterrupted
	ErrorSystem
	ErrorExpert
	ErrorCapacity
	ErrorToken
	ErrorFallback
	ErrorLease
	ErrorTable
)

// ErrPending is the result of a wait whose time ran out.
var ErrPending = errors.New("tutti: the request has not finished")

// StatusOf classifies a result.
func StatusOf(err error) Status {
	switch {
	case err == nil:
		return OK
	case errors.Is(err, ErrPending):
		return Pending
	case errors.Is(err, context.Canceled):
		return ErrorInterrupted
	case errors.Is(err, fault.ErrClosed), errors.Is(err, fault.ErrAborted):
		return ErrorClosed
	case is[*fault.ArgumentError](err):
		return ErrorArgument
	case is[*fault.MismatchError](err), is[*fault.DeadlockError](err):
		return ErrorMismatch
	case is[*fault.PeerError](err):
		return ErrorPeer
	case is[*fault.TimeoutError](err):
		return ErrorTimeout
	case is[*fault.JoinError](err):
		return ErrorJoin
	case is[*fault.DeviceError](err):
		return ErrorDevice
	case is[*ep.ExpertError](err):
		return ErrorExpert
	case is[*ep.CapacityError](err):
		return ErrorCapacity
	case is[*fault.LeaseError](err):
		return ErrorLease
	case is[*helix.TableError](err):
		return ErrorTable
	}
	return ErrorSystem
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
