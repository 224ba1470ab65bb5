package launch

import (
	"os"
	"strings"
	"testing"
)

func surviving(ranks, losses int, replace bool, script string) Job {
	job := shell(ranks, script)
	job.Survive, job.Replace = losses, replace
	return job
}

// outlast makes a rank wait until the launcher has reaped the one that wrote its id to a file.
const outlast = `outlast() { until [ -s $1 ] && [ ! -d /proc/$(cat $1) ]; do sleep 0.01; done; }; `

func TestAJobSurvivesAsManyLossesAsAllowed(t *testing.T) {
	const script = outlast + `echo $$ >$RANK; case $RANK in
		1) kill -9 $$;;
		2) outlast 1; $SELF report died; exit 3;;
		0) outlast 2; sleep ${LINGER:-0}; echo done;;
	esac`
	t.Run("enough", func(t *testing.T) {
		l := start(t, surviving(3, 2, false, script))
		out := l.finish(StatusOK, "was killed by SIGKILL (signal 9); going on without it (loss 1 of the 2 allowed)", "(loss 2 of the 2 allowed)")
		if want := "tutti: the job had gone on after rank 1 was killed by SIGKILL (signal 9), then rank 2 exited with status 3"; out != "[0] done\n" || l.lastLine() != want {
			t.Errorf("the output is %q, and the last word %q", out, l.lastLine())
		}
	})
	t.Run("one too few", func(t *testing.T) {
		start(t, surviving(3, 1, false, script), "LINGER=1000").finish(StatusFailed,
			"had gone on after rank 1 was killed", "the job failed: first rank 2 exited with status 3; then rank 0 had to be stopped")
	})
}

func TestWhatNoJobSurvives(t *testing.T) {
	for name, c := range map[string]struct{ script, want string }{
		"the loss of all ranks":          {`[ $RANK = 1 ] && outlast 0; exit 4`, "first rank 1 exited with status 4"},
		"a failure after another's end":  {`[ $RANK = 0 ] || { outlast 0; sleep 0.3; kill -9 $$; }`, "first rank 1 was killed"},
		"a fault that is not of a death": {`$SELF report died; $SELF report mismatch; exec sleep 1000`, "the job failed: " + disagreement},
	} {
		t.Run(name, func(t *testing.T) {
			start(t, surviving(2, 5, false, outlast+`echo $$ >$RANK; `+c.script)).finish(StatusFailed, c.want)
		})
	}
}

func TestAReplacementHasTheLostRanksVariablesAndNoneOfItsWorkers(t *testing.T) {
	l := start(t, surviving(2, 1, true, outlast+`if [ $RANK = 0 ]; then outlast second; exit; fi
		if [ -z "$TUTTI_REPLACEMENT" ]; then env | sort >before; sleep 1000 & echo $! >worker; kill -9 $$; fi
		outlast worker; env | sort | comm -3 before -; echo $$ >second`), "TUTTI_REPLACEMENT=on")
	if out := l.finish(StatusOK, "replacing it with pid"); out != "[1] \tTUTTI_REPLACEMENT=on\n" {
		t.Errorf("the variables differ in %q", out)
	}
}

func TestReplacementsThatKeepFailingEndTheJob(t *testing.T) {
	l := start(t, surviving(2, 20, true, `[ $RANK = 0 ] && exec sleep 1000; ls /proc/$PPID/fd | wc -l; exit 1`))
	out := strings.Fields(l.finish(StatusFailed, "(loss 20 of the 20 allowed)", "then 12 more were lost", "first rank 1 exited with status 1"))
	if len(out) != 2*21 {
		t.Fatalf("the ranks said %q", out)
	}
	if first, last := atoi(t, out[1]), atoi(t, out[len(out)-1]); last > first+12 { // some are on their way in or out
		t.Errorf("the supervisor's descriptors went from %d to %d", first, last)
	}
}

func TestAReplacementThatIsNeverAdmittedIsStopped(t *testing.T) {
	l := start(t, surviving(2, 1, true, `if [ $RANK = 0 ]; then until [ -e replaced ]; do sleep 0.01; done; exit; fi
		[ -z "$TUTTI_REPLACEMENT" ] && exit 1
		echo $$; touch replaced; sleep 0.1; exec $SELF wait`))
	pids := l.pids(1)
	l.finish(StatusOK, "stopping the replacement for rank 1")
	awaitGone(t, pids)
}

func TestAReplacementThatCannotStartEndsTheJob(t *testing.T) {
	program := t.TempDir() + "/once"
	must(t, os.WriteFile(program, []byte("#!/bin/sh\ntouch $RANK; [ $RANK = 0 ] && exec sleep 1000\nuntil [ -e 0 ]; do sleep 0.01; done; rm $0; exit 1\n"), 0o700)) //nolint:gosec // a program
	start(t, Job{Command: []string{program}, Ranks: 2, Survive: 1, Replace: true}).finish(StatusFailed, "cannot start", "first rank 1 exited")
}

func TestBadAllowancesAreRefused(t *testing.T) {
	for want, job := range map[string]Job{
		"--survive is -1":           surviving(2, -1, false, ""),
		"--survive is 10001":        surviving(2, MaxSurvive+1, false, ""),
		"--replace needs --survive": surviving(2, 0, true, ""),
	} {
		if status, err := Run(job); status != StatusUsage || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got status %d and %v, want %q", status, err, want)
		}
	}
}
