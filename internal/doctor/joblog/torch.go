package joblog

import (
	"bytes"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// torchNotes is what a log says through PyTorch's own lines.
type torchNotes struct {
	reportOf  map[*voice][]*report
	reports   []*report
	worldSize int // at least
	sizedAt   int // the last line that gave it
}

// A report is what a rank's watchdog says of one group.
type report struct {
	voice          *voice
	line           int
	text           string
	group, purpose string // group is empty until a line names it
	id             int    // the number that the process gave the group, or none
	groupRank      int
	global         int // the writer's rank, once that has been worked out

	seq                 int64 // of the call that timed out, or 0
	op                  string
	in, out             int64 // elements, or -1
	enqueued, completed int64
}

// localGroup begins the name of a group that has only the number which its process gave it.
const localGroup = "PG "

// readGroup reads "[PG ID 0 PG GUID 0(default_pg) Rank 3]", "[PG 1 Rank 3]" or "[Rank 3]", the last
// in head that gives each part.
func readGroup(head []byte) (group, purpose string, id, rank int) {
	id, rank = none, none
	if i := bytes.LastIndex(head, []byte("Rank ")); i >= 0 {
		rank = rankAfter(head[i:], "Rank ")
	}
	if i := bytes.LastIndex(head, []byte("[PG ")); i >= 0 {
		c := read(head[i+len("[PG "):])
		if group = localGroup; c.accept("ID ") {
			group, id = "", rankAfter(head[i:], "ID ")
			c.past("GUID ")
		}
		group += string(c.name())
		if c.spaces().accept("(") {
			purpose = string(c.name())
		}
	}
	return group, purpose, id, rank
}

// report returns the writer's report on the group that the line names, or on the latest if it names
// none: the line of a timeout does not, but the one after it does.
func (l *log) report(at int, belongs func(*report) bool) *report {
	const mostReports = 64 // of a voice
	w, start := l.writer(at, false)
	group, purpose, id, groupRank := readGroup(l.text[max(start, at-reach):at])
	if w.rank == none && purpose == evidence.WorldPurpose {
		w.rank = groupRank
	}
	v := l.voice(w)
	var r *report
	for _, old := range l.reportOf[v] {
		if old.line > l.failedAt && old.groupRank == groupRank && (group == "" || old.group == "" || old.group == group && old.id == id) && belongs(old) {
			r = old
		}
	}
	if r == nil {
		if len(l.reportOf[v]) >= mostReports && w.rank != none || len(l.reportOf[v]) >= mostSeats || !l.Collector.findings.take(1, maxFindings) {
			return new(report)
		}
		if l.reportOf == nil {
			l.reportOf = map[*voice][]*report{}
		}
		r = &report{voice: v, line: l.number, text: l.quote(start, at), id: none, groupRank: groupRank, in: -1, out: -1}
		l.reportOf[v], l.reports = append(l.reportOf[v], r), append(l.reports, r)
	}
	if group != "" {
		r.group, r.purpose, r.id = group, purpose, id
	}
	return r
}

// readTimeout reads "Watchdog caught ...: WorkNCCL(SeqNum=7, OpType=ALLREDUCE, NumelIn=1, NumelOut=1".
func (l *log) readTimeout(at int) int {
	w, start := l.writer(at, false)
	l.add(watchdogTimeout, w, start, at)
	c := read(l.after(at))
	seq := int64(c.past("SeqNum=").number())
	op := torchOperation(string(c.expect(", OpType=").name()))
	if !c.ok || seq < 1 {
		return 0
	}
	r := l.report(at, func(r *report) bool { return r.seq == seq || r.seq == 0 && r.completed < seq && seq <= r.enqueued })
	if r.seq == 0 {
		r.seq, r.op, r.line, r.text = seq, op, l.number, l.quote(start, at)
	}
	if in, out := c.expect(", NumelIn=").number(), c.expect(", NumelOut=").number(); c.expect(",").ok {
		r.in, r.out = int64(in), int64(out)
	}
	return 0
}

// readProgress reads "last enqueued NCCL work: 9, last completed NCCL work: 6".
func (l *log) readProgress(at int) int {
	c := read(l.after(at))
	c.expect("ast enqueued ").accept("NCCL ")
	enqueued := int64(c.expect("work: ").number())
	completed := int64(c.past("last completed ").past("work: ").number())
	if !c.ok {
		return 0
	}
	l.found = true
	head := l.before(at)
	failed, named := numberAfter(head, " work: ")
	if !named {
		failed, named = numberAfter(head, "sequence id: ")
	}
	r := l.report(at, func(r *report) bool { return r.seq == 0 || named && r.seq == int64(failed) || !named && r.group != "" })
	r.enqueued, r.completed = max(enqueued, 0), max(completed, 0)
	w, start := l.writer(at, false)
	if enqueued > completed || named {
		l.add(pendingWork, w, start, at)
	} else {
		l.add(dumpSignal, w, start, at)
	}
	return 0
}

// torchOperation spells an OpType as dumps do. It returns "" for those that may be transfers, which
// PyTorch numbers apart.
func torchOperation(name string) string {
	name = strings.ToLower(name)
	name = strings.TrimPrefix(name, "_")
	for _, suffix := range []string{"_coalesced", "_base", "_tensor", "_into", "_sparse"} {
		name = strings.TrimSuffix(name, suffix)
	}
	switch name {
	case "allreduce", "allgather":
		return "all_" + name[len("all"):]
	case "alltoall":
		return "all_to_all"
	case "send", "recv", "recvanysource", "coalesced", "unknown":
		return ""
	}
	return name
}

// readGlooBanner reads "[Gloo] Rank 1 is connected to 3 peer ranks. Expected number of connected
// peer ranks is : 3". Ranks write it in pieces, so it counts only if it is whole.
func (l *log) readGlooBanner(at int) int {
	l.found = true
	c := read(l.after(at))
	rank := c.expect("[Gloo] Rank ").rank()
	peers := c.expect(" is connected to ").rank()
	expected := c.expect(" peer ranks. Expected number of connected peer ranks is : ").rank()
	if c.ok && peers == expected && rank <= peers {
		if peers+1 >= max(l.worldSize, l.leastSize) { // a smaller group numbers its ranks itself
			l.rankStarts(start{by: byGloo, rank: rank, size: peers + 1})
		}
		l.noteSize(peers + 1)
	}
	return 0
}

func (l *log) noteSize(size int) {
	if size >= l.worldSize {
		l.worldSize, l.sizedAt = size, l.number
	}
}

// readDeepEP reads "DeepEP timeout check failed: rank = 1, thread = 2, value = 1024".
func (l *log) readDeepEP(at int) int {
	w, start := l.writer(at, false)
	if w == nobody {
		w.local = rankAfter(l.after(at), "rank = ")
	}
	l.add(deepEPTimeout, w, start, at)
	return 0
}
