package joblog

import (
	"bytes"
	"unicode/utf8"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A log is the notes on one file.
type log struct {
	*Collector
	name  string
	found bool
	cut   bool // reading failed
	lines lines

	voiceOf   map[who]*voice
	voiceList []*voice // in order of appearance, as are all lists
	lastVoice *voice
	findings  []*finding
	seen      map[*signature]bool
	troubleAt int // the last line that may tell of a failure
	attempts
	sequel
	following bool // a traceback or a sequel needs the next line
	ncclNotes
	torchNotes
	launcherNotes
	lossNotes
	tracebacks

	// The line being scanned.
	line
	prefix    prefix
	hasPrefix bool
	record    record // NCCL's latest in the line
	commError bool   // the line tells of a failure of communication
}

// A voice is all lines of a log that have the same who.
type voice struct {
	who
	log      *log
	first    int // line
	global   int // its rank, once that has been worked out
	progress int // the last line that shows it at work
	kept     map[*signature][]*finding
}

// A finding is a line that has a signature.
type finding struct {
	*signature
	voice *voice
	line  int
	text  string // set from raw once the log is read, unless its reader has set it
	raw   []byte // reused, since in a flood of errors each replaces the last
	site  *evidence.Site
	// unsure is set if a process can print this and go on, as with an exception that it caught.
	unsure   bool
	inThread bool   // it is an exception that ended another thread than the main one
	outlived bool   // steps of training follow it
	chained  bool   // it is an exception that was raised while another was handled
	course   course // if it is an end that tutti run reports
}

func newLog(c *Collector, name string) *log {
	return &log{Collector: c, name: name, voiceOf: map[who]*voice{}, seen: map[*signature]bool{}}
}

func (l *log) scan(ln line) {
	l.line, l.hasPrefix, l.record, l.commError = ln, false, record{}, false
	phraseIndex().search(l)
	if l.following && ln.from == 0 {
		l.follow()
	}
	l.text = nil // which lies in a block that goes back to its pool
}

func (l *log) follow() {
	if len(l.open) > 0 {
		l.followTraceback()
	}
	if l.watchUntil > 0 {
		l.followSequel()
	}
	l.following = len(l.open) > 0 || l.watchUntil > 0
}

func (l *log) linePrefix() *prefix {
	if !l.hasPrefix {
		if l.prefix, l.hasPrefix = (prefix{who: nobody}), true; l.from == 0 {
			l.prefix = parsePrefix(l.text)
		}
	}
	return &l.prefix
}

// launched returns who the prefix says wrote the line.
func (l *log) launched() who {
	p := l.linePrefix()
	if p.host == "" {
		p.host = string(p.hostName)
	}
	return p.who
}

// after returns the rest of the record that has a phrase at the given place, and before its start.
func (l *log) after(at int) []byte  { return l.text[at:min(len(l.text), at+reach)] }
func (l *log) before(at int) []byte { return l.text[max(0, at-reach):at] }

// writer returns who wrote the text at a place, and where that record starts. Lines of several
// processes get glued together, so the nearest mark counts, and the prefix only if that adjoins it.
func (l *log) writer(at int, byNCCL bool) (w who, start int) {
	p := l.linePrefix()
	floor := max(min(p.end, at), at-reach)
	inRecord := l.record.text > 0 && at-l.record.text < reach
	if inRecord {
		floor = max(floor, min(l.record.text, at))
	}
	if i := lastIndex(l.text[floor:at], "[rank"); i >= 0 {
		if glued := parsePrefix(l.text[floor+i:]); glued.rank != none {
			w = nobody
			w.rank = glued.rank
			return w, floor + i
		}
	}
	switch {
	case inRecord && byNCCL:
		return l.ncclWriter(), l.record.start
	case inRecord:
		return nobody, floor
	case byNCCL && l.readOldHeader():
		return l.ncclWriter(), 0
	}
	return l.launched(), 0
}

// voice returns the voice of w; past the limit, that of nobody.
func (l *log) voice(w who) *voice {
	if v := l.lastVoice; v != nil && v.who == w { // a line often has several findings
		return v
	}
	v := l.voiceOf[w]
	if l.lastVoice = v; v != nil {
		return v
	}
	if w != nobody && !l.voices.take(1, maxVoices) {
		return l.voice(nobody)
	}
	l.leastSize = max(l.leastSize, w.rank+1)
	v = &voice{who: w, log: l, first: l.number, global: none}
	l.voiceOf[w], l.voiceList = v, append(l.voiceList, v)
	return v
}

func (l *log) readSignature(s *signature, at int) {
	if s.role == evidence.Hint && l.seen[s] {
		return
	}
	if len(s.context) > 0 && !contains(l.text[max(0, at-reach):min(len(l.text), at+reach)], s.context...) {
		return
	}
	w, start := l.writer(at, s.byNCCL)
	if s.role != evidence.Hint && s.byNCCL && l.record.info && start == l.record.start {
		return // NCCL tries again, or falls back
	}
	if s.refine != nil {
		if s = s.refine(l.after(at)); s == nil {
			return
		}
	}
	if s.onlyAsError && l.linePrefix().mild {
		return
	}
	if s == hostMemory && l.text[at] == 'u' || s == gpuFault {
		w = l.kernelSubject(at)
	}
	if f := l.add(s, w, start, at); f != nil {
		f.unsure = s.survivable && !l.linePrefix().ranked && !contains(l.before(at), "terminated with exception", "what():")
		if f.mayBeHandled() {
			l.watch(f)
		}
	}
}

// add notes a finding, whose record begins at start and has its phrase at at. It returns nil if the
// finding is not kept.
func (l *log) add(s *signature, w who, start, at int) *finding {
	l.found, l.commError = true, l.commError || !s.own && s.role != evidence.Hint
	if s.role != evidence.Hint && s != ncclWarning {
		l.troubleAt = l.number
	}
	v := l.voice(w)
	kept := v.kept[s]
	var f *finding
	switch n := len(kept); {
	case n > repeatsKept:
		f = kept[n-1]
	case l.Collector.findings.take(1, maxFindings) || !l.seen[s]:
		if v.kept == nil {
			v.kept = map[*signature][]*finding{}
		}
		f = new(finding)
		v.kept[s], l.findings, l.seen[s] = append(kept, f), append(l.findings, f), true
	default:
		return nil
	}
	*f = finding{signature: s, voice: v, line: l.number, raw: append(f.raw[:0], l.excerpt(start, at)...)}
	return f
}

// finish gives the findings their text.
func (l *log) finish() {
	for _, f := range l.findings {
		if f.text == "" {
			f.text = valid(f.raw)
		}
		f.raw = nil
	}
}

// excerpt returns a record, or as much of it as is worth showing.
func (l *log) excerpt(start, at int) []byte {
	const lead, tail = 300, 500
	return bytes.TrimSpace(l.text[max(start, at-lead):min(len(l.text), at+tail)])
}

func (l *log) quote(start, at int) string { return valid(l.excerpt(start, at)) }

func valid(text []byte) string {
	if !utf8.Valid(text) { // which is much the quicker of the two
		text = bytes.ToValidUTF8(text, nil)
	}
	return string(text)
}

func (f *finding) citation() evidence.Citation {
	return evidence.Citation{File: f.voice.log.name, Line: f.line, Entry: none, Rank: f.voice.global, Text: f.text, Site: f.site}
}
