package joblog

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

// A communicator is the members that share a name.
type communicator struct {
	group   *evidence.Group
	members map[int]*member // by rank within it
	used    bool            // some member has logged a call
	unsound bool            // its calls cannot be compared
	// dropped is how many transfers of each link are no longer in the ring of one of its ends.
	dropped map[link]int64
}

type link struct{ from, to, tag int32 }

type communicators map[*member]*communicator

// communicators brings together the members of the ranks' latest processes.
func (q *inquest) communicators() communicators {
	byName, all := map[string]*communicator{}, communicators{}
	scattered := q.scatteredProcesses()
	for _, rank := range slices.Sorted(maps.Keys(q.places)) {
		s := q.places[rank].seat
		if s == nil {
			continue
		}
		for _, m := range s.members {
			if m.rank == none && !q.adopt(m) {
				q.note("Some calls could not be compared, since the logs lack the making of their communicator. Log from the start, with NCCL_DEBUG_SUBSYS=INIT,COLL.")
				continue
			}
			if m.name == "" || strings.HasPrefix(m.name, unnamedPrefix) && !m.child && m.size != q.size {
				continue
			}
			c := byName[m.name]
			if c == nil {
				c = &communicator{group: &evidence.Group{Name: m.name, Size: m.size}, members: map[int]*member{}}
				byName[m.name] = c
			}
			v := s.process.voice
			uncounted := s.process.damaged || scattered[hostPID{v.host, v.pid}] || v.log.folded || v.log.cut || q.partial
			if uncounted && m.collectives+m.transfers > 0 {
				q.note("Some calls could not be compared, since lines about them are damaged, left out or spread over several files.")
			}
			c.unsound = c.unsound || uncounted || c.members[m.rank] != nil || m.size != c.group.Size
			c.members[m.rank], all[m], c.used = m, c, c.used || m.collectives+m.transfers > 0
		}
		all.countDropped(s)
	}
	for _, c := range byName {
		c.listMembers()
	}
	return all
}

// scatteredProcesses returns those whose calls go on in another file, as when a log is rotated.
func (q *inquest) scatteredProcesses() map[hostPID]bool {
	files, scattered := map[hostPID]*log{}, map[hostPID]bool{}
	for _, s := range q.seats {
		v := s.process.voice
		if key := (hostPID{v.host, v.pid}); files[key] == nil {
			files[key] = v.log
		} else if v.pid != 0 && files[key] != v.log {
			scattered[key] = false
		}
	}
	for _, s := range q.seats {
		key := hostPID{s.process.voice.host, s.process.voice.pid}
		if _, several := scattered[key]; several && slices.ContainsFunc(s.members, func(m *member) bool { return m.rank == none }) {
			scattered[key] = true
		}
	}
	return scattered
}

// adopt takes a communicator that is known only from its calls for the job's, if it is the only one
// and the log can be seen to start with its first call.
func (q *inquest) adopt(m *member) bool {
	s := m.seat
	fromStart := m.fromZero && (m.counting || slices.ContainsFunc(q.logs, func(l *log) bool { return len(l.banners) > 0 }))
	if !fromStart || len(s.members) > 1 || m.size != q.size {
		return false
	}
	m.name, m.rank = unnamed(m.size), s.global
	return true
}

func (c *communicator) listMembers() {
	if len(c.members) == c.group.Size && !c.unsound {
		c.group.Members = make([]int, c.group.Size)
		for rank, m := range c.members {
			c.group.Members[rank] = m.seat.global
		}
	}
}

func (m *member) link(p pair) link {
	if p.send {
		return link{int32(m.rank), p.peer, p.tag}
	}
	return link{p.peer, int32(m.rank), p.tag}
}

func (e *entry) pair() pair { return pair{e.peer, e.tag, operations[e.op].kind == evidence.Send} }

// countDropped makes the two ends of each link begin with the same transfer, since they are paired
// by their order.
func (all communicators) countDropped(s *seat) {
	kept := map[*member]map[pair]int64{}
	for e := range s.calls.all {
		if e.nth > 0 {
			if kept[e.member] == nil {
				kept[e.member] = map[pair]int64{}
			}
			kept[e.member][e.pair()]++
		}
	}
	for _, m := range s.members {
		c := all[m]
		for p, n := range m.pairs {
			if c != nil && n > kept[m][p] {
				if c.dropped == nil {
					c.dropped = map[link]int64{}
				}
				c.dropped[m.link(p)] = max(c.dropped[m.link(p)], n-kept[m][p])
			}
		}
	}
}

// fill gives r the calls of a seat, and reports whether the logs have calls of its groups.
func (all communicators) fill(r *evidence.Rank, s *seat, shapes map[form]*evidence.Shape) bool {
	for _, m := range s.members {
		if c := all[m]; c != nil && !c.unsound && c.used {
			r.Groups = append(r.Groups, c.group)
		}
	}
	for e := range s.calls.all {
		c := all[e.member]
		if c == nil || c.unsound || e.nth > 0 && (c.group.Members == nil || e.nth <= c.dropped[e.member.link(e.pair())]) {
			continue
		}
		if shapes[e.form] == nil {
			shapes[e.form] = e.shape()
		}
		r.Calls = append(r.Calls, evidence.Call{Group: c.group, Shape: shapes[e.form], Seq: e.seq, Place: int32(min(e.line, math.MaxInt32))})
	}
	r.Origin, r.Wrapped = evidence.CallLog, s.calls.wrapped
	return len(r.Groups) > 0
}
