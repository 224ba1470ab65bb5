package joblog_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/ep"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/fault"
)

// A tuttiRank writes through the real debug log and the real errors, so that a change of their words shows here.
type tuttiRank struct {
	debuglog.Log
	group *debuglog.Group
	bad   bool
}

const badTuttiRank = 2

func (r tuttiRank) allReduce(seq, count uint64) {
	r.Call(r.group, &call.Call{Seq: seq, Signature: call.Signature{Kind: call.AllReduce, Type: dtype.Float32, Op: dtype.Sum, Count: count}}, 0, "ring")
}

func othersFail(err error) func(tuttiRank) {
	return func(r tuttiRank) {
		if !r.bad {
			r.Failed(r.group, err)
		}
	}
}

var tuttiScenarios = []struct {
	name     string
	verdict  evidence.Verdict
	culprits []int
	says     string
	play     func(r tuttiRank)
}{
	{"another count", mismatch, []int{badTuttiRank}, "9 float32", func(r tuttiRank) {
		r.allReduce(2, map[bool]uint64{false: 8, true: 9}[r.bad])
	}},
	{"healthy", evidence.Healthy, nil, "", func(r tuttiRank) { r.Left(r.group, false) }},
	{"death", missing, []int{badTuttiRank}, "rank 2 died", othersFail(&fault.PeerError{Peer: badTuttiRank, Op: "barrier #2", Cause: "died", Remedy: "look"})},
	{"abort", missing, []int{badTuttiRank}, "aborted", othersFail(fault.Aborted(badTuttiRank, "barrier #2"))},
	{"unreachable", environment, []int{badTuttiRank}, "firewall", othersFail(fault.Unreachable(badTuttiRank, "", errors.New("no route")))},
	{"timeout", missing, []int{badTuttiRank}, "gave up", othersFail(&fault.TimeoutError{Op: "barrier #2", Awaited: []int{badTuttiRank}, Waited: time.Minute})},
	{"mismatch", mismatch, []int{badTuttiRank}, "disagree on the root", othersFail(&fault.MismatchError{
		Op: "gather #2", Field: "root", Odd: []int{badTuttiRank}, Sides: []fault.Side{{Ranks: []int{0, 1, 3}, Value: "0"}, {Ranks: []int{badTuttiRank}, Value: "1"}},
	})},
	{"tie", mismatch, nil, "disagree on the root", othersFail(&fault.MismatchError{
		Op: "gather #2", Field: "root", Odd: []int{0, 1, 2, 3}, Sides: []fault.Side{{Ranks: []int{0, 1}, Value: "0"}, {Ranks: []int{2, 3}, Value: "1"}},
	})},
	{"deadlock", evidence.Deadlock, nil, "same order", othersFail(&fault.DeadlockError{
		Cycle: []fault.Wait{{Rank: 0, Op: "barrier #2", Comm: "a", Awaited: 1}, {Rank: 1, Op: "barrier #1", Comm: "b", Awaited: 0}},
	})},
	{"engine", environment, nil, "GPU engine", othersFail(&fault.DeviceError{Problem: "the GPU engine does not answer"})},
}

// tuttiLog returns the debug log of four ranks that make one good call and then play.
func tuttiLog(t testing.TB, format string, play func(tuttiRank)) string {
	t.Helper()
	var config debuglog.Config
	path := filepath.Join(t.TempDir(), "log")
	err := errors.Join(config.SetLevel("info", ""), config.SetSubsystems("all", ""), config.SetFormat(format), config.SetFile(path, ""))
	log, openErr := debuglog.Open(config, nil)
	if err != nil || openErr != nil {
		t.Fatal(err, openErr)
	}
	members := []int{0, 1, 2, 3}
	for rank := range members {
		r := tuttiRank{log.ForRank(rank), &debuglog.Group{Name: "world", Rank: rank, Members: members}, rank == badTuttiRank}
		r.Joining(len(members))
		r.Joined(r.group, "")
		r.Bound(r.group, rank, "0000:3b:00.0")
		r.allReduce(1, 8)
		play(r)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// sortKeys writes a JSON line again as a tool that ships logs would.
func sortKeys(line string) string {
	var object map[string]any
	_ = json.Unmarshal([]byte(line), &object) // a failure shows as a wrong verdict
	sorted, _ := json.MarshalIndent(object, "", " ")
	return strings.ReplaceAll(string(sorted), "\n", "")
}

func TestTuttisOwnLog(t *testing.T) {
	for _, s := range tuttiScenarios {
		asJSON := tuttiLog(t, "json", s.play)
		for format, text := range map[string]string{"text": tuttiLog(t, "text", s.play), "JSON": asJSON, "sorted JSON": eachLine(sortKeys)(asJSON)} {
			d, culprits := examine(t, map[string]string{"job.log": text})
			if d.Verdict != s.verdict || !slices.Equal(culprits, s.culprits) || !strings.Contains(said(d), s.says) {
				t.Errorf("%s as %s: got %s %v, want %s %v and %q in: %s", s.name, format, d.Verdict, culprits, s.verdict, s.culprits, s.says, said(d))
			}
		}
	}
}

func TestErrorsOfFeatures(t *testing.T) {
	lease := &fault.LeaseError{Op: "Lease.Release", Taken: "a.go:7", Problem: "has been released already", Remedy: "release it once"}
	drift := &fault.MismatchError{Field: fault.PoolHistory, Odd: []int{2}, Sides: []fault.Side{{Ranks: []int{0, 1}, Value: "a"}, {Ranks: []int{2}, Value: "b"}}}
	for _, c := range []struct {
		err        error
		local      bool // only rank 2 gets it
		want, says string
	}{
		{&ep.ExpertError{Rank: 2, Expert: 9}, false, "mismatch [2]", "does not exist"},
		{&ep.ExpertError{Rank: 2, Expert: 1, Repeated: true}, false, "mismatch [2]", "Give a token different experts"},
		{&ep.CapacityError{Rank: 2, Zone: 1, Rows: 9, Capacity: 8}, false, "environment []", "Raise Capacity"},
		{&helix.TableError{Rank: 2, Entry: -1, Length: -4}, false, "mismatch [2]", "the length -4"},
		{&helix.TableError{Rank: 2, Entry: 1, Page: 99}, false, "mismatch [2]", "no page of"},
		{drift, false, "mismatch [2]", "drifted apart"},
		{lease, true, "missing [2]", "Release it once"},
	} {
		for _, form := range []string{"[rank%d]: tutti.SomeError: %v\n", "%d: 2026/03/04 10:00:00 %v\n"} {
			var text string
			for rank := range 3 {
				if !c.local || rank == 2 {
					text += fmt.Sprintf(form, rank, c.err)
				}
			}
			d, culprits := examine(t, map[string]string{"job.log": text})
			if got := fmt.Sprint(d.Verdict, " ", culprits); got != c.want || !strings.Contains(said(d), c.says) {
				t.Errorf("%sgot %s, want %s and %q in: %s", text, got, c.want, c.says, said(d))
			}
		}
	}
}

func TestOnlyTheEndOfAJobMakesJoiningARestart(t *testing.T) {
	const exit = "rank 1 (pid 7) was killed by SIGKILL (signal 9)"
	log := tuttiLog(t, "text", func(tuttiRank) {})
	for ending, want := range map[string]bool{"tutti: the job failed: first " + exit: true, "tutti: " + exit: false} {
		if d, _ := examine(t, map[string]string{"job.log": log + ending + "\n" + log}); strings.Contains(said(d), "last attempt") != want {
			t.Errorf("after %q: %s", ending, said(d))
		}
	}
}
