package bootstrap

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/settings"
)

// The test binary runs as a rank when scriptVariable holds a script.
const scriptVariable = "BOOTSTRAP_TEST_SCRIPT"

const childSegmentBytes = 4096

// A script says how a child starts. It then obeys one command for each line of its input, answers
// each with a line, and exits without closing anything when the input ends.
type script struct {
	Ranks   []int // one goroutine for each
	User    int   // if not 0, the uid to take
	NoPidfd bool
}

func runChild(text string) {
	var s script
	check(json.Unmarshal([]byte(text), &s))
	check(unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: 1024, Max: 1024}))
	if s.User != 0 {
		check(syscall.Setuid(s.User))
	}
	if s.NoPidfd {
		openPidfd = func(int, int) (int, error) { return -1, unix.ENOSYS }
	}
	parties, answers := make([]*Party, len(s.Ranks)), make([]string, len(s.Ranks))
	var joins sync.WaitGroup
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		answer := "ok"
		switch input.Text() {
		case "begin":
			for i, rank := range s.Ranks {
				joins.Go(func() { parties[i], answers[i] = joinAsChild(rank) })
			}
		case "result":
			joins.Wait()
			answer = strings.Join(answers, " | ")
		case "watch":
			parties[0].Watch(func(rank int) { fmt.Println("dead", rank) })
		case "close":
			for _, p := range parties {
				p.Close()
			}
		case "grow":
			// Small pages, as a long-lived heap has them, make the teardown slow.
			heap := must(unix.Mmap(-1, 0, 128<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
			_ = unix.Madvise(heap, unix.MADV_NOHUGEPAGE)
			for i := 0; i < len(heap); i += 4096 {
				heap[i] = 1
			}
		case "alone": // and with no name for its job
			must(0, os.Unsetenv("MASTER_PORT"))
			answer = describe(must(FromID(NewID(), 0, 1).Join(context.Background(), Config{})))
		case "fork":
			forkWorker()
		}
		fmt.Println(answer)
	}
	unix.Exit(0)
}

func check(err error) { must(0, err) }

func joinAsChild(rank int) (*Party, string) {
	s := must(settings.FromEnvironment())
	m := must(FromEnvironment(s))
	m.Rank = rank
	p, err := m.Join(context.Background(), Config{SegmentBytes: fixed(childSegmentBytes), Timeout: forever, HostID: s.HostID})
	if err != nil {
		return nil, fmt.Sprintf("%T %v", err, err)
	}
	p.Segment[rank] = byte(rank + 1)
	return p, describe(p)
}

func describe(p *Party) string { return fmt.Sprintf("joined %x %x", p.ID, p.Family) }

// forkWorker forks without exec, as a data loader does. The worker keeps every descriptor until the
// test closes the pipe that it got as descriptor 3. It has no Go runtime, so it only makes system calls.
//
//go:norace
//go:nosplit
func forkWorker() {
	if pid, _, errno := syscall.RawSyscall6(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0, 0, 0); errno != 0 || pid != 0 {
		return
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_READ, 3, workerBuffer, 1, 0, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_EXIT_GROUP, 0, 0, 0, 0, 0, 0)
}

const workerBuffer = 0 // never written, since nothing is ever sent

// A job starts children that share a place.
type job struct {
	t         *testing.T
	at        place
	size      int
	variables []string
}

func namedJob(t *testing.T, size int) *job {
	checkLeaks(t)
	name := newJob()
	return &job{t, atJob(name), size, []string{"TUTTI_JOB=" + name}}
}

func portJob(t *testing.T, size int) *job {
	address := freeAddress()
	checkLeaks(t)
	host, port, _ := net.SplitHostPort(address)
	return &job{t, atPort(address), size, []string{"MASTER_ADDR=" + host, "MASTER_PORT=" + port}}
}

// here begins a rank's join in the test's own process.
func (j *job) here(rank int) *call {
	return begin(j.t, j.at(rank, j.size), Config{SegmentBytes: fixed(childSegmentBytes)})
}

// child starts a process and begins its join.
func (j *job) child(ranks ...int) *child { return j.start(script{Ranks: ranks}) }

func (j *job) start(s script) *child {
	cmd := exec.Command(must(os.Executable()))
	cmd.Env = append(os.Environ(), j.variables...)
	cmd.Env = append(cmd.Env, "RANK=0", fmt.Sprint("WORLD_SIZE=", j.size), scriptVariable+"="+string(must(json.Marshal(s))))
	cmd.Stderr = os.Stderr
	workerEnd, testEnd, err := os.Pipe()
	check(err)
	cmd.ExtraFiles = []*os.File{workerEnd}
	c := &child{t: j.t, cmd: cmd, input: must(cmd.StdinPipe()), output: must(cmd.StdoutPipe()).(*os.File)}
	c.lines = bufio.NewScanner(c.output)
	check(cmd.Start())
	check(workerEnd.Close())
	j.t.Cleanup(func() {
		c.kill()
		_ = testEnd.Close()
		_ = cmd.Wait()
	})
	c.do("begin")
	return c
}

type child struct {
	t      *testing.T
	cmd    *exec.Cmd
	input  io.WriteCloser
	output *os.File
	lines  *bufio.Scanner
}

func (c *child) do(command string) string {
	c.t.Helper()
	must(fmt.Fprintln(c.input, command))
	return c.line()
}

func (c *child) line() string {
	c.t.Helper()
	check(c.output.SetReadDeadline(time.Now().Add(2 * forever)))
	if !c.lines.Scan() {
		c.t.Fatalf("the child said nothing: %v", c.lines.Err())
	}
	return c.lines.Text()
}

// kill leaves a zombie, as a slow parent would.
func (c *child) kill() { _ = c.cmd.Process.Kill() }

// joinedWith checks that all the child's ranks are in the same party as p.
func (c *child) joinedWith(p *Party) {
	c.t.Helper()
	for answer := range strings.SplitSeq(c.do("result"), " | ") {
		if answer != describe(p) {
			c.t.Fatalf("the child says %q, want %q", answer, describe(p))
		}
	}
}
