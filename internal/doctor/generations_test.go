package doctor_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/tutti/tutti/internal/doctor"
	"github.com/tutti/tutti/internal/doctor/dumptest"
)

// A phasedJob is four ranks of NCCL that make and destroy groups.
type phasedJob struct {
	ranks [4]struct {
		entries        []dumptest.Dict
		config, status dumptest.Dict
		made, stopped  int // groups; and 1 once it makes no more calls
		skewMs, ring   int
	}
	nowMs int
}

type phasedGroup struct {
	name, purpose string
	members       []int
	ids           [4]int
	seq           int
}

func (j *phasedJob) group(name, purpose string, members ...int) *phasedGroup {
	g := &phasedGroup{name: name, purpose: purpose, members: members}
	for _, m := range members {
		if r := &j.ranks[m]; r.stopped == 0 {
			g.ids[m], r.made = r.made, r.made+1
			listed := strings.ReplaceAll(fmt.Sprint(members), " ", ", ")
			if name == "0" && g.ids[m] > 0 {
				listed = "[]" // PyTorch lists only its first default group
			}
			r.config = r.config.With(name, dumptest.Dict{"name", name, "desc", purpose, "ranks", listed})
		}
	}
	j.nowMs += 100
	return g
}

func (j *phasedJob) world() *phasedGroup { return j.group("0", "default_pg", 0, 1, 2, 3) }

// calls makes collectives, which stay pending if a member has stopped.
func (j *phasedJob) calls(g *phasedGroup, count int) {
	for range count {
		g.seq, j.nowMs = g.seq+1, j.nowMs+1
		absent := 0
		for _, m := range g.members {
			absent += j.ranks[m].stopped
		}
		for _, m := range g.members {
			if r := &j.ranks[m]; r.stopped == 0 {
				e := dumptest.Entry(len(r.entries), "nccl:all_reduce").With("pg_id", g.ids[m], "process_group", []any{g.name, g.purpose},
					"collective_seq_id", g.seq, "time_created_ns", dumptest.StartNs+(j.nowMs+r.skewMs)*1e6)
				if absent > 0 {
					e = dumptest.Pending(e)
				}
				r.entries, r.status = append(r.entries, e), r.status.With(fmt.Sprint(g.ids[m]), dumptest.Dict{"last_enqueued_collective", g.seq})
			}
		}
	}
}

func (j *phasedJob) files(encode func(any) []byte) files {
	f := files{}
	for number, r := range j.ranks {
		var entries []any
		for i, e := range r.entries {
			if r.ring == 0 || i >= len(r.entries)-r.ring {
				entries = append(entries, e)
			}
		}
		f[fmt.Sprint("trace_", number)] = encode(dumptest.Dump(4, entries...).With("pg_config", r.config, "pg_status", r.status))
	}
	return f
}

func (f files) verdict(t *testing.T) (verdict, words string) {
	t.Helper()
	f.enter(t)
	c := must(doctor.Examine([]string{"."}, doctor.Options{}))
	var culprits []int
	for _, culprit := range c.Diagnosis.Culprits {
		culprits = append(culprits, culprit.Rank)
	}
	return fmt.Sprint(c.Diagnosis.Verdict, " ", culprits), fmt.Sprint(c.Diagnosis.Detail, c.Diagnosis.Notes, c.Notes)
}

func TestGroupsThatAreMadeAgain(t *testing.T) {
	const healthy, inLastPhase, betweenPhases, inEarlierPhase, recovered = 0, 1, 2, 3, 4
	for seed := range uint64(60) {
		random, j := rand.New(rand.NewPCG(seed, 0)), &phasedJob{}
		fault, culprit, phases := int(seed%5), random.IntN(4), 2+random.IntN(3)
		for phase := range phases {
			left := phases - 1 - phase
			if left == 0 && fault == betweenPhases {
				j.ranks[culprit].stopped = 1
			}
			world, pair := j.world(), j.group("1", "tp", random.IntN(2), 2+random.IntN(2))
			for step := 1 + random.IntN(9); step > 0 && j.ranks[culprit].stopped == 0; step-- {
				j.calls(world, 1)
				j.calls(pair, 1)
			}
			if left == 0 && fault == inLastPhase || left == 1 && fault >= inEarlierPhase {
				j.ranks[culprit].stopped = 1
			}
			if j.calls(world, 1); fault == recovered {
				j.ranks[culprit].stopped = 0
			}
		}
		for m := range j.ranks {
			if seed%2 == 1 {
				j.ranks[m].ring = 3 + random.IntN(20)
			}
		}
		want := fmt.Sprintf("missing [%d]", culprit)
		if fault == healthy || fault == recovered {
			want = "healthy []"
		}
		if got, words := j.files([]func(any) []byte{dumptest.Pickle, dumptest.JSON}[seed/2%2]).verdict(t); got != want {
			t.Errorf("seed %d: got %s, want %s: %s", seed, got, want, words)
		}
	}
}

func TestGenerationsThatOneSignHides(t *testing.T) {
	twoPhases := func(j *phasedJob) {
		first, pair := j.world(), j.group("1", "tp", 0, 1)
		j.calls(pair, 2)
		j.calls(first, 9)
		j.calls(j.world(), 5)
	}
	for name, c := range map[string]struct {
		play func(j *phasedJob)
		want string
	}{
		"slow clock":                  {func(j *phasedJob) { j.ranks[2].skewMs = -1e6; twoPhases(j) }, "healthy []"},
		"slow clock and wrapped ring": {func(j *phasedJob) { j.ranks[2].skewMs, j.ranks[2].ring = -1e6, 3; twoPhases(j) }, "healthy []"},
		"fast clock on a rank that stalls between": {func(j *phasedJob) {
			j.ranks[2].skewMs = 1e6
			j.calls(j.world(), 4)
			j.ranks[2].stopped = 1
			j.calls(j.world(), 1)
		}, "missing [2]"},
		"first world of one rank": {func(j *phasedJob) {
			j.calls(j.group("0", "default_pg", 0), 7)
			j.calls(j.world(), 3)
		}, "healthy []"},
		"only a new name after the restart": {func(j *phasedJob) {
			j.calls(j.world(), 4)
			world, pair := j.world(), j.group("1", "tp", 2, 3)
			j.calls(pair, 2)
			j.ranks[3].stopped = 1
			j.calls(world, 1)
		}, "missing [3]"},
		"hashed name": {func(j *phasedJob) {
			j.calls(j.world(), 2)
			j.calls(j.group("9c1f", "tp", 1, 2), 6)
			pair := j.group("9c1f", "tp", 1, 2)
			j.calls(pair, 2)
			j.ranks[1].stopped = 1
			j.calls(pair, 1)
		}, "missing [1]"},
	} {
		j := &phasedJob{}
		c.play(j)
		if got, words := j.files(dumptest.Pickle).verdict(t); got != c.want {
			t.Errorf("%s: got %s, want %s: %s", name, got, c.want, words)
		}
	}
}

func TestReportsOnDestroyedGroups(t *testing.T) {
	j := &phasedJob{}
	j.calls(j.world(), 20)
	world := j.world()
	j.calls(world, 3)
	j.ranks[1].stopped = 1
	j.calls(world, 1)
	f := j.files(dumptest.Pickle)
	timeout := func(rank, id, seq int) {
		f["job.log"] = fmt.Appendf(f["job.log"], "[rank%[1]d]:[E ProcessGroupNCCL.cpp:632] [Rank %[1]d] Watchdog caught collective operation timeout: "+
			"WorkNCCL(SeqNum=%[3]d, OpType=ALLREDUCE, NumelIn=256, NumelOut=256, Timeout(ms)=600000) ran for 600001 milliseconds before timing out.\n"+
			"[rank%[1]d]:[E ProcessGroupNCCL.cpp:2271] [PG ID %[2]d PG GUID 0(default_pg) Rank %[1]d]  failure detected by watchdog at work sequence id: %[3]d "+
			"PG status: last enqueued work: %[3]d, last completed work: %[4]d\n", rank, id, seq, seq-1)
	}
	timeout(1, 0, 20)
	timeout(3, 0, 20)
	timeout(3, 1, 4)
	delete(f, "trace_3")
	if got, words := f.verdict(t); got != "missing [1]" || !strings.Contains(words, "Ranks 0, 2, 3 wait for it in all_reduce #4") {
		t.Errorf("got %s: %s", got, words)
	}
}
