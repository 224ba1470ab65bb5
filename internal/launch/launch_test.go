package launch

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/fault"
)

func sortedLines(text string) []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(text, "\n"), "\n")))
}

func TestStreams(t *testing.T) {
	l := start(t, shell(2, `printf "half "; sleep 0.05; echo "line $(cat)"; echo "warning $RANK" >&2; printf end`))
	got := sortedLines(l.finish(StatusOK, "[0] warning 0\n", "[1] warning 1\n"))
	if want := []string{"[0] end", "[0] half line input", "[1] end", "[1] half line "}; !slices.Equal(got, want) {
		t.Errorf("stdout is %q, want %q", got, want)
	}
}

func TestBusyRanksKeepLinesWhole(t *testing.T) {
	const ranks, each = 4, 20000
	l := start(t, shell(ranks, fmt.Sprintf(`seq -f "$RANK-%%.0f" %d`, each)))
	var seen [ranks]int
	for line := range strings.Lines(l.finish(StatusOK)) {
		rank := int(line[1]-'0') % ranks
		seen[rank]++
		if want := fmt.Sprintf("[%d] %d-%d\n", rank, rank, seen[rank]); line != want {
			t.Fatalf("got %q, want %q", line, want)
		}
	}
	if seen != [ranks]int{each, each, each, each} {
		t.Errorf("lines from each rank: %v", seen)
	}
}

func TestClosedStdoutEndsTheJob(t *testing.T) {
	l := start(t, Job{Command: []string{"yes"}, Ranks: 2, KillAfter: time.Hour})
	l.lines(1)
	must(t, l.pipe.Close())
	l.finish(StatusFailed, "SIGPIPE")
}

func TestStalledStdoutDoesNotHoldASignal(t *testing.T) {
	l := start(t, Job{Command: []string{"yes"}, Ranks: 2, KillAfter: time.Hour})
	l.lines(1)
	must(t, l.Process.Signal(syscall.SIGTERM))
	awaitGone(t, []int{l.Process.Pid})
	l.finish(StatusFailed)
}

func TestFailureStopsTheRest(t *testing.T) {
	job := shell(3, `case $RANK in
		0) trap "" TERM; sleep 1000;;
		1) seq 30 >&2; printf "out of cheese" >&2; sleep 1000 & exit 3;;
		2) trap "echo tidied; exit" TERM; sleep 1000 & wait;;
		esac`)
	job.KillAfter = 500 * time.Millisecond
	l := start(t, job)
	stdout := l.finish(StatusFailed, "tutti: rank 1 (pid ", "exited with status 3",
		"last lines on stderr:\ntutti:     22\n", "tutti:     out of cheese\n", "killing the ranks",
		"first rank 1 exited with status 3; then ranks 0, 2 had to be stopped\n")
	if stdout != "[2] tidied\n" {
		t.Errorf("stdout is %q", stdout)
	}
}

func TestTheTrueFirstFailureIsNamed(t *testing.T) {
	// Rank 2 holds a pipe open for each other rank, which notices at once when it closes.
	const survive = `mkfifo $RANK; cat $RANK; `
	const connect = `until [ -p 0 ] && [ -p 1 ]; do sleep 0.01; done; exec 3>0 4>1; `
	blame := func(cause string) string {
		return fmt.Sprintf(`echo "%v" >&2; `, &fault.PeerError{Peer: 2, Op: "all-reduce #7", Cause: cause})
	}
	for name, c := range map[string]struct{ victim, survivor, fate string }{
		"killed":           {`kill -9 $$`, `exit 1`, "was killed by SIGKILL"},
		"exits":            {`exit 7`, blame("died") + `exit 1`, "exited with status 7"},
		"survivors abort":  {`exit 7`, blame("died") + `ulimit -c 0; kill -ABRT $$`, "exited with status 7"},
		"closes and lasts": {`exec 3>&- 4>&-; sleep 0.1; exit 7`, blame("closed") + `exit 1`, "exited with status 7"},
	} {
		t.Run(name, func(t *testing.T) {
			l := start(t, shell(3, "if [ $RANK = 2 ]; then "+connect+c.victim+"; else "+survive+c.survivor+"; fi"))
			l.finish(StatusFailed, "tutti: rank 2 (pid ", "first rank 2 "+c.fate)
		})
	}
}

func TestFailuresReapedTogetherKeepTheirOrder(t *testing.T) {
	l := start(t, shell(2, `echo $RANK $$ $PPID; until [ -e $RANK ]; do sleep 0.01; done; exit 1`))
	fields := l.pids(2)
	pid, supervisor := map[int]int{fields[0]: fields[1], fields[3]: fields[4]}, fields[2]
	must(t, syscall.Kill(supervisor, syscall.SIGSTOP))
	for _, rank := range []int{1, 0} {
		must(t, os.WriteFile(filepath.Join(l.Dir, fmt.Sprint(rank)), nil, 0o600))
		eventually(t, "the rank ends", func() bool { return state(pid[rank]) == 'Z' || state(pid[rank]) == 0 })
	}
	must(t, syscall.Kill(supervisor, syscall.SIGCONT))
	l.finish(StatusFailed, "first rank 1 exited")
}

// state returns a process's state as ps shows it, or 0 if it is gone.
func state(pid int) byte {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return 0
	}
	return stat[strings.LastIndexByte(string(stat), ')')+2]
}

func TestSignalsAreForwarded(t *testing.T) {
	l := start(t, shell(2, `trap "echo usr1" USR1; trap "echo int" INT; echo $$; while :; do sleep 0.02; done 2>/dev/null`))
	pids := l.pids(2)
	for _, c := range []struct {
		sig  syscall.Signal
		want string
	}{{syscall.SIGUSR1, "usr1"}, {syscall.SIGINT, "int"}} {
		must(t, l.Process.Signal(c.sig))
		if got := slices.Sorted(slices.Values(l.lines(2))); !slices.Equal(got, []string{"[0] " + c.want, "[1] " + c.want}) {
			t.Errorf("after %v the ranks said %q", c.sig, got)
		}
	}
	must(t, l.Process.Signal(syscall.SIGINT))
	l.finish(StatusFailed, "stopping the ranks on SIGINT")
	awaitGone(t, pids)
}

func TestSuspendAndResume(t *testing.T) {
	l := start(t, shell(1, `echo $$; exec sleep 1000`))
	rank := l.pids(1)[0]
	must(t, l.Process.Signal(syscall.SIGTSTP))
	eventually(t, "both are stopped", func() bool { return state(rank) == 'T' && state(l.Process.Pid) == 'T' })
	must(t, l.Process.Signal(syscall.SIGCONT))
	eventually(t, "the rank resumes", func() bool { return state(rank) == 'S' })
	must(t, l.Process.Signal(syscall.SIGTERM))
	l.finish(StatusFailed)
}

func TestNoOrphans(t *testing.T) {
	// Each rank has a child, and a grandchild that has left its session and lost its parent.
	const script = `trap "" TERM HUP; sleep 1000 & echo $PPID $$ $! $(setsid sleep 1000 >/dev/null & echo $!)
		until [ -e leave ]; do sleep 0.02; done`
	for name, c := range map[string]struct {
		end    func(l *launched, supervisor int) error
		status int
	}{
		"launcher killed":   {func(l *launched, _ int) error { return l.Process.Kill() }, -1},
		"its group killed":  {func(l *launched, _ int) error { return syscall.Kill(-l.Process.Pid, syscall.SIGKILL) }, -1},
		"supervisor killed": {func(_ *launched, pid int) error { return syscall.Kill(pid, syscall.SIGKILL) }, StatusFailed},
		"ranks finish":      {func(l *launched, _ int) error { return os.WriteFile(l.Dir+"/leave", nil, 0o600) }, StatusOK},
	} {
		t.Run(name, func(t *testing.T) {
			l := start(t, shell(2, script))
			pids := l.pids(2)
			if len(pids) != 8 {
				t.Fatalf("processes: %v", pids)
			}
			must(t, c.end(l, pids[0]))
			l.finish(c.status)
			awaitGone(t, pids)
		})
	}
}

func TestAHelperOutlivesTheRankThatStartedIt(t *testing.T) {
	l := start(t, shell(2, `if [ $RANK = 0 ]; then
			setsid sh -c "while kill -0 $$ 2>/dev/null; do sleep 0.01; done; sleep 0.1; echo serving >&2; touch served" &
		else
			until [ -e served ]; do sleep 0.01; done
		fi`))
	l.finish(StatusOK, "[0] serving\n")
}

func TestPlainRanksSpeakForThemselves(t *testing.T) {
	job := shell(1, `echo table; echo wrong >&2; exit 1`)
	job.Plain = true
	l := start(t, job)
	if stdout := l.finish(StatusFailed); stdout != "table\n" || l.stderr.String() != "wrong\n" {
		t.Errorf("stdout is %q", stdout)
	}
}

func TestClosedStdoutEndsAPlainJobQuietly(t *testing.T) {
	job := shell(1, `trap "" PIPE; while :; do echo row; sleep 0.01; done 2>/dev/null`)
	job.Plain = true
	l := start(t, job)
	l.lines(1)
	must(t, l.pipe.Close())
	if l.finish(StatusFailed); l.stderr.String() != "" {
		t.Error("stderr is not empty")
	}
}

func TestBind(t *testing.T) {
	job := shell(2, `grep Cpus_allowed_list /proc/self/status`)
	job.Bind = true
	var allowed unix.CPUSet
	must(t, unix.SchedGetaffinity(0, &allowed))
	if allowed.Count() < 2 {
		t.Skip("needs two CPUs")
	}
	if lines := sortedLines(start(t, job).finish(StatusOK)); len(lines) != 2 || lines[0][4:] == lines[1][4:] {
		t.Errorf("the ranks share CPUs: %q", lines)
	}
}

func TestBadJobs(t *testing.T) {
	listener, err := net.Listen("tcp", masterAddress+":0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	text := filepath.Join(t.TempDir(), "text")
	must(t, os.WriteFile(text, []byte("no interpreter line"), 0o700))

	for want, job := range map[string]Job{
		"no program":             {Ranks: 1},
		"cannot start 0 ranks":   {Command: []string{"true"}},
		"not found":              {Command: []string{"no-such-program"}, Ranks: 1},
		"exec format error":      {Command: []string{text}, Ranks: 1},
		"address already in use": {Command: []string{"true"}, Ranks: 1, MasterPort: listener.Addr().(*net.TCPAddr).Port},
	} {
		t.Run(want, func(t *testing.T) { start(t, job).finish(StatusUsage, want) })
	}
}
