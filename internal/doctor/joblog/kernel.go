package joblog

import (
	"bytes"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// Xids that end the programs on a GPU. The rest follow from these (43, 45) or report what the GPU
// has coped with.
var (
	hardwareXids = map[int]string{
		48: "a double-bit ECC error", 62: "its microcontroller halted", 64: "a row could not be remapped", 74: "an NVLink error",
		79: "it fell off the bus", 94: "a contained memory error", 95: "an uncontained memory error", 109: "a context switch timed out",
		119: "its GSP timed out", 120: "a GSP error", 140: "an unrecovered ECC error", 149: "an NVLink error",
	}
	programXids = map[int]string{13: "a kernel raised an exception", 31: "a kernel used a bad address"}
)

// xidOf reads "NVRM: Xid (PCI:0000:3b:00): 79, ...".
func xidOf(text []byte) (xid int, bus uint64) {
	c := read(text)
	c.past("NVRM: Xid (").accept("PCI:")
	bus = parseBus(c.rest)
	if xid = c.past("): ").number(); c.ok {
		return xid, bus
	}
	return 79, 0 // the driver's other way to say so
}

// parseBus packs "0000:3b:00.0" as NCCL's busId does, but for the function, which is 0 for a GPU.
func parseBus(text []byte) uint64 {
	c := read(text)
	if domain, bus, device := c.hex(), c.expect(":").hex(), c.expect(":").hex(); c.ok {
		return domain<<20 | bus<<12 | device<<4
	}
	return 0
}

func busName(bus uint64) string {
	return fmt.Sprintf("%04x:%02x:%02x", bus>>20, bus>>12&0xff, bus>>4&0xff)
}

func (l *log) readXid(at int) int {
	xid, bus := xidOf(l.after(at))
	s := lesserXid
	switch {
	case bus == 0:
		return 0
	case hardwareXids[xid] != "":
		s = gpuFault
	case programXids[xid] != "":
		s = programXid
	}
	l.add(s, l.kernelSubject(at), 0, at)
	return len(l.text)
}

// kernelSubject returns the process that a line of the kernel is about.
func (l *log) kernelSubject(at int) who {
	w, p := nobody, l.launched()
	w.host = p.host
	if head, _, bySyslog := bytes.Cut(l.before(at), []byte(" kernel: ")); bySyslog {
		w.host = string(head[max(bytes.LastIndexByte(head, ' ')+1, len(head)-longestName):])
	}
	for _, key := range []string{", pid=", "Killed process ", "Kill process "} {
		if pid, given := numberAfter(l.after(at), key); given {
			w.pid = pid
		}
	}
	return w
}

// hostOfFile returns the one host of the job that a file is named after, as in dmesg-node1.txt.
func (q *inquest) hostOfFile(l *log) (host string) {
	name := strings.ToLower(filepath.ToSlash(l.name))
	for known := range q.ranksOn {
		i := strings.LastIndex(name, known)
		end := i + len(known)
		if i >= 0 && (end == len(name) || !isDigit(name[end]) && !isLetter(name[end])) && (i == 0 || !isDigit(name[i-1]) && !isLetter(name[i-1])) {
			if host != "" {
				return ""
			}
			host = known
		}
	}
	return host
}

// hostOfKernel returns the hostKey of a line of the kernel, or "".
func (q *inquest) hostOfKernel(v *voice) string {
	if host := q.hostKey(v.host); host != "" {
		return host
	}
	return q.hostOfFile(v.log)
}

// foreign says why a line of the kernel is not taken for this job's, or returns "".
func (q *inquest) foreign(f *finding) (why string) {
	switch {
	case q.stale(f), !q.failed && q.allFinished(), f.signature != hostMemory && !q.placeXid(f):
		return "it seems to belong to another job"
	case f.signature == hostMemory && !q.placeKill(f):
		return "nothing shows that the process was a rank of this job"
	}
	return ""
}

// placeXid sets the rank of an Xid by its GPU, and reports whether it can be this job's.
func (q *inquest) placeXid(f *finding) bool {
	_, bus := xidOf([]byte(f.text))
	v := f.voice
	host := q.hostOfKernel(v)
	onBus := q.ranksOnBus[bus]
	here := slices.DeleteFunc(slices.Clone(onBus), func(rank int) bool { return host != "" && q.hostKey(q.places[rank].host) != host })
	rank := none
	switch {
	case v.pid != 0 && v.global != none && (len(onBus) == 0 || slices.Contains(onBus, v.global)):
		rank = v.global
	case f.signature == programXid: // of some other program, as far as we can tell
		return false
	case len(here) == 1:
		rank = here[0]
	case bus != 0 && len(here) == 0 && len(q.ranksOnBus) > 0 && len(q.places) == q.size && (len(onBus) == 0 || q.ranksOn[host] != nil):
		return false
	}
	f.voice = &voice{who: v.who, log: v.log, global: rank}
	if f.voice.host == "" {
		f.voice.host = host
	}
	return true
}

func (q *inquest) xidClue(c *evidence.Clue, found []*finding) {
	f := found[0]
	xid, bus := xidOf([]byte(f.text))
	gpu := "A GPU"
	if bus != 0 {
		c.GPU, gpu = busName(bus), "The GPU at "+busName(bus)
	}
	if host := q.hostOf(f.voice); host != "" {
		gpu += " on " + host
	}
	if c.Culprits = nil; f.voice.global != none { // GPUs that fail later are often pulled along
		c.Culprits, gpu = []int{f.voice.global}, fmt.Sprintf("%s, which rank %d uses,", gpu, f.voice.global)
	}
	c.Summary = fmt.Sprintf("%s reported Xid %d: %s.", gpu, xid, hardwareXids[xid]+programXids[xid])
}

var stamp = regexp.MustCompile(`(?:\d{4}-(\d\d)-(\d\d)[ T_]|\b[EWF](\d\d?)(\d\d) |\b([A-Z][a-z]{2}) +(\d\d?) )(\d\d):(\d\d)`)

// momentOf returns the first time in text, or the zero time. Most logs give no year or zone, so all
// get the same ones; a leap year would put a day between February and March.
func momentOf(text string) time.Time {
	m := stamp.FindStringSubmatch(text)
	if m == nil {
		return time.Time{}
	}
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // 0 if there are none
		return n
	}
	month := time.Month(number(m[1] + m[3]))
	if named, err := time.Parse("Jan", m[5]); err == nil {
		month = named.Month()
	}
	if month < time.January || month > time.December {
		return time.Time{}
	}
	return time.Date(2001, month, number(m[2]+m[4]+m[6]), number(m[7]), number(m[8]), 0, 0, time.UTC)
}

// stale reports whether a line of the kernel is more than a day from the job's failure. Less may be
// only the zone, or a long timeout.
func (q *inquest) stale(f *finding) bool {
	const day, year = 24 * time.Hour, 365 * 24 * time.Hour
	at := momentOf(f.text)
	apart := at.Sub(q.failedAt).Abs()
	return !at.IsZero() && !q.failedAt.IsZero() && min(apart, year-apart) > day
}

func (f *finding) fromKernel() bool {
	return f.signature == gpuFault || f.signature == programXid || f.signature == hostMemory && strings.Contains(f.text, "ut of memory: Kill")
}
