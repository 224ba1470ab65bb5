// Package jobgen makes up jobs whose fault is known, to test the analysis with. It writes a program
// for each rank, spoils one, runs them on a virtual clock until nothing moves, and records the result
// as NCCL, gloo or Tutti would. It shares no logic with the analysis.
package jobgen

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A Fault is what goes wrong.
type Fault string

// The faults. All but the first three are one rank's doing.
const (
	None     Fault = "none"
	Snapshot Fault = "snapshot" // none, but the ranks are recorded in mid-run, each at its own moment
	Fabric   Fault = "fabric"   // a call that all its ranks make alike never ends

	Stall     Fault = "stall"
	Death     Fault = "death" // which leaves no record, or a cut one, except under Tutti
	Skip      Fault = "skip"
	Extra     Fault = "extra"
	Swap      Fault = "swap" // two calls change places
	Operation Fault = "operation"
	Size      Fault = "size"
	Type      Fault = "type"
)

// Faults lists them all.
var Faults = []Fault{None, Snapshot, Fabric, Stall, Death, Skip, Extra, Swap, Operation, Size, Type}

// A Loss is what becomes of an innocent rank's file.
type Loss uint8

// The losses.
const (
	Kept Loss = iota
	Lost
	Cut
)

// A Spec describes a job. Equal Specs give equal jobs.
type Spec struct {
	Seed       uint64 // for what the other fields leave open
	Origin     evidence.Origin
	TP, DP, PP int // the sizes of the tensor, data and pipeline groups, whose product is the job's
	Steps      int
	Layers     int           // like calls in a row
	Ragged     bool          // sizes change from step to step
	EvalEvery  int           // every so many steps end with more calls; 0 for never
	Sites      bool          // calls have stacks
	Eager      bool          // a send, or a broadcast at its root, ends without waiting
	Ahead      int           // how many calls a host queues behind the one that runs
	Ring       int           // how many calls a record keeps; 0 for all
	Slow       time.Duration // how much longer than the others the culprit computes before each step

	Fault   Fault
	Culprit int
	Step    int // in which the fault falls, from 0
	Loss    Loss
}

// Ranks returns the size of the job.
func (s Spec) Ranks() int { return s.TP * s.DP * s.PP }

// Draw returns a random small job with the given fault, and all its files.
func Draw(seed uint64, origin evidence.Origin, fault Fault) Spec {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(values ...int) int { return values[random.IntN(len(values))] }
	s := Spec{
		Seed: seed, Origin: origin, Fault: fault, TP: pick(1, 1, 2, 2, 4), DP: pick(1, 2, 2, 3, 4), PP: pick(1, 1, 1, 2, 3),
		Steps: 4 + random.IntN(6), Layers: pick(1, 1, 2, 3), Ragged: random.IntN(5) == 0, EvalEvery: pick(0, 0, 2, 3),
		Sites: origin != evidence.TuttiDump && origin != evidence.CallLog && random.IntN(2) == 0, Eager: random.IntN(3) == 0,
		Ring: pick(0, 0, 0, 8, 20, 50),
	}
	if origin == evidence.GlooDump { // which records no transfers
		s.PP = 1
	}
	if s.Ranks() == 1 {
		s.DP = 2
	}
	if origin == evidence.NCCLDump || origin == evidence.CallLog {
		s.Ahead = pick(0, 1, 3, 10)
	}
	// In a log, a host that has queued all that it can behind a stuck call looks like one that stalled.
	if origin == evidence.CallLog && fault != Stall && fault != Death && (s.PP > 1 || s.Eager || fault == Fabric) {
		s.Ahead, s.Eager = 0, false
	}
	if fault == Snapshot && s.PP > 1 { // transfers in wrapped records cannot be paired, so they do not show who is behind
		s.Ring = 0
	}
	s.Culprit, s.Step = pick(0, s.Ranks()-1, random.IntN(s.Ranks()), random.IntN(s.Ranks())), random.IntN(s.Steps)
	return s
}

// A Case is a job's evidence, and the truth about it.
type Case struct {
	Job    *evidence.Job
	Hung   bool
	Voters int // how many ranks take part in the call at fault
	// Regular says that the job stopped where its program only repeats what the records show it to
	// have done twice. Elsewhere, as at its first evaluation, a sound rank may seem to break the pattern.
	Regular bool

	Loser   int  // whose file was lost or cut, or evidence.Unknown
	Witness bool // the loser takes part in the call at fault, or in the one that the culprit is stuck in
}

// Make runs the job.
func (s Spec) Make() *Case {
	j := &job{Spec: s, random: rand.New(rand.NewPCG(s.Seed, 1))}
	c := &Case{Loser: evidence.Unknown}
	j.write()
	partners := j.spoil()
	c.Voters = len(partners)
	c.Hung = j.run()
	c.Job = j.record(c.Hung)

	evalsKnown := s.EvalEvery == 0 || (s.Ring == 0 && s.Step >= 2*s.EvalEvery)
	c.Regular = s.Step >= 2 && evalsKnown && (s.Ring == 0 || s.Ring >= 50)
	for rank, p := range j.programs {
		if i := slices.IndexFunc(p, func(c call) bool { return c.endedNs == 0 }); i >= 0 {
			if c.Regular = c.Regular && p[i].step >= 0; rank == s.Culprit {
				partners = append(partners, p[i].ranks(rank)...)
			}
		}
	}
	if s.Loss != Kept {
		c.Loser = (s.Culprit + 1 + j.random.IntN(s.Ranks()-1)) % s.Ranks()
		c.Witness = slices.Contains(partners, c.Loser)
		j.damage(c.Job, c.Loser, s.Loss)
	}
	return c
}
