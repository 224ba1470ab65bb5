package joblog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// An inquest draws conclusions from all logs.
type inquest struct {
	logs    []*log
	dumps   []*evidence.Rank
	partial bool // a limit was reached, so the absence of a line proves nothing
	notes   []string

	voices  []*voice
	seats   []*seat
	reports []*report
	size    int
	stated  bool // size is the job's, not just more than the highest rank seen

	byPID      unique[hostPID]
	hostAt     map[string]string // by address; empty if several hosts claim it
	places     map[int]*place    // by rank
	ranksOn    map[string][]int  // by hostKey
	ranksOnBus map[uint64][]int

	found      map[*signature][]*finding // those that count, in order
	complaints map[subject]*finding      // the first sign that each was held up by others
	deaths     map[int]*finding          // by rank
	failed     bool                      // there is a sign of failure besides the kernel's
	failedAt   time.Time                 // as momentOf gives it
	passedOver int
	succeeded  bool // tutti run went on from losses, and all other ranks ended well

	exits           map[subject]bool // with an error or SIGABRT
	unexplainedExit bool             // of a rank that had no complaint
	timedOut        bool

	ranksOfPID map[int][]int
	dumpHosts  map[int]string // by rank
	sigkilled  []*voice
}

// A place is where a rank ran.
type place struct {
	host, file string
	pid        int
	seat       *seat
}

// A subject is a process: its rank if that is known, or else its voice.
type subject struct {
	rank  int
	voice *voice
}

func (v *voice) subject() subject {
	if v.global != none {
		return subject{rank: v.global}
	}
	return subject{none, v}
}

func (q *inquest) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(q.notes, text) {
		q.notes = append(q.notes, text)
	}
}

// locate notes where each rank ran, and ranks the voices that this identifies.
func (q *inquest) locate() {
	q.places, q.ranksOn, q.ranksOnBus = map[int]*place{}, map[string][]int{}, map[uint64][]int{}
	at := func(rank int, file string) *place {
		if q.places[rank] == nil {
			q.places[rank] = &place{file: file}
		}
		return q.places[rank]
	}
	for _, s := range q.seats {
		v := s.process.voice
		if s.global == none && len(s.process.seats) == 1 {
			s.global = v.global
		}
		if s.global != none {
			p := at(s.global, v.log.name)
			if p.seat == nil || p.pid != v.pid || len(s.members) > len(p.seat.members) { // a later run, or a fuller copy
				p.seat, p.host, p.pid, p.file = s, v.host, v.pid, v.log.name
			}
		}
	}
	for _, v := range q.voices {
		if v.global != none {
			p := at(v.global, v.log.name)
			p.host, p.pid = cmp.Or(p.host, v.host), cmp.Or(p.pid, v.pid)
		}
	}
	located := 0
	for _, rank := range slices.Sorted(maps.Keys(q.places)) {
		p := q.places[rank]
		if key := q.hostKey(p.host); key != "" {
			q.ranksOn[key], located = append(q.ranksOn[key], rank), located+1
		}
		if p.seat != nil && p.seat.bus != 0 {
			q.ranksOnBus[p.seat.bus&^0xf] = append(q.ranksOnBus[p.seat.bus&^0xf], rank)
		}
	}
	for _, v := range q.voices {
		if ranks := q.ranksOn[q.hostKey(v.host)]; v.global == none && v.pid == 0 && len(ranks) == 1 && q.stated && located == q.size {
			v.global = ranks[0]
		}
	}
	q.rankReports()
}

// rankReports takes ranks in a group for global ones if nothing else tells, and the group is all but
// sure to be the whole job.
func (q *inquest) rankReports() {
	groupRanks := map[int]bool{}
	for _, l := range q.logs {
		q.reports = append(q.reports, l.reports...)
	}
	for _, r := range q.reports {
		groupRanks[r.groupRank] = true
	}
	delete(groupRanks, none)
	whole := q.stated && q.size > 2 && len(groupRanks) >= q.size-1
	for _, r := range q.reports {
		if r.global = r.voice.global; r.global == none && whole && r.groupRank < q.size {
			r.global = r.groupRank
		}
	}
}

func (q *inquest) hostOf(v *voice) string {
	if p := q.places[v.global]; p != nil && p.host != "" {
		return p.host
	}
	return v.host
}

// complains reports whether f shows that its writer was held up or let down by others.
func (f *finding) complains() bool {
	return f.role != evidence.Hint && !f.own && !f.aside && !f.blames
}

// sift keeps the findings that count: not those that a process outlived, nor the failures of a
// process that was a victim already.
func (q *inquest) sift() {
	q.found, q.complaints, q.deaths = map[*signature][]*finding{}, map[subject]*finding{}, map[int]*finding{}
	type inLog struct {
		subject
		log *log
	}
	progress, troubles := map[inLog]int{}, map[*log][]*finding{}
	for _, v := range q.voices {
		key := inLog{v.subject(), v.log}
		progress[key] = max(progress[key], v.progress)
	}
	var all []*finding
	undated := map[*signature]bool{} // lines of one kind have a date or all lack it
	for _, l := range q.logs {
		slices.SortStableFunc(l.findings, func(a, b *finding) int { return a.line - b.line })
		for _, f := range l.findings {
			if f.unsure && progress[inLog{f.voice.subject(), l}] > f.line {
				q.passOver(f, "its writer went on")
				continue
			}
			all = append(all, f)
			if f.complains() && f.signature != tuttiWaiting && q.complaints[f.voice.subject()] == nil {
				q.complaints[f.voice.subject()] = f
			}
			if f.role != evidence.Hint && !f.fromKernel() && !f.mayBeHandled() && f.signature != tuttiWaiting {
				q.failed, troubles[l] = true, append(troubles[l], f)
				if q.failedAt.IsZero() && !undated[f.signature] {
					q.failedAt, undated[f.signature] = momentOf(f.text), true
				}
			}
		}
	}
	q.noteEndings(all)
	q.noteKillable(all)
	trapped := slices.ContainsFunc(all, func(f *finding) bool { return f.signature == deepEPTimeout })
	for _, f := range all {
		why := ""
		if f.fromKernel() {
			why = q.foreign(f)
		} else if f.mayBeHandled() {
			why = q.handled(f, troubles[f.voice.log])
		}
		switch {
		case why != "":
			q.passOver(f, why)
		case f.own && !f.fromKernel() && q.follows(f):
		case trapped && f.signature == cudaError && contains([]byte(f.text), "launch failure"): // how DeepEP gives up
		default:
			q.found[f.signature] = append(q.found[f.signature], f)
		}
	}
}

func (q *inquest) passOver(f *finding, why string) {
	const mostNotes = 3
	if f.role != evidence.Cause || q.passedOver == mostNotes {
		return
	}
	what := "The error"
	if f.signature == exception {
		what = fmt.Sprintf("The %.60s", class(f))
	} else if name := victimName.FindStringSubmatch(f.text); name != nil && f.signature == hostMemory {
		what = "The out-of-memory kill of " + name[0]
	}
	q.passedOver++
	q.note("%s at %s:%d was passed over, since %s.", what, f.voice.log.name, f.line, why)
}

// follows reports whether a process's own failure came only after it had been let down or stopped.
func (q *inquest) follows(f *finding) bool {
	v := f.voice
	if l := v.log; l.stoppedAt > 0 && f.line > l.stoppedAt && f.signature == exception && l.stopped[q.pidOf(v)] {
		return true
	}
	c := q.complaints[v.subject()]
	switch {
	case c == nil:
		return false
	case v.global == none && v.pid == 0: // which may be many processes
		return f.signature == exception && c.line < f.line
	case f.unsure || f.reportsExit():
		return true // if it came before, the process lived to complain
	}
	return c.voice.log == v.log && c.line < f.line
}

// reportsExit reports whether f tells of the end of a process, which comes after all that it said.
func (f *finding) reportsExit() bool {
	return f.signature == killed || f.signature == crashed || f.signature == abortedItself || f.signature == exited
}

func (q *inquest) pidOf(v *voice) int {
	if p := q.places[v.global]; p != nil {
		return cmp.Or(v.pid, p.pid)
	}
	return v.pid
}

// allFinished reports whether every rank of the job destroyed all its communicators.
func (q *inquest) allFinished() bool {
	if !q.stated || q.partial || len(q.places) != q.size {
		return false
	}
	for _, p := range q.places {
		if p.seat == nil || !p.seat.finished() {
			return false
		}
	}
	return true
}
