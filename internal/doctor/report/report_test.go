package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"
	"unicode"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// hostile tries to leave its place in a page, a script and a terminal.
const hostile = "</script><img src=x onerror=alert(1)>\"'\x1b]0;x\a\u009b2J\u202e\r\nVerdict"

const startNs = 1_800_000_000_000_000_001

// stuck returns a job that alternates all-reduces in groups of 4 and all-gathers among all. Rank 1
// has not made the last all-reduce, so its group waits for it and the others wait for its group.
func stuck(world, steps int, name string) *Case {
	const tp = 4
	everyone := make([]int, world)
	for rank := range everyone {
		everyone[rank] = rank
	}
	all := &evidence.Group{Name: "0", Purpose: "default_pg", Members: everyone}
	reduce := &evidence.Shape{Op: "all_reduce", Type: name, Inputs: [][]int64{{4, 256}}, Peer: evidence.Unknown}
	gather := &evidence.Shape{Op: "all_gather", Type: "int64", Inputs: [][]int64{{2}}, Peer: evidence.Unknown}
	site := &evidence.Site{Frames: []evidence.Frame{
		{Function: "all_reduce", File: "/venv/site-packages/torch/distributed/distributed_c10d.py", Line: 2900},
		{Function: name, File: "/app/train.py", Line: 42},
	}}
	job := &evidence.Job{Size: world}
	for number := range world {
		own := &evidence.Group{Name: fmt.Sprint(1 + number/tp), Purpose: name, Members: everyone[number/tp*tp:][:tp]}
		rank := &evidence.Rank{Number: number, Origin: evidence.NCCLDump, File: fmt.Sprint(name, number), Host: name, Groups: []*evidence.Group{all, own}}
		for i := range 2 * steps {
			call := evidence.Call{Group: own, Shape: reduce, Site: site, Seq: int64(1 + i/2), Place: int32(i), State: evidence.Done,
				IssuedNs: startNs + int64(i)*1000, EndedNs: startNs + int64(i)*1000 + 2500}
			if i%2 == 1 {
				call.Group, call.Shape = all, gather
			}
			rank.Calls = append(rank.Calls, call)
		}
		if number < tp {
			rank.Calls = rank.Calls[:2*steps-1]
		}
		last := &rank.Calls[len(rank.Calls)-1]
		if last.State, last.EndedNs = evidence.Pending, 0; number == 1 {
			rank.Calls = rank.Calls[:2*steps-2]
		}
		job.Ranks = append(job.Ranks, rank)
	}
	focus := evidence.CallKey{Group: "1", Seq: int64(steps)}
	return &Case{Job: job, Dumps: world, Diagnosis: evidence.Diagnosis{
		Verdict: evidence.Missing, Culprits: []evidence.Culprit{{Rank: 1, Host: name, GPU: "1"}}, Detail: name, Remedy: name, Focus: &focus,
		Citations: []evidence.Citation{{File: name + "0", Entry: 2*steps - 2, Rank: 0, Text: name, Site: site}},
		Waits: []evidence.Wait{
			{Call: focus, Label: "all_reduce in " + name, Waiting: []int{0, 2, 3}, Awaited: []int{1}},
			{Label: "all_gather in default_pg", Waiting: everyone[tp:], Awaited: everyone[:tp]},
		},
	}}
}

func render(t *testing.T, write func(io.Writer) error) []byte {
	t.Helper()
	var out bytes.Buffer
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestText(t *testing.T) {
	c := stuck(8, 3, "x")
	c.Diagnosis.Late = []evidence.Tardy{{Rank: 5, Last: 4, Of: 5, LagNs: 12_345_678}}
	c.Diagnosis.Suspects = []int{2, 3, 4, 5}
	want := `Verdict   missing: a rank died, or never made a call
Culprit   rank 1 (host x, GPU 1)
Suspects  ranks 2-5 on x
Cause     x
Remedy    x
Evidence  x0, entry 4 (rank 0): x
            called from /app/train.py:42 in x
Waits     ranks 0, 2, 3 wait in all_reduce in x for rank 1
          ranks 4-7 wait in all_gather in default_pg for ranks 0-3
Late      rank 5 came last to 4 of 5 collectives, typically by 12.3ms
Read      43 calls of 8 ranks in 8 dumps
`
	if got := string(render(t, c.WriteText)); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestTextFitsAScreenWhateverTheJob(t *testing.T) {
	long := strings.Repeat("some words ", 500)
	c := stuck(8, 1, long)
	d := &c.Diagnosis
	for rank := 2; rank < 2048; rank += 2 {
		d.Culprits, d.Cycle = append(d.Culprits, evidence.Culprit{Rank: rank, Host: fmt.Sprint(rank, long)}), append(d.Cycle, rank)
		d.Waits = append(d.Waits, evidence.Wait{Label: long, Waiting: d.Cycle, Awaited: d.Cycle})
		d.Citations, d.Notes, d.Late = append(d.Citations, d.Citations[0]), append(d.Notes, long), append(d.Late, evidence.Tardy{})
	}
	text, rows := string(render(t, c.WriteText)), 0
	for line := range strings.Lines(text) {
		rows += (len([]rune(line)) - 1 + screenColumns - 1) / screenColumns
	}
	if rows > screenRows || !strings.Contains(text, "1,024 ranks: 1, 2, 4") || !strings.Contains(text, "more; --json lists all") {
		t.Errorf("%d rows:\n%s", rows, text)
	}
}

func TestNoReportCarriesControlCharacters(t *testing.T) {
	c := stuck(8, 2, hostile)
	c.Notes, c.Problems, c.Skipped = []string{hostile}, []Remark{{File: hostile, Cause: hostile}}, []Remark{{File: hostile, Cause: hostile}}
	var remarks bytes.Buffer
	c.WriteRemarks(&remarks)
	for name, out := range map[string][]byte{
		"text": render(t, c.WriteText), "JSON": render(t, c.WriteJSON), "page": render(t, c.WriteHTML), "trace": render(t, c.WriteTrace), "remarks": remarks.Bytes(),
	} {
		if i := bytes.IndexFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }); i >= 0 || bytes.Contains(out, []byte("\nVerdict")) {
			t.Errorf("the %s has %.40q", name, out[max(i, 0):])
		}
		if name != "remarks" && !Recognize(out) {
			t.Errorf("the %s would be read as a log", name)
		}
	}
	var parsed struct{ Detail string }
	if err := json.Unmarshal(render(t, c.WriteJSON), &parsed); err != nil || parsed.Detail != hostile {
		t.Errorf("JSON gives back %q, %v", parsed.Detail, err)
	}
}

func TestAnEmptyCaseHasEmptyLists(t *testing.T) {
	c := &Case{Job: &evidence.Job{}, Diagnosis: evidence.Diagnosis{Verdict: evidence.Undecided}}
	if out := string(render(t, c.WriteJSON)); strings.Contains(out, "null") || !strings.Contains(out, `"culprits": [],`) {
		t.Error(out)
	}
	if !json.Valid(render(t, c.WriteTrace)) || bytes.Contains(render(t, c.WriteHTML), []byte("<script")) {
		t.Error("the trace is not JSON, or the page has a grid of nothing")
	}
}

func TestCallSite(t *testing.T) {
	stack := []string{"", "ProcessGroupNCCL.cpp", "/src/pytorch/torch/distributed/distributed_c10d.py", "/v/site-packages/torch/optim/optimizer.py",
		"/v/site-packages/megatron/core/mappings.py", "/usr/lib/python3.12/contextlib.py", "/home/torch/model.py", "/app/train.py"}
	for length, want := range map[int]int{8: 6, 6: 4, 4: 2, 2: 0} {
		site := &evidence.Site{Frames: each(stack[:length], func(file string) evidence.Frame { return evidence.Frame{File: file} })}
		if got := callSite(site).File; got != stack[want] {
			t.Errorf("of %q, %s is chosen", stack[:length], got)
		}
	}
}

func TestTraceKeepsOverlappingCallsApart(t *testing.T) {
	c := stuck(8, 5, "x")
	c.Job.Ranks[0].Calls[0].IssuedNs, c.Job.Ranks[0].Calls[1].EndedNs = 0, 0
	var trace struct {
		OtherData   traceFacts
		TraceEvents []struct {
			Name, Ph string
			Tid      int
			Ts, Dur  float64
		}
	}
	out := render(t, c.WriteTrace)
	if err := json.Unmarshal(out, &trace); err != nil {
		t.Fatal(err)
	}
	busyUntil, counts := map[int]float64{}, map[string]int{}
	for _, e := range trace.TraceEvents {
		counts[e.Ph]++
		if e.Ph != "M" && e.Ts < busyUntil[e.Tid] || e.Name == "all_reduce" && e.Dur != 2.5 {
			t.Errorf("%+v overlaps another, or has lost its length", e)
		}
		busyUntil[e.Tid] = e.Ts + e.Dur
	}
	_, calls := c.totals()
	if counts["X"] != calls-2 || counts["i"] != 1 || trace.OtherData.LeftOut != 1 || trace.OtherData.OriginNs != fmt.Sprint(int64(startNs)) ||
		bytes.Count(out, []byte("all_reduce #5 (pending)")) != 3 || !bytes.Contains(out, []byte("rank 1 (host x): culprit")) {
		t.Errorf("%d calls became %v, %+v", calls, counts, trace.OtherData)
	}
}

func TestLongPathsLeaveRoomForTheError(t *testing.T) {
	text := "RuntimeError: [" + strings.Repeat("/build", 50) + "/tcp/pair.cc:78] Timed out on /dev/shm/nccl-1"
	got := citationLines(evidence.Citation{File: "log", Line: 3, Rank: evidence.Unknown, Text: text})[0]
	if want := "log:3: RuntimeError: […/tcp/pair.cc:78] Timed out on /dev/shm/nccl-1"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
