package joblog

import (
	"bytes"
	"slices"
	"strconv"
)

// readTutti reads a line of Tutti's debug log, one of its errors, or a report of tutti run.
func (l *log) readTutti(at int) int {
	const longestLine = 4096
	text := l.text[at+len("tutti: ") : min(len(l.text), at+longestLine)]
	c := read(text)
	message := c.name()
	if c.accept(`","host":`) || c.accept(`" host=`) || c.accept(" host=") {
		l.found = true
		return l.readDebugLine(at, string(message), fields{text, hasPrefix(text[len(message):], `",`)})
	}
	c = read(text)
	if c.accept("the job failed: first ") {
		l.readRunExit(c, at)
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
	for _, f := range []fields{{l.text[start:], false}, {l.text[start:], true}} {
		if rank := f.rank("rank"); rank != none { // a warning, or the debug log's copy of an error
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
		f.text, f.unsure = l.quote(at, at), s == tuttiWaiting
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

// fields are slog's attributes, as text or JSON.
type fields struct {
	text []byte
	json bool
}

func (f fields) value(key string) []byte {
	var space [24]byte
	mark := append(append(append(space[:0], ' '), key...), '=')
	if f.json {
		mark = append(append(append(space[:0], '"'), key...), '"', ':')
	}
	_, value, found := bytes.Cut(f.text[:min(len(f.text), 4*reach)], mark)
	if !found {
		return nil
	}
	ends := " ,}"
	if hasPrefix(value, `"`) {
		value, ends = value[1:], `"`
	}
	value = value[:min(len(value), longestName)]
	if i := bytes.IndexAny(value, ends); i >= 0 {
		return value[:i]
	}
	return value
}

func (f fields) number(key string) int {
	c := read(f.value(key))
	return c.number()
}

func (f fields) rank(key string) int {
	c := read(f.value(key))
	return c.rank()
}

func (l *log) readDebugLine(at int, message string, f fields) int {
	rank := f.rank("rank")
	if rank == none || !slices.Contains([]string{"call", "joining", "joined", "bound", "closed", "aborted"}, message) {
		return 0 // a failure's text is read as an error
	}
	l.record = record{host: f.value("host"), pid: f.number("pid"), adjoins: true}
	p := l.process()
	if l.record = (record{}); p == nil {
		return 0
	}
	s := l.seat(p, rank, true)
	if s == nil {
		return 0
	}
	var space [2 * longestName]byte
	key := append(append(strconv.AppendInt(space[:0], int64(rank), 10), ' '), f.value("group")...)
	switch m := p.named[string(key)]; {
	case message == "joining":
		l.worldSize = max(l.worldSize, f.rank("size"))
	case message == "joined":
		groupRank, size := f.rank("group_rank"), f.rank("size")
		if groupRank == none || groupRank >= size {
			break
		}
		if m = l.newMember(s, groupRank, size); m != nil {
			if p.named == nil {
				p.named = map[string]*member{}
			}
			m.name, m.stage, p.named[string(key)], p.voice.progress = string(f.value("group")), ready, m, l.number
		}
	case message == "bound":
		s.device, s.bus = f.rank("gpu"), parseBus(f.value("bus"))
	case m == nil:
	case message == "closed":
		m.stage = destroyed
	case message == "aborted":
		m.stage = aborted
	case f.value("algorithm") == nil: // the last attribute
		p.damaged = true
	default:
		l.readTuttiCall(m, f)
	}
	return at + len("tutti: ") + len(message)
}

func (l *log) readTuttiCall(m *member, f fields) {
	name := f.value("op")
	if string(name) == "put" || hasPrefix(name, "wait for") { // the peer makes no matching call
		return
	}
	e := entry{member: m, seq: int64(f.number("seq")), form: form{op: uint8(len(operations) - 1), count: int64(f.number("count"))}}
	if i := slices.IndexFunc(operations, func(op operation) bool { return op.tutti == string(name) }); i >= 0 {
		e.op = uint8(i)
	}
	e.datatype = uint8(max(0, slices.Index(datatypes, string(f.value("type")))))
	switch op := &operations[e.op]; {
	case op.rooted:
		e.peer = int32(f.number("root"))
	case op.kind != 0:
		e.peer, e.tag = int32(f.number("peer")), int32(f.number("tag"))
	}
	if operations[e.op].reduces {
		e.reduction = uint8(max(0, slices.Index(reductions, string(f.value("reduction")))))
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
	{communicationError, []string{"join: ", "the job failed: "}},
}

var peerDeeds = []string{
	" died", " closed the communicator", " aborted the communicator", " refused its own ", " failed: tutti",
	" sent a malformed message", " sent a message of the wrong length", " has a buffer that cannot be read",
}
