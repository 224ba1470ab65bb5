package joblog

import (
	"fmt"
	"maps"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// absence looks for ranks that lack a line which the others have. That makes them culprits only if
// their output is among the logs; otherwise they are named as suspects.
func (q *inquest) absence() (evidence.Clue, bool) {
	if c, found := q.unjoined(); found {
		return c, true
	}
	return q.uncomplaining()
}

// others returns the ranks below size that are not among ranks.
func others(ranks map[int]*log, size int) (rest []int) {
	for rank := range size {
		if ranks[rank] == nil {
			rest = append(rest, rank)
		}
	}
	return rest
}

// covered reports whether the logs would show what the silent ranks had said. A log that was left
// out would account for a host's ranks, and so for about as many as another log holds.
func (q *inquest) covered(silent []int, speakers map[int]*log) bool {
	counts, hosts := map[string]int{}, map[string]string{} // by file
	for rank, l := range speakers {
		if counts[l.name]++; counts[l.name] > len(silent) {
			return true
		}
		if p := q.places[rank]; p != nil && p.host != "" {
			if old := hosts[l.name]; old != "" && old != p.host {
				return true
			}
			hosts[l.name] = p.host
		}
	}
	// Lines in any other file would not do, since NCCL's go to another stream than errors.
	return !slices.ContainsFunc(silent, func(rank int) bool {
		p := q.places[rank]
		return p == nil || counts[p.file] == 0 && !rankInPath.MatchString(p.file)
	})
}

// unjoined finds a communicator that ranks began to make and none finished.
func (q *inquest) unjoined() (evidence.Clue, bool) {
	complete, waiting, first := map[string]bool{}, map[string][]*member{}, ""
	for _, s := range q.seats {
		for _, m := range s.members {
			if complete[m.name] = complete[m.name] || m.stage != starting; m.stage == starting {
				waiting[m.name] = append(waiting[m.name], m)
			}
		}
	}
	for name, members := range waiting {
		if name != "" && !complete[name] && (first == "" || members[0].size > waiting[first][0].size || members[0].size == waiting[first][0].size && name < first) {
			first = name
		}
	}
	if first == "" {
		return evidence.Clue{}, false
	}
	members, started, global := waiting[first], map[int]*log{}, true
	c := evidence.Clue{Role: evidence.Symptom, Verdict: evidence.Undecided}
	for _, m := range members {
		l := m.seat.process.voice.log
		started[m.rank], global = l, global && m.rank == m.seat.global && m.size == q.size
		if len(c.Citations) < mostCitations {
			c.Citations = append(c.Citations, evidence.Citation{
				File: l.name, Line: m.line, Entry: none, Rank: m.seat.global, Text: fmt.Sprintf("rank %d nranks %d - Init START", m.rank, m.size),
			})
		}
	}
	absent := others(started, members[0].size)
	switch {
	case len(absent) == 0:
		c.Summary, c.Remedy = fmt.Sprintf("All %d ranks began to make a communicator, and none finished.", len(started)), cannotConnect.remedy
		return c, true
	case !global:
		c.Summary = fmt.Sprintf("A communicator of %d was never finished: its own %s did not begin to make it.", members[0].size, brief(absent))
	case q.partial || !q.covered(absent, started) && (len(absent) > 1 || len(started) < 2): // a process that never calls NCCL writes no file
		c.Summary = fmt.Sprintf("A communicator was never finished, and the logs have no Init START of %s.", brief(absent))
	default:
		c.Role, c.Verdict, c.Culprits = evidence.Cause, evidence.Missing, absent
		c.Summary = fmt.Sprintf("%s never began to make the communicator that the others wait in.", q.name(absent, nil))
	}
	c.Remedy = "Check that those ranks were started and that their logs are here, and see where they are held up."
	return c, true
}

// uncomplaining finds the few ranks that did not report a timeout or a lost peer when all others did.
func (q *inquest) uncomplaining() (evidence.Clue, bool) {
	victims := map[int]*log{}
	for who, f := range q.complaints {
		if who.rank != none {
			victims[who.rank] = f.voice.log
		}
	}
	for _, r := range q.reports {
		if r.global != none && (r.seq > 0 || r.enqueued > r.completed) {
			victims[r.global] = r.voice.log
		}
	}
	timeouts := slices.Concat(q.found[watchdogTimeout], q.found[glooTimeout], q.found[pendingWork])
	found := slices.Concat(timeouts, q.found[peerClosed], q.found[glooClosed])
	silent := others(victims, q.size)
	if len(found) == 0 || len(victims) == 0 || len(silent) == 0 {
		return evidence.Clue{}, false
	}
	what := "timed out"
	if len(timeouts) == 0 {
		what = "lost a peer"
	}
	c := evidence.Clue{
		Role: evidence.Symptom, Verdict: evidence.Undecided, Remedy: collectDumps, Citations: cite(found),
		Summary: fmt.Sprintf("%s %s, and the logs show no such error of %s.", q.name(slices.Sorted(maps.Keys(victims)), nil), what, brief(silent)),
	}
	// A launcher stops ranks as soon as one fails, which may be before they have spoken.
	stoppedRanks := ranksOf(q.found[stopped])
	few := len(silent) == 1 || (4*len(silent) <= q.size && len(q.found[stopped]) == 0)
	alive := len(timeouts) == 0 && slices.ContainsFunc(silent, func(rank int) bool { return slices.Contains(stoppedRanks, rank) })
	nameless := q.namelessComplaint() && !slices.ContainsFunc(q.reports, func(r *report) bool { return r.global != r.voice.global })
	if few && !alive && !nameless && !q.partial && !q.dumpsTell() && !q.folded() && !q.reportsDiffer() && q.covered(silent, victims) {
		c.Role, c.Verdict, c.Culprits, c.Remedy = evidence.Cause, evidence.Missing, silent, findHoldUp
		c.Summary = fmt.Sprintf("All ranks %s except %s, which they must have been waiting for.", what, brief(silent))
		if len(timeouts) == 0 {
			c.Summary, c.Remedy = fmt.Sprintf("All ranks lost a peer except %s, which must have ended.", brief(silent)), seekEarlier
		}
	}
	return c, true
}

func (q *inquest) dumpsTell() bool {
	return slices.ContainsFunc(q.dumps, func(r *evidence.Rank) bool { return len(r.Calls) > 0 })
}

func (q *inquest) folded() bool {
	return slices.ContainsFunc(q.logs, func(l *log) bool { return l.folded })
}

// reportsDiffer reports whether ranks timed out in unlike calls under one number, which would hang
// them whatever the silent ranks did.
func (q *inquest) reportsDiffer() bool {
	type key struct {
		group string
		seq   int64
	}
	first := map[key]*report{}
	for _, r := range q.reports {
		if r.op == "" || r.global != r.groupRank {
			continue
		}
		if old := first[key{r.group, r.seq}]; old == nil {
			first[key{r.group, r.seq}] = r
		} else if old.op != r.op || (r.op == "all_reduce" && old.in != r.in && min(old.in, r.in) >= 0) {
			return true
		}
	}
	return false
}
