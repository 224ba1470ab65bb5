package capi

import (
	"errors"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/hotline"
)

// Returning gives the status of a result that is on its way to the program, and keeps it for
// ReportFailure if it is the failure of a communicator.
func (l *Library) Returning(err error) Status {
	status := StatusOf(err)
	if status == ErrorMismatch || status == ErrorPeer || status == ErrorTimeout || status == ErrorDevice {
		l.failure.Store(new(err))
	}
	return status
}

// ReportFailure is tutti_report_failure.
func (l *Library) ReportFailure() error {
	failure := l.failure.Load()
	if failure == nil {
		return nil
	}
	// A peer that has left is most likely exiting with an error of its own, which says more.
	if peer, ok := errors.AsType[*fault.PeerError](*failure); ok && peer.Left {
		return nil
	}
	cfg, err := l.Config()
	if err == nil {
		hotline.Report(cfg.Job, cfg.Secret, bootstrap.JobRank(), *failure)
	}
	return err
}
