package analysis

import (
	"fmt"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// lostRanks returns the ranks that the job has gone on without, ascending. Their end explains no later fault.
func lostRanks(records []*evidence.Rank) []int {
	var lost, relevant []int
	for _, record := range records {
		lost = append(lost, record.Lost...)
		if record.Origin == evidence.TuttiDump && (record.Fate != evidence.Died || record.Fatal) {
			relevant = append(relevant, record.Number)
		}
	}
	relevant = distinct(relevant)
	return filter(distinct(lost), func(m int) bool { return !holds(relevant, m) })
}

// stalledRecovery explains a shrink or a growth that does not end. The failure before it is of no more interest.
func (v *view) stalledRecovery() *finding {
	var slowest *evidence.Group
	var age time.Duration
	for _, record := range v.job.Ranks {
		for _, g := range record.Groups {
			if lasted := time.Duration(record.AsOfNs - g.RecoveryNs); g.Recovery != "" && lasted >= max(age, patience) {
				slowest, age = g, lasted
			}
		}
	}
	if slowest == nil {
		return nil
	}
	waiting, absent := v.sidesOfRecovery(slowest.Name)
	f := &finding{verdict: evidence.Missing}
	toll := fmt.Sprintf("%s %s waited in the %s of group %s for %v", capital(ranks(waiting)), verb(waiting, "has", "have"), slowest.Recovery, slowest.Name, rounded(age))
	switch {
	case len(waiting) == 0:
		return nil
	case len(absent) > 0:
		f.culprits, f.detail = absent, fmt.Sprintf("%s. %s never called it.", toll, capital(ranks(absent)))
		f.remedy = fmt.Sprintf("See where %s stands. Every rank that is left must make that call, after it has aborted the communicators that were split off.", ranks(absent[:1]))
		f.citeEnd(&v.ranks[absent[0]])
	case slowest.Recovery == "grow" && len(v.lost) > 0:
		f.culprits, f.detail = v.lost, fmt.Sprintf("%s, and no replacement of %s has come.", toll, ranks(v.lost))
		f.remedy = "Start one with the lost rank's variables and TUTTI_REPLACEMENT=on, as tutti run --replace does."
	default:
		return nil
	}
	v.waits = slices.DeleteFunc(v.waits, func(w *wait) bool { return w.call.group.name == slowest.Name })
	return f
}

// sidesOfRecovery returns the ranks that are in a group's recovery, and the living ones that are still in the group.
func (v *view) sidesOfRecovery(name string) (waiting, absent []int) {
	for n := range v.ranks {
		r := &v.ranks[n]
		if r.record == nil || r.fate == evidence.Died {
			continue
		}
		switch i := slices.IndexFunc(r.record.Groups, func(g *evidence.Group) bool { return g.Name == name }); {
		case i < 0:
		case r.record.Groups[i].Recovery != "":
			waiting = append(waiting, n)
		case !r.record.Groups[i].Left && r.fate != evidence.Finished:
			absent = append(absent, n)
		}
	}
	return waiting, absent
}
