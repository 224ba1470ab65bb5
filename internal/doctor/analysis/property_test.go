package analysis_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/analysis/jobgen"
	"github.com/tutti/tutti/internal/doctor/evidence"
)

var seeds = flag.Uint64("seeds", 40, "how many jobs to generate of each fault and each kind of record")

const (
	tutti   = evidence.TuttiDump
	nccl    = evidence.NCCLDump
	gloo    = evidence.GlooDump
	callLog = evidence.CallLog
)

// eachSpec visits random jobs. No two faults or origins share a seed.
func eachSpec(faults []jobgen.Fault, origins []evidence.Origin, visit func(jobgen.Spec)) {
	for _, fault := range faults {
		for _, origin := range origins {
			if fault == jobgen.Snapshot && origin == callLog {
				continue // logs that end at different moments look just like those of a hang
			}
			for seed := range *seeds {
				visit(jobgen.Draw(seed<<16|uint64(slices.Index(jobgen.Faults, fault))<<8|uint64(origin), origin, fault))
			}
		}
	}
}

func culpritsOf(d evidence.Diagnosis) (ranks []int) {
	for _, c := range d.Culprits {
		ranks = append(ranks, c.Rank)
	}
	return ranks
}

func brief(d evidence.Diagnosis) string {
	return fmt.Sprintf("%s %v, suspects %v: %s", d.Verdict, culpritsOf(d), d.Suspects, d.Detail)
}

func blameless(fault jobgen.Fault) bool {
	return fault == jobgen.None || fault == jobgen.Snapshot || fault == jobgen.Fabric
}

// ambiguous reports whether the records would be the same had the blamed rank been at fault, and the
// diagnosis owns up to it. These jobs have two such cases, which docs/doctor.md lists.
func ambiguous(s jobgen.Spec, c *jobgen.Case, d evidence.Diagnosis) bool {
	if d.Verdict == evidence.Missing && slices.Equal(culpritsOf(d), []int{c.Loser}) { // it may as well have died
		hidesFault := c.Witness || !c.Regular || s.Origin == gloo
		return hidesFault && strings.Contains(d.Remedy, "not collected")
	}
	return !c.Regular && slices.ContainsFunc(d.Notes, func(note string) bool { return strings.HasPrefix(note, "Only earlier steps") })
}

func TestNoInnocentRankIsBlamed(t *testing.T) {
	var jobs, excused [3]int
	eachSpec(jobgen.Faults, []evidence.Origin{tutti, nccl, gloo, callLog}, func(s jobgen.Spec) {
		for _, s.Loss = range []jobgen.Loss{jobgen.Kept, jobgen.Lost + jobgen.Loss(s.Seed>>16%2)} {
			if s.Loss != jobgen.Kept && s.Fault == jobgen.Snapshot {
				continue
			}
			c := s.Make()
			d := analysis.Diagnose(c.Job)
			jobs[s.Loss]++
			if blamed := culpritsOf(d); len(blamed) > 0 && (blameless(s.Fault) || !slices.Equal(blamed, []int{s.Culprit})) {
				if excused[s.Loss]++; !ambiguous(s, c, d) {
					t.Errorf("%+v, loser %d: %s", s, c.Loser, brief(d))
				}
			}
			// gloo's dumps show nothing amiss once every rank has given up.
			if c.Hung && d.Verdict == evidence.Healthy && (s.Origin != gloo || anyPending(c.Job)) {
				t.Errorf("%+v hangs, but: %s", s, brief(d))
			}
			if d.Detail == "" || (d.Remedy == "") != (d.Verdict == evidence.Healthy) {
				t.Errorf("%+v: the cause is %q and the remedy %q", s, d.Detail, d.Remedy)
			}
		}
	})
	t.Logf("ambiguous: %v of %v jobs with all files, one lost and one cut", excused, jobs)
	if excused[jobgen.Kept]*100 > jobs[jobgen.Kept] {
		t.Errorf("%d of %d jobs with all their files needed an excuse", excused[jobgen.Kept], jobs[jobgen.Kept])
	}
}

func anyPending(job *evidence.Job) bool {
	return slices.ContainsFunc(job.Ranks, func(r *evidence.Rank) bool {
		return slices.ContainsFunc(r.Calls, func(c evidence.Call) bool { return c.State == evidence.Pending })
	})
}

// Saying "unknown" every time would pass the test above.
func TestTheCulpritIsNamed(t *testing.T) {
	for _, fault := range slices.DeleteFunc(slices.Clone(jobgen.Faults), blameless) {
		verdicts := []evidence.Verdict{evidence.Mismatch, evidence.Deadlock}
		if fault == jobgen.Stall || fault == jobgen.Death {
			verdicts = []evidence.Verdict{evidence.Missing}
		}
		jobs, named := 0, 0
		eachSpec([]jobgen.Fault{fault}, []evidence.Origin{tutti, nccl, gloo}, func(s jobgen.Spec) {
			s.Step, s.EvalEvery = max(s.Step, 2), 0
			if s.Ring > 0 {
				s.Ring, s.Step, s.Steps = 60, s.Step+10, s.Step+12
			}
			c := s.Make()
			if !c.Hung && (fault != jobgen.Type || c.Voters == 2 && s.PP > 1) {
				return // it did no harm, or may be in a transfer that a wrapped record cannot pair
			}
			d := analysis.Diagnose(c.Job)
			right := slices.Equal(culpritsOf(d), []int{s.Culprit}) && slices.Contains(verdicts, d.Verdict)
			outvoted := c.Voters > 2 && (fault == jobgen.Operation || fault == jobgen.Size || fault == jobgen.Type)
			if jobs++; !right {
				if outvoted || (verdicts[0] == evidence.Missing && s.Origin != gloo) {
					t.Errorf("%+v: %s", s, brief(d))
				}
				return
			}
			named++
			if want := (evidence.Culprit{Rank: s.Culprit, Host: jobgen.Host(s.Culprit), GPU: jobgen.GPU(s.Culprit)}); s.Origin == tutti && d.Culprits[0] != want {
				t.Errorf("%+v: the culprit is %+v, want %+v", s, d.Culprits[0], want)
			}
			if len(d.Citations) == 0 || d.Focus == nil {
				t.Errorf("%+v: no call is cited for: %s", s, brief(d))
			}
		})
		t.Logf("%s: named in %d of %d", fault, named, jobs)
		if named*100 < jobs*80 || jobs == 0 {
			t.Errorf("%s: the culprit was named in only %d of %d jobs", fault, named, jobs)
		}
	}
}

func TestJobsWithNoCulprit(t *testing.T) {
	eachSpec([]jobgen.Fault{jobgen.None, jobgen.Snapshot, jobgen.Fabric}, []evidence.Origin{tutti, nccl, gloo}, func(s jobgen.Spec) {
		want := []evidence.Verdict{evidence.Healthy}
		switch {
		case s.Fault == jobgen.Snapshot && s.Origin != tutti:
			want = append(want, evidence.Undecided)
		case s.Fault == jobgen.Fabric && s.Origin == gloo:
			want = append(want, evidence.Undecided, evidence.Environment)
		case s.Fault == jobgen.Fabric:
			s.Eager, s.Ring, want = false, s.Ring*2, []evidence.Verdict{evidence.Environment}
		}
		if d := analysis.Diagnose(s.Make().Job); !slices.Contains(want, d.Verdict) || len(d.Culprits) > 0 {
			t.Errorf("%+v: %s; want one of %v", s, brief(d), want)
		}
	})
}

func TestTheOrderOfRecordsDoesNotMatter(t *testing.T) {
	eachSpec([]jobgen.Fault{jobgen.Death, jobgen.Skip, jobgen.Swap}, []evidence.Origin{nccl, gloo}, func(s jobgen.Spec) {
		job := s.Make().Job
		want := analysis.Diagnose(job)
		random := rand.New(rand.NewPCG(s.Seed, 2))
		random.Shuffle(len(job.Ranks), reflect.Swapper(job.Ranks))
		for _, r := range job.Ranks {
			random.Shuffle(len(r.Groups), reflect.Swapper(r.Groups))
		}
		if got := analysis.Diagnose(job); !reflect.DeepEqual(got, want) {
			t.Errorf("%+v: shuffled, it gives\n%+v, not\n%+v", s, got, want)
		}
	})
}

// A victim's timeout comes first among the clues, and names the wrong rank.
func TestACauseInTheLogsComesFirst(t *testing.T) {
	eachSpec([]jobgen.Fault{jobgen.Stall, jobgen.Death, jobgen.Fabric}, []evidence.Origin{tutti, nccl, gloo}, func(s jobgen.Spec) {
		job := s.Make().Job
		cause := evidence.Clue{
			Role: evidence.Cause, Verdict: evidence.Missing, Culprits: []int{s.Culprit}, Summary: "It ran out of memory.", Remedy: "Use less.",
			Citations: []evidence.Citation{{File: "job.log", Line: 7}},
		}
		if s.Fault == jobgen.Fabric { // the kernel knows no ranks
			cause.Verdict, cause.Summary, cause.Culprits = evidence.Environment, "Xid 79.", nil
			cause.Host, cause.GPU = jobgen.Host(s.Culprit), jobgen.GPU(s.Culprit)
			for rank := range s.Ranks() {
				job.Ranks = append(job.Ranks, &evidence.Rank{Number: rank, Origin: evidence.ErrorLog, Host: jobgen.Host(rank), GPU: jobgen.GPU(rank)})
			}
		}
		job.Clues = []evidence.Clue{{Role: evidence.Symptom, Culprits: []int{(s.Culprit + 1) % s.Ranks()}, Summary: "It timed out."}, cause}
		d := analysis.Diagnose(job)
		if d.Verdict != cause.Verdict || !slices.Equal(culpritsOf(d), []int{s.Culprit}) || d.Detail != cause.Summary || d.Citations[0] != cause.Citations[0] {
			t.Errorf("%+v: %s", s, brief(d))
		}
	})
}

// The hosts' clocks differ by up to 20 ms, and the ranks' speeds by up to 2 ms a call.
func TestOnlyASlowRankIsCalledLate(t *testing.T) {
	eachSpec([]jobgen.Fault{jobgen.None}, []evidence.Origin{tutti, nccl}, func(s jobgen.Spec) {
		if s.PP > 1 {
			return
		}
		s.Steps, s.Ring, s.Ahead = 40, 0, 0
		var want []int
		if s.Seed>>16%2 == 0 {
			s.Slow, want = 200*time.Millisecond, []int{s.Culprit}
		}
		var got []int
		late := analysis.Diagnose(s.Make().Job).Late
		for _, l := range late {
			got = append(got, l.Rank)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%+v: late are %+v, want %v", s, late, want)
		}
	})
}
