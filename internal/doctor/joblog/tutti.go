package joblog

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
)

const longestLine = 4096 // that Tutti writes

// readTutti reads a line of Tutti's debug log, one of its errors, or a report of tutti run.
func (l *log) readTutti(at int) int {
	text := l.text[at+len("tutti: ") : min(len(l.text), at+longestLine)]
	c := read(text)
	message := c.name()
	var a attributes
	if quoted := c.accept(`"`); hasPrefix(c.rest, " host=") {
		a.readText(c.rest)
	} else if start := max(0, at-longestLine); quoted {
		if open := bytes.LastIndexByte(l.text[start:at], '{'); open >= 0 {
			a.readJSON(l.text[start+open+1 : at+len("tutti: ")+len(text)])
		}
	}
	if a.host != nil {
		l.found = true
		return l.readDebugLine(at, string(message), &a)
	}
	c = read(text)
	if hasPrefix(text, "the job failed: ") || hasPrefix(text, "stopping the ranks on ") || contains(text[:min(len(text), longestName)], " reports a fault: ") {
		l.jobFailedAt = l.number
	}
	if c.accept("the job failed: first ") {
		l.readRunExit(c, at)
		l.noteEnd(0)
		return len(l.text)
	}
	if c.accept("the job had gone on after ") {
		l.summedUpAt = l.number
		return len(l.text)
	}
	if l.readRunExit(c, at) {
		return len(l.text)
	}
	l.readTuttiError(at, text[:min(len(text), reach)])
	return 0
}

func (l *log) readTuttiError(at int, text []byte) {
	i := slices.IndexFunc(tuttiErrors, func(e tuttiError) bool { return contains(text, e.words...) })
	if i < 0 {
		return
	}
	s := tuttiErrors[i].signature
	w, start := l.writer(at, false)
	for _, key := range []string{" rank=", `"rank":`} {
		if rank := rankAfter(l.text[max(start, at-reach):min(len(l.text), at+longestLine)], key); rank != none { // a warning, or the debug log's copy of an error
			w.rank = rank
		}
	}
	switch {
	case s == tuttiTimeout: // which all ranks repeat, naming the first that gave up
		w = nobody
		w.rank = rankBefore(text, " gave up after")
	case s == tuttiWaiting && w.rank == none:
		w.rank = rankBefore(text, " has waited ")
	case contains(text, " had said: ", " reports a fault: "):
		w = nobody
	}
	if f := l.add(s, w, start, at); f != nil {
		if f.text, f.unsure = l.quote(at, at), s == tuttiWaiting || s.survivable && !l.linePrefix().ranked; f.mayBeHandled() || s == tuttiPeer && l.hasLosses {
			l.watch(f)
		}
	}
}

// rankBefore returns the 3 of "rank 3 words", or none.
func rankBefore(text []byte, words string) int {
	head, _, found := bytes.Cut(text, []byte(words))
	if i := bytes.LastIndex(head, []byte("rank ")); found && i >= 0 {
		return rankAfter(head[i:], "rank ")
	}
	return none
}

func (l *log) readDebugLine(at int, message string, a *attributes) int {
	rank := rankIn(a.rank)
	if rank == none || !slices.Contains([]string{"call", "joining", "joined", "bound", "closed", "aborted"}, message) {
		return 0 // a failure's text is read as an error
	}
	if message == "joining" {
		l.rankStarts(start{by: byTutti, rank: rank, size: rankIn(a.size)})
	}
	l.record = record{host: a.host, pid: numberIn(a.pid), adjoins: true}
	p := l.process()
	if l.record = (record{}); p == nil {
		return 0
	}
	s := l.seat(p, rank, true)
	if s == nil {
		return 0
	}
	var space [2 * longestName]byte
	key := append(append(strconv.AppendInt(space[:0], int64(rank), 10), ' '), a.group...)
	switch m := p.named[string(key)]; {
	case message == "joining":
		l.noteSize(rankIn(a.size))
	case message == "joined":
		groupRank, size := rankIn(a.groupRank), rankIn(a.size)
		if groupRank == none || groupRank >= size {
			break
		}
		if m = l.newMember(s, groupRank, size); m != nil {
			if p.named == nil {
				p.named = map[string]*member{}
			}
			m.name, m.stage, p.named[string(key)], p.voice.progress = string(a.group), ready, m, l.number
		}
	case message == "bound":
		s.device, s.bus = rankIn(a.gpu), parseBus(a.bus)
	case m == nil:
	case message == "closed":
		m.stage = destroyed
	case message == "aborted":
		m.stage = aborted
	case !a.whole:
		p.damaged = true
	default:
		l.readTuttiCall(m, a)
	}
	return at + len("tutti: ") + len(message)
}

func (l *log) readTuttiCall(m *member, a *attributes) {
	name := a.op
	if string(name) == "put" || string(name) == "get" || string(name) == "signal" || string(name) == "wait_signal" { // the peer makes no matching call
		return
	}
	e := entry{member: m, seq: int64(numberIn(a.seq)), form: form{op: uint8(len(operations) - 1), count: int64(numberIn(a.count))}}
	if i := slices.IndexFunc(operations, func(op operation) bool { return cmp.Or(op.tutti, op.name) == string(name) }); i >= 0 {
		e.op = uint8(i)
	}
	e.datatype = uint8(max(0, slices.Index(datatypes, string(a.datatype))))
	switch op := &operations[e.op]; {
	case op.rooted:
		e.peer = int32(numberIn(a.peer))
	case op.kind != 0:
		e.peer, e.tag = int32(numberIn(a.peer)), int32(numberIn(a.tag))
	}
	if operations[e.op].reduces {
		e.reduction = uint8(max(0, slices.Index(reductions, string(a.reduction))))
	}
	l.count(&e)
}

// A tuttiError is told by its words, which are those of package fault and its users.
type tuttiError struct {
	*signature
	words []string
}

// The first that matches counts, since an error may quote another.
var tuttiErrors = []tuttiError{
	{tuttiWaiting, []string{"possible deadlock: ", "still waiting for ", " has waited "}},
	{tuttiDeadlock, []string{"deadlock: rank "}},
	{tuttiMismatch, []string{"ranks disagree on the "}},
	{tuttiSetup, []string{"ranks disagree on ", " was claimed twice", " is in use by another ", "no usable CUDA driver", "CUDA driver sees no GPU", "there is no GPU "}},
	{tuttiUnreachable, []string{" cannot be reached (", " has been silent for ", " became unreachable for "}},
	{tuttiPeer, peerDeeds},
	{tuttiTimeout, []string{" gave up after "}},
	{tuttiDevice, []string{"the GPU engine "}},
	{tuttiInput, []string{"routing: choice ", "page table: "}},
	{tuttiCapacity, []string{", but the capacity is "}},
	{tuttiMisuse, []string{"the lease taken at ", "the scope begun at ", "the pool is closed", "this is the zero "}},
	{communicationError, []string{"join: ", "the job failed: "}},
}

var peerDeeds = []string{
	" died", " closed the communicator", " aborted the communicator", " refused its own ", " failed: tutti",
	" sent a malformed message", " sent a message of the wrong length", " has a buffer that cannot be read",
}
