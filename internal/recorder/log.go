package recorder

import (
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
)

// Depth is how many collectives, and how many transfers, a Log remembers.
const Depth = 2048

// An Entry is one call.
type Entry struct {
	ID        call.ID
	Signature call.Signature
	Tag       int32
	Refused   bool // the rank rejected its own arguments and took no part
}

// A cell is a seqlock: seq is zero while the entry changes, and the entry's number afterwards.
type cell struct {
	seq   atomic.Uint64
	entry Entry
	_     [8]byte
}

// A Log is one rank's calls on one communicator, by their numbers. Peers read it to explain a wait
// that cannot end, and to say what a dead rank did last. It holds no pointers and starts zeroed.
// Only its rank writes it, one call at a time; any rank may read.
type Log struct {
	collectives [Depth]cell
	transfers   [Depth]cell
}

// Record adds a call.
func (l *Log) Record(e *Entry) {
	ring := &l.collectives
	if e.Signature.Kind.IsTransfer() {
		ring = &l.transfers
	}
	c := &ring[e.ID.Seq%Depth]
	c.seq.Store(0)
	c.entry = *e
	c.seq.Store(e.ID.Seq)
}

// Collective returns collective number seq, if the rank has made it and the log still holds it.
func (l *Log) Collective(seq uint64) (Entry, bool) { return l.collectives[seq%Depth].read(seq) }

// FirstTransfers yields the rank's transfers from its first on, as long as the log still holds that.
func (l *Log) FirstTransfers(yield func(Entry) bool) {
	for seq := uint64(1); seq < Depth; seq++ {
		if entry, ok := l.transfers[seq].read(seq); !ok || !yield(entry) {
			return
		}
	}
}

func (c *cell) read(seq uint64) (Entry, bool) {
	if seq == 0 || c.seq.Load() != seq {
		return Entry{}, false
	}
	entry := c.entry
	return entry, c.seq.Load() == seq
}

// LastCollective returns the rank's latest collective, if it has made any.
func (l *Log) LastCollective() (Entry, bool) {
	var last uint64
	for i := range l.collectives {
		last = max(last, l.collectives[i].seq.Load())
	}
	return l.Collective(last)
}
