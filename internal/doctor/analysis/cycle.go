package analysis

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A graph leads from each rank to the waits that it is in, and from each wait to the ranks that
// hold it up. With the waits as nodes it stays linear in the size of a group.
type graph struct {
	ranks int     // nodes below this are ranks
	waits []*wait // the other nodes
	edges [][]int
}

func (v *view) graphOf(waits []*wait) *graph {
	g := &graph{ranks: len(v.ranks), waits: waits, edges: make([][]int, len(v.ranks)+len(waits))}
	for k, w := range waits {
		for _, m := range w.waiting {
			g.edges[m] = append(g.edges[m], g.ranks+k)
		}
		if len(w.waiting) > 0 {
			g.edges[g.ranks+k] = slices.Concat(w.behind, w.queued)
		}
	}
	return g
}

// knots numbers the strongly connected components that have a cycle, from 1, by Tarjan's method.
// Other nodes get 0.
func (g *graph) knots() []int {
	n := len(g.edges)
	order, low, knot, onStack := make([]int, n), make([]int, n), make([]int, n), make([]bool, n)
	var stack []int
	visited, found := 0, 0
	var visit func(int)
	visit = func(node int) {
		visited++
		order[node], low[node], onStack[node] = visited, visited, true
		base := len(stack)
		stack = append(stack, node)
		for _, next := range g.edges[node] {
			if order[next] == 0 {
				visit(next)
			}
			if onStack[next] {
				low[node] = min(low[node], low[next])
			}
		}
		if low[node] != order[node] {
			return
		}
		cyclic := len(stack)-base > 1
		found += int(one(cyclic))
		for _, member := range stack[base:] {
			if onStack[member] = false; cyclic {
				knot[member] = found
			}
		}
		stack = stack[:base]
	}
	for node := range n {
		if order[node] == 0 {
			visit(node)
		}
	}
	return knot
}

// A link is a rank of a cycle, and the wait that leads to the next.
type link struct {
	rank int
	wait *wait
}

func (l link) call() call {
	k, _ := slices.BinarySearch(l.wait.waiting, l.rank)
	return l.wait.calls[k]
}

// shortestCycle returns a cycle through a rank that is in a knot.
func (g *graph) shortestCycle(start int) []link {
	from := map[int]int{}
	for queue := []int{start}; ; queue = queue[1:] {
		for _, next := range g.edges[queue[0]] {
			if _, seen := from[next]; !seen {
				from[next], queue = queue[0], append(queue, next)
			}
		}
		if _, closed := from[start]; closed {
			break
		}
	}
	var cycle []link
	for node := start; cycle == nil || node != start; node = from[from[node]] {
		cycle = append(cycle, link{from[from[node]], g.waits[from[node]-g.ranks]})
	}
	slices.Reverse(cycle)
	return cycle
}

// findCycle reports ranks that wait for each other. The cycle is proven if one of them is seen to
// have strayed, or if all are known to be blocked: PyTorch's NCCL dumps do not say whether a rank
// waits for a call, so a cycle in them may be made of calls that merely overlap.
func (v *view) findCycle(waits []*wait) (f *finding, proven bool) {
	g := v.graphOf(waits)
	knots := g.knots()
	knotted := v.where(func(r *rank) bool { return knots[r.number] != 0 })
	if len(knotted) == 0 {
		return nil, false
	}
	strays := v.straysInKnots(g, knots, knotted)
	start := knotted[0]
	if len(strays) > 0 {
		start = strays[0].rank.number
	}
	cycle := g.shortestCycle(start)

	f = &finding{verdict: evidence.Deadlock, focus: cycle[0].call().key()}
	blocked, certain := true, true
	for _, l := range cycle {
		c := l.call()
		f.cycle = append(f.cycle, l.rank)
		blocked = blocked && holds(l.wait.blocked, l.rank)
		certain = certain && (c.record.Origin == evidence.TuttiDump || c.Call == c.rank.calls[len(c.rank.calls)-1].Call)
	}
	f.detail = "Ranks wait for each other: " + describeCycle(cycle) + "."
	if len(strays) > 0 {
		for _, s := range strays {
			f.culprits = append(f.culprits, s.rank.number)
		}
		f.detail += " " + strays[0].String()
		f.remedy = sameCalls(f.culprits)
		f.blame(strays[0])
	} else {
		f.suspects = f.cycle
		f.detail += " Neither their earlier steps nor their peers show which of them is out of order."
		f.remedy = "Make the calls in one order on all ranks. Where ranks send to each other, start the sends and receives as one batch."
		if !blocked {
			f.demote("Some of the calls are non-blocking, so a rank may instead be held up elsewhere.",
				"See where these ranks stand with py-spy dump, and compare the peers of their sends and receives.")
		}
	}
	for _, l := range cycle[:min(len(cycle), shownLinks)] {
		f.cite(l.call(), "waits")
	}
	if v.uneven() {
		f.demote(stillMoving, dumpAgain)
	}
	return f, len(strays) > 0 || (blocked && certain)
}

// straysInKnots returns the ranks that caused the cycles, if that can be told. Straying explains a
// cycle only if it concerns a group in which the rank waits, or is waited for.
func (v *view) straysInKnots(g *graph, knots, knotted []int) []*stray {
	type seat struct {
		rank  int
		group *group
	}
	involved := map[seat]bool{}
	for k, w := range g.waits {
		if knots[g.ranks+k] != 0 {
			for _, m := range slices.Concat(w.waiting, w.behind, w.queued) {
				involved[seat{m, w.call.group}] = true
			}
		}
	}
	var parties []party
	for _, m := range knotted {
		r := &v.ranks[m]
		parties = append(parties, party{r, r.unfinished[r.reached-1], func(in *group) bool { return involved[seat{m, in}] }})
	}
	return v.whoStrayed(parties)
}

const shownLinks = 4

func describeCycle(cycle []link) string {
	var parts []string
	for k, l := range cycle[:min(len(cycle), shownLinks)] {
		parts = append(parts, fmt.Sprintf("rank %d waits in %s for rank %d", l.rank, l.call().label(), cycle[(k+1)%len(cycle)].rank))
	}
	if len(cycle) > shownLinks {
		parts = append(parts, fmt.Sprintf("and so on through %d ranks", len(cycle)))
	}
	return strings.Join(parts, "; ")
}
