package jobgen

import (
	"time"

	"github.com/tutti/tutti/internal/doctor/evidence"
)

const (
	startNs   = 1_800_000_000 * int64(time.Second)
	computeNs = int64(2 * time.Millisecond) // between two calls, and up to as much again
	timeoutNs = int64(10 * time.Minute)
)

// A meeting is the calls that the library pairs: the nth collective of a group, or the nth transfer
// from one rank to another.
type meeting struct {
	calls  []*call // those that have begun
	lastNs int64   // when the last of them did
	broken bool    // they do not fit together
}

type venue struct {
	group    *group
	from, to int
}

// run makes the calls of each rank in order until nothing moves, and reports whether any is left.
func (j *job) run() (hung bool) {
	meetings := j.pair()
	heads, begunNs := make([]int, len(j.programs)), make([]int64, len(j.programs))
	for moved := true; moved; {
		moved, hung = false, false
		for rank, p := range j.programs {
			for ; heads[rank] < len(p); heads[rank]++ {
				i := heads[rank]
				c, m := &p[i], meetings[rank][i]
				if begunNs[rank] == 0 {
					j.issue(rank, i)
					if begunNs[rank] = c.issuedNs; i > 0 {
						begunNs[rank] = max(c.issuedNs, p[i-1].endedNs)
					}
					m.join(c, begunNs[rank])
					moved = true
				}
				if !j.ends(rank, c, m) {
					hung = true
					break
				}
				if c.endedNs = m.lastNs + 1000; j.leavesEarly(rank, c) {
					c.endedNs = begunNs[rank] + 1000
				}
				begunNs[rank], moved = 0, true
			}
		}
	}
	return hung
}

// pair numbers the calls, and returns the meeting of each.
func (j *job) pair() [][]*meeting {
	all := map[venue][]*meeting{}
	meetings := make([][]*meeting, len(j.programs))
	for rank, p := range j.programs {
		made, transfers := map[venue]int{}, map[*group]int64{}
		for i := range p {
			c := &p[i]
			at := venue{group: c.group}
			switch c.kind {
			case evidence.Send:
				at.from, at.to = rank, c.group.members[c.peer]
			case evidence.Recv:
				at.from, at.to = c.group.members[c.peer], rank
			}
			if made[at]++; made[at] > len(all[at]) {
				all[at] = append(all[at], new(meeting))
			}
			meetings[rank] = append(meetings[rank], all[at][made[at]-1])
			if c.seq = int64(made[at]); c.kind != evidence.Collective {
				transfers[c.group]++
				c.seq = transfers[c.group]
			}
		}
	}
	return meetings
}

// issue has the host make a call that is about to run, and those that it queues behind it.
func (j *job) issue(rank, head int) {
	p := j.programs[rank]
	now := startNs
	if head > 0 {
		now = p[head-1].endedNs
	}
	for i := head; i < len(p) && (i <= head+j.Ahead || p[i-1].async && p[i].async && p[i-1].step == p[i].step); i++ {
		if p[i].issuedNs == 0 {
			p[i].issuedNs = now + computeNs + j.random.Int64N(computeNs)
			if rank == j.Culprit && i > 0 && p[i].step > p[i-1].step {
				p[i].issuedNs += int64(j.Slow)
			}
		}
		now = max(now, p[i].issuedNs)
	}
}

// join adds a call. Types of one width go together unnoticed, as they do in NCCL and gloo.
func (m *meeting) join(c *call, atNs int64) {
	m.calls, m.lastNs = append(m.calls, c), max(m.lastNs, atNs)
	first := m.calls[0]
	m.broken = m.broken || c.stuck || c.count != first.count || (c.kind == evidence.Collective && c.op != first.op)
}

func (j *job) ends(rank int, c *call, m *meeting) bool {
	if j.leavesEarly(rank, c) {
		return !c.stuck
	}
	if c.kind != evidence.Collective {
		return len(m.calls) == 2 && !m.broken
	}
	return len(m.calls) == len(c.group.members) && !m.broken
}

func (j *job) leavesEarly(rank int, c *call) bool {
	return j.Eager && (c.op == "send" || c.op == "broadcast" && c.group.members[c.peer] == rank)
}
