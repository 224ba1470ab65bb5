package joblog_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/fault"
)

const (
	bySIGKILL   = "was killed by SIGKILL (signal 9)"
	withStatus1 = "exited with status 1"
	goingOn     = "; going on without it (loss 1 of the 1 allowed)"
	replacing   = "; replacing it with pid 99 (loss 1 of the 1 allowed)"
	summedUp    = "tutti: the job had gone on after rank 2 " + bySIGKILL + "\n"
)

func exits(rank int, how string) string {
	return fmt.Sprintf("tutti: rank %d (pid %d) %s\n", rank, 70+rank, how)
}

func failsJob(rank int, how string) string {
	return exits(rank, how) + summedUp + fmt.Sprintf("tutti: the job failed: first rank %d %s\n", rank, how)
}

func say(text any, ranks ...int) (lines string) {
	for _, rank := range ranks {
		lines += fmt.Sprintf("[%d] %v\n", rank, text)
	}
	return lines
}

func died(rank int) error {
	return &fault.PeerError{Peer: rank, Op: "barrier #2", Cause: "died", Remedy: "look"}
}

func traced(rank int) string {
	return say("Traceback (most recent call last):", rank) + say(`  File "train.py", line 9, in main`, rank) + say("KeyError: 7", rank)
}

func TestLosses(t *testing.T) {
	var (
		killed  = exits(2, bySIGKILL+goingOn)
		noticed = say(died(2), 0, 1, 3)
		steps   = say("step 5", 0) + say("step 6", 0) + say("step 7", 0) + say("step 8", 0)
		chain   = say("During handling of the above exception, another exception occurred:", 1)
		timeout = func(awaited int) string {
			return say(&fault.TimeoutError{Op: "barrier #9", Rank: 1, Awaited: []int{awaited}, Waited: time.Minute}, 1)
		}
	)
	for _, c := range []struct{ name, log, want, says string }{
		{"ends well", killed + noticed + summedUp, "healthy []", "loss of rank 2"},
		{"traceback", traced(2) + noticed + exits(2, withStatus1+replacing) + summedUp, "healthy []", "raised KeyError"},
		{"late traceback", exits(2, withStatus1+replacing) + traced(2) + noticed + summedUp, "healthy []", "loss of rank 2"},
		{"out of memory", "Out of memory: Killed process 72 (python)\n" + killed + summedUp, "healthy []", "loss of rank 2"},
		{"still running", killed + noticed, "unknown []", "loss of rank 2"},
		{"interrupted", killed + "tutti: stopping the ranks on SIGINT; an interrupt now kills them\n" + summedUp, "unknown []", "loss of rank 2"},
		{"later stall", killed + noticed + timeout(3) + failsJob(1, withStatus1), "missing [3]", "gave up"},
		{"later kill", killed + noticed + failsJob(3, bySIGKILL), "missing [3]", "SIGKILL"},
		{"later exception", killed + noticed + traced(1) + failsJob(1, withStatus1), "missing [1]", "KeyError"},
		{"later exit after steps", killed + noticed + steps + failsJob(1, withStatus1), "missing [1]", "loss of rank 2"},
		{"later exit that others see", killed + noticed + say(died(1), 0, 3) + failsJob(1, withStatus1), "missing [1]", "rank 1 died"},
		{"replacement stalls", exits(2, bySIGKILL+replacing) + noticed + timeout(2) + failsJob(1, withStatus1), "missing [2]", "gave up"},
		{"replacement raises", exits(2, bySIGKILL+replacing) + noticed + traced(2) + failsJob(2, withStatus1), "missing [2]", "KeyError"},
		{"no recovery", killed + noticed + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"no recovery after steps", killed + steps + noticed + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"no recovery, in silence", killed + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"no recovery, chained", killed + noticed + chain + traced(1) + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"no recovery in gloo", killed + say("RuntimeError: Connection closed by peer [127.0.0.1]:1", 0, 1, 3) + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"no recovery, at one remove", killed + say(died(2), 0) + say(fault.Aborted(0, "barrier #2"), 1) + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"cascade", killed + say(died(2), 0) + exits(0, withStatus1+goingOn) + say(died(0), 1) + failsJob(1, withStatus1), "missing [2]", "SIGKILL"},
		{"second loss is fatal", exits(0, bySIGKILL+goingOn) + say(died(0), 1, 2, 3) + killed + say(died(2), 1, 3) + failsJob(1, withStatus1), "missing [2]", "loss of rank 0"},
		{"victim is lost", timeout(3) + exits(2, withStatus1+goingOn) + failsJob(1, withStatus1), "missing [3]", "gave up"},
	} {
		d, culprits := examine(t, map[string]string{"job.log": c.log})
		if got := fmt.Sprint(d.Verdict, " ", culprits); got != c.want || !strings.Contains(said(d), c.says) {
			t.Errorf("%s: got %s, want %s and %q in: %s", c.name, got, c.want, c.says, said(d))
		}
	}
}

func TestCallsEndUnevenlyAtASurvivedLoss(t *testing.T) {
	log := tuttiLog(t, "text", func(r tuttiRank) {
		if !r.bad {
			r.allReduce(2, 8)
			r.Failed(r.group, died(badTuttiRank))
			r.group = &debuglog.Group{Name: "shrunk", Rank: min(r.group.Rank, 2), Members: []int{0, 1, 3}}
			r.Joined(r.group, "world")
			r.allReduce(1, 8)
		}
	})
	var lines []string
	for line := range strings.Lines(log) { // give the lost rank a process of its own
		_, rest, _ := strings.Cut(line, " pid=")
		if pid, _, _ := strings.Cut(rest, " "); strings.Contains(line, " pid="+pid+" rank=2 ") {
			line = strings.Replace(line, " pid="+pid, " pid=72", 1)
		}
		lines = append(lines, line)
	}
	d, _ := examine(t, map[string]string{"debug.log": strings.Join(lines, ""), "job.log": exits(2, bySIGKILL+goingOn) + summedUp})
	if d.Verdict != "healthy" {
		t.Errorf("got %s: %s", d.Verdict, said(d))
	}
}
