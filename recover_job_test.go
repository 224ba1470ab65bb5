package tutti_test

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A soak is a job of processes that run TestSoakedRank.
type soak struct {
	testing.TB
	variables []string
	prefix    func(rank int) []string // of its command, if ranks have hosts of their own
	ranks     []*soakedProcess
	events    chan soakEvent
}

type soakedProcess struct {
	*exec.Cmd
	input  io.Closer
	output strings.Builder // all but the announcements; complete once ended is closed
	ended  chan struct{}
	latest soakEvent
	gone   bool // as it should be
}

// A soakEvent is an announcement or, with no text, the end of a process.
type soakEvent struct {
	from         *soakedProcess
	what         string
	number, time int64
}

func newSoak(t testing.TB, size int, prefix func(rank int) []string, variables ...string) *soak {
	s := &soak{TB: t, prefix: prefix, ranks: make([]*soakedProcess, size), events: make(chan soakEvent, 1<<12)}
	s.variables = slices.Concat(os.Environ(), []string{
		soakedVariable + "=1", fmt.Sprint("WORLD_SIZE=", size), "TUTTI_JOB=soak-" + rand.Text(), "TUTTI_DUMP_DIR=" + t.TempDir(), "GORACE=atexit_sleep_ms=0",
	}, variables)
	t.Cleanup(func() {
		for _, p := range s.ranks {
			_ = p.Process.Signal(syscall.SIGQUIT) // shows where it hangs, if it is still there
			if <-p.ended; t.Failed() {
				t.Logf("process %d last said %q:\n%s", p.Process.Pid, p.latest.what, &p.output)
			}
		}
	})
	for rank := range size {
		s.start(rank, "off")
	}
	s.await("")
	return s
}

func (s *soak) start(rank int, replacement string) {
	command := []string{os.Args[0], "-test.run=^TestSoakedRank$"}
	if s.prefix != nil {
		command = append(s.prefix(rank), command...)
	}
	p := &soakedProcess{Cmd: exec.Command(command[0], command[1:]...), ended: make(chan struct{})} //nolint:gosec // this very test
	p.Env = append(slices.Clone(s.variables), fmt.Sprint("RANK=", rank), "TUTTI_REPLACEMENT="+replacement)
	p.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	lines := bufio.NewScanner(must(p.StdoutPipe())(s))
	p.Stderr, p.input = p.Stdout, must(p.StdinPipe())(s)
	must(0, p.Start())(s)
	s.ranks[rank] = p
	go func() {
		for lines.Scan() {
			e := soakEvent{from: p}
			if _, err := fmt.Sscanf(lines.Text(), "soak: %s %d %d", &e.what, &e.number, &e.time); err == nil {
				s.events <- e
			} else {
				p.output.WriteString(lines.Text() + "\n")
			}
		}
		_ = p.Wait()
		close(p.ended)
		s.events <- soakEvent{from: p}
	}()
}

// kill leaves the rank's place to be filled by start.
func (s *soak) kill(rank int) {
	must(0, s.ranks[rank].Process.Kill())(s)
	if p := s.awaitEnd(rank); p.ProcessState.Exited() || p.output.Len() > 0 {
		s.Fatalf("rank %d had failed by itself", rank)
	}
}

// await returns true when a rank announces what, and false once all live ranks work together.
func (s *soak) await(what string) bool {
	for {
		live := slices.DeleteFunc(slices.Clone(s.ranks), func(p *soakedProcess) bool { return p.gone })
		var pids int64
		for _, p := range live {
			pids += int64(p.Process.Pid)
		}
		if !slices.ContainsFunc(live, func(p *soakedProcess) bool { return p.latest.number != pids }) {
			return false
		}
		select {
		case e := <-s.events:
			switch p := e.from; {
			case !slices.Contains(live, p):
			case e.what == "":
				s.Fatalf("rank %d ended by itself", slices.Index(s.ranks, p))
			case e.what == working:
				p.latest = e
			default:
				p.latest.what = e.what
				if e.what == what {
					return true
				}
			}
		case <-time.After(time.Minute):
			s.Fatal("the job hangs")
		}
	}
}

// finish lets every rank check that it has leaked nothing.
func (s *soak) finish() {
	s.await("")
	for _, p := range s.ranks {
		must(0, p.input.Close())(s)
	}
	for rank := range s.ranks {
		equal(s, fmt.Sprint("the end of rank ", rank), s.awaitEnd(rank).ProcessState.String(), "exit status 0")
	}
}

func (s *soak) awaitEnd(rank int) *soakedProcess {
	p := s.ranks[rank]
	select {
	case <-p.ended:
	case <-time.After(time.Minute):
		s.Fatalf("rank %d does not end", rank)
	}
	p.gone = true
	return p
}
