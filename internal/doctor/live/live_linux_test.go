package live

import (
	"bufio"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/dump"
	. "github.com/tutti/tutti/internal/ranktest" //nolint:revive,staticcheck // its assertions are most of these tests' words
)

const (
	rankVariable = "LIVE_TEST_RANK"
	size, tardy  = 3, 1
	steps        = 30
)

// TestMain lets the binary be a rank. One is late for each step, and then never makes the next.
func TestMain(m *testing.M) {
	if os.Getenv(rankVariable) == "" {
		os.Exit(m.Run())
	}
	ctx := context.Background()
	comm, err := tutti.Join(ctx)
	for step := 0; err == nil; step++ {
		if step == steps {
			fmt.Println("ready")
		}
		if comm.Rank() == tardy {
			time.Sleep(map[bool]time.Duration{false: 20 * time.Millisecond, true: time.Hour}[step == steps])
		}
		err = comm.Barrier(ctx)
	}
	panic(err)
}

// startJob returns the pids of ranks that no launcher of Tutti's has started, once they hang.
func startJob(t *testing.T) (pids []int) {
	job := "TUTTI_JOB=" + rand.Text()
	var outputs []*bufio.Reader
	for rank := range size {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), rankVariable+"=1", job, fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", size))
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		outputs = append(outputs, bufio.NewReader(Must(cmd.StdoutPipe())(t)))
		Must(0, cmd.Start())(t)
		t.Cleanup(func() { _ = cmd.Wait() })
		pids = append(pids, cmd.Process.Pid)
	}
	for _, output := range outputs {
		Equal(t, "the rank's word", Must(output.ReadString('\n'))(t), "ready\n")
	}
	return pids
}

// snapshot is Snapshot among the processes that this test has started.
func snapshot(pid int) (*Job, error) {
	all, err := processes()
	if err != nil {
		return nil, err
	}
	family := map[int]process{}
	for member, p := range all {
		if descends(all, member, os.Getpid()) {
			family[member] = p
		}
	}
	sightings, problems, err := searchAmong(family, pid)
	if err != nil {
		return nil, err
	}
	return choose(sightings, problems, pid)
}

func TestARunningJobSaysWhoWaitsForWhom(t *testing.T) {
	refusal := func(pid int, words ...string) {
		t.Helper()
		if _, err := snapshot(pid); err == nil || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
	refusal(0, "no process of this user")
	refusal(os.Getpid(), "nor any below it")
	refusal(1<<30, "there is no process")

	pids := startJob(t)
	var job *Job
	Eventually(t, "both ranks to wait", func() bool {
		job = Must(snapshot(0))(t)
		return len(job.Dumps[0].Calls)+len(job.Dumps[2].Calls) == 2*(steps+1)
	})
	d := analysis.Diagnose(job.Evidence())
	if len(d.Waits) != 1 || fmt.Sprint(d.Waits[0].Waiting, d.Waits[0].Awaited) != "[0 2] [1]" || len(d.Late) == 0 || d.Late[0].Rank != tardy {
		t.Errorf("%+v", d)
	}

	other := startJob(t)
	refusal(os.Getpid(), "2 jobs", fmt.Sprintf("--pid %d (ranks 0-2 of 3)", pids[0]), fmt.Sprint("--pid ", other[0]))
	Must(0, syscall.Kill(pids[tardy], syscall.SIGSTOP))(t)
	Eventually(t, "the rank to stop", func() bool {
		job = Must(snapshot(pids[2]))(t)
		return slices.Equal(job.Notes, []string{"stopped by a signal or a debugger: rank 1"})
	})
	for rank, d := range job.Dumps {
		Equal(t, "the rank", fmt.Sprint(d.Rank, d.PID, d.Fate), fmt.Sprint(rank, pids[rank], dump.Running))
	}

	// As if each were a host's.
	folders := []string{t.TempDir(), t.TempDir()}
	Must(0, (&Job{Dumps: job.Dumps[:1]}).Save(folders[0]))(t)
	Must(0, (&Job{Dumps: job.Dumps[1:]}).Save(folders[1]))(t)
	saved := Must(doctor.Examine(folders, doctor.Options{}))(t).Diagnosis
	Equal(t, "the waits", saved.Waits, d.Waits)
}
