package tutti_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/internal/netnstest"
)

// These tests run ranks on real hosts, which are network namespaces.

const hostedVariable = "TUTTI_TEST_HOSTED"

// An ending is how a hosted rank's loop ended.
type ending struct {
	Text string
	Peer *tutti.PeerError
}

// TestHostedRank is the program of such a rank. It sums until that fails or a file appears.
func TestHostedRank(t *testing.T) {
	stopFile := os.Getenv(hostedVariable)
	if stopFile == "" {
		t.Skip("is started by other tests")
	}
	comm, err := tutti.Join(t.Context())
	for step, stopping := 0, false; err == nil && !stopping; step++ {
		_, missing := os.Stat(stopFile)
		values := make([]int32, 1<<(step%3*8))
		values[0] = choose[int32](missing == nil, 1001, 1)
		if err = comm.AllReduce(t.Context(), tutti.Host(values), tutti.Host(values), tutti.Sum); err == nil {
			equal(t, "the sum", int(values[0])%1000, comm.Size())
		}
		if stopping = values[0] > 1000; step == 3 {
			fmt.Println("running")
		}
		time.Sleep(2 * time.Millisecond)
	}
	var end ending
	if err != nil {
		end.Text = err.Error()
		errors.As(err, &end.Peer)
	}
	fmt.Printf("ended %s\n", must(json.Marshal(end))(t))
	if comm != nil {
		_ = comm.Close()
	}
}

type hostedJob struct {
	*testing.T
	*netnstest.Network
	stopFile string
	ranks    []*exec.Cmd
	outputs  []*bufio.Scanner
}

func newHostedJob(t *testing.T, hosts int) *hostedJob {
	t.Parallel()
	return &hostedJob{T: t, Network: netnstest.New(t, hosts), stopFile: t.TempDir() + "/stop"}
}

// start starts each rank on its host.
func (j *hostedJob) start(master netip.Addr, hostOf []int, variables ...string) {
	for rank, host := range hostOf {
		cmd := j.Command(host, os.Args[0], "-test.run=^TestHostedRank$", "-test.timeout=2m")
		cmd.Env = append(os.Environ(), hostedVariable+"="+j.stopFile, fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", len(hostOf)),
			"MASTER_ADDR="+master.String(), "MASTER_PORT=29500", "TUTTI_SECRET=open sesame", "GORACE=atexit_sleep_ms=0")
		cmd.Env = append(cmd.Env, variables...)
		j.outputs = append(j.outputs, bufio.NewScanner(must(cmd.StdoutPipe())(j)))
		must(0, cmd.Start())(j)
		j.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
		j.ranks = append(j.ranks, cmd)
	}
}

func (j *hostedJob) next(rank int, prefix string) string {
	j.Helper()
	var others []string
	for output := j.outputs[rank]; output.Scan(); others = append(others, output.Text()) {
		if rest, ok := strings.CutPrefix(output.Text(), prefix); ok {
			return rest
		}
	}
	j.Fatalf("rank %d never said %q, but %q", rank, prefix, others)
	return ""
}

func (j *hostedJob) awaitRunning() {
	j.Helper()
	for rank := range j.ranks {
		j.next(rank, "running")
	}
}

func (j *hostedJob) ending(rank int) (end ending) {
	j.Helper()
	must(0, json.Unmarshal([]byte(j.next(rank, "ended ")), &end))(j)
	return end
}

func (j *hostedJob) blame(rank int) *tutti.PeerError {
	j.Helper()
	end := j.ending(rank)
	if end.Peer == nil {
		j.Fatalf("rank %d ended with %q", rank, end.Text)
	}
	return end.Peer
}

func (j *hostedJob) finishWell() {
	j.Helper()
	must(0, os.WriteFile(j.stopFile, nil, 0o600))(j)
	for rank := range j.ranks {
		equal(j, "the error", j.ending(rank).Text, "")
	}
}

func TestHostsMeetOverIPv6(t *testing.T) {
	j := newHostedJob(t, 2)
	j.start(j.Addr6(0), []int{0, 1, 1}, "NCCL_SOCKET_IFNAME=^lo,docker")
	j.awaitRunning()
	j.finishWell()
}

func TestEveryHostNamesAKilledRank(t *testing.T) {
	for _, victim := range []int{0, 3} { // alone on its host, and not a leader
		t.Run(fmt.Sprint(victim), func(t *testing.T) {
			j := newHostedJob(t, 4)
			j.start(j.Addr(0), []int{0, 1, 2, 2, 3})
			j.awaitRunning()
			killed := time.Now()
			must(0, j.ranks[victim].Process.Kill())(t)
			for rank := range j.ranks {
				if rank != victim {
					blame := j.blame(rank)
					equal(t, blame.Error(), []any{blame.Peer, strings.Contains(blame.Cause, "died")}, []any{victim, true})
				}
			}
			t.Log("measured: all knew after", time.Since(killed))
		})
	}
}

func TestEachSideOfACutNamesTheOther(t *testing.T) {
	j := newHostedJob(t, 3)
	j.start(j.Addr(0), []int{0, 1, 2, 1}, "TUTTI_HEARTBEAT_TIMEOUT=4s")
	j.awaitRunning()
	cut := time.Now()
	j.Cut(1)
	for rank := range j.ranks {
		blame := j.blame(rank)
		equal(t, blame.Error(), blame.Unreachable, [][]int{{1, 3}, {0, 2}}[rank%2])
	}
	t.Log("measured: all knew after", time.Since(cut))
}

func TestAShortPauseIsNoFailure(t *testing.T) {
	j := newHostedJob(t, 3)
	j.start(j.Addr(0), []int{0, 1, 2}, "TUTTI_HEARTBEAT_TIMEOUT=10s")
	j.awaitRunning()
	j.Split([]int{0}, []int{1, 2})
	must(0, j.ranks[2].Process.Signal(syscall.SIGSTOP))(t)
	time.Sleep(3 * time.Second)
	j.Heal()
	must(0, j.ranks[2].Process.Signal(syscall.SIGCONT))(t)
	j.finishWell()
}

func TestAnUnreachableAddressIsSpelledOut(t *testing.T) {
	j := newHostedJob(t, 3)
	j.Split([]int{1}, []int{2}) // both reach rank 0, so they join
	j.start(j.Addr(0), []int{0, 1, 2}, "TUTTI_HEARTBEAT_TIMEOUT=3s")
	for rank := 1; rank <= 2; rank++ {
		text := j.ending(rank).Text
		if !strings.Contains(text, netnstest.Interface) || (!strings.Contains(text, j.Addr(1).String()+":") && !strings.Contains(text, j.Addr(2).String()+":")) {
			t.Errorf("rank %d says %q", rank, text)
		}
	}
}
