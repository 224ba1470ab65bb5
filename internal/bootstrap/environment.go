package bootstrap

import (
	"fmt"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/launcher"
	"github.com/tutti/tutti/internal/settings"
)

// FromEnvironment returns the meeting of the job that a launcher started, or a world of one if there
// is none. The same processes may join the meeting any number of times, one join after another.
func FromEnvironment(s settings.Settings) (Meeting, error) {
	job, err := launcher.Detect()
	if err != nil {
		return Meeting{}, err
	}
	// Join checks the rank against the size, since it can tell the other ranks too.
	if job.Size > MaxRanks || job.Rank >= MaxRanks {
		return Meeting{}, &fault.JoinError{
			Problem: fmt.Sprintf("this is rank %d of %d, according to %s", job.Rank, job.Size, job.Launcher),
			Remedy:  fmt.Sprintf("use from 1 to %d ranks, numbered from 0", MaxRanks),
		}
	}
	var v venue
	switch {
	case s.Job != "":
		v = newJobVenue(s.Job)
	case job.Size == 1 && job.Rank == 0:
		v = idVenue{DeriveID(nil)} // where nobody goes
	case job.OneHost && job.Name != "" && s.Master == "":
		v = newJobVenue(job.Launcher + " " + job.Name)
	default:
		point, err := job.MeetingPoint(s.Master)
		if err != nil && job.Rank >= job.Size {
			err = outOfRange(job.Rank, job.Size).asError()
		}
		if err != nil {
			return Meeting{}, err
		}
		v = newPortVenue(point)
	}
	m := newMeeting(v, s.Job, job.Rank, job.Size)
	m.Replacement = s.Replacement
	return m, nil
}

// JobRank returns the rank that a launcher gave this process, or -1 if it has none.
func JobRank() int { return launcher.Rank() }

// idsTravel reports whether the ranks that join by an id may be on other machines. An id does not say,
// and a job on one machine must not listen on the network.
func idsTravel(filter string) bool {
	job, _ := launcher.Detect() // a join by id does not depend on these variables being complete
	master := settings.Getenv("TUTTI_MASTER")
	if settings.Getenv(settings.JobVariable) != "" || job.OneHost && master == "" {
		return false
	}
	if point, err := job.MeetingPoint(master); err == nil {
		return newPortVenue(point).public
	}
	return job.Size > 1 || filter != ""
}
