package launch

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/settings"
)

// dismissInterval is how often replacements are looked at once the job has begun to end.
const dismissInterval = 20 * time.Millisecond

// losses is the state of a job whose ranks recover from each other's failures.
type losses struct {
	lost    []*rank // that failed without ending the job, earliest first
	ending  bool    // a rank has finished, so nobody would take up a lost one's work
	dismiss <-chan time.Time
}

// bear takes the ranks that have just ended, and returns those whose failures end the job.
func (s *supervisor) bear(ended []*rank) (fatal []*rank) {
	s.exits.sort(ended)
	for _, r := range ended {
		switch {
		case s.stopping || r.excused:
		case !r.failed():
			s.beginEnding()
		case len(fatal) > 0 || !s.canSurvive(r) || !s.lose(r):
			fatal = append(fatal, r)
		}
	}
	return fatal
}

// beginEnding notes which ranks died before the first one finished: the kernel may need longer to take
// a process apart than the others need to do without it.
func (s *supervisor) beginEnding() {
	if s.ending || s.Survive == 0 {
		return
	}
	s.ending = true
	for _, r := range s.ranks {
		r.predeceased = r.exiting() || r.ended && r.status.Signaled()
	}
	if s.Replace {
		s.dismiss = time.After(dismissInterval)
	}
}

func (s *supervisor) canSurvive(r *rank) bool {
	switch {
	case len(s.lost) >= s.Survive || !s.failedAt.IsZero():
		return false
	case s.ending:
		return r.predeceased && r.status.Signaled()
	}
	return slices.ContainsFunc(s.ranks, func(other *rank) bool { // that is at work, or has just finished
		return other.status == 0 && !s.isWaiting(other)
	})
}

// lose goes on without a rank, or with another in its place. It reports whether that was possible.
func (s *supervisor) lose(r *rank) bool {
	_ = unix.Kill(-r.pid, syscall.SIGKILL) // its workers would keep its sockets and its GPU memory
	course := "going on without it"
	if s.Replace && !s.ending {
		env := maps.Clone(s.env)
		env[settings.ReplacementVariable] = "on"
		successor, err := s.startRank(r.number, env)
		if err != nil {
			s.notices <- err.Error()
			return false
		}
		successor.replacement, s.ranks[r.number] = true, successor
		course = fmt.Sprintf("replacing it with pid %d", successor.pid)
	}
	r.excused, s.lost = true, append(s.lost, r)
	s.notices <- fmt.Sprintf("rank %d (pid %d) %s; %s (loss %d of the %d allowed)", r.number, r.pid, r.fate(), course, len(s.lost), s.Survive)
	return true
}

func (s *supervisor) isWaiting(r *rank) bool {
	return r.replacement && bootstrap.IsWaiting(s.env[settings.JobVariable], s.env[settings.SecretVariable], r.number)
}

// dismissReplacements ends those that wait to join, once nobody is left to admit them.
func (s *supervisor) dismissReplacements() {
	running := s.running()
	if slices.ContainsFunc(running, func(r *rank) bool { return !s.isWaiting(r) }) {
		s.dismiss = time.After(dismissInterval)
		return
	}
	for _, r := range running {
		s.notices <- fmt.Sprintf("stopping the replacement for rank %d (pid %d), since the job has ended without it", r.number, r.pid)
		r.excused = true
		r.signal(syscall.SIGKILL)
	}
}

// tellsOfALoss reports whether a fault is one that ranks can recover from.
func tellsOfALoss(err error) bool {
	peer, ok := errors.AsType[*fault.PeerError](err)
	return ok && (peer.Left || strings.HasPrefix(peer.Cause, "died"))
}

// lossSummary names the first few losses, or is empty if there were none.
func lossSummary(lost []*rank) string {
	const named = 8
	if len(lost) == 0 {
		return ""
	}
	var fates []string
	for _, r := range lost[:min(len(lost), named)] {
		fates = append(fates, fmt.Sprintf("rank %d %s", r.number, r.fate()))
	}
	if len(lost) > named {
		fates = append(fates, fmt.Sprintf("%d more were lost", len(lost)-named))
	}
	return "tutti: the job had gone on after " + strings.Join(fates, ", then ") + "\n"
}
