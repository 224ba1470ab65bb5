package joblog

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// ncclNotes is what a log says of processes and communicators, by NCCL's lines or Tutti's.
type ncclNotes struct {
	processOf map[int][]*process   // by pid
	processAt map[hostPID]*process // since containers give equal pids on every host
	processes []*process
	seats     []*seat
	banners   []*finding
	folded    bool // Ray has dropped repeated lines
}

// A record is NCCL's "host:pid:tid [device] NCCL INFO text" within a line.
type record struct {
	start, text int // text is 0 if there is no record
	host        []byte
	pid, device int
	process     *process // once it has been looked up
	info        bool
	adjoins     bool // it follows the line's prefix, which is thus its own
}

// A process is a writer of NCCL's lines.
type process struct {
	voice    *voice
	first    int // line
	host     string
	glued    bool // host may begin with the end of other text
	seats    []*seat
	memberOf map[uint64]*member // by the communicator's address
	named    map[string]*member // Tutti's, by rank and group
	damaged  bool               // a line about a call could not be read, so calls cannot be counted
	address  string
	settings map[string]string
}

func (l *log) readWarning(at int) int {
	l.found = true
	l.readHeader(at, false)
	if text := l.after(l.record.text); hasPrefix(text, "Cuda failure") && contains(l.text[l.record.start:at], "nvls.cc") {
		l.add(nvlsFault, l.ncclWriter(), l.record.start, at).doubt()
		return l.record.text + len("Cuda failure")
	} else if !contains(text, harmlessWarnings...) {
		before := l.commError
		l.add(ncclWarning, l.ncclWriter(), l.record.start, at).doubt()
		l.commError = before
	}
	return 0
}

func (f *finding) doubt() {
	if f != nil {
		f.unsure = true
	}
}

// readHeader finds the start of the record whose " NCCL INFO " or " NCCL WARN " is at at.
func (l *log) readHeader(at int, info bool) {
	floor := max(l.record.text, at-3*longestName)
	floor = min(floor, at)
	isFirst, r := l.record.text == 0 && l.from == 0, &l.record
	*r = record{start: at, text: at + len(" NCCL INFO "), device: none, info: info}
	head := l.text[floor:at]
	if !info { // file:line (function) comes between
		head = head[:bytes.LastIndexByte(head, ']')+1]
	}
	if open := bytes.LastIndexByte(head, '['); open >= 0 {
		c := read(head[open+1:])
		if device := c.number(); c.expect("]").ok && len(c.rest) == 0 {
			r.device, r.start = device, floor+open
			r.readProcess(bytes.TrimSuffix(head[:open], []byte(" ")), floor)
		}
	}
	r.adjoins = isFirst && (r.start == 0 || r.start <= l.linePrefix().end+1)
}

// readProcess reads "host:pid:tid" backwards from the end of head, which starts at floor.
func (r *record) readProcess(head []byte, floor int) {
	i, pidAt := len(head), 0
	for range 2 {
		end := i
		for i > 0 && isDigit(head[i-1]) {
			i--
		}
		if i == end || i == 0 || head[i-1] != ':' {
			return
		}
		pidAt, i = i, i-1
	}
	end := i
	for i > 0 && end-i < longestName && inName(head[i-1]) {
		i--
	}
	c := read(head[pidAt:])
	r.host, r.pid, r.start = head[i:end], c.number(), floor+i
}

// readOldHeader reads the header of releases that did not write the word NCCL.
func (l *log) readOldHeader() bool {
	start := l.linePrefix().end
	head := l.after(start)
	end := bytes.Index(head, []byte(" ["))
	r := record{text: start + end + 1, adjoins: true, info: contains(head, "] INFO ")}
	if end > 0 {
		r.readProcess(head[:end], start)
	}
	if r.pid == 0 || r.start != start {
		return false
	}
	r.start = 0
	l.record = r
	return true
}

// ncclWriter returns who wrote the latest record.
func (l *log) ncclWriter() who {
	w := nobody
	if l.record.adjoins {
		w = l.launched()
	}
	if l.record.pid != 0 {
		if p := l.process(); p != nil {
			w.host, w.pid = p.host, l.record.pid
			l.lastVoice = p.voice // most likely that of w, which spares a lookup
		}
	}
	return w
}

// process returns the writer of the latest record, or nil past the limit. Lines whose header was
// cut off count as those of one process for each prefix.
func (l *log) process() *process {
	r := &l.record
	if r.pid == 0 {
		return l.headless()
	}
	if r.process == nil {
		r.process = l.processAt[hostPID{string(r.host), r.pid}]
	}
	if r.process != nil {
		return r.process
	}
	for _, p := range l.processOf[r.pid] {
		if !r.adjoins && hasSuffix(r.host, p.host) {
			return p
		}
		if p.glued && len(r.host) > 0 && strings.HasSuffix(p.host, string(r.host)) {
			delete(l.processAt, hostPID{p.host, r.pid})
			p.host, p.glued = string(r.host), !r.adjoins
			p.voice.host, l.processAt[hostPID{p.host, r.pid}] = p.host, p
			return p
		}
	}
	w := nobody
	if r.adjoins {
		w = l.launched()
	}
	w.host, w.pid = string(r.host), r.pid
	return l.newProcess(r.pid, w, !r.adjoins)
}

func (l *log) headless() *process {
	w := nobody
	if l.record.adjoins {
		w = l.launched()
	}
	v := l.voice(w)
	key := -2 - max(w.rank, w.label, w.local, w.pid)
	if i := slices.IndexFunc(l.processOf[key], func(p *process) bool { return p.voice == v }); i >= 0 {
		return l.processOf[key][i]
	}
	return l.newProcess(key, w, false)
}

func (l *log) newProcess(key int, w who, glued bool) *process {
	const mostHostsOfPID = 8192 // which bounds the search for a glued name
	if len(l.processOf[key]) >= mostHostsOfPID {
		l.voices.take(maxVoices, maxVoices)
	}
	if !l.voices.take(1, maxVoices) {
		return nil
	}
	if l.processOf == nil {
		l.processOf, l.processAt = map[int][]*process{}, map[hostPID]*process{}
	}
	p := &process{voice: l.voice(w), first: l.number, host: w.host, glued: glued, memberOf: map[uint64]*member{}}
	l.processOf[key], l.processes = append(l.processOf[key], p), append(l.processes, p)
	l.processAt[hostPID{w.host, key}] = p
	return p
}

func (l *log) readInfo(at int) int {
	l.found = true
	l.readHeader(at, true)
	text := l.after(l.record.text)
	if end := l.readCall(text); end > 0 {
		return l.record.text + end
	}
	if next := bytes.Index(text, []byte(" NCCL ")); next >= 0 {
		text = text[:next]
	}
	switch {
	case contains(text, " nranks ") && contains(text, " - Init ", " COMPLETE"):
		l.readCommunicator(text)
	case hasPrefix(text, "Bootstrap") && contains(text, "Using "):
		l.readAddress(text)
	case hasPrefix(text, "NCCL_") && contains(text, " set by environment to "):
		l.readSetting(text)
	}
	return 0
}

// readAddress reads "Bootstrap : Using [0]eth0:10.0.0.1<0>".
func (l *log) readAddress(text []byte) {
	c := read(text)
	address, _, whole := bytes.Cut(c.past("Using ").past(":").rest, []byte("<"))
	if p := l.process(); p != nil && whole && len(address) <= longestName {
		p.address = string(address)
	}
}

// sharedSettings must be equal on all ranks.
var sharedSettings = []string{
	"NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_NET", "NCCL_IB_DISABLE", "NCCL_P2P_NET_CHUNKSIZE", "NCCL_NTHREADS",
	"NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS", "NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_NVLS_ENABLE",
}

func (l *log) readSetting(text []byte) {
	c := read(text)
	i := slices.Index(sharedSettings, string(c.name()))
	value := bytes.TrimSuffix(c.expect(" set by environment to ").name(), []byte("."))
	if p := l.process(); p != nil && c.ok && i >= 0 {
		if p.settings == nil {
			p.settings = map[string]string{}
		}
		p.settings[sharedSettings[i]] = string(value)
	}
}

// readBanner reads "NCCL version 2.21.5+cuda12.4". PyTorch's errors give a version without the plus.
func (l *log) readBanner(at int) int {
	c := read(l.after(at))
	version := c.expect("NCCL version ").name()
	if !c.expect("+").ok || !isDigit(version[0]) {
		return 0
	}
	l.found = true
	const mostVersions = 8
	text := fmt.Sprintf("NCCL version %s", version)
	if len(l.banners) < mostVersions && !slices.ContainsFunc(l.banners, func(f *finding) bool { return f.text == text }) {
		w, _ := l.writer(at, true)
		l.banners = append(l.banners, &finding{voice: l.voice(w), line: l.number, text: text})
	}
	return 0
}

func (l *log) readFold(at int) int {
	l.folded = l.folded || contains(l.before(at), "[repeated ")
	return 0
}
