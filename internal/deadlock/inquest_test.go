package deadlock

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
)

// A model is ranks of one thread each, whose sends wait for their receives.
type model struct {
	groups [][]int
	ranks  []*modelRank
}

type modelRank struct {
	program []step
	next    int
	pause   int // it is slow to take that step
	made    []uint64
	pending []Call
}

// A step starts a call, or waits for all that have been started, or both.
type step struct {
	call *Call
	wait bool
}

func randomModel(rng *rand.Rand) *model {
	size := 2 + rng.IntN(4)
	m := &model{groups: [][]int{rng.Perm(size), rng.Perm(size)[:2], rng.Perm(size)[:max(2, size-1)]}}
	for range size {
		m.ranks = append(m.ranks, &modelRank{made: make([]uint64, len(m.groups)), pause: rng.IntN(12)})
	}
	add := func(rank int, c Call) {
		m.ranks[rank].program = append(m.ranks[rank].program, step{&c, rng.IntN(3) > 0})
	}
	for range 1 + rng.IntN(8) {
		group := rng.IntN(len(m.groups))
		members, tag := m.groups[group], rng.IntN(2)
		if from, to := rng.IntN(len(members)), rng.IntN(len(members)); from != to {
			add(members[from], Call{Group: group, Tag: tag, Signature: call.Signature{Kind: call.Send, Root: int16(to)}})
			if tag == 1 {
				from = call.AnyRank
			}
			add(members[to], Call{Group: group, Tag: tag, Signature: call.Signature{Kind: call.Recv, Root: int16(from)}})
			continue
		}
		for _, rank := range members {
			add(rank, Call{Group: group, Signature: call.Signature{Kind: call.Barrier}})
		}
	}
	for _, r := range m.ranks {
		if i, j := rng.IntN(len(r.program)+1), rng.IntN(len(r.program)+1); max(i, j) < len(r.program) {
			r.program[i], r.program[j] = r.program[j], r.program[i]
		}
		// The last barrier keeps a rank that is done from going away, which would be no cycle.
		r.program = append(r.program, step{wait: true}, step{&Call{Signature: call.Signature{Kind: call.Barrier}}, true})
	}
	return m
}

func (r *modelRank) blocked() bool {
	return slices.ContainsFunc(r.pending, func(c Call) bool { return c.Waiter != 0 })
}

// settle runs until nothing moves.
func (m *model) settle() {
	for moved := true; moved; {
		moved = false
		for rank, r := range m.ranks {
			for ; !r.blocked() && r.next < len(r.program) && r.next != r.pause; r.next, moved = r.next+1, true {
				if c := r.program[r.next].call; c != nil {
					if c.Unanswered = c.Signature.Kind.IsTransfer(); !c.Unanswered {
						r.made[c.Group]++
						c.Seq = r.made[c.Group]
					}
					r.pending = append(r.pending, *c)
				}
				for i := range r.pending {
					if r.program[r.next].wait {
						r.pending[i].Waiter = 1
					}
				}
			}
			if i := slices.IndexFunc(r.pending, func(c Call) bool { return m.complete(rank, c) }); i >= 0 {
				r.pending, moved = slices.Delete(r.pending, i, i+1), true
			}
		}
	}
}

// complete reports whether a call can end. For a send it also ends the receive.
func (m *model) complete(rank int, c Call) bool {
	members := m.groups[c.Group]
	if c.Signature.Kind == call.Barrier {
		return !slices.ContainsFunc(members, func(peer int) bool { return m.ranks[peer].made[c.Group] < c.Seq })
	}
	if c.Signature.Kind == call.Recv {
		return false
	}
	peer := m.ranks[members[c.Signature.Root]]
	i := slices.IndexFunc(peer.pending, func(half Call) bool {
		from := half.Signature.Root
		return half.Signature.Kind == call.Recv && half.Group == c.Group && half.Tag == c.Tag && (from == call.AnyRank || members[from] == rank)
	})
	if i >= 0 {
		peer.pending = slices.Delete(peer.pending, i, i+1)
	}
	return i >= 0
}

func (m *model) reports() map[int]*Report {
	reports := map[int]*Report{}
	for rank, r := range m.ranks {
		if len(r.pending) > 0 {
			reports[rank] = &Report{State: State{Rank: rank, Calls: r.pending}, Examined: true}
			for i, members := range m.groups {
				reports[rank].Groups = append(reports[rank].Groups, Group{Name: fmt.Sprint(i), Collectives: r.made[i], Members: members})
			}
		}
	}
	return reports
}

// inquire has a rank read the reports twice, with a change between, and returns its second finding.
func inquire(rank int, reports map[int]*Report, change func(*Report)) finding {
	var q inquest
	now, later := time.Now(), map[int]*Report{}
	q.round(newGraph(reports[rank], func([]int) map[int]*Report { return reports }), reports[rank], func() time.Time { return now })
	for rank, r := range reports {
		later[rank] = new(*r)
		later[rank].Round += 2
		change(later[rank])
	}
	return q.round(newGraph(later[rank], func([]int) map[int]*Report { return later }), later[rank], func() time.Time { return now.Add(persistence) })
}

func (m *model) cycles() (cycles []*fault.DeadlockError) {
	reports := m.reports()
	for rank := range reports {
		if f := inquire(rank, reports, func(*Report) {}); f.cycle != nil && f.doubt == "" {
			cycles = append(cycles, f.cycle)
		}
	}
	return cycles
}

func TestACycleIsFoundIfAndOnlyIfRanksNeverGoOn(t *testing.T) {
	early, stuck, free := 0, 0, 0
	for seed := range uint64(1500) {
		m := randomModel(rand.New(rand.NewPCG(seed, 0)))
		m.settle()
		condemned := map[int]int{}
		for _, cycle := range m.cycles() {
			for _, w := range cycle.Cycle {
				condemned[w.Rank] = m.ranks[w.Rank].next
			}
		}
		for _, r := range m.ranks {
			r.pause = -1
		}
		m.settle()
		for rank, next := range condemned {
			if early++; m.ranks[rank].next != next || !m.ranks[rank].blocked() {
				t.Fatalf("seed %d: rank %d was said to be in a cycle, and went on", seed, rank)
			}
		}
		hangs := slices.ContainsFunc(m.ranks, (*modelRank).blocked)
		if found := len(m.cycles()) > 0; found != hangs {
			t.Fatalf("seed %d: whether it hangs is %v, but whether a cycle is found %v", seed, hangs, found)
		} else if found {
			stuck++
		} else {
			free++
		}
	}
	if min(early, stuck, free) < 100 {
		t.Errorf("the models are too alike: %d condemned early, %d stuck, %d free", early, stuck, free)
	}
}

func TestWhatKeepsACycleFromBeingCertain(t *testing.T) {
	const certain, doubtful, none = "certain", "doubtful", "none"
	for name, c := range map[string]struct {
		always, later func(*Report) // to rank 1
		want          string
	}{
		"nothing":                 {want: certain},
		"a report that is old":    {later: func(r *Report) { r.Round-- }, want: none},
		"a state that changed":    {later: func(r *Report) { r.Version++ }, want: none},
		"a message under way":     {always: func(r *Report) { r.Groups[0].Links = []Link{{Lane: 1, Sent: 1}} }, want: none},
		"an answered transfer":    {always: func(r *Report) { r.Calls[0].Unanswered = false }, want: none},
		"nobody who waits":        {always: func(r *Report) { r.Calls[0].Waiter = 0 }, want: none},
		"a wait that may end":     {always: func(r *Report) { r.Calls[0].Expires = true }, want: doubtful},
		"another thread":          {always: func(r *Report) { r.Doubt = "it has one" }, want: doubtful},
		"no look for threads yet": {always: func(r *Report) { r.Examined = false }, want: none},
		"a second thread's wait for a free rank": {
			always: func(r *Report) {
				r.Calls = append(r.Calls, Call{Signature: call.Signature{Kind: call.Recv, Root: 2}, Waiter: 2, Unanswered: true})
			},
			want: none,
		},
	} {
		reports := map[int]*Report{}
		for rank := range 2 {
			receive := Call{Signature: call.Signature{Kind: call.Recv, Root: int16(1 - rank)}, Waiter: 1, Unanswered: true, Lane: 1}
			reports[rank] = &Report{State: State{Rank: rank, Groups: []Group{{Members: []int{0, 1, 2}}}, Calls: []Call{receive}}, Examined: true}
		}
		if c.always != nil {
			c.always(reports[1])
		}
		f, got := inquire(0, reports, func(r *Report) {
			if r.Rank == 1 && c.later != nil {
				c.later(r)
			}
		}), none
		if f.doubt != "" {
			got = doubtful
		} else if f.cycle != nil {
			got = certain
		}
		if got != c.want {
			t.Errorf("with %s the cycle is %s, want %s", name, got, c.want)
		}
	}
}

func TestOneSlowRankHasOneInvestigator(t *testing.T) {
	const size = 256
	group, reports := Group{Collectives: 1}, map[int]*Report{}
	for rank := range size {
		group.Members = append(group.Members, rank)
	}
	for rank := 1; rank < size; rank++ {
		reports[rank] = &Report{State: State{Rank: rank, Groups: []Group{group}, Calls: []Call{{Seq: 1, Signature: call.Signature{Kind: call.Barrier}, Waiter: 1}}}}
	}
	asked := 0
	for _, own := range reports {
		new(inquest).round(newGraph(own, func(ranks []int) map[int]*Report { asked += len(ranks); return reports }), own, time.Now)
	}
	if asked > 2*size {
		t.Errorf("%d ranks asked for %d reports", size, asked)
	}
}
