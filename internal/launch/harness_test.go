package launch

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/bootstrap"
	"github.com/tutti/tutti/internal/hotline"
	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/internal/transcript"
)

const (
	jobVariable = "LAUNCH_TEST_JOB"
	patience    = 30 * time.Second // only a hang takes this long
)

// TestMain lets the test binary stand in for the tutti command and, as `$SELF report NAME`, for a
// rank's drop-in that has met one of the faults. As `$SELF wait` it is a replacement that waits to join.
func TestMain(m *testing.M) {
	SuperviseIfAsked()
	if len(os.Args) == 3 && os.Args[1] == "report" {
		rank, _ := strconv.Atoi(os.Getenv("RANK"))
		hotline.Report(os.Getenv(settings.JobVariable), os.Getenv(settings.SecretVariable), rank, faults[os.Args[2]])
		os.Exit(0)
	}
	if len(os.Args) == 2 && os.Args[1] == "wait" {
		defer bootstrap.ShowWaiting(os.Getenv(settings.JobVariable), os.Getenv(settings.SecretVariable), bootstrap.JobRank())()
		time.Sleep(time.Hour)
	}
	if text := os.Getenv(jobVariable); text != "" {
		var job Job
		if err := json.Unmarshal([]byte(text), &job); err != nil {
			panic(err)
		}
		status, err := Run(job)
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(status)
	}
	os.Exit(m.Run())
}

// shell returns a job whose ranks run a script, in a fresh directory.
func shell(ranks int, script string) Job {
	return Job{Command: []string{"sh", "-c", script}, Ranks: ranks, KillAfter: time.Hour}
}

// A launched is a running copy of the command.
type launched struct {
	*exec.Cmd
	t      *testing.T
	pipe   io.ReadCloser
	stdout *bufio.Reader
	stderr transcript.Buffer
}

// start runs job, in parallel with other tests, with "input" on its standard input.
func start(t *testing.T, job Job, env ...string) *launched {
	t.Helper()
	t.Parallel()
	text, err := json.Marshal(job)
	must(t, err)
	self, err := os.Executable()
	must(t, err)
	l := &launched{Cmd: exec.Command(self), t: t}
	l.Env = append(os.Environ(), jobVariable+"="+string(text), "GORACE=atexit_sleep_ms=0", "SELF="+self)
	l.Env = append(l.Env, env...)
	l.Dir = t.TempDir()
	l.Stdin = strings.NewReader("input\n")
	l.Stderr = &l.stderr
	l.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	l.WaitDelay = patience
	l.pipe, err = l.StdoutPipe()
	must(t, err)
	l.stdout = bufio.NewReader(l.pipe)
	must(t, l.Start())
	watchdog := time.AfterFunc(patience, func() { _ = l.Process.Kill() })
	t.Cleanup(func() {
		watchdog.Stop()
		_ = l.Process.Kill()
		if t.Failed() {
			t.Logf("stderr:\n%s", &l.stderr)
		}
	})
	return l
}

// lines reads n lines of output.
func (l *launched) lines(n int) []string {
	l.t.Helper()
	lines := make([]string, n)
	for i := range lines {
		line, err := l.stdout.ReadString('\n')
		must(l.t, err)
		lines[i] = strings.TrimSuffix(line, "\n")
	}
	return lines
}

// pids reads n lines of process ids.
func (l *launched) pids(n int) []int {
	l.t.Helper()
	var pids []int
	for _, line := range l.lines(n) {
		for _, field := range strings.Fields(line)[1:] {
			pids = append(pids, atoi(l.t, field))
		}
	}
	return pids
}

// finish checks the exit status and what stderr says, and returns the rest of stdout.
func (l *launched) finish(status int, stderr ...string) string {
	l.t.Helper()
	rest, _ := io.ReadAll(l.stdout)
	_ = l.Wait()
	if got := l.ProcessState.ExitCode(); got != status {
		l.t.Errorf("exit status %d, want %d", got, status)
	}
	for _, want := range stderr {
		if !strings.Contains(l.stderr.String(), want) {
			l.t.Errorf("stderr lacks %q", want)
		}
	}
	return string(rest)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func awaitGone(t *testing.T, pids []int) {
	t.Helper()
	for _, pid := range pids {
		eventually(t, fmt.Sprint("process ", pid, " is gone"), func() bool {
			p, ok := inspect(pid)
			return !ok || p.exiting
		})
	}
}

func atoi(t *testing.T, text string) int {
	t.Helper()
	n, err := strconv.Atoi(text)
	must(t, err)
	return n
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
