package joblog

import (
	"bytes"
	"cmp"
	"strings"
)

// launcherNotes is what launchers say of the processes that they started.
type launcherNotes struct {
	nested    bool // it has lines of a launcher that may itself be a task of srun or mpirun
	stoppedAt int  // the line at which one began to stop the job
	excusedAt int  // the line at which Python said that it ignores the next exception
	threadAt  int  // or that the next one ended a thread
	stopped   map[int]bool
	blocks    map[who]who // the entry of torchrun's summary that each torchrun is printing
}

var launcherPhrases = []phrase{
	{"host      : ", (*log).readSummaryHost},
	{"(local_rank: ", (*log).readSummaryRank},
	{"exitcode  : ", (*log).readSummaryExit},
	{"failed (exitcode: ", (*log).readTorchrunExit},
	{"Sending process ", (*log).readStop},
	{"Killing subprocess ", (*log).readStop},
	{" terminated with signal ", (*log).readSpawnExit},
	{"srun: error: ", (*log).readSrunExit},
	{"srun: Terminating ", (*log).readJobStop},
	{"srun: Force Terminated", (*log).readJobStop},
	{"srun: Job step aborted", (*log).readJobStop},
	{" CANCELLED AT ", (*log).readCancellation},
	{"noticed that process rank ", (*log).readMpirunExit},
	{"Process name: [[", (*log).readMpirunStatus},
	{"Setting OMP_NUM_THREADS environment variable for each", (*log).readTorchrunBanner},
	{"Exception in thread ", (*log).readThread},
	{"Exception ignored ", (*log).readExcuse},
	{"During handling of the above exception", (*log).readChain},
	{"The above exception was the direct cause", (*log).readChain},
	{"--- Logging error ---", (*log).readExcuse},
}

func (l *log) readExcuse(int) int {
	l.excusedAt = l.number
	return 0
}

func (l *log) readThread(int) int {
	l.threadAt = l.number
	return 0
}

// The entries of torchrun's summary have a line each for the host, the ranks, and the status and pid.

func (l *log) readSummaryHost(at int) int {
	c, w := read(l.after(at)), nobody
	w.host = string(c.past(": ").name())
	l.setBlock(w)
	return 0
}

func (l *log) setBlock(w who) {
	if l.blocks == nil {
		l.blocks = map[who]who{}
	}
	if len(l.blocks) < mostTracebacks {
		l.blocks[l.launched()] = w
	}
}

func (l *log) readSummaryRank(at int) int {
	w, open := l.blocks[l.launched()]
	if !open || w.rank != none { // two summaries are mixed, or this one has no host
		w = nobody
	}
	w.rank, w.local = rankAfter(l.before(at), "rank      : "), rankAfter(l.after(at), "local_rank: ")
	if w.rank != none {
		l.setBlock(w)
	}
	return 0
}

func (l *log) readSummaryExit(at int) int {
	c := read(l.after(at))
	status := c.past(": ").number()
	pid := c.past("(pid: ").number()
	if !c.ok {
		return 0
	}
	w, open := l.blocks[l.launched()]
	if delete(l.blocks, l.launched()); !open {
		w = nobody
	}
	clear(l.failures)
	w.pid, w.label, l.nested = pid, l.launched().label, true
	l.addExit(w, status, at)
	return 0
}

// readTorchrunExit reads "failed (exitcode: -9) local_rank: 2 (pid: 77)".
func (l *log) readTorchrunExit(at int) int {
	c, w := read(l.after(at)), l.launched()
	status := c.past(": ").number()
	w.local = c.expect(") local_rank: ").rank()
	if w.pid = c.expect(" (pid: ").number(); c.ok {
		w.rank, l.nested = none, true
		l.torchrunFails(at)
		l.addExit(w, status, at)
	}
	return len(l.text) - len(c.rest)
}

func (l *log) readStop(at int) int {
	c := read(l.after(at))
	pid := c.past("process ").number()
	if !c.ok || (l.text[at] == 'S' && !c.accept(" closing signal")) {
		return 0
	}
	if l.stopped == nil {
		l.stopped = map[int]bool{}
	}
	if l.voices.take(1, maxVoices) {
		l.stopped[pid] = true
	}
	l.nested = true
	l.readJobStop(at)
	l.noteEnd(pid)
	return 0
}

func (l *log) readJobStop(at int) int {
	if l.stoppedAt == 0 || len(l.failures) > 0 { // torchrun may be stopping another attempt
		l.stoppedAt = cmp.Or(l.stoppedAt, l.number)
		l.add(stopped, nobody, 0, at)
	}
	return 0
}

func (l *log) readCancellation(at int) int {
	switch text := l.after(at); {
	case !contains(l.before(at), "slurmstepd", "STEP ", "JOB "):
		return 0
	case contains(text, "DUE TO NODE FAILURE", "DUE TO PREEMPTION"):
		l.add(nodeLost, nobody, 0, at)
	case contains(text, "DUE TO TIME LIMIT"):
		l.add(timeLimit, nobody, 0, at)
	}
	l.cancelledAt, l.endedAt = l.number, l.number
	return l.readJobStop(at)
}

// readSpawnExit reads "process 2 terminated with signal SIGKILL", of torch.multiprocessing.
func (l *log) readSpawnExit(at int) int {
	w := l.launched()
	if w.local = rankAfter(l.before(at), "ProcessExitedException: process "); w.local != none {
		w.rank, w.pid, l.nested = none, 0, true
		l.addExit(w, statusOf(l.after(at)), at)
	}
	return 0
}

// readSrunExit reads "srun: error: node1: tasks 0-2,5: Killed".
func (l *log) readSrunExit(at int) int {
	c := read(l.after(at))
	if c.expect("srun: error: ").accept("Node failure on ") {
		w := nobody
		w.host = string(c.name())
		l.add(nodeLost, w, 0, at)
		return 0
	}
	w := nobody
	w.host = string(c.name())
	c.expect(": task").accept("s")
	tasks := c.spaces().rankList()
	if !c.expect(": ").ok || len(tasks) > mostSeats {
		return 0
	}
	for _, w.label = range tasks {
		if hasPrefix(c.rest, "Out Of Memory") {
			l.add(hostMemory, w, 0, at)
		} else {
			l.addTaskExit(w, statusOf(c.rest), at)
		}
	}
	return len(l.text)
}

// readMpirunExit reads "mpirun noticed that process rank 2 with PID 7 on node a exited on signal 9".
// The number of the signal is often on the next line.
func (l *log) readMpirunExit(at int) int {
	c, w := read(l.after(at)), nobody
	w.label = c.past("rank ").rank()
	w.pid = c.expect(" with PID ").number()
	if w.host = string(c.expect(" on node ").name()); !c.ok {
		return 0
	}
	status := 1
	if signal, given := numberAfter(c.rest, "signal "); given {
		status = -signal
	}
	l.addExit(w, status, at)
	return len(l.text)
}

// readMpirunStatus reads "Process name: [[4021,1],2]", the first to exit with a status other than 0.
func (l *log) readMpirunStatus(at int) int {
	w := nobody
	if w.label = rankAfter(l.after(at), "],"); w.label != none {
		l.addExit(w, 1, at)
	}
	return 0
}

// readRunExit reads what tutti run says: "rank 2 (pid 7) was killed by SIGKILL (signal 9)".
func (l *log) readRunExit(c cursor, at int) bool {
	w := nobody
	w.rank = c.expect("rank ").rank()
	if c.accept(" (pid ") {
		w.pid = c.number()
		c.expect(")")
	}
	if !c.ok || !hasPrefix(c.rest, " was killed by ") && !hasPrefix(c.rest, " exited with status ") {
		return false
	}
	how, rest, _ := bytes.Cut(c.rest, []byte(";"))
	if f := l.addStatus(w, statusOf(how), at); f != nil {
		l.readCourse(f, rest)
	}
	return true
}

const sigABRT, sigKILL, sigTERM = 6, 9, 15

var signalNames = map[int]string{
	1: "SIGHUP Hangup", 2: "SIGINT Interrupt", 4: "SIGILL Illegal", sigABRT: "SIGABRT Aborted", 7: "SIGBUS Bus", 8: "SIGFPE Floating",
	sigKILL: "SIGKILL Killed", 11: "SIGSEGV Segmentation", sigTERM: "SIGTERM Terminated",
}

// statusOf turns the words for an end into a status, which is minus the signal if there was one.
func statusOf(text []byte) int {
	for signal := range sigTERM + 1 {
		if names := signalNames[signal]; names != "" && contains(text, strings.Fields(names)...) {
			return -signal
		}
	}
	for _, key := range []string{"exit code ", "status "} {
		if status, given := numberAfter(text, key); given {
			return status
		}
	}
	return 1
}

// addTaskExit notes an end that a launcher reports in order, so that it may be its own doing.
func (l *log) addTaskExit(w who, status, at int) {
	if l.stoppedAt > 0 && (status == -sigKILL || status == 128+sigKILL) {
		status = -sigTERM
	}
	l.addExit(w, status, at)
}

func (l *log) addExit(w who, status, at int) {
	l.noteEnd(w.pid)
	l.addStatus(w, status, at)
}

func (l *log) addStatus(w who, status, at int) *finding {
	const byShell = 128
	if status > byShell && status <= byShell+sigTERM {
		status = byShell - status
	}
	s := exited
	switch signal := -status; {
	case status == 0:
		return nil
	case l.stopped[w.pid] && (signal == sigKILL || status > 0), signal == sigTERM, signal == 1, signal == 2:
		s = stopped
	case signal == sigKILL:
		s = killed
	case signal == sigABRT:
		s = abortedItself
	case signal > 0:
		s = crashed
	}
	return l.add(s, w, 0, at)
}
