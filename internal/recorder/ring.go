// Package recorder keeps a rank's recent calls in shared memory, where they outlive the rank: in a
// Log for the peers of each communicator, and in a Flight for whoever asks what the rank has done.
package recorder

import (
	"cmp"
	"math"
	"slices"
	"sync/atomic"

	"github.com/tutti/tutti/internal/call"
)

// A State is how far a call has got.
type State uint8

// The states. Only Pending changes.
const (
	Pending State = iota + 1
	Done
	Failed
	Refused
	Withdrawn
	Captured
)

// A Manner says how a call was made.
type Manner uint8

// The bits of a Manner.
const (
	Blocking Manner = 1 << iota // its caller waits for it, or at least for its peers to make it
	OnStream
	brief // it takes microseconds unless it must wait

	stateBits, mannerBits = 3, 5
	briefBytes            = 1 << 10
)

// A Record is a call in a Flight.
type Record struct {
	status    uint64 // mark<<8 | manner<<3 | state; zero while the rest changes
	Seq       uint64
	Signature call.Signature
	Issued    Ticks
	Ended     Ticks
	Group     uint32 // see Flight.Join
	Tag       int32
	Stream    uint32 // the low bits of its handle
	// Waiter is equal in the calls that one thread waits for together, and zero if none does.
	Waiter uint32
}

// Mark returns the call's place among those of its rank.
func (r *Record) Mark() call.Mark { return call.Mark(r.status >> (stateBits + mannerBits)) }

// State returns how far the call had got.
func (r *Record) State() State { return State(r.status % (1 << stateBits)) }

// Manner returns how the call was made.
func (r *Record) Manner() Manner { return Manner(r.status>>stateBits) % (1 << mannerBits) }

// A ring holds call number n in records[n%Depth], which is one cache line. Any goroutine may write.
//
// Ordering: a writer claims a number, zeroes status, fills the record and stores status last. A reader
// keeps a copy only if status was the same before and after it.
//
// A writer passes over a record that is pending, since the call that hangs is the one that matters.
// After maxSkips of those it takes the next regardless.
type ring struct {
	head    atomic.Uint64 // the latest number
	skipped atomic.Uint64
	dawdled atomic.Uint64 // head when a wait last went beyond spinning
	_       [104]byte
	records [Depth]Record
}

const maxSkips = 64

// A Batch is what calls that start together have in common.
type Batch struct {
	issued Ticks
	waiter uint32
}

// Begin records a numbered call as pending, and gives it its mark. b starts as the zero Batch.
func (f *Flight) Begin(b *Batch, group uint32, k *call.Call, manner Manner, stream uint64) {
	mark := f.ring.head.Add(1)
	r := &f.ring.records[mark%Depth]
	for skips := 0; State(atomic.LoadUint64(&r.status)%(1<<stateBits)) == Pending && skips < maxSkips; skips++ {
		f.ring.skipped.Add(1)
		mark = f.ring.head.Add(1)
		r = &f.ring.records[mark%Depth]
	}
	k.Mark = call.Mark(mark)
	if b.issued == 0 {
		b.issued, b.waiter = now(f.counted), WaiterOf(k.Mark)
	}
	waiter := uint32(0)
	if manner&Blocking != 0 {
		waiter = b.waiter
		if s := &k.Signature; s.Memory == call.Host && s.Count <= briefBytes/8 && s.Kind != call.AllGatherV && s.Kind != call.AllToAllV {
			manner |= brief
		}
	}
	invalidate(&r.status)
	r.Seq, r.Signature, r.Issued, r.Ended = k.Seq, k.Signature, b.issued, b.issued
	r.Group, r.Tag, r.Stream, r.Waiter = group, int32(k.Tag), uint32(stream), waiter
	publish(&r.status, (mark<<mannerBits|uint64(manner))<<stateBits|uint64(Pending))
}

// pending returns a call's record, and the rest of its status, unless it has ended or been dropped.
func (r *ring) pending(mark call.Mark) (record *Record, rest uint64, ok bool) {
	record = &r.records[mark%Depth]
	status := atomic.LoadUint64(&record.status)
	return record, status - uint64(Pending), status>>(stateBits+mannerBits) == uint64(mark) && State(status%(1<<stateBits)) == Pending
}

// End records a call's outcome, unless it has one. Reading the clock is half of a record's cost, so
// a brief call that has not had to wait ends at the time at which it began.
func (f *Flight) End(mark call.Mark, outcome State) {
	if r, rest, ok := f.ring.pending(mark); ok {
		if Manner(rest>>stateBits)&brief == 0 || f.ring.dawdled.Load() >= uint64(mark) {
			r.Ended = now(f.counted)
		}
		publish(&r.status, rest|uint64(outcome))
	}
}

// Dawdle notes that a call has waited for more than a few microseconds.
func (f *Flight) Dawdle() { f.ring.dawdled.Store(f.ring.head.Load()) }

// syncBit marks the waiter of a stream.
const syncBit = 1 << 31

// WaiterOf returns a waiter for a batch, given its first call.
func WaiterOf(first call.Mark) uint32 { return uint32(first<<1|1) &^ syncBit }

// SyncerOf is WaiterOf for a thread that waits until calls on streams have run.
func SyncerOf(first call.Mark) uint32 { return WaiterOf(first) | syncBit }

// Synced reports whether the waiter of a call on a stream needs it to have run, and not only its
// peers to have made it.
func (r *Record) Synced() bool { return r.Waiter&syncBit != 0 }

// Await notes who waits for a pending call from now on.
func (f *Flight) Await(mark call.Mark, waiter uint32) {
	if r, _, ok := f.ring.pending(mark); ok {
		atomic.StoreUint32(&r.Waiter, waiter)
	}
}

// Records returns the calls that the flight holds, oldest first, and the number of the latest.
func (f *Flight) Records() (records []Record, head uint64) { return f.ring.read() }

func (r *ring) read() (records []Record, head uint64) {
	head = r.head.Load()
	for i := range r.records {
		record := r.records[i].copy()
		// A call that was passed over has a gap after it, which would mislead unless it still matters.
		recent := uint64(record.Mark())+Depth > head
		if state := record.State(); state != 0 && (recent || state == Pending || state == Failed) {
			records = append(records, record)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return cmp.Compare(a.status, b.status) })
	return records, head
}

// Concurrent reports whether a call was made while a thread was inside another, and so by a second thread.
func Concurrent(records []Record) bool {
	var began, until Ticks
	for i := range records {
		r := &records[i]
		if r.Issued > began && r.Issued < until {
			return true
		}
		if r.Manner()&(Blocking|OnStream) == Blocking {
			if began, until = r.Issued, max(until, r.Ended); r.State() == Pending {
				until = math.MaxInt64
			}
		}
	}
	return false
}

// copy returns the zero Record if the original keeps changing.
func (r *Record) copy() Record {
	for range 3 {
		status := atomic.LoadUint64(&r.status)
		duplicate := *r
		if duplicate.status = status; atomic.LoadUint64(&r.status) == status {
			return duplicate
		}
	}
	return Record{}
}
