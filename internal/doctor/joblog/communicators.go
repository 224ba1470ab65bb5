package joblog

import (
	"bytes"
	"fmt"
	"slices"
)

// A seat is a rank within its process, which may hold several: one for each GPU, or goroutine.
type seat struct {
	process *process
	key     int // the device; under Tutti, the global rank
	tutti   bool
	device  int
	bus     uint64 // as NCCL packs it, or 0
	global  int

	members  []*member
	children map[string]int // how often each name has been given
	calls    ring

	first, last int // lines
}

// A member is one rank's end of a communicator.
type member struct {
	seat       *seat
	name       string // the same on all members, or empty if nothing tells them
	child      bool
	rank, size int // rank is none if the log lacks the line of its making
	stage      stage
	line       int // of its making

	collectives int64
	transfers   int64 // runs of sends and receives
	inRun       bool
	pairs       map[pair]int64 // how many transfers there have been
	// Whether opCount was 0 at the first call, and whether it has moved since.
	fromZero, counting bool
}

type stage uint8

const (
	starting stage = iota
	ready
	destroyed
	aborted
)

const mostSeats = 1024 // in a process

func (l *log) seat(p *process, key int, tutti bool) *seat {
	for _, s := range p.seats {
		if s.key == key && s.tutti == tutti {
			s.last = l.number
			return s
		}
	}
	if len(p.seats) >= mostSeats {
		l.voices.take(maxVoices, maxVoices)
	}
	if !l.voices.take(1, maxVoices) {
		return nil
	}
	s := &seat{process: p, key: key, tutti: tutti, device: none, global: none, first: l.number, last: l.number}
	p.seats, l.seats = append(p.seats, s), append(l.seats, s)
	return s
}

func (l *log) newMember(s *seat, rank, size int) *member {
	if s == nil || !l.members.take(1, maxMembers) {
		return nil
	}
	m := &member{seat: s, rank: rank, size: size, line: l.number}
	s.members = append(s.members, m)
	return m
}

// readCommunicator reads "comm 0x5 rank 1 nranks 8 cudaDev 1 busId 3b000 commId 0x9 - Init START".
func (l *log) readCommunicator(text []byte) {
	c := read(text)
	address := c.past("comm ").hex()
	rank := c.expect(" rank ").rank()
	size := c.expect(" nranks ").rank()
	device := c.expect(" cudaDev ").rank()
	fields, ending, _ := bytes.Cut(c.rest, []byte(" - "))
	if !c.ok || rank >= size {
		return
	}
	if hasPrefix(ending, "Init ") && l.record.pid != 0 && !contains(fields, " parent ") {
		id := read(fields)
		l.communicatorStarts(rank, size, device, id.past(" commId ").hex())
	}
	p := l.process()
	if p == nil {
		return
	}
	l.voice(l.ncclWriter()) // which ties the prefix to the process
	m := p.memberOf[address]
	if m != nil && (m.rank != rank || m.size != size) {
		m = nil
	}
	switch start := hasPrefix(ending, "Init START"); {
	case start || hasPrefix(ending, "Init COMPLETE"):
		if m == nil || start || m.stage != starting {
			if m = l.founding(p, address, device, rank, size, fields); m == nil {
				return
			}
		}
		if m.seat.last = l.number; !start {
			m.stage, p.voice.progress = ready, l.number
		}
	case m != nil && hasPrefix(ending, "Destroy COMPLETE"):
		m.stage, m.seat.last = destroyed, l.number
	case m != nil && hasPrefix(ending, "Abort COMPLETE"):
		m.stage, m.seat.last = aborted, l.number
	}
}

// founding notes a new communicator, and gives it the name that its other members will.
func (l *log) founding(p *process, address uint64, device, rank, size int, fields []byte) *member {
	key := device
	if p.voice.who == nobody { // all processes look alike, and hosts have equal devices
		key = rank
	}
	m := l.newMember(l.seat(p, key, false), rank, size)
	if m == nil {
		return nil
	}
	s := m.seat
	s.device = device
	if c := read(fields); c.past(" busId ").ok {
		s.bus = c.hex()
	}
	id, parent := read(fields), read(fields)
	id.past(" commId ")
	origin := p.memberOf[parent.past(" parent ").hex()]
	color, _ := numberAfter(fields, " color ")
	switch m.child = parent.ok; {
	case m.child && origin != nil && origin.name != "":
		m.name = fmt.Sprintf("%.80s/%d", origin.name, color)
		if count, given := numberAfter(fields, "Count "); given { // splitCount or childCount
			m.name = fmt.Sprintf("%.80s/%d.%d", origin.name, count, color)
		}
	case m.child && id.ok:
		m.name = fmt.Sprintf("nccl %#x/%d", id.hex(), color)
	case id.ok:
		m.name = fmt.Sprintf("nccl %#x", id.hex())
	case !m.child:
		m.name = unnamed(size)
	}
	if m.name != "" {
		if s.children == nil {
			s.children = map[string]int{}
		}
		if s.children[m.name]++; s.children[m.name] > 1 {
			m.name += fmt.Sprintf(" (%d)", s.children[m.name])
		}
	}
	p.memberOf[address] = m
	return m
}

// unnamed names a communicator that has no commId. That tells it from others only if it is the world.
func unnamed(size int) string { return fmt.Sprint(unnamedPrefix, size) }

const unnamedPrefix = "nccl of "

// finished reports whether the rank destroyed every communicator that it made.
func (s *seat) finished() bool {
	return len(s.members) > 0 && !slices.ContainsFunc(s.members, func(m *member) bool { return m.stage != destroyed })
}
