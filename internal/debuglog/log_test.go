package debuglog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
)

var group = &Group{Name: "g1", Rank: 1, Members: []int{2, 3}}

func allReduce() call.Call {
	return call.Call{
		Kind: call.AllReduce, Seq: 7, Src: call.Buffer{Addr: 0x1000}, Dst: call.Buffer{Addr: 0x2000},
		Signature: call.Signature{Kind: call.AllReduce, Type: dtype.Float32, Count: 64, Memory: call.GPU},
	}
}

func configure(t testing.TB, level, subsystems, file, format string) (c Config) {
	t.Helper()
	if err := errors.Join(c.SetLevel(level, ""), c.SetSubsystems(subsystems, ""), c.SetFile(file, ""), c.SetFormat(format)); err != nil {
		t.Fatal(err)
	}
	return c
}

func open(t testing.TB, c Config, user *slog.Logger) Log {
	t.Helper()
	l, err := Open(c, user)
	if err != nil {
		t.Fatal(err)
	}
	return l.ForRank(3)
}

func contents(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// captureStderr returns the name of a file that stands in for standard error.
func captureStderr(t *testing.T) string {
	t.Helper()
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	if err != nil {
		t.Fatal(err)
	}
	before := os.Stderr
	os.Stderr, standardError = file, new(destination)
	t.Cleanup(func() { os.Stderr = before; _ = file.Close() })
	return file.Name()
}

func logEverything(l Log) {
	k, block := allReduce(), Block{Memory: "gpu", Purpose: "staging", Address: 0x30, Bytes: 16, Dynamic: true}
	l.Setting("TUTTI_SIMD", "go")
	l.Joining(2)
	l.Joined(group, "tcp")
	l.Bound(group, 1, "")
	l.Link(2, "tcp", "10.0.0.2:5")
	l.Call(group, &k, 0x50, "ring")
	l.Chose(group, "all_reduce", 256, "ring")
	l.Alloc(block)
	l.Register(block)
	l.Deregister(block)
	l.Free(block)
	l.Failed(group, fault.ErrAborted)
	l.Left(group, true)
}

func TestLines(t *testing.T) {
	name := filepath.Join(t.TempDir(), "log")
	l := open(t, configure(t, "info", "all", name, ""), nil)
	logEverything(l)
	l.Setting("TUTTI_SIMD", "go")
	l.Info(Net, "other", "key", 1)
	const block = "memory=gpu purpose=staging address=0x30 nbytes=16 dynamic=true"
	want := []string{
		`INFO msg="tutti: setting" subsys=ENV name=TUTTI_SIMD value=go`,
		`INFO msg="tutti: joining" subsys=INIT size=2`,
		`INFO msg="tutti: joined" subsys=INIT group=g1 group_rank=1 size=2 members=2-3 transport=tcp`,
		`INFO msg="tutti: bound" subsys=INIT group=g1 gpu=1`,
		`INFO msg="tutti: link" subsys=NET peer=2 transport=tcp address=10.0.0.2:5`,
		`INFO msg="tutti: call" subsys=COLL group=g1 seq=7 op=all_reduce count=64 type=float32 reduction=sum src=0x1000 dst=0x2000 memory=gpu stream=0x50 algorithm=ring`,
		`INFO msg="tutti: chose" subsys=TUNING group=g1 op=all_reduce nbytes=256 algorithm=ring`,
		`INFO msg="tutti: alloc" subsys=ALLOC ` + block,
		`INFO msg="tutti: register" subsys=REG ` + block,
		`INFO msg="tutti: deregister" subsys=REG ` + block,
		`INFO msg="tutti: free" subsys=ALLOC ` + block,
		`WARN msg="tutti: failed" group=g1 error="tutti: this rank aborted the communicator"`,
		`INFO msg="tutti: aborted" subsys=INIT group=g1`,
		`INFO msg="tutti: other" subsys=NET key=1`,
	}
	lines := strings.Split(strings.TrimSpace(contents(t, name)), "\n")
	if len(lines) != 1+len(want) || !strings.Contains(lines[0], "tutti: version") {
		t.Fatalf("got %q", lines)
	}
	for i, line := range lines[1:] {
		_, line, _ = strings.Cut(line, "level=")
		before, after, _ := strings.Cut(line, fmt.Sprintf(" host=%s pid=%d rank=3", hostName(), pid))
		if before+after != want[i] || after == "" {
			t.Errorf("got  %s\nwant %s", line, want[i])
		}
	}
}

func TestOffAllocatesNothing(t *testing.T) {
	for _, l := range []Log{{}, open(t, Config{}, nil), open(t, configure(t, "version", "all", os.DevNull, ""), nil)} {
		if n := testing.AllocsPerRun(100, func() { logEverything(l) }); n != 0 {
			t.Errorf("%v allocations", n)
		}
	}
}

func TestWhereLinesGo(t *testing.T) {
	for _, c := range []struct {
		level, format        string
		file, logger         bool
		inLogger, inFile, in string // which of a call, a warning and a debug line each gets; the last is standard error
	}{
		{"off", "", true, true, "w", "", ""},
		{"version", "", true, true, "w", "", ""},
		{"version", "", false, false, "", "", "w"},
		{"warn", "", true, true, "w", "w", ""},
		{"info", "", true, true, "w", "cw", ""},
		{"info", "", false, true, "cw", "", ""},
		{"info", "json", false, true, "w", "", "cw"},
		{"info", "", false, false, "", "", "cw"},
		{"trace", "", false, true, "cwd", "", ""},
		{"trace", "json", true, true, "w", "cwd", ""},
	} {
		stderr, file := captureStderr(t), ""
		if c.file {
			file = filepath.Join(t.TempDir(), "log")
		}
		var logged bytes.Buffer
		var user *slog.Logger
		if c.logger {
			user = slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
		}
		config := configure(t, c.level, "coll", file, c.format)
		l, k := open(t, config, open(t, config, user).Logger()), allReduce() // a second Open doubles nothing
		l.Call(group, &k, 0, "")
		l.Logger().With("key", 1).Warn("a warning")
		l.Logger().Debug("a detail")
		kinds := func(text string) string {
			return strings.Repeat("c", strings.Count(text, "tutti: call")) + strings.Repeat("w", strings.Count(text, "a warning")) +
				strings.Repeat("d", strings.Count(text, "a detail"))
		}
		inFile, _ := os.ReadFile(file) // it may not exist
		got := [...]string{kinds(logged.String()), kinds(string(inFile)), kinds(contents(t, stderr))}
		if got != [...]string{c.inLogger, c.inFile, c.in} {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestFileIsSharedAndKept(t *testing.T) {
	dir := t.TempDir()
	name := filepath.Join(dir, fmt.Sprintf("%s.%d.%%p.%%x", hostName(), pid))
	if err := os.WriteFile(name, []byte("{}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	config := configure(t, "info", "coll", filepath.Join(dir, "%h.%p.%%p.%x"), "JSON")
	k := allReduce()
	k.Srcs = make([]call.Buffer, 1024)
	k.Dsts = k.Srcs
	var ranks sync.WaitGroup
	for rank := range 8 {
		l := open(t, config, nil).ForRank(rank)
		ranks.Go(func() {
			for range 20 {
				l.Call(group, &k, 0, "direct")
			}
		})
	}
	ranks.Wait()
	lines := strings.Split(strings.TrimSpace(contents(t, name)), "\n")
	if len(lines) != 2+8*20 || lines[0] != "{}" {
		t.Errorf("got %d lines, from %q", len(lines), lines[0])
	}
	for _, line := range lines {
		if !json.Valid([]byte(line)) || len(line) >= 4096 {
			t.Fatalf("a line of %d bytes: %s", len(line), line)
		}
	}
}

func TestOnlyOwnVariablesStopAJob(t *testing.T) {
	stderr, name := captureStderr(t), filepath.Join(t.TempDir(), "absent", "log")
	_, err := Open(configure(t, "info", "", name, ""), nil)
	if _, ok := errors.AsType[*fault.ArgumentError](err); !ok || !strings.Contains(err.Error(), "TUTTI_DEBUG_FILE") {
		t.Errorf("got %v", err)
	}
	var c Config
	if err := errors.Join(c.SetLevel("", "INFO"), c.SetSubsystems("", "NOVEL"), c.SetFile("", name)); err != nil {
		t.Fatal(err)
	}
	open(t, c, nil)
	open(t, c, nil).Joining(2)
	for _, want := range []string{"NCCL_DEBUG_SUBSYS is ignored", "NCCL_DEBUG_FILE is ignored", "tutti: joining"} {
		if text := contents(t, stderr); strings.Count(text, want) != 1 {
			t.Errorf("want %q once in %s", want, text)
		}
	}
}

func BenchmarkCall(b *testing.B) {
	for _, level := range []string{"off", "info"} {
		b.Run(level, func(b *testing.B) {
			l, k := open(b, configure(b, level, "coll", os.DevNull, ""), nil), allReduce()
			for range b.N { // b.Loop would keep the call from being inlined
				l.Call(group, &k, 0, "ring")
			}
		})
	}
}
