package joblog_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/evidence"
)

const size, perHost = 8, 4

// A job writes what its processes would print. bad is the rank at fault, and peer one on the other host.
type job struct {
	bad, peer int
	streams   [size + 1][]string // the last is the launcher's
	files     map[string]string  // other logs
}

func host(rank int) string    { return fmt.Sprint("node", 1+rank/perHost) }
func pid(rank int) int        { return 4100 + rank%perHost } // as in containers, equal on both hosts
func address(rank int) string { return fmt.Sprint("10.0.0.", 1+rank/perHost) }

// say adds lines to a rank's output, or to the launcher's if rank is size.
func (j *job) say(rank int, format string, args ...any) {
	j.streams[rank] = append(j.streams[rank], strings.Split(fmt.Sprintf(format, args...), "\n")...)
}

func header(rank int) string {
	return fmt.Sprintf("%s:%d:%d [%d]", host(rank), pid(rank), 5000+rank, rank%perHost)
}

func (j *job) info(rank int, format string, args ...any) {
	j.say(rank, "%s NCCL INFO %s", header(rank), fmt.Sprintf(format, args...))
}

func (j *job) warn(rank int, format string, args ...any) {
	j.say(rank, "\n[2026-03-04 10:00:00] %s misc/socket.cc:50 (socketWait) NCCL WARN %s", header(rank), fmt.Sprintf(format, args...))
	j.info(rank, "transport/net.cc:12 (recvProxy) -> 2 [Async thread]")
}

func (j *job) each(do func(rank int)) {
	for rank := range size {
		do(rank)
	}
}

func (j *job) others(do func(rank int)) {
	j.each(func(rank int) {
		if rank != j.bad {
			do(rank)
		}
	})
}

func (j *job) comm(rank int, ending string) {
	j.info(rank, "ncclCommInitRankConfig comm 0x55aa%02x rank %d nranks %d cudaDev %d nvmlDev %[4]d busId %[5]x commId 0x9f3c - %s",
		rank, rank, size, rank%perHost, 0x1b000+0x10000*(rank%perHost), ending)
}

func (j *job) start(rank int) {
	j.info(rank, "Bootstrap : Using eth0:%s<0>", address(rank))
	j.info(rank, "NET/Plugin: Could not find: libnccl-net.so. Using internal network plugin.")
	j.say(rank, "\n%s misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]", header(rank))
	j.info(rank, "NCCL version 2.27.3+cuda12.8")
	j.comm(rank, "Init START")
}

// running brings all ranks to the middle of training.
func (j *job) running() {
	j.each(func(rank int) {
		j.start(rank)
		j.info(rank, "Channel 00/0 : %d[0] -> 1[1] via P2P/CUMEM", rank)
		j.info(rank, "socketPollConnect: connect to 10.0.0.9<7> returned Connection refused, retrying (1/34) after sleep for 100 msec")
		j.comm(rank, "Init COMPLETE")
		j.say(rank, "step 10 | loss 2.31 | lr 3e-4")
	})
}

func (j *job) call(rank int, op string, count, peer int) {
	j.info(rank, "%s: opCount 0 sendbuff 0x7f00 recvbuff (nil) count %d datatype 7 op 0 root %d comm 0x55aa%02x [nranks=%d] stream 0x55",
		op, count, peer, rank, size)
}

func (j *job) steps(n int) {
	j.each(func(rank int) {
		for range n {
			j.call(rank, "AllReduce", 1024, 0)
			j.call(rank, "Broadcast", 1, 0)
		}
	})
}

func (j *job) timeout(rank, seq int, op string, numel int) {
	const head = "[rank%d]:[E304 10:10:00.715298746 ProcessGroupNCCL.cpp:607] "
	j.say(rank, head+"[Rank %[1]d] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=%d, OpType=%s, NumelIn=%d, NumelOut=%[4]d, "+
		"Timeout(ms)=600000) ran for 600061 milliseconds before timing out.", rank, seq, op, numel)
	j.say(rank, head+"[PG ID 0 PG GUID 0(default_pg) Rank %[1]d]  failure detected by watchdog at work sequence id: %d PG status: "+
		"last enqueued work: %[2]d, last completed work: %d", rank, seq, seq-1)
}

func (j *job) othersTimeOut() { j.others(func(rank int) { j.timeout(rank, 41, "ALLREDUCE", 1024) }) }

func (j *job) raise(rank int, exception string) {
	for line := range strings.Lines("Traceback (most recent call last):\n  File \"train.py\", line 90, in <module>\n    main()\n" +
		"  File \"data.py\", line 17, in load\n    return batch[key]\n" + exception) {
		j.say(rank, "[rank%d]: %s", rank, strings.TrimSuffix(line, "\n"))
	}
}

func (j *job) othersLosePeer() {
	j.others(func(rank int) {
		j.warn(rank, "socketProgress: Connection closed by remote peer %s<4000>", address(j.bad))
		j.raise(rank, "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:2, remote process exited or there was a network error, NCCL version 2.27.3")
	})
}

func (j *job) torchrunSays(rank, status int) {
	j.say(size, "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\nRoot Cause (first observed failure):\n[0]:\n"+
		"  time      : 2026-03-04_10:10:09\n  host      : %s.cluster\n  rank      : %d (local_rank: %d)\n  exitcode  : %d (pid: %d)",
		host(rank), rank, rank%perHost, status, pid(rank))
}

// A wrapper is what a launcher puts before each line of a rank.
type wrapper struct {
	name   string
	prefix func(rank int) string
}

var wrappers = []wrapper{
	{"none", func(int) string { return "" }},
	{"Open MPI", func(r int) string { return fmt.Sprintf("[1,%d]<stdout>:", r) }},
	{"srun", func(r int) string { return fmt.Sprintf("%2d: ", r) }},
	{"hydra", func(r int) string { return fmt.Sprintf("[%d] ", r) }},
	{"pdsh", func(r int) string { return host(r) + ": " }},
	{"DeepSpeed", func(r int) string { return address(r) + ": " }},
	{"torchrun", func(r int) string { return fmt.Sprintf("[default%d]:", r%perHost) }},
	{"srun over torchrun", func(r int) string { return fmt.Sprintf("%d: [default%d]:", r/perHost, r%perHost) }},
	{"Ray", func(r int) string {
		return fmt.Sprintf("\x1b[1;36m(EngineCore_0 pid=7)\x1b[0;0m \x1b[36m(RayWorkerWrapper pid=%d, ip=%s)\x1b[0m ", pid(r), address(r))
	}},
	{"kubectl", func(r int) string { return fmt.Sprintf("[pod/%s/pytorch] 2026-03-04T10:00:00.123456789Z ", host(r)) }},
	{"unheard of", func(r int) string { return fmt.Sprintf("%s_1  | ", host(r)) }},
}

// text interleaves the streams at random. The launcher speaks last.
func (j *job) text(w wrapper, random *rand.Rand) string {
	var turns []int
	for rank, lines := range j.streams[:size] {
		turns = append(turns, slices.Repeat([]int{rank}, len(lines))...)
	}
	random.Shuffle(len(turns), func(a, b int) { turns[a], turns[b] = turns[b], turns[a] })
	var text strings.Builder
	var next [size]int
	for _, rank := range turns {
		text.WriteString(w.prefix(rank) + j.streams[rank][next[rank]] + "\n")
		next[rank]++
	}
	for _, line := range j.streams[size] {
		text.WriteString(line + "\n")
	}
	return text.String()
}

// examine gives files to the doctor, as the command does.
func examine(t *testing.T, files map[string]string) (evidence.Diagnosis, []int) {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	c, err := doctor.Examine([]string{dir}, doctor.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var culprits []int
	for _, culprit := range c.Diagnosis.Culprits {
		culprits = append(culprits, culprit.Rank)
	}
	c.Diagnosis.Notes = append(c.Diagnosis.Notes, c.Notes...)
	return c.Diagnosis, culprits
}
