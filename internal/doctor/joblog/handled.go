package joblog

import (
	"bytes"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

const (
	near       = 500 // lines between an error and the failure that it may explain
	stepsToSee = 3   // ranks that are ahead of a failed one may still report a step or two
)

// A sequel watches the lines after errors that may have been handled, for steps of training.
type sequel struct {
	watched               []*finding
	watchFrom, watchUntil int
	step, rises           int
}

// watch starts the sequel of f, which is that of the errors just before it too.
func (l *log) watch(f *finding) {
	const mostWatched = 64
	if l.watchUntil == 0 || len(l.watched) == mostWatched {
		l.watched = l.watched[:0]
	}
	l.sequel = sequel{watched: append(l.watched, f), watchFrom: l.number, watchUntil: l.number + near, step: -1, rises: -1}
	l.following = true
}

// followSequel reads a line after such an error. The watch ends at a failure, since what follows
// that may be the start of another host's output.
func (l *log) followSequel() {
	switch {
	case l.number == l.watchFrom:
	case l.number > l.watchUntil || l.troubleAt > l.watchFrom:
		l.watchUntil = 0
	default:
		if step := stepOf(l.after(0)); step > l.step {
			l.step, l.rises = step, l.rises+1
		}
		if l.rises == stepsToSee {
			for _, f := range l.watched {
				f.outlived = true
			}
			l.watchUntil = 0
		}
	}
}

// stepOf returns the 7 of "step 7", "Iteration: 7" or "global_step=7", or -1.
func stepOf(text []byte) int {
	for _, word := range []string{"step", "Step", "iter", "Iter", "epoch", "Epoch"} {
		if _, rest, found := bytes.Cut(text, []byte(word)); found {
			c := read(bytes.TrimLeft(bytes.TrimPrefix(rest, []byte("ation")), `s :=['"`))
			if step := c.number(); c.ok {
				return step
			}
		}
	}
	return -1
}

// handled says why an error that a process may outlive is not taken for the cause, or returns "".
// troubles are the sure signs of failure in its log, in order.
func (q *inquest) handled(f *finding, troubles []*finding) (why string) {
	exit := q.exits[f.voice.subject()] && f.voice.global != none // buffered output may make it seem outlived
	next := firstFrom(troubles, f.line)
	switch {
	case f.inThread && f.signature == exception:
		return "it ended only a thread"
	case f.outlived && !exit, !q.nearTrouble(f, troubles):
		return "the job went on"
	case f.signature != exception || f.voice.global != none || !q.timedOut || q.unexplainedExit:
		return ""
	case next == nil || next.isTimeout():
		// Any rank may have printed it. Had it ended one, a launcher or a peer would have noticed first.
		return "it names no rank, and no process is seen to end of it"
	}
	return ""
}

// nearTrouble reports whether an error comes just before the job's failure or the end of its log.
// Once a rank has died, the others soon have nothing to say.
func (q *inquest) nearTrouble(f *finding, troubles []*finding) bool {
	const lastWords = 6
	left := f.voice.log.lines.number - f.line
	first := firstFrom(troubles, f.line-near)
	return (first != nil && first.line <= f.line+near) || (q.failed && left <= near) || (left <= lastWords && !q.allFinished())
}

// firstFrom returns the first of some ordered findings that is not before a line, or nil.
func firstFrom(found []*finding, line int) *finding {
	i, _ := slices.BinarySearchFunc(found, line, func(f *finding, line int) int { return f.line - line })
	if i == len(found) {
		return nil
	}
	return found[i]
}

// noteEndings records how processes ended, once their complaints are known.
func (q *inquest) noteEndings(all []*finding) {
	q.exits = map[subject]bool{}
	for _, f := range all {
		if who := f.voice.subject(); f.signature == exited || f.signature == abortedItself {
			q.exits[who], q.unexplainedExit = true, q.unexplainedExit || who.rank != none && q.complaints[who] == nil
		}
		q.timedOut = q.timedOut || f.isTimeout()
	}
}

func (f *finding) isTimeout() bool {
	return slices.Contains([]*signature{watchdogTimeout, pendingWork, dumpSignal, glooTimeout, tuttiTimeout, timeLimit}, f.signature)
}

// mayBeHandled reports whether f would be a cause, unless the program dealt with it.
func (f *finding) mayBeHandled() bool {
	return f.unsure && f.role == evidence.Cause && (f.own || f.aside)
}
