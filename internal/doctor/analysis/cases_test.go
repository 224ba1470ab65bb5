package analysis_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/doctor/analysis"
	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A change is made to a job after its script.
type change func(*evidence.Job)

func clue(c evidence.Clue) change {
	return func(job *evidence.Job) { job.Clues = append(job.Clues, c) }
}

var failed = clue(evidence.Clue{Role: evidence.Symptom, Summary: "A call timed out."})

// also adds records from other inputs.
func also(origin evidence.Origin, s script) change {
	return func(job *evidence.Job) { job.Ranks = append(job.Ranks, s.job(origin).Ranks...) }
}

// live takes the records some time after their last calls.
func live(after time.Duration) change {
	return func(job *evidence.Job) {
		job.Live = true
		for _, r := range job.Ranks {
			r.AsOfNs += int64(after)
		}
	}
}

// hosts tells where the ranks ran, as a log would.
func hosts(names ...string) change {
	return func(job *evidence.Job) {
		for rank, name := range names {
			job.Ranks = append(job.Ranks, &evidence.Rank{Number: rank, Origin: evidence.ErrorLog, Host: name})
		}
	}
}

type testCase struct {
	name    string
	origin  evidence.Origin
	script  script
	want    string // the verdict, the culprits and the suspects
	says    string
	changes []change
}

func with(changes ...change) []change { return changes }

func check(t *testing.T, cases []testCase) {
	t.Helper()
	for _, c := range cases {
		job := c.script.job(c.origin)
		for _, apply := range c.changes {
			apply(job)
		}
		d := analysis.Diagnose(job)
		said := fmt.Sprint(d.Detail, d.Remedy, d.Notes, d.Waits)
		if got := fmt.Sprint(d.Verdict, " ", culpritsOf(d), d.Suspects); got != c.want || !strings.Contains(said, c.says) {
			t.Errorf("%s: got %s, want %s and %q in: %s", c.name, got, c.want, c.says, said)
		}
	}
}

func TestMismatches(t *testing.T) {
	const loop = "ar ag ar ag ar ag "
	check(t, []testCase{
		{"root", tutti, script{"bc1?", "bc0?", "bc0?"}, "mismatch [0] []", "root of call #1", nil},
		{"reduction", tutti, script{"ar", "max ar", "ar"}, "mismatch [1] []", "result is probably wrong", nil},
		{"two at fault", nccl, script{"ar/1?", "ar?", "ar/2?", "ar?", "ar?"}, "mismatch [0 2] []", "", nil},
		{"all differ", nccl, script{"ar/1?", "ar/2?", "ar/3?", "ar/4?", "ar/5?"}, "mismatch [] [0 1 2 3 4]", "1 more sides", nil},
		{"a tie", nccl, script{"ar?", "ag?"}, "mismatch [] [0 1]", "call #1 in the default group [0 1] []", nil},
		{"a tie after one step", nccl, script{"ar ag ar ar?", "ar ag ar ag?"}, "mismatch [] [0 1]", "no majority", nil},
		{"a tie after three", nccl, script{loop + "ag?", loop + "ar?"}, "mismatch [0] []", "Only earlier steps", nil},
		{"a tie of pairs", nccl, script{loop + "ar?", loop + "bc?", loop + "ar?", loop + "bc?"}, "mismatch [] [0 1 2 3]", "no majority", nil},
		{"a barrier", nccl, script{"ar?", "barrier?", "ar?"}, "mismatch [1] []", "operation of call #1", nil},
		{"a loop left early", gloo, script{"ar ar?", "ar barrier?", "ar ar?"}, "mismatch [1] []", "number of batches", nil},
		{"skipped", nccl, script{"ar ag? bc? barrier?", "ar ar/9? ag? bc?", "ar ar/9? ag? bc?"}, "mismatch [0] []", "skipped all_reduce #2", nil},
		{"extra", nccl, script{"ar barrier? ag? bc?", "ar ag? bc?", "ar ag? bc?"}, "mismatch [0] []", "extra call, barrier #2", nil},
		{"extra at the end", tutti, script{"ar ag?", "ar finished", "ar finished"}, "mismatch [0] []", "extra call", nil},
		{"the earlier of two", nccl, script{"b.ar/1 ar?", "b.ar ar/1?", "b.ar ar?"}, "mismatch [0] []", "group b", nil},
		{"with a straggler", nccl, script{"ar ar/1?", "ar ar?", "ar ar?", "ar"}, "mismatch [0] []", "Also: Rank 3 never made", nil},
		{"a transfer", tutti, script{"send1/4?", "recv0/2?"}, "mismatch [] [0 1]", "size of a transfer", nil},
		{"uneven all-to-all", nccl, script{"aa/6", "aa/10"}, "healthy [] []", "", nil},
		{"unbalanced all-to-all", nccl, script{"aa/6?", "aa/9?"}, "mismatch [] [0 1]", "send 15 elements in all, but expect 16", nil},
		{"an even all-to-all", tutti, script{"aa/6?", "aa?", "aa?"}, "mismatch [0] []", "size", nil},
		{"a gather's root", nccl, script{"gather0", "gather0"}, "healthy [] []", "", nil},
	})
}

func TestCycles(t *testing.T) {
	const loop = "ar b.ar ar b.ar ar b.ar "
	check(t, []testCase{
		{"groups that look alike", tutti, script{loop + "ar!", loop + "ar!", loop + "b.ar!", loop + "ar!"}, "deadlock [2] []", "as its peers still do", nil},
		{"no earlier steps", tutti, script{"ar?", "b.ar?"}, "deadlock [] [0 1]", "one order", nil},
		{"all send first", tutti, script{"send1?", "send2?", "send3?", "send4?", "send0?"}, "deadlock [] [0 1 2 3 4]", "through 5 ranks", nil},
		{"overlapping calls", tutti, script{"ar?&", "b.ar?&"}, "unknown [] [0 1]", "non-blocking", nil},
		{"overlapping calls of a live job", tutti, script{"ar?&", "b.ar?&"}, "healthy [] []", "", with(live(5 * time.Second))},
		{"a batch of transfers", tutti, script{"send1?& recv1?", "send0?& recv0?"}, "environment [] []", "", nil},
		{"beside a missing file", nccl, script{"ar? c.ar?", "b.ar? c.ar?", "-"}, "deadlock [] [0 1]", "no record of the calls of rank 2", nil},
		{"reported with no dumps", tutti, script{"-", "-"}, "deadlock [] [0 1]", "",
			with(clue(evidence.Clue{Role: evidence.Cause, Verdict: evidence.Deadlock, Culprits: []int{0, 1}}))},
		{"as the library reported it", tutti, script{"ar!", "b.ar!"}, "deadlock [] [0 1]", "",
			with(clue(evidence.Clue{Role: evidence.Cause, Verdict: evidence.Deadlock, Culprits: []int{0, 1}}))},
	})
}

func TestAbsences(t *testing.T) {
	check(t, []testCase{
		{"fewer batches", tutti, script{"ar ar?", "ar finished", "ar ar?"}, "missing [1] []", "finished without making", nil},
		{"two stragglers", gloo, script{"ar ar?", "ar", "ar ar?", "ar"}, "missing [1 3] []", "no sends or receives", nil},
		{"one against all", nccl, script{"ar ar?", "ar", "ar"}, "unknown [] [0 1 2]", "Either they all stalled", nil},
		{"the call it stopped before", nccl, script{"b.ar ar b.ar ar", "b.ar ar b.ar ar b.ar?& ar?", "b.ar ar b.ar ar b.ar?& ar?"},
			"missing [0] []", "never made all_reduce #3 in group b", nil},
		{"a chain of transfers", nccl, script{"recv1?", "recv2?", ""}, "missing [2] []", "never made the send to rank 1", nil},
		{"a receive from any rank", nccl, script{"ar recv?", "ar"}, "unknown [] [1]", "do not say which ranks take part", nil},
		{"a send with no receive in an exchange", callLog,
			script{"send1 send2 send3 recv1 recv2 recv3", "send0 send2 send3 recv0 recv2 recv3", "send0 send1 send3 recv0 recv3", "send0 send1 send2 recv0 recv1 recv2"},
			"missing [2] []", "the recv from rank 1", nil},
		{"killed in a call", tutti, script{"ar!", "ar? died", "ar!"}, "missing [1] []", "died in all_reduce #1", nil},
		{"the whole job killed", tutti, script{"ar ar? died", "ar died", "ar ar? died"}, "missing [1] []", "never made", nil},
		{"late for a timeout", gloo, script{"ar ar+1", "ar ar+100", "ar ar+1"}, "missing [1] []", "given up after 1m0s", nil},
		{"late with all in the call", nccl, script{"ar ar?+100", "ar ar?+1", "ar ar?+1"}, "missing [0] []", "raise the timeout", nil},
		{"a GPU that never starts", nccl, script{"ar^", "ar?", "ar^"}, "missing [1] []", "never started", nil},
		{"two files missing", nccl, script{"ar?", "-", "ar?", "-", "ar?"}, "missing [] [1 3]", "One or more", nil},
		{"a host's files missing", nccl, script{"ar?", "ar?", "ar?", "-", "-"}, "missing [3 4] []", "", with(hosts("x", "x", "x", "y", "y"))},
		{"most files missing", nccl, script{"ar?", "-", "-"}, "unknown [] [1 2]", "Too many", nil},
		{"a file missing after a good run", nccl, script{"ar ar", "-", "ar ar"}, "unknown [] []", "no whole record of rank 1", nil},
		{"gloo hides a death", gloo, script{"ar ar", "-", "ar ar"}, "missing [1] []", "whether it finished or failed", nil},
		{"gloo ends at a barrier", gloo, script{"ar barrier", "-", "ar barrier"}, "unknown [] [1]", "may well have ended", nil},
		{"a cut file", nccl, script{"ar ar?", "cut", "ar ar?"}, "missing [1] []", "damaged record", nil},
		{"a queue longer than the ring", nccl, script{"wrapped ar? ar?", "wrapped ar? ar?"}, "unknown [] []", "larger TORCH_FR_BUFFER_SIZE", nil},
		{"over on some ranks", nccl, script{"ar ar", "ar ar?"}, "unknown [] [1]", "different moments", nil},
		{"over on some ranks of a failed job", nccl, script{"ar ar", "ar ar?"}, "environment [] [1]", "never ended on rank 1", with(failed)},
		{"a log that ends early", callLog, script{"ar ar", "ar", "ar ar"}, "missing [1] []", "not whether they ended", nil},
		{"a log of calls queued behind a stuck one", callLog, script{"ar recv1 b.send2", "ar", "ar b.recv0"}, "missing [1] []", "rank 2 is held up", nil},
	})
}

func TestCallsThatGlooRetiredLate(t *testing.T) {
	check(t, []testCase{
		{"before a later one", gloo, script{"ar ar ar", "ar? ar", "ar ar ar?"}, "missing [1] []", "never made all_reduce #3", nil},
		{"a straggler's last", gloo, script{"ar ar ar", "ar ar ar?", "ar ar?"}, "missing [2] []", "gloo marks calls late", nil},
		{"a straggler's last, a broadcast", gloo, script{"ar bc ar?", "ar bc ar?", "ar bc?"}, "missing [2] []", "", nil},
		{"before a barrier", gloo, script{"ar ar barrier?", "ar ar barrier?", "ar ar?"}, "missing [2] []", "", nil},
		{"a victim's", gloo, script{"ar ar? ar?", "ar ar", "ar ar ar?"}, "missing [1] []", "", nil},
		{"in a healthy job", gloo, script{"ar ar? ar", "ar ar ar"}, "healthy [] []", "", nil},
		{"the others timed out", gloo, script{"ar ar ar?+70", "ar ar ar?+70", "ar ar?"}, "unknown [] [2]", "", nil},
		{"only a root went on", gloo, script{"ar bc ar?", "ar bc?", "ar bc?"}, "unknown [] [1 2]", "", nil},
		{"NCCL is not late", nccl, script{"ar ar ar?", "ar ar ar?", "ar ar?"}, "unknown [] [2]", "", nil},
	})
}

func TestWhomAWaitIsFor(t *testing.T) {
	broken := func(job *evidence.Job) { job.Ranks[2].Groups[0].Broken = true }
	refusal := clue(evidence.Clue{Role: evidence.Cause, Verdict: evidence.Mismatch, Culprits: []int{2}, Summary: "Rank 2 refused."})
	unlisted := func(job *evidence.Job) {
		for _, r := range job.Ranks {
			*r.Groups[0] = evidence.Group{Name: "a"}
		}
	}
	for _, c := range []testCase{
		{"all there", nccl, script{"ar?", "ar?"}, "[] true", "", nil},
		{"members unknown", evidence.ErrorLog, script{"ar!", "-", "ar!"}, "[] false", "", with(unlisted)},
		{"a refusal", tutti, script{"ar", "ar ar!", "ar ar!"}, "[] false", "", with(broken, refusal)},
		{"a refusal after a long wait", tutti, script{"ar", "ar ar!", "ar ar!"}, "[0] false", "suggest otherwise", with(broken, refusal, live(time.Minute))},
		{"a death", tutti, script{"ar", "ar ar!", "ar died"}, "[2] false", "", nil},
		{"a timeout", tutti, script{"ar", "ar ar!", "ar ar!"}, "[0] false", "", nil},
	} {
		job := c.script.job(c.origin)
		for _, apply := range c.changes {
			apply(job)
		}
		d := analysis.Diagnose(job)
		doubted := strings.Contains(fmt.Sprint(d.Notes), "suggest otherwise")
		if len(d.Waits) != 1 || fmt.Sprint(d.Waits[0].Awaited, d.Waits[0].AllThere) != c.want || doubted != (c.says != "") {
			t.Errorf("%s: got %+v and the notes %q, want %s", c.name, d.Waits, d.Notes, c.want)
		}
	}
}

func TestLiveJobs(t *testing.T) {
	waiting, inFlight := script{"ar ar? running", "ar running"}, script{"ar? running", "ar? running"}
	check(t, []testCase{
		{"a short wait", tutti, waiting, "healthy [] []", "none has waited for long", with(live(time.Second))},
		{"a long wait", tutti, waiting, "missing [1] []", "3s so far", with(live(3 * time.Second))},
		{"a large call", tutti, inFlight, "healthy [] []", "", with(live(10 * time.Second))},
		{"a stuck call", tutti, inFlight, "environment [] []", "", with(live(time.Minute))},
	})
}

// record changes one rank's record.
func record(rank int, edit func(*evidence.Rank)) change {
	return func(job *evidence.Job) { edit(job.Ranks[rank]) }
}

func TestTransfersThatWerePostedAhead(t *testing.T) {
	aside := func(job *evidence.Job) {
		for _, r := range job.Ranks {
			for i := range r.Calls {
				r.Calls[i].Aside = true
			}
		}
	}
	ring, stalled := script{"recv1? ar+9 running", "recv0? ar+9 running"}, script{"ar ar?", "recv0?& ar ar?", "recv0?& ar"}
	check(t, []testCase{
		{"while the job works", tutti, ring, "healthy [] []", "", with(live(5 * time.Second))},
		{"once it has stopped working", tutti, ring, "deadlock [] [0 1]", "", with(aside, live(time.Minute))},
		{"by a straggler", tutti, stalled, "missing [2] []", "also has an unfinished recv from rank 0", with(aside, live(5*time.Second))},
		{"and now awaited", tutti, script{"ar ar?", "ar ar?", "recv0? ar"}, "deadlock [] [0 2]", "", with(live(time.Minute))},
	})
}

func TestARankThatFreezesInACall(t *testing.T) {
	stop := func(r *evidence.Rank) { r.Stopped = true }
	awaits := func(rank, other int) change { return record(rank, func(r *evidence.Rank) { r.Awaited = []int{other} }) }
	inside, timedOut, oneHost := script{"ar?", "ar?", "ar?"}, script{"ar!", "ar?", "ar!"}, hosts("x", "x", "x")
	check(t, []testCase{
		{"stopped", tutti, inside, "missing [1] []", "a debugger", with(record(1, stop), live(3*time.Second))},
		{"all stopped", tutti, inside, "healthy [] []", "", with(record(0, stop), record(1, stop), record(2, stop), live(3*time.Second))},
		{"named by all timeouts", tutti, timedOut, "missing [1] []", "timed out waiting", with(awaits(0, 1), awaits(2, 1), oneHost)},
		{"named by some", tutti, timedOut, "environment [] []", "", with(awaits(0, 1), awaits(2, 0), oneHost)},
		{"named across a network", tutti, timedOut, "environment [] []", "", with(awaits(0, 1), awaits(2, 1), hosts("x", "y", "x"))},
	})
}

func TestReceivesFromAnyRank(t *testing.T) {
	check(t, []testCase{
		{"one sender is left", tutti, script{"recv recv?", "send0 finished", ""}, "missing [2] []", "Only rank 2 is left", nil},
		{"two are", tutti, script{"recv recv?", "send0", ""}, "unknown [] [1 2]", "from any rank", nil},
		{"none is", tutti, script{"recv recv?", "send0 finished", "finished"}, "unknown [] [1 2]", "All the others have finished", nil},
	})
}

func TestRecoveries(t *testing.T) {
	shrunk := func(job *evidence.Job) {
		for _, r := range job.Ranks {
			if r.Fate != evidence.Died {
				r.Lost, r.Groups[0].Members, r.Groups[0].Size = []int{0}, []int{1, 2, 3}, 3
			}
		}
	}
	in := func(op string, ranks ...int) change {
		return func(job *evidence.Job) {
			for _, m := range ranks {
				job.Ranks[m].Groups[0].Recovery, job.Ranks[m].Groups[0].RecoveryNs = op, job.Ranks[m].AsOfNs
			}
		}
	}
	fatal, later := record(0, func(r *evidence.Rank) { r.Fatal = true }), live(5*time.Second)
	well, broken := script{"b.ar died", "ar running", "ar running", "ar running"}, script{"ar died", "ar ar!", "ar ar!", "ar ar!"}
	check(t, []testCase{
		{"a loss that was survived", tutti, well, "healthy [] []", "gone on without rank 0", with(shrunk)},
		{"and a later straggler", tutti, script{"b.ar died", "ar ar?", "ar", "ar ar?"}, "missing [2] []", "", with(shrunk)},
		{"with no dump of the lost", tutti, script{"-", "ar finished", "ar finished", "ar finished"}, "healthy [] []", "", with(shrunk)},
		{"a loss that the launcher did not allow", tutti, well, "missing [0] []", "died", with(shrunk, fatal)},
		{"a shrink that has just begun", tutti, broken, "missing [0] []", "died", with(in("shrink", 1, 3))},
		{"a rank that never shrinks", tutti, broken, "missing [2] []", "Ranks 1, 3 have waited in the shrink", with(in("shrink", 1, 3), later)},
		{"no replacement", tutti, well, "missing [0] []", "no replacement of rank 0", with(shrunk, in("grow", 1, 2, 3), later)},
	})
}

func TestSeveralInputs(t *testing.T) {
	oom := func(ranks ...int) change {
		return clue(evidence.Clue{Role: evidence.Cause, Verdict: evidence.Missing, Culprits: ranks, Summary: "Out of memory."})
	}
	xid := clue(evidence.Clue{Role: evidence.Cause, Verdict: evidence.Environment, Host: "y", Summary: "Xid 79."})
	kill := clue(evidence.Clue{Role: evidence.Cause, Verdict: evidence.Missing, Culprits: []int{1}, Summary: "Killed.", Outside: true})
	straggler := script{"ar ar?", "ar", "ar ar?"}
	check(t, []testCase{
		{"the kernel's line beside healthy calls", nccl, script{"ar", "ar"}, "healthy [] []", "no effect: Killed.", with(kill)},
		{"the kernel's line beside a straggler", nccl, straggler, "missing [1] []", "bear this out", with(kill)},
		{"nothing", nccl, nil, "unknown [] []", "record no calls", nil},
		{"an older dump of one rank", nccl, straggler, "missing [1] []", "", with(also(nccl, script{"ar", "-", "-"}))},
		{"errors add to the dumps", nccl, script{"ar ar?", "-", "-", "ar"}, "missing [3] []", "Ranks 0-2 wait",
			with(also(evidence.ErrorLog, script{"-", "ar ar!", "ar ar!", "-"}))},
		{"errors alone", evidence.ErrorLog, script{"ar!", "-", "ar!"}, "unknown [] [1]", "logs may just be incomplete", nil},
		{"PyTorch over Tutti", tutti, script{"ar", "ar", "ar"}, "mismatch [2] []", "type", with(also(nccl, script{"ar:float32", "ar:float32", "ar:int32"}))},
		{"a fuller account", tutti, script{"ar!", "ar!", "ar!"}, "mismatch [2] []", "", with(also(callLog, script{"ar", "ar", "ar/1"}))},
		{"gloo beside NCCL", nccl, script{"ar", "ar+2 ar?+2", "ar"}, "deadlock [1] []", "the default group of gloo", with(also(gloo, script{"ar+3 ar?", "ar+3", "ar+3 ar?"}))},
		{"an error after a dump", nccl, script{"ar", "ar", "ar"}, "missing [2] []", "", with(also(evidence.ErrorLog, script{"ar ar!", "ar ar!", "-"}))},
		{"all finished", tutti, script{"finished", "finished"}, "healthy [] []", "Every rank finished", nil},
		{"a rank past the limit", nccl, script{"ar", "ar"}, "healthy [] []", "rank 1000000",
			with(func(job *evidence.Job) {
				job.Ranks = append(job.Ranks, &evidence.Rank{Number: 1_000_000, Origin: nccl})
			})},
		{"a short log beside good dumps", nccl, script{"ar ar", "ar ar"}, "healthy [] []", "", with(also(callLog, script{"ar ar", "ar"}))},
		{"a failure that the calls do not show", nccl, script{"ar", "ar"}, "unknown [] []", "A call timed out", with(failed)},
		{"a cause of no known rank", nccl, straggler, "missing [1] []", "The calls bear this out", with(oom())},
		{"a cause on another rank", nccl, straggler, "missing [2] []", "The calls alone suggest otherwise", with(oom(2))},
		{"a second cause", nccl, straggler, "missing [1] []", "also show: Xid 79", with(oom(1), xid)},
		{"a second cause behind repeats", nccl, straggler, "missing [1] []", "also show: Xid 79", with(oom(1), oom(1), oom(1), xid)},
		{"a crash after a mismatch", nccl, script{"ar/1?", "ar?", "ar?"}, "mismatch [0] []", "also show: Out of memory", with(oom(1))},
		{"an Xid on the straggler's host", nccl, straggler, "environment [1] []", "", with(xid, hosts("x", "y", "y"))},
		{"an Xid on an unknown host", nccl, straggler, "environment [] [1]", "", with(xid)},
		{"a hint", nccl, script{"ar?", "ar?"}, "environment [] []", "Sockets are slow.", with(clue(evidence.Clue{Summary: "Sockets are slow."}))},
		{"a file named after the wrong rank", nccl, script{"ar", "ar"}, "unknown [] []", "named after the right ranks",
			with(func(job *evidence.Job) { job.Ranks[1].Number = 2 })},
	})
}

// Inputs may be anything that a reader lets through.
func TestNonsenseGetsAVerdict(t *testing.T) {
	words := strings.Fields("ar ar ar ag b.ar b.ag/3 bc1 aa barrier coalesced send0 send1 recv0 recv1 recv send9 c.scatter0")
	endings := []string{"", "", "", "", "?", "?&", "!", "^", "+70"}
	for seed := range 50 * *seeds {
		random := rand.New(rand.NewPCG(seed, 3))
		job := new(evidence.Job)
		for range 1 + random.IntN(2) {
			s := make(script, 1+random.IntN(4))
			for rank := range s {
				s[rank] = []string{"", "", "", "", "wrapped", "cut", "died", "finished", "running"}[random.IntN(9)]
				for range random.IntN(6) {
					s[rank] += " " + words[random.IntN(1+random.IntN(len(words)))] + endings[random.IntN(len(endings))]
				}
			}
			also(evidence.Origin(1+random.IntN(5)), s)(job)
		}
		for _, r := range job.Ranks {
			if n := len(r.Calls); n > 0 && random.IntN(4) == 0 {
				r.Calls[random.IntN(n)].Seq = random.Int64N(9)
			}
			if len(r.Groups) > 0 && random.IntN(4) == 0 {
				r.Groups[0].Members, r.Groups[0].Size = random.Perm(random.IntN(4)), random.IntN(3)
			}
		}
		if job.Size = random.IntN(6); random.IntN(4) == 0 {
			job.Ranks = job.Ranks[1:]
		}
		if d := analysis.Diagnose(job); d.Verdict == "" || d.Detail == "" || (d.Verdict == evidence.Undecided && len(d.Culprits) > 0) {
			t.Errorf("seed %d: %s", seed, brief(d))
		}
	}
}
