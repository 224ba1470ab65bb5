package jobgen

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

type job struct {
	Spec
	random   *rand.Rand
	groups   [][]*group // of each rank
	programs [][]call
}

type group struct {
	name, purpose string
	members       []int
}

// A request is a line of the program.
type request struct {
	kind  evidence.Kind
	op    string
	count int64
	dtype string
	peer  int // the other end or the root, as a rank of the group
	line  int
}

type call struct {
	request
	group *group
	step  int  // -1 outside the loop
	async bool // the next call is made without waiting for this one
	stuck bool // it never ends

	seq               int64
	issuedNs, endedNs int64 // 0 if it never was
}

// ranks returns those that take part in a rank's call.
func (c call) ranks(own int) []int {
	if c.kind != evidence.Collective {
		return []int{own, c.group.members[c.peer]}
	}
	return slices.Clone(c.group.members)
}

// write gives every rank the same training loop, which varies from job to job.
func (j *job) write() {
	n := j.Ranks()
	j.groups, j.programs = make([][]*group, n), make([][]call, n)
	names := 0
	split := func(purpose string, size, stride int) []*group {
		of := make([]*group, n)
		for first := range n {
			if of[first] == nil && size > 1 {
				g := &group{name: strconv.Itoa(names), purpose: purpose}
				names++
				for m := first; len(g.members) < size; m += stride {
					g.members, of[m], j.groups[m] = append(g.members, m), g, append(j.groups[m], g)
				}
			}
		}
		return of
	}
	world := split("default_pg", n, 1)
	tp, dp, pp := split("tp", j.TP, 1), world, split("pp", j.PP, j.TP*j.DP)
	if j.DP < n {
		dp = split("dp", j.DP, j.TP)
	}
	sharded, metrics, overlapped := j.random.IntN(3) == 0, j.random.IntN(3), j.random.IntN(3) == 0 && j.Origin != evidence.TuttiDump
	if j.Fault == Snapshot && j.Origin == evidence.GlooDump { // where a run of like calls may as well have timed out
		metrics = 2
	}

	for rank := range n {
		stage, step := rank/(j.TP*j.DP), -1
		add := func(groups []*group, line int, op string, count, peer int) {
			if g := groups[rank]; g != nil && peer >= 0 && peer < len(g.members) {
				kind := map[string]evidence.Kind{"send": evidence.Send, "recv": evidence.Recv}[op]
				j.programs[rank] = append(j.programs[rank], call{
					request: request{kind, op, int64(count), "float32", peer, line}, group: g, step: step, async: overlapped && line == 30,
				})
			}
		}
		add(world, 1, "barrier", 0, 0)
		add(dp, 2, "broadcast", 4096, 0)
		for step = 0; step < j.Steps; step++ {
			tokens := 64
			if j.Ragged {
				tokens += 8 * step
			}
			add(pp, 10, "recv", tokens, stage-1)
			for range j.Layers {
				if sharded {
					add(dp, 11, "all_gather", 128, 0)
				}
				add(tp, 12, "all_reduce", tokens, 0)
			}
			add(pp, 13, "send", tokens, stage+1)
			add(pp, 20, "recv", tokens, stage+1)
			add(tp, 21, "all_gather", tokens, 0)
			add(pp, 22, "send", tokens, stage-1)
			for range j.Layers {
				add(dp, 30, map[bool]string{true: "reduce_scatter", false: "all_reduce"}[sharded], 256*(stage+1), 0)
			}
			if metrics > 0 {
				add(world, 40, []string{1: "all_reduce", 2: "all_gather"}[metrics], 2, 0)
			}
			if j.EvalEvery > 0 && (step+1)%j.EvalEvery == 0 {
				add(tp, 50, "broadcast", 16, 0)
				add(dp, 51, "all_reduce", 1, 0)
			}
		}
		step = -1
		add(world, 60, "barrier", 0, 0)
	}
}

// spoil puts the fault in the culprit's program, and returns the ranks of the call that it concerns.
func (j *job) spoil() []int {
	if j.Fault == None || j.Fault == Snapshot {
		return nil
	}
	p := j.programs[j.Culprit]
	var places []int
	for i, c := range p {
		if c.step == j.Step && (c.kind == evidence.Collective || j.Fault != Operation) {
			places = append(places, i)
		}
	}
	i := len(p) - 1 // a pure pipeline has no collective in its steps
	if len(places) > 0 {
		i = places[j.random.IntN(len(places))]
	}
	at := p[i]
	switch j.Fault {
	case Fabric:
		p[i].stuck = true
	case Stall, Death:
		p = p[:i]
	case Skip:
		p = slices.Delete(p, i, i+1)
	case Extra:
		// A debugging call, or one that is made twice.
		if j.random.IntN(3) > 0 || at.kind != evidence.Collective {
			at.request = request{op: "all_gather", count: 3, dtype: "int64", line: 70}
			at.group = j.groups[j.Culprit][j.random.IntN(len(j.groups[j.Culprit]))]
		}
		p = slices.Insert(p, i, at)
	case Swap:
		p[i], p[i+1] = p[i+1], p[i]
	case Operation:
		p[i].request = request{op: "reduce", count: 5, dtype: "float32", line: 71}
	case Size:
		p[i].count++
	case Type:
		p[i].dtype = "int32"
	}
	j.programs[j.Culprit] = p
	return at.ranks(j.Culprit)
}
