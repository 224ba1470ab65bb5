package joblog

import (
	"bytes"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// An entry is a call as a log gives it.
type entry struct {
	member *member
	seq    int64
	nth    int64 // of a transfer, among those of its pair
	line   int
	form
}

// A form is what a call asks for. Its names are places in the tables below.
type form struct {
	count                   int64
	peer, tag               int32
	op, datatype, reduction uint8
}

// A pair is one end of the transfers between two ranks in one direction.
type pair struct {
	peer, tag int32
	send      bool
}

type operation struct {
	nccl, name      string
	tutti           string // if it is not the name
	kind            evidence.Kind
	rooted, reduces bool
	uneven          bool
}

var operations = []operation{
	{nccl: "AllReduce", name: "all_reduce", reduces: true},
	{nccl: "Send", name: "send", kind: evidence.Send},
	{nccl: "Recv", name: "recv", kind: evidence.Recv},
	{nccl: "AllGather", name: "all_gather"},
	{nccl: "ReduceScatter", name: "reduce_scatter", reduces: true},
	{nccl: "Broadcast", name: "broadcast", rooted: true},
	{nccl: "Reduce", name: "reduce", rooted: true, reduces: true},
	{nccl: "AlltoAll", name: "all_to_all"},
	{nccl: "Gather", name: "gather", rooted: true},
	{nccl: "Scatter", name: "scatter", rooted: true},
	{tutti: "all_gather_v", name: "all_gather", uneven: true},
	{tutti: "all_to_all_v", name: "all_to_all", uneven: true},
	{name: "barrier", uneven: true},
	{name: "split", uneven: true},
	{name: "other", uneven: true}, // last
}

// In NCCL's numbering, after one that stands for unknown.
var (
	datatypes = []string{
		"", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2",
	}
	reductions = []string{"", "sum", "prod", "max", "min", "avg"}
)

func numbered(names []string, n int) uint8 {
	if n < 0 || n+1 >= len(names) {
		return 0
	}
	return uint8(n + 1)
}

// readCall reads "AllReduce: opCount 1f sendbuff 0x1 recvbuff 0x2 count 8 datatype 7 op 0 root 0
// comm 0x3 [nranks=8] stream 0x4", and returns how much of text that took, or 0 if it is no call.
func (l *log) readCall(text []byte) int {
	c := read(text)
	name := c.name()
	if !c.accept(": opCount ") {
		return 0
	}
	p := l.process()
	if p == nil {
		return 0
	}
	e := entry{form: form{op: uint8(len(operations) - 1)}}
	for i := range operations {
		if operations[i].nccl == string(name) {
			e.op = uint8(i)
			break
		}
	}
	opCount := c.hex()
	skipPointer(c.expect(" sendbuff "))
	skipPointer(c.expect(" recvbuff "))
	if c.accept(" acc ") { // RCCL
		skipPointer(&c)
	}
	e.count = int64(c.expect(" count ").number())
	e.datatype = numbered(datatypes, c.expect(" datatype ").number())
	e.reduction = numbered(reductions, c.expect(" op ").number())
	e.peer = int32(c.expect(" root ").number())
	address := c.expect(" comm ").hex()
	size := c.expect(" [nranks=").rank()
	if !c.expect("]").ok {
		p.damaged = true
		return 0
	}
	if e.member = p.memberOf[address]; e.member == nil {
		if e.member = l.newMember(l.seat(p, l.record.device, false), none, size); e.member == nil {
			return 0
		}
		e.member.stage, e.member.fromZero, e.member.seat.device = ready, opCount == 0, l.record.device
		p.memberOf[address] = e.member
	}
	e.member.counting = e.member.counting || opCount > 0
	l.count(&e)
	return len(text) - len(c.rest)
}

func skipPointer(c *cursor) {
	i := bytes.IndexByte(c.rest, ' ')
	if c.ok = c.ok && i > 0 && i <= len("0x0123456789abcdef"); c.ok {
		c.rest = c.rest[i:]
	}
}

// count numbers a call, unless it has a number, and keeps it. Transfers that follow each other share
// a number, since the log does not show where a group of them ends.
func (l *log) count(e *entry) {
	m, kind := e.member, operations[e.op].kind
	if kind == evidence.Collective {
		if m.collectives, m.inRun = m.collectives+1, false; e.seq == 0 {
			e.seq = m.collectives
		}
	} else {
		if !m.inRun {
			m.transfers, m.inRun = m.transfers+1, true
		}
		if m.pairs == nil {
			m.pairs = map[pair]int64{}
		}
		end := pair{e.peer, e.tag, kind == evidence.Send}
		e.seq, e.nth = m.transfers, m.pairs[end]+1
		if e.nth > 1 || l.pairs.take(1, maxPairs) {
			m.pairs[end] = e.nth
		}
	}
	e.line, m.seat.last, m.seat.process.voice.progress = l.number, l.number, l.number
	m.seat.calls.push(e, &l.calls)
}

// A ring holds a rank's latest calls. It grows while the budget lasts.
type ring struct {
	entries []entry
	oldest  int
	wrapped bool
}

func (r *ring) push(e *entry, b *budget) {
	n := len(r.entries)
	if n == cap(r.entries) && !r.wrapped {
		if more := max(n, leastCalls); n == 0 || (n < callsPerRank && b.take(more, maxCalls)) {
			r.entries = append(make([]entry, 0, n+more), r.entries...)
		}
	}
	if n < cap(r.entries) {
		r.entries = append(r.entries, *e)
		return
	}
	r.entries[r.oldest], r.wrapped = *e, true
	if r.oldest++; r.oldest == n {
		r.oldest = 0
	}
}

// all yields the calls, oldest first.
func (r *ring) all(yield func(*entry) bool) {
	for i := range r.entries {
		if !yield(&r.entries[(r.oldest+i)%len(r.entries)]) {
			return
		}
	}
}

func (f form) shape() *evidence.Shape {
	op := operations[f.op]
	s := &evidence.Shape{Kind: op.kind, Op: op.name, Peer: none, Tag: none, Uneven: op.uneven}
	if op.rooted || op.kind != evidence.Collective {
		s.Peer = max(int(f.peer), none)
	}
	if op.kind != evidence.Collective {
		s.Tag = int(f.tag)
	}
	if op.reduces {
		s.Reduction = reductions[f.reduction]
	}
	if op.uneven {
		return s
	}
	s.Type = datatypes[f.datatype]
	switch size := [][]int64{{f.count}}; op.name {
	case "recv", "reduce_scatter", "scatter":
		s.Outputs = size
	default:
		s.Inputs = size
	}
	return s
}
