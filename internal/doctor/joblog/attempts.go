package joblog

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// attempts tells where a job was started again. The end of a process is not enough, since the logs
// of several hosts may follow each other in one file: something must happen that happens only once
// in an attempt.
type attempts struct {
	endedAt     int             // the last line at which a launcher reported the end of a process
	failedAt    int             // or torchrun that of all its workers
	cancelledAt int             // or Slurm that of the job
	goneAt      map[int]int     // the same by pid
	leastSize   int             // of the job, by the ranks that have spoken
	starts      map[start]onset // since the last restart
	failures    map[who]moment  // of each torchrun that has not printed its summary

	restartedAt int
	earlier     *finding // what most likely ended an earlier attempt
}

// A start is a place in the job that one process takes in each attempt.
type start struct {
	by         starter
	rank, size int
	host       string
	device     int
}

type starter uint8

const (
	byTorchrun starter = iota
	byGloo
	byTutti
	byNCCL
	byNCCLOnGPU // with a host and a device
)

type onset struct {
	line, pid int
	id        uint64 // of NCCL's communicator, or 0
}

type moment struct{ line, second int }

// noteEnd notes that a launcher has seen a process end, or has begun to stop it.
func (l *log) noteEnd(pid int) {
	if l.endedAt = l.number; pid == 0 || len(l.goneAt) >= maxRanks {
		return
	}
	if l.goneAt == nil {
		l.goneAt = map[int]int{}
	}
	l.goneAt[pid] = l.number
}

func (l *log) noteStart(s start, o onset) {
	if l.starts == nil {
		l.starts = map[start]onset{}
	}
	if _, known := l.starts[s]; !known && len(l.starts) < maxRanks {
		l.starts[s] = o
	}
}

// rankStarts notes the first words of a global rank.
func (l *log) rankStarts(s start) {
	if old, known := l.starts[s]; known && l.endedAt > old.line {
		l.restart(l.afterEnd(old.line))
	}
	l.noteStart(s, onset{line: l.number})
}

// readTorchrunBanner reads what each torchrun says as it starts. Hosts cannot be told apart by it.
func (l *log) readTorchrunBanner(int) int {
	s := start{by: byTorchrun}
	if old, known := l.starts[s]; known && l.cancelledAt > old.line {
		l.restart(l.number)
	}
	l.noteStart(s, onset{line: l.number})
	return 0
}

// communicatorStarts notes that the writer of the latest record takes a rank in a new communicator.
// Sibling groups have equal ranks and sizes, so a repeat counts only on the same GPU, unless Slurm
// had ended the job and may have moved it.
func (l *log) communicatorStarts(rank, size, device int, id uint64) {
	l.leastSize = max(l.leastSize, size)
	now := onset{l.number, l.record.pid, id}
	anywhere, here := start{by: byNCCL, rank: rank, size: size}, start{byNCCLOnGPU, rank, size, string(l.record.host), device}
	another := func(old onset) bool { return old.line > 0 && (id != old.id || id == 0 && now.pid != old.pid) }
	if old := l.starts[anywhere]; another(old) && l.cancelledAt > old.line {
		l.restart(l.number)
	} else if old := l.starts[here]; another(old) && (l.goneAt[old.pid] > old.line || now.pid != old.pid && l.troubleAt > old.line) {
		l.restart(l.afterEnd(old.line))
	}
	l.noteStart(anywhere, now)
	l.noteStart(here, now)
}

// afterEnd returns where an attempt begins that follows one which ran at a line. A rank may fail
// before any has announced itself, so that is as early as is safe. Ranks still speak once Slurm has
// cancelled the job.
func (l *log) afterEnd(line int) int {
	if l.endedAt > max(line, l.cancelledAt) {
		return l.endedAt + 1
	}
	return l.number
}

var clock = regexp.MustCompile(`(\d\d):(\d\d):(\d\d)[.,\d]*(?: +(\d+) )?`)

// torchrunFails notes that torchrun has stopped its workers. If it then prints no summary, it starts
// them again; but that is certain only once it fails again. Hosts' torchruns may look alike and fail
// together, so it must be later by the time that an attempt takes.
func (l *log) torchrunFails(at int) {
	const shortestAttempt, day = 2, 24 * 60 * 60
	m := clock.FindStringSubmatch(string(l.before(at)))
	if m == nil {
		return
	}
	now, agent := moment{line: l.number}, l.launched()
	for _, part := range m[1:4] {
		n, _ := strconv.Atoi(part) // which is digits
		now.second = 60*now.second + n
	}
	agent.pid, _ = strconv.Atoi(m[4]) // 0 in releases that give none
	if old, failed := l.failures[agent]; failed {
		if apart := (now.second - old.second + day) % day; apart >= shortestAttempt && apart <= day-shortestAttempt {
			l.restart(old.line + 1)
		}
	}
	if l.failedAt = l.number; l.failures == nil {
		l.failures = map[who]moment{}
	}
	if len(l.failures) < maxRanks {
		l.failures[agent] = now
	}
}

// restart forgets what came before a line.
func (l *log) restart(line int) {
	l.restartedAt, l.leastSize = line, 0
	maps.DeleteFunc(l.starts, func(_ start, o onset) bool { return o.line < line })
	maps.DeleteFunc(l.failures, func(_ who, m moment) bool { return m.line < line })
	maps.DeleteFunc(l.goneAt, func(_, at int) bool { return at < line })
	maps.DeleteFunc(l.stopped, func(pid int, _ bool) bool { return l.goneAt[pid] == 0 })
	if l.sizedAt < line {
		l.worldSize = 0
	}
	l.forgetFindings(line)
	l.forgetProcesses(line)

	speaking := map[*voice]bool{}
	l.reports, l.reportOf = slices.DeleteFunc(l.reports, func(r *report) bool { return r.line < line }), map[*voice][]*report{}
	for _, r := range l.reports {
		l.reportOf[r.voice], speaking[r.voice] = append(l.reportOf[r.voice], r), true
	}
	for _, p := range l.processes {
		speaking[p.voice] = true
	}
	l.voiceList = slices.DeleteFunc(l.voiceList, func(v *voice) bool { return v.first < line && len(v.kept) == 0 && !speaking[v] })
	l.voiceOf, l.lastVoice = map[who]*voice{}, nil
	for _, v := range l.voiceList {
		l.voiceOf[v.who] = v
	}
}

func (l *log) forgetFindings(line int) {
	l.finish()
	isOld := func(f *finding) bool { return f.line < line }
	var old []*finding
	for _, f := range l.findings {
		if f.voice.kept = nil; isOld(f) {
			old = append(old, f)
		}
	}
	l.earlier = cmp.Or(likeliestCause(old), l.earlier)
	l.findings, l.banners, l.stoppedAt = slices.DeleteFunc(l.findings, isOld), slices.DeleteFunc(l.banners, isOld), 0
	clear(l.seen)
	for _, f := range l.findings {
		if f.voice.kept == nil {
			f.voice.kept = map[*signature][]*finding{}
		}
		f.voice.kept[f.signature], l.seen[f.signature] = append(f.voice.kept[f.signature], f), true
		if f.signature == stopped && f.voice.who == nobody {
			l.stoppedAt = cmp.Or(l.stoppedAt, f.line)
		}
	}
}

func (l *log) forgetProcesses(line int) {
	isOld := func(p *process) bool { return p.first < line }
	for _, s := range l.seats {
		if isOld(s.process) {
			l.calls.take(-max(cap(s.calls.entries)-leastCalls, 0), maxCalls)
		}
	}
	l.seats = slices.DeleteFunc(l.seats, func(s *seat) bool { return isOld(s.process) })
	l.processes, l.record.process = slices.DeleteFunc(l.processes, isOld), nil
	maps.DeleteFunc(l.processAt, func(_ hostPID, p *process) bool { return isOld(p) })
	for pid, list := range l.processOf {
		l.processOf[pid] = slices.DeleteFunc(list, isOld)
	}
}

// likeliestCause returns the finding that is believed first, of those that tell of a failure.
func likeliestCause(found []*finding) *finding {
	found = slices.DeleteFunc(slices.Clone(found), func(f *finding) bool { return f.role == evidence.Hint || f.unsure || f.fromKernel() })
	if len(found) == 0 {
		return nil
	}
	return slices.MinFunc(found, func(a, b *finding) int {
		return slices.Index(signatures, a.signature) - slices.Index(signatures, b.signature)
	})
}

var attemptInPath = regexp.MustCompile(`^(.*)attempt_(\d{1,6})/\d+/std[a-z.]+$`)

// keepLastAttempt sets aside the files of torchrun's earlier attempts, and tells of all restarts.
func (q *inquest) keepLastAttempt() {
	attemptOf := func(l *log) (run string, n int) {
		if m := attemptInPath.FindStringSubmatch(filepath.ToSlash(l.name)); m != nil {
			n, _ = strconv.Atoi(m[2]) // which is digits
			return "/" + m[1], n
		}
		return "", 0
	}
	last := map[string]int{}
	for _, l := range q.logs {
		run, n := attemptOf(l)
		last[run] = max(last[run], n)
	}
	var kept []*log
	var earlier []*finding
	var sign string
	for _, l := range q.logs {
		if run, n := attemptOf(l); n < last[run] {
			earlier, sign = append(earlier, l.findings...), cmp.Or(sign, fmt.Sprint("attempt_", last[run]))
			continue
		}
		if kept = append(kept, l); l.restartedAt > 0 {
			sign = cmp.Or(sign, fmt.Sprintf("%s:%d", l.name, l.restartedAt))
		}
		if l.earlier != nil {
			earlier = append(earlier, l.earlier)
		}
	}
	if q.logs = kept; sign != "" {
		q.note("The job was started again. This is about its last attempt, from %s.", sign)
	}
	if f := likeliestCause(earlier); f != nil {
		q.note("An earlier attempt failed at %s:%d: %s", f.voice.log.name, f.line, f.text)
	}
	q.doubtLastAttempt()
}

// doubtLastAttempt warns of a restart that left no sure sign.
func (q *inquest) doubtLastAttempt() {
	const summaryLines = 100 // within which torchrun would have begun its summary
	for _, l := range q.logs {
		line := 0
		for _, m := range l.failures {
			line = max(line, m.line)
		}
		if line > 0 && l.lines.number-line > summaryLines {
			q.note("torchrun did not end after the failure at %s:%d. If it started the job again, give only the lines after that.", l.name, line)
			return
		}
	}
}
