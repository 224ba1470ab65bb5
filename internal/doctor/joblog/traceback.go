package joblog

import (
	"bytes"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// tracebacks follows Python's tracebacks, of which each writer may have one under way.
type tracebacks struct {
	open  map[who]*traceback
	until int // the line at which unfinished ones are given up

	chaining map[who]bool // the writers whose next traceback continues their last
}

type traceback struct {
	frames   []evidence.Frame // outermost first
	writers  int              // more than one if processes that look alike print at once
	mixed    bool
	ignored  bool
	inThread bool
	chained  bool
}

const (
	mostFrames     = 24
	mostTracebacks = 1 << 13
	tracebackLines = 200_000 // enough for all ranks of a large job to print theirs at once
)

func (l *log) readTraceback(at int) int {
	w, start := l.writer(at, false)
	lead := l.text[max(start, at-reach):at]
	if contains(lead, "traceback : ") { // torchrun's summary repeats it
		return 0
	}
	if l.open == nil {
		l.open = map[who]*traceback{}
	}
	if t := l.open[w]; t != nil && w.rank == none && w.pid == 0 {
		t.writers, t.mixed = t.writers+1, true
	} else if len(l.open) < mostTracebacks {
		l.open[w] = &traceback{writers: 1, ignored: l.linePrefix().mild || l.number-l.excusedAt <= 1 && l.excusedAt > 0}
		l.open[w].inThread = l.number-l.threadAt <= 1 && l.threadAt > 0
		l.open[w].chained = l.chaining[w]
	}
	delete(l.chaining, w)
	l.until, l.following = l.number+tracebackLines, true
	return 0
}

func (l *log) readChain(at int) int {
	if l.chaining == nil {
		l.chaining = map[who]bool{}
	}
	if w, _ := l.writer(at, false); len(l.chaining) < mostTracebacks {
		l.chaining[w] = true
	}
	return 0
}

// followTraceback reads a line that may be part of a traceback.
func (l *log) followTraceback() {
	if l.number > l.until {
		l.open = nil
		return
	}
	p := *l.linePrefix()
	p.who = l.launched()
	start := 0
	if p.rank == none { // it may be behind a prefix of another kind, or a progress bar
		if start = bytes.Index(l.after(0), []byte("[rank")); start >= 0 {
			if glued := parsePrefix(l.text[start:]); glued.rank != none {
				p = glued
				p.end += start
			}
		}
	}
	t := l.open[p.who]
	if t == nil {
		return
	}
	body := l.after(p.end)
	if c := read(body); c.spaces().accept(`File "`) {
		t.addFrame(c.rest)
		return
	}
	if !isException(body, p.ranked) {
		return
	}
	if t.writers--; t.writers == 0 {
		delete(l.open, p.who)
	}
	if t.ignored {
		return
	}
	f := l.addException(&p, max(start, 0), t)
	if f == nil {
		return
	}
	if f.inThread, f.chained = t.inThread, t.chained; f.mayBeHandled() {
		l.watch(f)
	}
	if !t.mixed && len(t.frames) > 0 {
		slices.Reverse(t.frames)
		f.site = &evidence.Site{Frames: t.frames}
	}
}

// mayCommunicate reports whether the frames leave it open that the exception came from a call between ranks.
func (t *traceback) mayCommunicate() bool {
	return !t.inThread && (t.mixed || len(t.frames) == 0) || slices.ContainsFunc(t.frames, func(f evidence.Frame) bool {
		return contains([]byte(f.File), "distributed", "torch/nn/parallel", "torch/autograd", "tutti/")
	})
}

// addFrame reads `train.py", line 7, in main`, and keeps the innermost frames.
func (t *traceback) addFrame(text []byte) {
	const longestPath = 300
	file, rest, _ := bytes.Cut(text, []byte(`", line `))
	c := read(rest)
	if line := c.number(); c.ok && len(file) <= longestPath {
		c.accept(", in ")
		if len(t.frames) == mostFrames {
			t.frames = slices.Delete(t.frames, 0, 1)
		}
		function := bytes.TrimSpace(c.rest[:min(len(c.rest), longestName)])
		t.frames = append(t.frames, evidence.Frame{File: string(file), Line: line, Function: string(function)})
	}
}

// readLoneException takes "[rank3]: KeyError: 7" without its traceback, as excerpts have it.
func (l *log) readLoneException(at int) int {
	if p := l.linePrefix(); p.ranked && at-p.end < longestName && l.open[l.launched()] == nil && isException(l.after(p.end), false) {
		if l.open == nil {
			l.open = map[who]*traceback{}
		}
		l.open[p.who], l.until, l.following = &traceback{writers: 1}, max(l.until, l.number), true
	}
	return 0
}

func isExceptionName(name []byte) bool {
	return slices.ContainsFunc([]string{"Error", "Exception", "Interrupt", "Exit", "Iteration"}, func(end string) bool { return hasSuffix(name, end) })
}

// isException reports whether text is like "module.SomeError: why". Where only tracebacks are
// written, the class may have any name.
func isException(text []byte, anyName bool) bool {
	c := read(text)
	name := c.name()
	if !c.ok || (!c.accept(":") && len(c.spaces().rest) > 0) {
		return false
	}
	dot := bytes.LastIndexByte(name, '.')
	class := name[dot+1:]
	return len(class) > 0 && isUpper(class[0]) && (anyName || dot > 0 || isExceptionName(class))
}

// addException notes the exception that follows p, and returns its finding, if it has one.
func (l *log) addException(p *prefix, start int, t *traceback) *finding {
	text := l.after(p.end)
	class, _, _ := bytes.Cut(text, []byte(":"))
	if n := len(l.findings); n > 0 && l.findings[n-1].line == l.number && (l.commError || l.findings[n-1].own) {
		f := l.findings[n-1] // a signature on this line says more
		f.unsure = f.unsure && !p.ranked
		return f
	}
	s := exception
	switch {
	case contains(class, relayedExceptions...):
		return nil
	case contains(text, stopExceptions...):
		s = stopped
	case l.commError, contains(text, communicationExceptions...), contains(text, "tutti: ") && !contains(class, "ValueError", "TypeError"),
		contains(text, socketExceptions...) && (p.ranked || t.mayCommunicate()):
		s = communicationError
	}
	f := l.add(s, p.who, start, p.end)
	if f != nil && s == exception {
		f.text, f.unsure = l.quote(p.end, p.end), !p.ranked
	}
	return f
}

var (
	// relayedExceptions are how a parent process tells of its child's failure.
	relayedExceptions = []string{
		"ChildFailedError", "CalledProcessError", "ProcessRaisedException", "ProcessExitedException", "EngineDeadError",
		"ActorDiedError", "RayActorError", "SystemExit",
	}
	stopExceptions          = []string{"KeyboardInterrupt", "SignalException", "killed by signal: Terminated", "SIGTERM"}
	communicationExceptions = []string{
		"torch.distributed.Dist", "DistBackendError", "DistNetworkError", "DistStoreError", "Rendezvous", "NCCL error", "NCCL Error",
		"NCCL communicator", "ProcessGroup", "/gloo/", "Gloo ", "monitoredBarrier", "TCPStore", "store based barrier", "Socket Timeout",
		"Timed out waiting ",
	}
	// socketExceptions come from any library that uses the network, such as one that uploads metrics.
	socketExceptions = []string{"Connection reset", "Connection closed", "Broken pipe"}
)
