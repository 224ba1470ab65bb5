package host

import (
	"context"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// Collectives advance in steps, which all ranks take together. In a step a rank fills its current
// slot, stores the step's number in the slot's header, and waits until all ranks have done so.
//
// What is written for step t is read before step t+1, so two slots take turns and no other flow
// control is needed.
const (
	numSlots   = 2
	slotData   = 1 << 20
	dataOffset = 128
	slotBytes  = slotData + 4096

	// The counter starts just short of wrapping, so that wrapping is never a rare event.
	firstStep = math.MaxUint32 - 4
)

// A header starts a slot.
// It is one cache line, so a tiny message arrives with the flag that announces it.
type header struct {
	step      atomic.Uint32
	seq       uint32
	signature call.Signature
	word      uint64 // the scalar of a PreMulSum, or the address of a source to pull from
	inline    [inlineBytes]byte
}

const inlineBytes = 32

func slotAt(slots []byte, index int) *header { return &shm.View[header](slots[index*slotBytes:], 1)[0] }

func (h *header) data() unsafe.Pointer { return unsafe.Add(unsafe.Pointer(h), dataOffset) }

// Data for one peer goes through cells: a pair of ranks has two, and they swap them at each step.
// So a rank writes where it has just read, and a cache line crosses between cores once for each
// use rather than twice. That halves the time where cores share no cache.
func cellBytes(size int) int { return 2 * slotData / size &^ 63 }

// stepper takes a rank through steps. It is the goal of their waits.
type stepper struct {
	roster *roster.Roster
	rank   int                        // among those of the host
	slots  [numSlots][]*header        // by slot, then rank
	cells  [numSlots][]unsafe.Pointer // by slot, then peer: the cell that this rank may write
	slot   int                        // the one to fill next
	step   uint32                     // the one to take next, or being waited for
	next   int                        // ranks before it have taken the step

	subject roster.Subject
	word    uint64
	inline  [inlineBytes]byte // for the next header
	first   bool              // no step of the current call has been taken
}

// mine returns the slot to fill for the next step.
func (s *stepper) mine() *header { return s.slots[s.slot][s.rank] }

// take takes a step and returns all ranks' slots. In the first step of a call it also checks that
// they make the same call, so no data of a different call is ever read.
func (s *stepper) take(ctx context.Context) ([]*header, error) {
	r, slots, mine := s.roster, s.slots[s.slot], s.mine()
	if !s.first {
		if err := s.interruption(ctx); err != nil {
			return nil, err
		}
	}
	// In one burst: peers poll this line, and would take it back between stores that came apart.
	mine.seq, mine.signature, mine.word, mine.inline = uint32(s.subject.Seq), s.subject.Signature, s.word, s.inline
	mine.step.Store(s.step)
	r.Progress(r.Rank).Ring()
	if s.next = 0; !s.Reached() {
		var stall roster.Stall
		if err := r.Await(ctx, &stall, s); err != nil {
			return nil, r.Raise(err)
		}
	}
	s.step++
	s.slot ^= 1
	shm.PrefetchForWrite(unsafe.Pointer(s.mine()))
	if s.first {
		s.first = false
		for rank, h := range slots {
			if rank == s.rank || (h.signature == s.subject.Signature && h.seq == uint32(s.subject.Seq)) {
				continue
			}
			if r.Spans() {
				return nil, r.AwaitVerdict(ctx, s.subject, r.Local[rank], roster.Subject{Signature: h.signature, Seq: s.seqOf(h)})
			}
			return nil, r.Raise(s.disagreement(slots))
		}
	}
	return slots, nil
}

// interruption returns what has ended the call. A long one may never wait long enough to look otherwise.
func (s *stepper) interruption(ctx context.Context) error {
	if err := s.roster.Err(); err != nil || ctx.Err() == nil {
		return err
	}
	return s.roster.Raise(s.roster.Interrupted(ctx, s.subject))
}

// seqOf restores the number that a header has the low bits of.
func (s *stepper) seqOf(h *header) uint64 {
	return s.subject.Seq + uint64(int32(h.seq-uint32(s.subject.Seq)))
}

func (s *stepper) disagreement(slots []*header) error {
	signatures := make([]call.Signature, len(slots))
	earliest, latest := s.subject.Seq, s.subject.Seq
	for rank, h := range slots {
		signatures[rank] = h.signature
		earliest, latest = min(earliest, s.seqOf(h)), max(latest, s.seqOf(h))
	}
	if earliest == latest {
		return call.Compare(earliest, signatures, s.roster.Global)
	}
	// Some rank refused an earlier call or ran it on its GPU.
	if err := s.roster.Disagreement(roster.Subject{Seq: earliest}); err != nil {
		return err
	}
	err := call.Vote("operation", s.roster.Global, func(rank int) string {
		return roster.Subject{Signature: signatures[rank], Seq: s.seqOf(slots[rank])}.String()
	})
	err.Op = s.roster.Label(s.subject)
	return err
}

func (s *stepper) Reached() bool {
	for slots := s.slots[s.slot]; s.next < len(slots); s.next++ {
		if s.next != s.rank && slots[s.next].step.Load() != s.step {
			return false
		}
	}
	return true
}

func (s *stepper) Bell() *shm.Bell {
	return s.roster.Progress(s.roster.Local[min(s.next, len(s.roster.Local)-1)])
}

// Obstacle blames any rank that has left. While a step is incomplete no rank can have finished
// the call, so that rank left too early even if it has taken this step.
func (s *stepper) Obstacle() error {
	gone := s.roster.Missed(s.subject.Signature)
	if err := s.roster.Disagreement(s.subject); err != nil {
		return err
	}
	if gone >= 0 && !s.Reached() {
		return s.roster.Departure(gone, s.roster.Label(s.subject))
	}
	return nil
}

func (s *stepper) Awaited() (subject roster.Subject, ranks []int) {
	if s.roster.Spans() { // the host's first rank may itself be waiting
		if ranks = s.roster.Absent(s.subject.Seq); ranks != nil {
			return s.subject, ranks
		}
	}
	for rank, h := range s.slots[s.slot] {
		if h.step.Load() != s.step {
			ranks = append(ranks, s.roster.Local[rank])
		}
	}
	return s.subject, ranks
}
