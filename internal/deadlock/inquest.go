package deadlock

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/fault"
)

// persistence is how long a cycle must have stood.
const persistence = 500 * time.Millisecond

// An inquest is one rank's search for a cycle, from round to round. It does no I/O and reads no clock.
//
// Reports are read one after another, so a cycle among them may never have been. The inquest keeps
// them, and reads again. A report whose round has risen by two was begun after the first reading had
// ended. If its version is still the same, it was true at that instant; and so were all such reports.
type inquest struct {
	earlier map[int]*Report
	since   time.Time
}

// A finding is the result of a round.
type finding struct {
	suspects []int                // ranks that should look for other threads
	cycle    *fault.DeadlockError // one that has stood
	doubt    string               // why that may yet end by itself
	warns    bool                 // one of its ranks wants no error
}

func (q *inquest) round(g *graph, own *Report, now func() time.Time) (f finding) {
	roots := g.roots(own)
	g.explore(roots)
	suspected := g.stuck(func(node) bool { return false })
	if len(suspected) == 0 {
		q.earlier = nil
		return f
	}
	if q.earlier != nil && now().Sub(q.since) < persistence {
		return f
	}
	unconfirmed := func(of node) bool {
		before, after := q.earlier[of.rank], g.reports[of.rank]
		return before == nil || after.Version != before.Version || after.Round < before.Round+2
	}
	loop := g.cycle(roots, g.stuck(func(of node) bool { return unconfirmed(of) || g.doubt(of) != "" }))
	if loop == nil {
		// A warning is given once, so it waits until every rank has said what its doubt is.
		stuck := g.stuck(func(of node) bool { return unconfirmed(of) || (of.kind == program && !g.reports[of.rank].Examined) })
		if loop = g.cycle(roots, stuck); loop != nil {
			f.doubt = g.firstDoubt(loop, stuck)
		}
	}
	if loop != nil {
		f.cycle = g.describe(loop)
		f.warns = slices.ContainsFunc(loop, func(of node) bool { return g.reports[of.rank].Warns })
	}
	lagging := false
	for of := range suspected {
		if of.kind == program {
			f.suspects = append(f.suspects, of.rank)
		}
		before, after := q.earlier[of.rank], g.reports[of.rank]
		lagging = lagging || (before != nil && before.Version == after.Version && unconfirmed(of))
	}
	// A rank that reports slowly gets some time to catch up. One that is stopped must not hide other cycles.
	if !lagging || now().Sub(q.since) > 8*persistence {
		q.earlier, q.since = g.reports, now()
	}
	return f
}

// firstDoubt returns the doubt that is nearest to a loop.
func (g *graph) firstDoubt(loop []node, stuck map[node]bool) string {
	seen := map[node]bool{}
	for pending := slices.Clone(loop); len(pending) > 0; pending = pending[1:] {
		if of := pending[0]; stuck[of] && !seen[of] {
			if doubt := g.doubt(of); doubt != "" {
				return fmt.Sprintf("rank %d may yet go on, since %s", of.rank, doubt)
			}
			seen[of], pending = true, append(pending, g.needs[of].nodes...)
		}
	}
	panic("deadlock: a loop is neither certain nor in doubt")
}

// maxWaits keeps the error small enough to travel.
const maxWaits = 200

func (g *graph) describe(loop []node) *fault.DeadlockError {
	var waits []fault.Wait
	for i, of := range loop {
		if of.kind != finish && of.kind != pairing {
			continue
		}
		r := g.reports[of.rank]
		c := &r.Calls[of.id]
		if of.kind == finish && c.behind() { // the call ahead of it says more
			continue
		}
		next := loop[(i+1)%len(loop)]
		if next.kind == nobodyTo {
			next = loop[(i+2)%len(loop)]
		}
		group := &r.Groups[c.Group]
		waits = append(waits, fault.Wait{
			Rank: of.rank, Op: call.Label(c.Signature, c.Seq, c.Tag, group.Members), Comm: group.Name, Awaited: next.rank,
		})
	}
	first := slices.Index(waits, slices.MinFunc(waits, func(a, b fault.Wait) int { return cmp.Compare(a.Rank, b.Rank) }))
	waits = slices.Concat(waits[first:], waits[:first])
	return &fault.DeadlockError{Cycle: waits[:min(len(waits), maxWaits)]}
}
