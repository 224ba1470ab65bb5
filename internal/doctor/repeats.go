package doctor

import (
	"fmt"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
	"github.com/tutti/tutti/internal/doctor/report"
)

// oneJob sets aside Tutti's dumps of all jobs but the latest, since the default folder holds many.
func oneJob(found []*finding, c *report.Case) {
	var latest *finding
	var latestNs int64
	jobs := map[string]bool{}
	for _, f := range found {
		if f.tutti == nil {
			continue
		}
		jobs[f.tutti.JobName] = true
		for _, rank := range f.tutti.Ranks {
			if latest == nil || rank.AsOfNs > latestNs {
				latest, latestNs = f, rank.AsOfNs
			}
		}
	}
	if len(jobs) < 2 {
		return
	}
	for _, f := range found {
		if f.tutti != nil && f.tutti.JobName != latest.tutti.JobName {
			f.tutti, f.err, f.skipped = nil, nil, "a dump of an earlier job"
		}
	}
	c.Notes = append(c.Notes, fmt.Sprintf("There are dumps of %d jobs. This is about the latest, that of %s.", len(jobs), latest.name))
}

// oneDumpEach returns the numbered dumps, with the best of those that one process left of one backend.
func oneDumpEach(found []*finding, c *report.Case) (ranks []*evidence.Rank, conflict error) {
	type claim struct {
		rank   int
		origin evidence.Origin
	}
	places := map[claim]int{}
	repeats := 0
	for _, f := range found {
		if f.torch == nil || f.torch.Rank.Number == evidence.Unknown {
			continue
		}
		rank := f.torch.Rank
		place, taken := places[claim{rank.Number, rank.Origin}]
		if !taken {
			places[claim{rank.Number, rank.Origin}], ranks = len(ranks), append(ranks, rank)
			continue
		}
		older, newer := ranks[place], rank
		if fuller(older, newer) {
			older, newer = newer, older
		}
		if !continues(older, newer) && conflict == nil {
			conflict = fmt.Errorf("%s and %s are different dumps of rank %d; give the files of one run, each named by its global rank",
				ranks[place].File, rank.File, rank.Number)
		}
		ranks[place], repeats = newer, repeats+1
	}
	if repeats > 0 {
		c.Notes = append(c.Notes, fmt.Sprintf("Some ranks were dumped more than once; the latest dump of each was used, and %d set aside.", repeats))
	}
	return ranks, conflict
}

// sameMoment allows for JSON tools that round times to the nearest double.
func sameMoment(a, b int64) bool { return max(a-b, b-a) < 1000 }

// fuller reports whether a tells more than b: it goes further, saw more calls end, or has stacks.
func fuller(a, b *evidence.Rank) bool {
	if len(a.Calls) == 0 || len(b.Calls) == 0 {
		return len(a.Calls) > 0 || len(b.Calls) == 0 && b.Cut
	}
	lastA, lastB := a.Calls[len(a.Calls)-1], b.Calls[len(b.Calls)-1]
	switch {
	case !sameMoment(lastA.IssuedNs, lastB.IssuedNs):
		return lastA.IssuedNs > lastB.IssuedNs
	case pending(a) != pending(b):
		return pending(a) < pending(b)
	case a.Cut != b.Cut:
		return b.Cut
	}
	return lastA.Site != nil || lastB.Site == nil
}

func pending(rank *evidence.Rank) (count int) {
	for i := range rank.Calls {
		if rank.Calls[i].State == evidence.Pending {
			count++
		}
	}
	return count
}

// continues reports whether two dumps are of one process, which shows in a call that both hold.
func continues(older, newer *evidence.Rank) bool {
	if len(older.Calls) == 0 {
		return true
	}
	last := older.Calls[len(older.Calls)-1]
	return slices.ContainsFunc(newer.Calls, func(call evidence.Call) bool {
		return sameMoment(call.IssuedNs, last.IssuedNs) && call.Seq == last.Seq && call.Group.Name == last.Group.Name && call.Shape.Op == last.Shape.Op
	})
}
