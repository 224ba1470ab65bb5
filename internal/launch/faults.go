package launch

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/hotline"
	"github.com/tutti/tutti/internal/settings"
)

// A reportedFault is the first report on the job's hotline.
type reportedFault struct {
	hotline.Fault
	late bool // a rank had already failed
}

// openHotline starts the goroutine that feeds s.faults, which ends when closeHotline is called.
func (s *supervisor) openHotline(env environment) (err error) {
	if s.hotline, err = hotline.Listen(env[settings.JobVariable], env[settings.SecretVariable]); err != nil {
		return fmt.Errorf("cannot listen for the ranks' faults: %w", err)
	}
	faults := make(chan hotline.Fault, 1)
	s.faults = faults
	go func() {
		defer close(faults)
		// Reports after the first are read too, so that no rank waits for room.
		for f, err := s.hotline.Next(); err == nil; f, err = s.hotline.Next() {
			if s.Survive > 0 && tellsOfALoss(f.Err) { // the lost rank's own end is what counts
				continue
			}
			select {
			case faults <- f:
			default:
			}
		}
	}()
	return nil
}

// closeHotline hears what ranks reported just before they ended.
func (s *supervisor) closeHotline() {
	s.hotline.Finish()
	for s.faults != nil {
		f, open := <-s.faults
		s.hear(f, open)
	}
	_ = s.hotline.Close()
}

// hear takes the result of a receive from s.faults. A fault ends the job as a failed rank does.
func (s *supervisor) hear(f hotline.Fault, open bool) {
	if !open {
		s.faults = nil
	}
	if !open || s.fault != nil || s.stopping {
		return
	}
	s.fault = &reportedFault{f, len(s.failed) > 0}
	s.startCountdown(0)
	if s.first == nil {
		who := "a rank"
		if f.Rank >= 0 {
			who = fmt.Sprint("rank ", f.Rank)
		}
		s.notices <- who + " reports a fault: " + s.fault.text()
	}
}

func (f *reportedFault) text() string { return strings.TrimPrefix(f.Err.Error(), "tutti: ") }

// follows reports whether the fault is only how others noticed the end of r, which says more.
func (f *reportedFault) follows(r *rank) bool {
	peer, lost := errors.AsType[*fault.PeerError](f.Err)
	return r != nil && lost && (f.late || peer.Peer == r.number)
}
