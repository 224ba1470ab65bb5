package joblog_test

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/joblog"
)

// Each kind gives line i of a log of 64 ranks.
var logKinds = []struct {
	name string
	line func(i, rank int) string
}{
	{"training", func(i, rank int) string {
		if i%10 == 0 {
			return fmt.Sprintf("%2d: \x1b[32mEpoch 3\x1b[0m:  41%%|████      | %d/90000 [12:01<17:12,  5.61it/s]\r", rank, i)
		}
		return fmt.Sprintf("%2d: [2026-03-04 10:00:00] iteration %8d/ 500000 | consumed samples: %d | elapsed time per iteration (ms): 812.4 | "+
			"learning rate: 2.9E-04 | lm loss: 2.31E+00 | grad norm: 0.41 | number of skipped iterations: 0\n", rank, i, 512*i)
	}},
	{"calls", func(i, rank int) string {
		head := fmt.Sprintf("%2d: gpu-node-%d:%d:%d [%d] NCCL INFO ", rank, rank/8, 4100+rank, 5100+rank, rank%8)
		if i < 64 {
			return head + fmt.Sprintf("comm 0x55d0c8a%02x rank %d nranks 64 cudaDev %d busId 1b000 commId 0x9f - Init COMPLETE\n", rank, rank, rank%8)
		}
		return head + fmt.Sprintf("AllReduce: opCount %x sendbuff 0x7f3a1c%06x recvbuff 0x7f3a1c%06[2]x count 1048576 datatype 9 op 0 root 0 "+
			"comm 0x55d0c8a%02x [nranks=64] stream 0x55d0c4b1e2a0\n", i/64, i, rank)
	}},
	{"info", func(i, rank int) string {
		return fmt.Sprintf("gpu-node-%d:%d:5100 [%d] NCCL INFO Channel %02d/0 : %d[1] -> 2[2] via P2P/CUMEM\n", rank/8, 4100+rank, rank%8, i%32, rank)
	}},
	{"tutti", func(i, rank int) string {
		const head = `time=2026-03-04T10:00:00.910Z level=INFO msg="tutti: %s" host=gpu-node-%d pid=%d rank=%d subsys=COLL group=16b593f8d1f0 `
		if i < 64 {
			return fmt.Sprintf(head+"group_rank=%[4]d size=64 members=0-63\n", "joined", rank/8, 4100+rank, rank)
		}
		return fmt.Sprintf(head+"seq=%d op=all_reduce count=1024 type=float32 reduction=sum src=0x7f3a1c000000 dst=0x7f3a1c000000 "+
			"memory=host stream=0x0 algorithm=ring\n", "call", rank/8, 4100+rank, rank, i/64)
	}},
	{"errors", func(_, rank int) string {
		return fmt.Sprintf("gpu-node-%d:%d:5100 [%d] transport/net_ib.cc:1615 NCCL WARN NET/IB : Got completion from peer 10.0.0.2<54862> with "+
			"status=12 opcode=0 len=0 vendor err 129 (Recv)\n", rank/8, 4100+rank, rank%8)
	}},
}

// BenchmarkRead times all that the command does with a log, up to the verdict.
func BenchmarkRead(b *testing.B) {
	for _, kind := range logKinds {
		for _, megabytes := range []int{30, 300} {
			b.Run(fmt.Sprintf("%s/%dMB", kind.name, megabytes), func(b *testing.B) {
				var text bytes.Buffer
				for i := 0; text.Len() < megabytes*1e6; i++ {
					text.WriteString(kind.line(i, i%64))
				}
				text.WriteString("[rank1]: KeyError: 'label'\n")
				b.SetBytes(int64(text.Len()))
				for b.Loop() {
					if _, err := doctor.Examine([]string{doctor.Stdin}, doctor.Options{Stdin: bytes.NewReader(text.Bytes())}); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

// generated is a log that is never all in memory.
type generated struct {
	lines int
	line  func(i int) string
	rest  strings.Reader
}

func (g *generated) Read(p []byte) (int, error) {
	if g.rest.Len() == 0 {
		if g.lines--; g.lines < 0 {
			return 0, io.EOF
		}
		g.rest.Reset(g.line(g.lines))
	}
	return g.rest.Read(p)
}

func liveBytes() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestMemoryIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("reads 100 MB")
	}
	const call = "a:%d:1 [0] NCCL INFO Send: opCount 0 sendbuff 0x1 recvbuff 0x1 count 1 datatype 7 op 0 root 1 comm %#x [nranks=2] stream 0\n"
	long := strings.Repeat("x", 1<<16)
	for name, c := range map[string]struct {
		log       *generated
		megabytes int
		limited   bool
	}{
		"one line":   {&generated{lines: 300, line: func(int) string { return long }}, 2, false},
		"one error":  {&generated{lines: 50_000, line: func(int) string { return logKinds[len(logKinds)-1].line(0, 0) }}, 2, false},
		"one rank":   {&generated{lines: 100_000, line: func(int) string { return fmt.Sprintf(call, 1, 1) }}, 2, false},
		"processes":  {&generated{lines: 200_000, line: func(i int) string { return fmt.Sprintf(call, i+1, 1) }}, 120, true},
		"addresses":  {&generated{lines: 300_000, line: func(i int) string { return fmt.Sprintf(call, 1, i) }}, 120, true},
		"tracebacks": {&generated{lines: 50_000, line: func(i int) string { return fmt.Sprintf("(a pid=%d) Traceback (most recent call last):\n", i) }}, 4, false},
	} {
		before, collector := liveBytes(), joblog.New()
		if _, err := collector.Read(name, io.MultiReader(c.log, strings.NewReader("CUDA out of memory\n"))); err != nil {
			t.Fatal(err)
		}
		if used := (liveBytes() - before) >> 20; used > c.megabytes {
			t.Errorf("%s: %d MiB are kept", name, used)
		}
		var job evidence.Job
		notes := strings.Join(collector.AddTo(&job), " ")
		if strings.Contains(notes, "than are kept") != c.limited || len(job.Clues) == 0 || !strings.Contains(job.Clues[0].Summary, "GPU memory") {
			t.Errorf("%s: got notes %q and clues %v", name, notes, job.Clues)
		}
	}
}
