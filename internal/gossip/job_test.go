package gossip

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/netnstest"
)

// A job is ranks in processes, on hosts in network namespaces.
type job struct {
	*netnstest.Network
	t         *testing.T
	hostOf    []int
	processes []*process
	addresses []netip.AddrPort
	fault     time.Time // when it began
}

type process struct {
	cmd   *exec.Cmd
	input io.Writer
	ended chan struct{}

	mu    sync.Mutex
	lines []string
	times []time.Time
}

// launch starts the processes, which wait for start.
func launch(t *testing.T, hostOf []int, timeout time.Duration, ipv6 bool) *job {
	j := &job{Network: netnstest.New(t, slices.Max(hostOf)+1), t: t, hostOf: hostOf}
	toward := j.Addr(0)
	if ipv6 {
		toward = j.Addr6(0)
	}
	for rank, host := range hostOf {
		cfg, _ := json.Marshal(childConfig{rank, hostOf, timeout, toward})
		p := &process{cmd: j.Command(host, os.Args[0]), ended: make(chan struct{})}
		p.cmd.Env = append(os.Environ(), childVariable+"="+string(cfg), "GORACE=atexit_sleep_ms=0 halt_on_error=1")
		p.cmd.Stderr = os.Stderr
		p.input, _ = p.cmd.StdinPipe()
		output, _ := p.cmd.StdoutPipe()
		if err := p.cmd.Start(); err != nil {
			t.Fatal(err)
		}
		go func() {
			defer close(p.ended)
			for lines := bufio.NewScanner(output); lines.Scan(); {
				p.mu.Lock()
				p.lines, p.times = append(p.lines, lines.Text()), append(p.times, time.Now())
				p.mu.Unlock()
			}
			_ = p.cmd.Wait()
		}()
		t.Cleanup(func() { <-p.ended })
		j.processes = append(j.processes, p)
	}
	for rank := range hostOf {
		address, _ := j.await(rank, "")
		j.addresses = append(j.addresses, netip.MustParseAddrPort(address))
	}
	return j
}

func (j *job) start() {
	addresses, _ := json.Marshal(j.addresses)
	j.tell(string(addresses), j.all()...)
	j.fault = time.Now()
}

func running(t *testing.T, hostOf []int, timeout time.Duration, ipv6 bool) *job {
	j := launch(t, hostOf, timeout, ipv6)
	j.start()
	j.tell("settle", j.all()...)
	for rank := range hostOf {
		j.await(rank, "ok settled")
	}
	j.fault = time.Now()
	return j
}

func (j *job) all(except ...int) (ranks []int) {
	for rank := range j.hostOf {
		if !slices.Contains(except, rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func (j *job) on(hosts ...int) []int {
	return slices.DeleteFunc(j.all(), func(rank int) bool { return !slices.Contains(hosts, j.hostOf[rank]) })
}

func (j *job) tell(command string, ranks ...int) {
	for _, rank := range ranks {
		fmt.Fprintln(j.processes[rank].input, command)
	}
}

func (j *job) signal(signal syscall.Signal, ranks ...int) {
	for _, rank := range ranks {
		if err := j.processes[rank].cmd.Process.Signal(signal); err != nil {
			j.t.Fatal(err)
		}
	}
}

func (j *job) closeRanks(ranks ...int) {
	j.tell("close", ranks...)
	for _, rank := range ranks {
		<-j.processes[rank].ended
	}
}

func (p *process) output() ([]string, []time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lines, p.times
}

// await returns a rank's first line with a prefix, and when it came.
func (j *job) await(rank int, prefix string) (string, time.Time) {
	j.t.Helper()
	for deadline := time.Now().Add(longWait); ; time.Sleep(20 * time.Millisecond) {
		lines, times := j.processes[rank].output()
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.HasPrefix(line, prefix) }); i >= 0 {
			return lines[i], times[i]
		}
		if time.Now().After(deadline) {
			j.t.Fatalf("rank %d never said %q, but %q", rank, prefix, lines)
		}
	}
}

func (j *job) alarms(rank int) []string {
	lines, _ := j.processes[rank].output()
	return slices.DeleteFunc(slices.Clone(lines[1:]), func(line string) bool {
		return strings.HasPrefix(line, "ok ") || strings.HasPrefix(line, "because ") || strings.HasSuffix(line, " closed")
	})
}

// expect checks that the ranks raise this alarm and no other, and logs how long the last one took.
func (j *job) expect(alarm string, ranks []int) {
	j.t.Helper()
	var longest time.Duration
	for _, rank := range ranks {
		_, when := j.await(rank, alarm)
		longest = max(longest, when.Sub(j.fault))
		if alarms := j.alarms(rank); len(alarms) != 1 {
			j.t.Errorf("rank %d should say only %q, and said %q", rank, alarm, alarms)
		}
	}
	j.t.Logf("%q after %v", alarm, longest.Round(time.Millisecond))
}

func (j *job) expectSplit(these, those []int) {
	j.t.Helper()
	j.expect(fmt.Sprint("unreachable ", those), these)
	j.expect(fmt.Sprint("unreachable ", these), those)
}

// expectCalm checks that all is well, some time after the fault began.
func (j *job) expectCalm(after time.Duration) {
	j.t.Helper()
	time.Sleep(time.Until(j.fault.Add(after)))
	j.tell("ask", j.all()...)
	for _, rank := range j.all() {
		if alarms := j.alarms(rank); len(alarms) > 0 {
			j.t.Fatalf("rank %d said %q", rank, alarms)
		}
		j.await(rank, "ok all answered")
	}
}
