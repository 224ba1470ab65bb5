package joblog

import (
	"cmp"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A course is what tutti run did about the end of a rank. Only with --survive does it go on.
type course uint8

const (
	failedJob course = iota + 1
	wentOn
	replaced
)

// lossNotes is how a job of tutti run ended.
type lossNotes struct {
	hasLosses   bool
	summedUpAt  int // the line that lists the losses, once all ranks have ended
	jobFailedAt int // the last that says it failed or was interrupted
}

// readCourse reads what follows a rank's end, as in " going on without it (loss 1 of the 2 allowed)".
func (l *log) readCourse(f *finding, text []byte) {
	switch {
	case hasPrefix(text, " going on without it"):
		f.course = wentOn
	case hasPrefix(text, " replacing it "):
		f.course = replaced
	default:
		f.course = failedJob
		return
	}
	l.hasLosses = true
	l.watch(f)
}

// An aftermath is the losses that one launcher went on from, and what came of them.
type aftermath struct {
	log    *log
	losses []*finding
	fatal  *finding           // the first end of a rank that the launcher did not go on from, or nil
	joined map[int]int        // the last line of that log at which each rank joined a communicator
	said   map[int][]*finding // the errors of each rank, or of none; in order, and the launcher's log last
}

// passLosses forgets the losses that the job got past, with the errors that belong to them.
func (q *inquest) passLosses() {
	for _, l := range q.logs {
		if l.hasLosses {
			a := q.aftermathIn(l)
			if past := a.losses[:a.firstFatal()]; len(past) > 0 {
				q.forgetLosses(a, past)
			}
		}
	}
}

func (q *inquest) aftermathIn(l *log) *aftermath {
	a := &aftermath{log: l, said: map[int][]*finding{}, joined: map[int]int{}}
	for _, s := range l.seats {
		if n := len(s.members); n > 0 && s.tutti {
			a.joined[s.global] = max(a.joined[s.global], s.members[n-1].line)
		}
	}
	for _, from := range append(slices.DeleteFunc(slices.Clone(q.logs), func(other *log) bool { return other == l }), l) {
		slices.SortStableFunc(from.findings, func(a, b *finding) int { return a.line - b.line })
		for _, f := range from.findings {
			switch {
			case f.course > failedJob:
				if from == l {
					a.losses = append(a.losses, f)
				}
			case f.course == failedJob:
				if from == l && a.fatal == nil && len(a.losses) > 0 {
					a.fatal = f
				}
			case (f.complains() && f.signature != tuttiWaiting || f.own && !f.chained) && !f.fromKernel():
				a.said[f.voice.global] = append(a.said[f.voice.global], f)
			}
		}
	}
	return a
}

// firstFatal returns the index of the first loss that the job did not get past, or their number. It
// follows last words back from the end that failed the job.
func (a *aftermath) firstFatal() int {
	first := len(a.losses)
	for end := a.fatal; end != nil && first > 0 && (end.signature == exited || end.signature == abortedItself); end = a.losses[first] {
		words := a.origin(a.lastWords(end))
		i := first - 1
		switch {
		case words == nil && end == a.fatal: // nothing else explains it
		case words == nil || words.own:
			return first
		case words.signature == glooClosed || words.signature == peerClosed: // which name no rank
			if a.failedByItself(a.losses[i]) {
				return first
			}
		default:
			for i >= 0 && !a.blames(words, a.losses[i]) {
				i--
			}
			if i < 0 && a.before(words, a.losses[first-1]) { // both ended of one trouble
				i = first - 1
			}
		}
		if i < 0 || a.recovered(a.losses[i], end, words) {
			break
		}
		first = i
	}
	return first
}

// origin follows an error that blames a rank which was not lost to the last error of that rank.
func (a *aftermath) origin(words *finding) *finding {
	const longestChain = 64
	for range longestChain {
		if words == nil || words.signature != tuttiPeer || slices.ContainsFunc(a.losses, func(loss *finding) bool { return a.blames(words, loss) }) {
			break
		}
		blamed := blamedBy(words)
		if len(blamed) != 1 || len(a.said[blamed[0]]) == 0 {
			break
		}
		words = a.said[blamed[0]][len(a.said[blamed[0]])-1]
	}
	return words
}

// failedByItself reports whether another rank's last error is its own, and comes after a loss.
func (a *aftermath) failedByItself(loss *finding) bool {
	for rank, said := range a.said {
		if f := said[len(said)-1]; rank != none && rank != loss.voice.global && f.own && !a.before(f, loss) {
			return true
		}
	}
	return false
}

func (a *aftermath) before(f, end *finding) bool { return f.voice.log == a.log && f.line < end.line }

// lastWords returns the last error of the process whose end is given, or else of any nameless one.
func (a *aftermath) lastWords(end *finding) *finding {
	last := func(rank int, evenLater bool) *finding {
		for _, f := range slices.Backward(a.said[rank]) {
			if evenLater || f.voice.log != a.log || f.line < end.line {
				return f
			}
		}
		return nil
	}
	// The launcher may report an end before it has passed on all output.
	return cmp.Or(last(end.voice.global, end.course != replaced), last(none, false), last(none, end == a.fatal))
}

// blamedBy returns the ranks that an error of Tutti's says are gone or awaited.
func blamedBy(f *finding) []int {
	switch f.signature {
	case tuttiPeer, tuttiUnreachable:
		return allListed(deedText, f.text)
	case tuttiTimeout, tuttiWaiting:
		return allListed(awaitedText, f.text)
	}
	return nil
}

// blames reports whether an error is about a loss. A later wait for a rank that was replaced is one
// for its replacement.
func (a *aftermath) blames(f, loss *finding) bool {
	waits := f.signature == tuttiTimeout || f.signature == tuttiWaiting
	return slices.Contains(blamedBy(f), loss.voice.global) && (!waits || loss.course != replaced || a.before(f, loss))
}

// recovered reports whether ranks were at work after a loss, although the last words of the one that
// ended next, if any, are about that.
func (a *aftermath) recovered(loss, end, words *finding) bool {
	latest := loss
	if words != nil && !a.before(words, loss) {
		latest = words
	}
	if latest.outlived || latest.voice.log == a.log && a.joined[end.voice.global] > latest.line {
		return true
	}
	for rank, said := range a.said {
		// A rank that has not recovered can only repeat its first error.
		i := slices.IndexFunc(said, func(f *finding) bool { return a.blames(f, loss) })
		last := said[len(said)-1]
		if rank != none && (i >= 0 || words == nil) && last.signature == tuttiPeer && slices.Equal(blamedBy(last), []int{end.voice.global}) && !a.blames(last, loss) {
			return true
		}
	}
	return false
}

func (q *inquest) forgetLosses(a *aftermath, past []*finding) {
	last := past[len(past)-1]
	succeeded := a.log.summedUpAt > last.line && a.log.jobFailedAt < last.line && a.fatal == nil
	lost, pids, endsLater := map[int]*finding{}, map[int]bool{}, map[int]bool{}
	for _, f := range past {
		lost[f.voice.global], pids[f.voice.pid] = f, true
	}
	delete(pids, 0)
	for _, f := range a.log.findings {
		endsLater[f.voice.global] = endsLater[f.voice.global] || f.course != 0 && f.line > last.line
	}
	belongs := func(f *finding) bool {
		v := f.voice
		switch loss := lost[v.global]; {
		case f.role == evidence.Hint:
			return false
		case f.course != 0:
			return v.log == a.log && f.course > failedJob && f.line <= last.line
		case pids[v.pid]:
			return true
		case f.fromKernel():
			return false
		case loss != nil && (loss.course == wentOn || a.before(f, loss) || f.own && !endsLater[v.global]):
			return true
		case !f.complains():
			return v.global == none && f.own && (succeeded || a.before(f, last))
		case succeeded || a.before(f, last):
			return true
		}
		blamed := blamedBy(f)
		return len(blamed) > 0 && !slices.ContainsFunc(blamed, func(rank int) bool { return lost[rank] == nil || endsLater[rank] || !a.blames(f, lost[rank]) })
	}
	for _, l := range q.logs {
		l.findings = slices.DeleteFunc(l.findings, belongs)
	}
	q.forgetCommunicators(pids)
	q.succeeded = q.succeeded || succeeded && len(q.dumps) == 0 // which know better how ranks ended
	q.noteLosses(a, past)
}

// forgetCommunicators sets aside the calls of those that lost a process, since they end unevenly.
func (q *inquest) forgetCommunicators(pids map[int]bool) {
	broken := map[string]bool{}
	for _, s := range q.seats {
		for _, m := range s.members {
			broken[m.name] = broken[m.name] || s.tutti && pids[s.process.voice.pid]
		}
	}
	for _, s := range q.seats {
		s.members = slices.DeleteFunc(s.members, func(m *member) bool { return broken[m.name] })
	}
	for _, s := range q.seats { // a replacement has the rank now
		if p := q.places[s.global]; p != nil && pids[p.pid] && !pids[s.process.voice.pid] {
			p.seat, p.host, p.pid, p.file = s, s.process.voice.host, s.process.voice.pid, s.process.voice.log.name
		}
	}
}

func (q *inquest) noteLosses(a *aftermath, past []*finding) {
	const mostNotes = 3
	for _, loss := range past[:min(len(past), mostNotes)] {
		why := ""
		if words := a.lastWords(loss); words != nil && words.own && words.voice.global == loss.voice.global {
			why = ", which " + words.what + q.detail(words.signature, words)
		}
		q.note("The job went on after the loss of rank %d at %s:%d%s.", loss.voice.global, a.log.name, loss.line, why)
	}
	if len(past) > mostNotes {
		q.note("It went on after %d more losses.", len(past)-mostNotes)
	}
}
