// Package roster is what the ranks of a communicator know about each other: who is present, what
// each has called, and the first failure. It lives in shared memory, so no rank is special and any
// rank's last words outlive it. Both engines wait through it, which is why every wait can end.
//
// Each host has its own, with seats for its own ranks. Of the others it only keeps their presence.
package roster

import (
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Presence says whether a rank can still take part. It changes once, except that a rank of
// another host counts as Closed until it is known how it went.
type Presence uint32

// The states of a rank.
const (
	Present Presence = iota
	Closed
	Aborted
	Died // its process ended first
)

// board is read by every call and written only when something goes wrong or a rank leaves.
type board struct {
	failedBy   atomic.Uint32 // 1 + the rank whose seat holds the first failure
	departures atomic.Uint32
	_          [120]byte
}

// A seat is one rank's shared state. Only that rank writes it, except that others sleep on its bells.
type seat struct {
	progress shm.Bell      // rung by this rank when it takes a step of a collective
	inbox    shm.Bell      // rung for this rank when one of its transfers can advance
	alarm    shm.Bell      // rung only when something goes wrong or a rank leaves
	split    atomic.Uint64 // the number of the latest Split that this rank has seen through
	_        [120]byte
	calls    recorder.Log
	bulletin bulletin
	refusal  note[[1008]byte]
	failure  note[[fault.MaxEncoded + 112]byte]
}

// A note is text that is complete once key is set.
type note[Text any] struct {
	key    atomic.Uint64
	length uint64
	text   Text
}

// Config describes a rank and its communicator.
type Config struct {
	Comm       uint64
	Generation uint32
	Rank       int
	Global     []int // each rank's global rank
	Local      []int // the ranks on this host, ascending
	Timeout    time.Duration
	WarnAfter  time.Duration
	Log        *slog.Logger
	Crowding   Crowding
	// Lenient is for programs whose ranks exit without closing: a crash then dooms only the calls
	// that a close would.
	Lenient bool

	// These may be zero where calls have no marks.
	Flight *recorder.Flight
	Debug  debuglog.Log
	Group  *debuglog.Group
	Scope  <-chan struct{} // the Done channel of the context that the rank joined under
	// Stalled is called at least every LongestNap by each wait that has lasted a while.
	Stalled func()
}

// A Roster is one rank's view. Its methods are safe for concurrent use unless they say otherwise.
type Roster struct {
	Config
	Far Far // set before any call, if the ranks span hosts

	board     *board
	presences []atomic.Uint32
	seats     []*seat               // nil for a rank on another host
	farewells sync.Map              // the last Testimony of such ranks that have left
	err       atomic.Pointer[error] // sticky
	raising   sync.Mutex
}

// Bytes returns the shared memory that a roster needs, for size ranks with local of them on this host.
func Bytes(size, local int) int {
	return shm.RoundUp(seatsOffset(size)+shm.SizeOf[seat](local), shm.PageBytes)
}

func seatsOffset(size int) int {
	return shm.RoundUp(shm.SizeOf[board](1)+shm.SizeOf[atomic.Uint32](size), 128)
}

// New returns a view of mem, which starts zeroed and is shared by the host's ranks.
func New(mem []byte, cfg Config) *Roster {
	size := len(cfg.Global)
	r := &Roster{
		Config: cfg, board: &shm.View[board](mem, 1)[0],
		presences: shm.View[atomic.Uint32](mem[shm.SizeOf[board](1):], size), seats: make([]*seat, size),
	}
	for i, rank := range cfg.Local {
		r.seats[rank] = &shm.View[seat](mem[seatsOffset(size):], len(cfg.Local))[i]
	}
	return r
}

// Size returns the number of ranks.
func (r *Roster) Size() int { return len(r.seats) }

// Progress returns the bell that rank rings after each step of a collective.
func (r *Roster) Progress(rank int) *shm.Bell { return &r.seats[rank].progress }

// Inbox returns the bell that others ring when rank has something to do.
func (r *Roster) Inbox(rank int) *shm.Bell { return &r.seats[rank].inbox }

// Alarm returns a bell that rings for failures, refusals and departures, as all bells do.
func (r *Roster) Alarm() *shm.Bell { return &r.seats[r.Rank].alarm }

func (r *Roster) ringAll() {
	for _, rank := range r.Local {
		s := r.seats[rank]
		s.progress.Ring()
		s.inbox.Ring()
		s.alarm.Ring()
	}
}

// Presence returns the state of a rank.
func (r *Roster) Presence(rank int) Presence { return Presence(r.presences[rank].Load()) }

// Left reports whether this rank has closed or aborted.
func (r *Roster) Left() bool { return r.Presence(r.Rank) != Present }

// Departures returns how many ranks are no longer present.
func (r *Roster) Departures() int { return int(r.board.departures.Load()) }

// Depart records that a rank has left, unless that is already known. It is not yet a failure:
// others may have all they need from that rank.
func (r *Roster) Depart(rank int, how Presence) {
	if r.presences[rank].CompareAndSwap(uint32(Present), uint32(how)) {
		r.board.departures.Add(1)
		r.ringAll()
	} else if !r.IsLocal(rank) && r.presences[rank].CompareAndSwap(uint32(Closed), uint32(how)) {
		r.ringAll()
	}
}

// Err returns the failure that ended the communicator on this rank, if there is one.
func (r *Roster) Err() error {
	if r.err.Load() == nil && r.board.failedBy.Load() == 0 {
		return nil
	}
	return r.loadErr()
}

// Failed reports whether a failure has been raised, whether or not this rank had left by then.
func (r *Roster) Failed() bool { return r.board.failedBy.Load() != 0 }

// Report returns the encoding of the first failure on this host, or nil.
func (r *Roster) Report() []byte {
	by := r.board.failedBy.Load()
	if by == 0 {
		return nil
	}
	report := &r.seats[by-1].failure
	return report.text[:min(report.length, fault.MaxEncoded)]
}

func (r *Roster) loadErr() error {
	r.raising.Lock() // this rank's own error says more than its encoding does
	defer r.raising.Unlock()
	return r.adopt()
}

func (r *Roster) adopt() error {
	if r.err.Load() == nil {
		err := fault.Decode(r.Report())
		r.err.CompareAndSwap(nil, &err)
	}
	return *r.err.Load()
}

// Raise fails the communicator on every rank, and returns the first failure, which may be another.
// The report is written before it is published, so a rank that dies half way blocks nobody; and it
// is published before this rank's calls fail, so peers can see it before any returns its buffers.
func (r *Roster) Raise(err error) error {
	if r.Far != nil && r.Err() == nil {
		report := fault.Encode(err, r.Global[r.Rank])
		defer r.Far.Announce(report)
	}
	return r.RaiseHere(err)
}

// RaiseHere is Raise for this host alone.
func (r *Roster) RaiseHere(err error) error {
	r.raising.Lock()
	defer r.raising.Unlock()
	if r.err.Load() != nil || r.board.failedBy.Load() != 0 {
		return r.adopt()
	}
	report := &r.seats[r.Rank].failure
	report.length = uint64(copy(report.text[:], fault.Encode(err, r.Global[r.Rank])))
	r.board.failedBy.CompareAndSwap(0, uint32(r.Rank)+1)
	r.err.CompareAndSwap(nil, &err)
	r.ringAll()
	return *r.err.Load()
}

// Leave is this rank's departure, which ends its own waits with err but fails no other rank.
// Peers can see it before any of those waits returns its buffers.
func (r *Roster) Leave(how Presence, err error) {
	left := r.presences[r.Rank].CompareAndSwap(uint32(Present), uint32(how))
	if r.Err() == nil {
		r.err.CompareAndSwap(nil, &err)
	}
	if left {
		r.board.departures.Add(1)
	}
	r.ringAll()
}

// Record notes a call that this rank is about to make. Callers take turns.
func (r *Roster) Record(c *call.Call) { r.record(c, false) }

func (r *Roster) record(c *call.Call, refused bool) {
	r.seats[r.Rank].calls.Record(&recorder.Entry{
		ID: r.ID(c.Seq), Signature: c.Signature, Tag: int32(c.Tag), Refused: refused,
	})
}

// RecordSplit notes that this rank has joined the communicator that its call number seq made.
func (r *Roster) RecordSplit(seq uint64) { r.seats[r.Rank].split.Store(seq) }

// LeftDuringSplit reports whether a rank has gone without doing so.
func (r *Roster) LeftDuringSplit(rank int, seq uint64) bool {
	return r.Presence(rank) != Present && (!r.IsLocal(rank) || r.seats[rank].split.Load() < seq)
}

// ID returns the full name of this communicator's call number seq.
func (r *Roster) ID(seq uint64) call.ID {
	return call.ID{Comm: r.Comm, Generation: r.Generation, Seq: seq}
}

// RecordRefusal notes that this rank rejected its own arguments to a collective. Ranks that made
// the call fail with the reason; if all refused, they stay in step. Callers take turns.
func (r *Roster) RecordRefusal(c *call.Call, reason string) {
	refusal := &r.seats[r.Rank].refusal
	refusal.key.Store(0)
	refusal.length = uint64(copy(refusal.text[:], reason))
	refusal.key.Store(c.Seq)
	r.record(c, true)
	r.ringAll()
}
