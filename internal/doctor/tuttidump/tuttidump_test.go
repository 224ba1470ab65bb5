package tuttidump

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/dump"
)

// Users have files like this one, so it must never be changed to suit the code.
//
//go:embed testdata/version1.jsonl
var version1 string

// Nor must this.
//
//go:embed testdata/version1-recovery.jsonl
var recovery1 string

func read(t testing.TB, text string) *File {
	t.Helper()
	f, err := Read("file", strings.NewReader(text))
	if err != nil || !Recognize([]byte(text)) {
		t.Fatalf("%v, or it is not recognised", err)
	}
	return f
}

func TestVersion1(t *testing.T) {
	f := read(t, version1)
	r, clue := f.Ranks[0], f.Clues[0]
	got := []string{
		fmt.Sprint(f.JobName, " ", f.Size, r.Number, " ", r.Host, " ", r.GPU, " ", r.PID, r.Wrapped, r.Cut, r.Fate == evidence.GaveUp),
		fmt.Sprint(clue.Role == evidence.Cause, " ", clue.Verdict, clue.Culprits, clue.Remedy),
	}
	states := map[evidence.State]string{evidence.Pending: "pending", evidence.Retired: "retired", evidence.Done: "done", evidence.Failed: "failed"}
	for _, c := range r.Calls {
		got = append(got, fmt.Sprint(c.Place, c.Group.Members, c.Seq, *c.Shape, c.Async, " ", states[c.State], " ", max(c.EndedNs-c.IssuedNs, 0)))
	}
	want := []string{
		"job-5c1d0e7a9b3f2468 4 2 node-b 0 4711 true false true",
		"true mismatch[3]check the call on rank 3: ranks must make matching calls in the same order",
		"0 [3 2] 4 {0 all_gather [[16]] [[32]] bfloat16  -1 -1 false} true done 20000000",
		"1 [3 2] 5 {0 broadcast [] []   -1 -1 false} false failed 0",
		"3 [3 2] 6 {0 all_to_all [] [] float32  -1 -1 true} true retired 10000",
		"4 [0 1 2 3] 1 {2 recv [] [[3]] int64  -1 9 false} true pending 0",
		"5 [0 1 2 3] 2 {0 all_reduce [[8]] [[8]] float32 sum -1 -1 false} false failed 500000000",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestARecoveryInVersion1(t *testing.T) {
	r := read(t, recovery1).Ranks[0]
	got := fmt.Sprint(r.Awaited, r.Lost, r.Fatal, r.Stopped, len(r.Groups), r.Groups[0].Left, " ", r.Groups[0].Recovery, " ", r.AsOfNs-r.Groups[0].RecoveryNs, r.Calls[0].Aside, r.Calls[1].Aside)
	if want := "[2] [0] true true 1 true shrink 5000000000 true false"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestARankOfAnOpenGroupIsNotLost(t *testing.T) {
	d := &dump.Dump{Groups: []dump.Group{{Members: []int{0, 1, 2}, State: dump.Open}, {Members: []int{0, 1}, Overcome: true}, {Members: []int{0, 2}, State: dump.Open}}}
	if lost := lostBy(d); len(lost) > 0 {
		t.Errorf("%v count as lost", lost)
	}
}

func TestOnlyAFaultBreaksAGroup(t *testing.T) {
	for cause, want := range map[string]bool{dump.Refusal: true, dump.Mismatch: true, dump.Timeout: false, dump.Deadlock: false, dump.Departure: false} {
		d := &dump.Dump{Groups: []dump.Group{{Name: "g", Failure: dump.Failure{Cause: cause}}}}
		if got := Add(new(evidence.Job), d, "file").Groups[0].Broken; got != want {
			t.Errorf("after %s: got %v", cause, got)
		}
	}
}

func TestTheWriterStillWritesVersion1(t *testing.T) {
	d, err := Parse(strings.NewReader(version1))
	var text strings.Builder
	if err = errors.Join(err, d.Write(&text)); err != nil || text.String() != version1 {
		t.Errorf("%v:\n%s", err, &text)
	}
}

func TestOnlyAWaitThatLacksItsSignalCountsAmongOneSidedCalls(t *testing.T) {
	d := &dump.Dump{Header: dump.Header{Size: 2, Fate: dump.Running}, Groups: []dump.Group{{Name: "g", Members: []int{0, 1}}}}
	for _, c := range [][3]string{
		{"put", "host", dump.Pending}, {"get", "host", dump.Pending}, {"signal", "host", dump.Pending},
		{"wait_signal", "host", dump.Done}, {"wait_signal", "gpu", dump.Pending}, {"wait_signal", "host", dump.Pending},
	} {
		d.Calls = append(d.Calls, dump.Call{Group: "g", Op: c[0], Memory: c[1], State: c[2], Peer: new(1)})
	}
	calls := Add(new(evidence.Job), d, "file").Calls
	if len(calls) != 1 || calls[0].Place != 5 || calls[0].Shape.Kind != evidence.Recv || calls[0].Shape.Tag != evidence.SignalTag {
		t.Errorf("the calls are %+v", calls)
	}
}

func TestVariationsReadLikeTheCleanFile(t *testing.T) {
	for name, text := range map[string]string{
		"CR alone":             strings.ReplaceAll(version1, "\n", "\r"),
		"CRLF and blank lines": strings.ReplaceAll(version1, "\n", "\r\n\r\n"),
		"fenced":               "```json\n" + version1 + "```\n",
		"comments":             "# of the run\r\n// that hung\n" + version1,
		"no last newline":      strings.TrimSpace(version1),
		"spaces":               strings.ReplaceAll(version1, `":`, `" : `),
		"unknown fields":       strings.ReplaceAll(version1, "{", `{"novel":{"seq":["x",null]},`),
		"unknown records":      strings.Replace(version1, "\n", "\n"+`{"record":"novel","seq":"x","group":[1]}`+"\n", 2),
		"nulls":                strings.ReplaceAll(version1, `"tag":9`, `"tag":9,"peer":null`),
	} {
		if got := read(t, text); !reflect.DeepEqual(got, read(t, version1)) {
			t.Errorf("%s: got %+v", name, got.Ranks[0])
		}
	}
}

func TestACutFileYieldsWhatItHolds(t *testing.T) {
	whole, _ := Parse(strings.NewReader(version1))
	for length := range len(version1) - 1 {
		text := version1[:length]
		d, err := Parse(strings.NewReader(text))
		lines := strings.Count(version1[:length+1], "\n")
		if !errors.Is(err, io.ErrUnexpectedEOF) || (d == nil) != (lines == 0) {
			t.Fatalf("%d bytes give %v and %v", length, d, err)
		}
		if d != nil && len(d.Groups)+len(d.Calls) != min(lines-1, len(whole.Groups)+len(whole.Calls)) {
			t.Fatalf("%d whole lines give %+v", lines, d)
		}
	}
	if f, _ := Read("file", strings.NewReader(version1[:len(version1)/2])); !f.Ranks[0].Cut {
		t.Error("its rank is not marked")
	}
}

func TestAReformattedDumpIsNotLeftToPassForALog(t *testing.T) {
	indented := strings.NewReplacer("{", "{\n  ", `,"`, ",\n  \"").Replace(version1)
	array := "[" + strings.ReplaceAll(strings.TrimSpace(version1), "\n", ",") + "]"
	for _, text := range []string{indented, "[\n" + indented + "]", array} {
		if _, err := Parse(strings.NewReader(text)); !Recognize([]byte(text)) || !errors.Is(err, errLayout) {
			t.Errorf("%.30q: recognised is %v, and the error %v", text, Recognize([]byte(text)), err)
		}
	}
	if Recognize([]byte("step 1\n" + version1)) {
		t.Error("a log that quotes a dump is taken for one")
	}
}

func TestRefusals(t *testing.T) {
	header, _, _ := strings.Cut(version1, "\n")
	with := func(old, replacement string) string { return strings.Replace(version1, old, replacement, 1) }
	for want, text := range map[string]string{
		"version 2, and this program reads those up to 1": with(`"version":1,"job":"job-5c1d0e7a9b3f2468"`, `"version":2,"job":[]`),
		"not the header":                 with(`"version":1`, `"version":0`),
		"a rank is missing":              with(`"rank":2,`, ""),
		"line 3: a rank":                 with("[3,2]", "[3,-2]"),
		"line 4: it is no valid record":  with(`"seq":4`, `"seq":"4"`),
		"a file of its own":              version1 + version1,
		"longer than the limit of 64":    with("all_gather", strings.Repeat("x", 65)),
		"longer than the limit of 10485": header + "\n" + strings.Repeat(" ", maxLineBytes),
		"more lines than the limit":      header + strings.Repeat("\n", maxLines+1),
	} {
		if _, err := Parse(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte(version1))
	f.Fuzz(func(t *testing.T, text []byte) {
		file, err := Read("file", bytes.NewReader(text))
		if file == nil {
			if err == nil {
				t.Fatal("neither evidence nor an error")
			}
			return
		}
		analysis.Diagnose(file.Job) // which must cope with whatever is let through
	})
}

// BenchmarkRead reads a dump of 2,000 calls.
func BenchmarkRead(b *testing.B) {
	d, _ := Parse(strings.NewReader(version1))
	d.Calls = slices.Repeat([]dump.Call{d.Calls[0], d.Calls[5]}, 1000)
	var text bytes.Buffer
	if err := d.Write(&text); err != nil {
		b.Fatal(err)
	}
	b.SetBytes(int64(text.Len()))
	for b.Loop() {
		if _, err := Read("file", bytes.NewReader(text.Bytes())); err != nil {
			b.Fatal(err)
		}
	}
}
