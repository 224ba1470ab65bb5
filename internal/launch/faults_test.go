package launch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/fault"
)

var faults = map[string]error{
	"mismatch": &fault.MismatchError{Op: "all-reduce #7", Field: "count", Odd: []int{1},
		Sides: []fault.Side{{Ranks: []int{0, 2}, Value: "64 elements"}, {Ranks: []int{1}, Value: "63 elements"}}},
	"died":    &fault.PeerError{Peer: 1, Op: "all-reduce #7", Cause: "died"},
	"aborted": &fault.PeerError{Peer: 2, Op: "all-reduce #7", Cause: "aborted the communicator", Left: true},
}

const disagreement = "all-reduce #7: ranks disagree on the count: rank 1 gave 63 elements"

// stuck returns a job of three ranks that ignore SIGTERM and never end. Once all have got that
// far, each runs a script.
func stuck(script string) Job {
	return shell(3, `trap "" TERM; echo $$; echo $$ >$RANK; until [ -s 0 -a -s 1 -a -s 2 ]; do sleep 0.01; done
		`+script+`
		exec sleep 1000`)
}

// lastLine returns the launcher's last word.
func (l *launched) lastLine() string {
	text := strings.TrimSpace(l.stderr.String())
	return text[strings.LastIndexByte(text, '\n')+1:]
}

func TestFaultsEndAStuckJobInTwoSeconds(t *testing.T) {
	for name, c := range map[string]struct{ script, atOnce, last string }{
		"mismatch": {`[ $RANK = 2 ] && $SELF report mismatch`,
			"rank 2 reports a fault: " + disagreement, "the job failed: " + disagreement},
		"every rank reports": {`$SELF report mismatch`, "reports a fault", "then ranks 0-2 had to be stopped"},
		"a survivor exits": {`[ $RANK = 0 ] && $SELF report mismatch && exit 1`,
			"exited with status 1", "the job failed: " + disagreement},
		"killed": {`[ $RANK = 1 ] && kill -9 $$`, "rank 1 (pid", "first rank 1 was killed by SIGKILL"},
		"death reported first": {`[ $RANK = 0 ] && $SELF report died && sleep 0.05 && kill -9 $(cat 1)`,
			"rank 0 reports a fault: all-reduce #7: rank 1 died", "first rank 1 was killed by SIGKILL"},
		"knock-on fault": {`[ $RANK = 1 ] && exit 7; [ $RANK = 0 ] && sleep 0.2 && $SELF report aborted`,
			"rank 1 (pid", "first rank 1 exited with status 7"},
		"the culprit lives": {`[ $RANK = 0 ] && $SELF report aborted && sleep 0.2 && exit 1`,
			"rank 0 reports a fault", "the job failed: all-reduce #7: rank 2 aborted"},
		"slow to exit": {fmt.Sprintf(`[ $RANK = 0 ] && echo "DistBackendError: %v" >&2 && sleep 0.7 && exit 1`, faults["mismatch"]),
			"rank 0 (pid", "rank 0 had said: " + disagreement},
		"children stay": {`setsid sleep 1000 & [ $RANK = 1 ] && exit 7; trap - TERM`, "rank 1 (pid", "first rank 1 exited"},
	} {
		t.Run(name, func(t *testing.T) {
			l := start(t, stuck(c.script))
			pids := l.pids(3)
			began := time.Now()
			l.finish(StatusFailed, c.atOnce)
			// The launcher's own share is a second. Waiting for children, or afresh after a slow exit, would pass this limit.
			if took := time.Since(began); took > 1650*time.Millisecond {
				t.Errorf("the job took %v to end", took)
			}
			if !strings.Contains(l.lastLine(), c.last) {
				t.Errorf("the last line lacks %q", c.last)
			}
			if n := strings.Count(l.stderr.String(), "reports a fault"); n > 1 {
				t.Errorf("%d faults were shown", n)
			}
			awaitGone(t, pids)
		})
	}
}

func TestAFaultFailsAJobWhoseRanksSucceed(t *testing.T) {
	start(t, shell(1, `exec $SELF report mismatch`)).finish(StatusFailed, "the job failed: "+disagreement)
}

func TestAPatientJobLetsRanksTidyUp(t *testing.T) {
	job := shell(1, `trap "sleep 0.8; echo saved; exit" TERM; $SELF report mismatch; sleep 1000 & wait`)
	job.Patient = true
	if stdout := start(t, job).finish(StatusFailed, disagreement); stdout != "[0] saved\n" {
		t.Errorf("stdout is %q", stdout)
	}
}
