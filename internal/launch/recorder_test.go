package launch

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/settings"
)

const endingVariable = "LAUNCH_TEST_ENDING"

// TestPlayARank is the program of this file's jobs: rank 1 ends in some way before its third call.
func TestPlayARank(t *testing.T) {
	ending, ctx := os.Getenv(endingVariable), context.Background()
	if ending == "" {
		t.Skip("only a job of another test runs this")
	}
	comm, err := tutti.Join(ctx)
	must(t, err)
	if ending == "second" { // after the others have done without rank 2
		if comm.Rank() == 2 {
			os.Exit(3)
		}
		for comm.Size() > 2 {
			comm, err = comm.Shrink(ctx)
			must(t, err)
		}
	}
	if ending == "shrink" { // which rank 1 never calls
		if comm.Rank() == 2 {
			os.Exit(3)
		} else if comm.Rank() == 1 {
			time.Sleep(time.Hour)
		}
		_, err = comm.Shrink(ctx)
		must(t, err)
	}
	must(t, comm.Barrier(ctx))
	must(t, comm.Barrier(ctx))
	if comm.Rank() == 1 {
		switch ending {
		case "SIGKILL", "second":
			must(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		case "SIGSEGV":
			debug.SetTraceback("crash")
			must(t, syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{}))
			must(t, syscall.Kill(os.Getpid(), syscall.SIGSEGV))
		case "hang":
			fmt.Println("hanging")
		}
		if ending != "late" && ending != "well" {
			time.Sleep(time.Hour)
		}
	}
	must(t, comm.Barrier(ctx))
	must(t, comm.Close())
	if ending == "late" {
		t.Fail()
	}
}

func startRanks(t *testing.T, ending string, env ...string) (l *launched, shelf string) {
	shelf = t.TempDir()
	job := shell(3, `unset `+jobVariable+`; exec "$SELF" -test.run='^TestPlayARank$'`)
	if ending == "second" || ending == "shrink" {
		job.Survive = 1
	}
	return start(t, job, append(env, endingVariable+"="+ending, settings.DumpsVariable+"="+shelf)...), shelf
}

func TestTheRecorderOutlivesItsRank(t *testing.T) {
	for ending, fate := range map[string]string{"SIGKILL": "killed by SIGKILL", "SIGSEGV": "killed by SIG", "timeout": ""} {
		t.Run(ending, func(t *testing.T) {
			l, shelf := startRanks(t, ending, map[bool]string{true: "TUTTI_TIMEOUT=2s", false: "TUTTI_TIMEOUT=1m"}[ending == "timeout"])
			l.finish(StatusFailed, "tutti: the doctor's verdict:\n    Verdict   missing", "Culprit   rank 1", "dumps are in "+shelf+"/job-")
			c, err := doctor.Examine([]string{shelf}, doctor.Options{})
			must(t, err)
			for _, r := range c.Job.Ranks {
				if r.Number == 1 && (len(r.Calls) != 2 || !strings.Contains(r.Error, fate)) {
					t.Errorf("rank 1 left %+v", r)
				}
			}
			if d := c.Diagnosis; c.Dumps != 3 || len(d.Culprits) != 1 || d.Culprits[0].Rank != 1 {
				t.Errorf("%d dumps give %+v", c.Dumps, d)
			}
		})
	}
}

func TestALossThatTheJobHadSurvivedIsNotBlamed(t *testing.T) {
	l, _ := startRanks(t, "second")
	l.finish(StatusFailed, "had gone on after rank 2", "Cause     Rank 1 died", " in 2 dumps")
}

func TestARankThatNeverShrinksIsBlamed(t *testing.T) {
	l, _ := startRanks(t, "shrink", "TUTTI_TIMEOUT=2s")
	l.finish(StatusFailed, "Culprit   rank 1", "Rank 0 has waited in the shrink")
}

func TestAHungJobThatIsStoppedGetsAVerdict(t *testing.T) {
	l, _ := startRanks(t, "hang")
	l.lines(1)
	time.Sleep(hungAfter + 500*time.Millisecond)
	must(t, l.Process.Signal(syscall.SIGTERM))
	l.finish(StatusFailed, "Culprit   rank 1")
}

func TestNoVerdictWhereCommunicationHadNoPart(t *testing.T) {
	for ending, c := range map[string]struct{ status, dumps int }{"well": {StatusOK, 0}, "late": {StatusFailed, 3}, "": {StatusFailed, 0}} {
		t.Run(ending, func(t *testing.T) {
			var l *launched
			shelf := t.TempDir()
			if ending == "" {
				l = start(t, shell(2, "exit 3"), settings.DumpsVariable+"="+shelf)
			} else {
				l, shelf = startRanks(t, ending)
			}
			l.finish(c.status)
			dumps, _ := filepath.Glob(shelf + "/*/*")
			if said := l.stderr.String(); len(dumps) != c.dumps || strings.Contains(said, "verdict") || strings.Contains(said, "dumps") != (c.dumps > 0) {
				t.Errorf("%d dumps", len(dumps))
			}
		})
	}
}
