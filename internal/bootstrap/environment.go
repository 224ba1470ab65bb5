package bootstrap

import (
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/settings"
)

const launchRemedy = "start the ranks with `tutti run`, or give each RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT"

// FromEnvironment returns the meeting that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe,
// or a world of one if none of them is set. The last two are not needed under TUTTI_JOB or in a
// world of one. The same processes may join the meeting any number of times, one join after another.
func FromEnvironment(s settings.Settings) (Meeting, error) {
	if settings.Getenv("RANK") == "" {
		if err := refuseOtherLaunchers(); err != nil {
			return Meeting{}, err
		}
	}
	isSet := func(name string) bool { return settings.Getenv(name) != "" }
	if !slices.ContainsFunc([]string{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}, isSet) {
		return newMeeting(idVenue{NewID()}, s.Job, 0, 1), nil
	}
	if err := require("RANK", "WORLD_SIZE"); err != nil {
		return Meeting{}, err
	}
	size, err := wholeNumber("WORLD_SIZE", 1, MaxRanks)
	if err != nil {
		return Meeting{}, err
	}
	// Join checks the rank against the size, since it can tell the other ranks too.
	rank, err := wholeNumber("RANK", 0, MaxRanks-1)
	if err != nil {
		return Meeting{}, err
	}
	var v venue
	switch {
	case s.Job != "":
		v = newJobVenue(s.Job)
	case size == 1 && !isSet("MASTER_PORT"):
		v = idVenue{NewID()}
	default:
		if v, err = masterPort(); err != nil {
			return Meeting{}, err
		}
	}
	return newMeeting(v, s.Job, rank, size), nil
}

// JobRank returns this process's RANK, or -1 if it has none.
func JobRank() int {
	rank, err := strconv.Atoi(settings.Getenv("RANK"))
	if err != nil {
		return -1
	}
	return max(rank, -1)
}

// refuseOtherLaunchers keeps the ranks of such a launcher from each running as a world of one,
// which would give wrong results in silence.
func refuseOtherLaunchers() error {
	for _, name := range []string{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"} {
		if size, err := strconv.Atoi(settings.Getenv(name)); err == nil && size > 1 {
			return &fault.JoinError{
				Problem: fmt.Sprintf("%s shows that a launcher started %d ranks, but RANK is not set", name, size),
				Remedy:  launchRemedy,
			}
		}
	}
	return nil
}

func masterPort() (venue, error) {
	if err := require("MASTER_ADDR", "MASTER_PORT"); err != nil {
		return nil, err
	}
	port, err := wholeNumber("MASTER_PORT", 1, math.MaxUint16)
	if err != nil {
		return nil, err
	}
	host := strings.Trim(settings.Getenv("MASTER_ADDR"), "[]")
	if host == "" || net.ParseIP(host).IsUnspecified() { // means this machine; do not listen on every interface
		host = "127.0.0.1"
	}
	return portVenue{net.JoinHostPort(host, strconv.Itoa(port))}, nil
}

func require(names ...string) error {
	missing := slices.DeleteFunc(names, func(name string) bool { return settings.Getenv(name) != "" })
	if len(missing) == 0 {
		return nil
	}
	return &fault.JoinError{
		Problem: "the environment describes a job, but lacks " + strings.Join(missing, " and "),
		Remedy:  launchRemedy + "; unset all four to run alone",
	}
}

func wholeNumber(name string, least, most int) (int, error) {
	n, err := strconv.Atoi(settings.Getenv(name))
	if err != nil || n < least || n > most {
		return 0, &fault.JoinError{
			Problem: fmt.Sprintf("%s is %q", name, settings.Getenv(name)),
			Remedy:  fmt.Sprintf("set it to a whole number from %d to %d", least, most),
		}
	}
	return n, nil
}
