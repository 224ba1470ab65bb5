package joblog

import (
	"bytes"
	"slices"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

const none = evidence.Unknown

// A who is what a line tells of the process that it comes from or is about.
type who struct {
	host  string
	pid   int // or 0
	rank  int // global; this and the rest may be none
	label int // the task of srun or mpirun, which is a rank unless each task is a launcher
	local int // the rank on its host
}

var nobody = who{rank: none, label: none, local: none}

// A prefix is what launchers and logging libraries have put before a line.
type prefix struct {
	who
	hostName []byte // who.host, before it is worth a string
	end      int    // where the program's own text starts
	ranked   bool   // PyTorch's [rank3]: comes last, as it does only in a traceback that ends a process
	mild     bool   // it was logged as a warning or less
}

// parsePrefix reads any stack of prefixes.
func parsePrefix(text []byte) prefix {
	const most = 8
	p, c := prefix{who: nobody}, read(text[:min(len(text), reach)])
	for range most {
		next, ranked := c, false
		if next.spaces(); len(next.rest) == 0 {
			break
		}
		switch b := next.rest[0]; {
		case b == '[':
			ranked = p.bracket(next.expect("["))
		case b == '(':
			p.actor(next.expect("("))
		case isDigit(b) && skipTime(&next):
		case isUpper(b) && p.level(&next):
		default:
			p.word(&next, len(c.rest)-len(next.rest))
		}
		if !next.ok {
			break
		}
		next.accept(" ")
		c, p.ranked = next, ranked
	}
	p.end = min(len(text), reach) - len(c.rest)
	return p
}

func (p *prefix) bracket(c *cursor) (ranked bool) {
	switch start := *c; {
	case c.accept("rank"):
		if rank := c.rank(); c.expect("]:").ok {
			p.rank = rank
		}
		return true
	case c.accept("pod/"):
		if pod := c.name(); c.past("]").ok {
			p.hostName = pod
		}
	case skipTime(c):
		c.past("]")
	case len(c.rest) > 1 && isUpper(c.rest[0]) && (isDigit(c.rest[1]) || c.rest[1] == ' '): // [E1206 18:44:12.7 file:607]
		if mild := c.rest[0] == 'W' || c.rest[0] == 'I'; c.past("]").ok {
			p.mild = mild
		}
	case c.accept("default"):
		if local := c.rank(); c.expect("]:").ok {
			p.local = local
		}
	default:
		*c = start
		label := c.spaces().rank()
		if c.accept(",") { // Open MPI's [job,rank]<stdout>:
			label = c.rank()
			c.expect("]<std").past(">:")
		} else {
			c.expect("] ")
			c.ok = c.ok && !hasPrefix(c.rest, "NCCL ") && !startsWarning(c.rest) // a device, whose host was cut off
			start.rest = start.rest[max(0, len(start.rest)-len(c.rest)-1):]
			c.rest = start.rest // with the space, which the caller skips
		}
		if c.ok {
			p.label = label
		}
	}
	return false
}

// actor reads "(Name pid=7, ip=10.0.0.1)", of Ray and vLLM. The last of a stack is the writer.
func (p *prefix) actor(c *cursor) {
	inside := read(c.rest[:min(len(c.rest), 2*longestName)])
	size := len(inside.rest)
	pid := inside.past("pid=").number()
	var address []byte
	if inside.accept(", ip=") {
		address = inside.name()
	}
	if c.ok = inside.expect(")").ok; c.ok {
		c.rest, p.pid = c.rest[size-len(inside.rest):], pid
		if address != nil {
			p.hostName = address
		}
	}
}

// level reads the header of Python's loggers: "ERROR 09-10 23:09:10 [core.py:700]" from vLLM, and
// "W1225 17:53:11.730000 12664 api.py:1010]" from PyTorch.
func (p *prefix) level(c *cursor) bool {
	next, letter := *c, c.rest[0]
	name := next.name()
	next.spaces()
	if !next.shape("99-99 99:99:99") && (len(name) != 5 || !next.shape("99:99:99")) || !next.past("]").ok {
		return false
	}
	*c, p.mild = next, letter != 'E' && letter != 'C' && letter != 'F'
	return true
}

var notHosts = []string{"srun", "slurmstepd", "tutti", "error", "warning", "wandb", "kernel", "traceback", "socket.timeout"}

// word reads "3: " of srun, or "host: " of pdsh.
func (p *prefix) word(c *cursor, indent int) {
	name := c.name()
	if c.expect(":"); !c.ok || (len(c.rest) > 0 && c.rest[0] != ' ') {
		c.ok = false
		return
	}
	number := read(name)
	if label := number.rank(); number.ok && len(number.rest) == 0 {
		p.label = label
		return
	}
	c.ok = indent == 0 && p.hostName == nil && p.rank == none && !slices.Contains(notHosts, string(name)) &&
		(bytes.ContainsAny(name, "-0123456789") || !slices.ContainsFunc(name, isUpper)) && !isExceptionName(name)
	if c.ok {
		p.hostName = name
	}
}

// skipTime skips a date and time such as 2026-01-31T12:00:00.123Z.
func skipTime(c *cursor) bool {
	if !c.shape("9999-99-99T99:99:99") && !c.shape("9999-99-99 99:99:99") {
		return false
	}
	for len(c.rest) > 0 && (isDigit(c.rest[0]) || bytes.IndexByte([]byte(".,:+-Z"), c.rest[0]) >= 0) {
		c.rest = c.rest[1:]
	}
	return true
}

// startsWarning reports whether text is like "init.cc:5 NCCL WARN".
func startsWarning(text []byte) bool {
	i := bytes.Index(text[:min(len(text), 2*longestName)], []byte(" NCCL WARN"))
	return i >= 0 && bytes.IndexByte(text[:i], '[') < 0
}

// startsRecord reports whether text is surely the start of a line, not the rest of a broken one.
func startsRecord(text []byte) bool {
	if p := parsePrefix(text); p.rank != none || p.local != none || p.pid != 0 || hasPrefix(text, "[1,") || hasPrefix(text, "[pod/") {
		return true
	}
	c := read(text)
	c.name()
	c.expect(":").number()
	c.expect(":").number()
	return c.expect(" [").ok
}
