package span

import (
	"context"
	"slices"
	"unsafe"

	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/plan"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport"
)

// An executor runs a plan once for each slice of the data, so that what it reduces stays in the cache.
//
// Several slices are under way, each in a slot. A slot's next sends are posted as soon as its step has
// ended, and travel while the other slots take theirs. Every leader goes through slices, steps and slots
// in the same order, so messages pair up without tags.
type executor struct {
	kernels   *simd.Kernels
	holder    holder // nil if the transport registers no memory
	override  plan.Algorithm
	schedules map[scheduleKey]*plan.Schedule

	cuts
	how   dtype.Reduction
	slots [numSlots]slot
	ops   transport.Ops
	lone  transport.Op // for what is waited for at once
	inbox arena
	late  []write // of Busy parts
}

const numSlots = 2

// A holder keeps memory registered that is known not to be freed meanwhile.
type holder interface {
	Hold(buffer []byte)
	Release(buffer []byte)
}

type slot struct {
	slice  int
	sends  []send
	outbox arena  // for the current sends that are packed
	work   []byte // for the chunks that are not part of the result
	input  []byte // a copy of the slice's, if the plan overwrites that too early
}

type send struct {
	peer int
	op   *transport.Op
}

// A write puts received data in its chunk.
type write struct {
	to, own, theirs []byte // own is nil unless the two are combined
	theirsFirst     bool
}

// An arena hands out memory that lasts until its reset. It stops allocating once it is large enough.
type arena struct {
	memory []byte
	used   int
}

func (a *arena) take(nbytes int, log debuglog.Log) []byte {
	if a.used += (nbytes + 63) &^ 63; a.used > len(a.memory) {
		a.memory = log.Scratch("packing", make([]byte, a.used))
	}
	return a.memory[a.used-(nbytes+63)&^63:][:nbytes]
}

// run executes the schedule that the cuts were made for.
func (w *wire) run(ctx context.Context) (err error) {
	steps := w.schedule.Steps
	for first := 0; first < w.slices && err == nil; first += numSlots {
		active := w.slots[:min(numSlots, w.slices-first)]
		for i := 0; first == 0 && i < len(active); i++ {
			w.startSlice(&active[i], i)
		}
		for step := range steps {
			for i := 0; i < len(active) && err == nil; i++ {
				err = w.takeStep(ctx, &active[i], step)
			}
		}
		if err == nil && first+numSlots < w.slices { // a long call may never wait long enough to look
			if err = w.roster.Err(); err == nil && ctx.Err() != nil {
				err = w.roster.Interrupted(ctx, w.subject)
			}
		}
	}
	if err == nil && w.unheard {
		w.unheard, err = false, w.receive(ctx, w.leaderOf(1-w.hosts.here), nil)
	}
	return w.conclude(err)
}

func (w *wire) startSlice(s *slot, slice int) {
	s.slice = slice
	w.prepare(s, w.roster.Debug)
	w.post(s, &w.schedule.Steps[0])
	for _, place := range w.schedule.Unwritten {
		w.apply(write{to: w.output(s, place.Channel, place.Chunk), theirs: w.input(s, place.Channel, place.Chunk)})
	}
}

// takeStep ends a step whose sends are posted, and posts those of the slot's next.
func (w *wire) takeStep(ctx context.Context, s *slot, index int) error {
	steps := w.schedule.Steps
	w.inbox.used, w.late = 0, w.late[:0]
	for i := range steps[index].Receives {
		if err := w.take(ctx, s, &steps[index].Receives[i]); err != nil {
			return err
		}
	}
	for _, sent := range s.sends {
		if err := w.await(ctx, sent.peer, sent.op); err != nil {
			return err
		}
		w.ops.Put(sent.op)
	}
	for _, late := range w.late {
		w.apply(late)
	}
	clear(w.late)
	switch s.sends, s.outbox.used = s.sends[:0], 0; {
	case index+1 < len(steps):
		w.post(s, &steps[index+1])
	case s.slice+numSlots < w.slices:
		w.startSlice(s, s.slice+numSlots)
	}
	return nil
}

// own returns where this rank's data for a part is now.
func (w *wire) own(s *slot, m *plan.Message, p plan.Part) []byte {
	if p.FromInput {
		return w.input(s, m.Channel, p.Chunk)
	}
	return w.output(s, m.Channel, p.Chunk)
}

// A message travels as one if it is short, and otherwise as one for each part that is not empty.
func isShort(nbytes int) bool { return nbytes <= transport.EagerBytes }

func (w *wire) post(s *slot, step *plan.Step) {
	for i := range step.Sends {
		m := &step.Sends[i]
		peer, total := w.leaderOf(m.Peer), 0
		for _, p := range m.Parts {
			total += len(w.own(s, m, p))
		}
		if len(m.Parts) == 1 {
			w.send(s, peer, w.own(s, m, m.Parts[0]))
			continue
		}
		var packed []byte
		if isShort(total) {
			packed = s.outbox.take(total, w.roster.Debug)[:0]
		}
		for _, p := range m.Parts {
			if data := w.own(s, m, p); isShort(total) {
				packed = append(packed, data...)
			} else if len(data) > 0 {
				w.send(s, peer, data)
			}
		}
		if isShort(total) {
			w.send(s, peer, packed)
		}
	}
}

func (w *wire) send(s *slot, peer int, payload []byte) {
	op := w.ops.Get()
	w.lane.Send(peer, &w.header, payload, op)
	s.sends = append(s.sends, send{peer, op})
}

func (w *wire) take(ctx context.Context, s *slot, m *plan.Message) error {
	peer, total := w.leaderOf(m.Peer), 0
	for _, p := range m.Parts {
		total += len(w.output(s, m.Channel, p.Chunk))
	}
	var packed []byte
	together := isShort(total) && len(m.Parts) > 1
	if together {
		packed = w.inbox.take(total, w.roster.Debug)
		if err := w.receive(ctx, peer, packed); err != nil {
			return err
		}
	}
	for _, p := range m.Parts {
		own, next := w.own(s, m, p), write{to: w.output(s, m.Channel, p.Chunk), theirsFirst: m.PeerFirst}
		if m.Combine {
			next.own = own
		}
		inPlace, mark := unsafe.SliceData(own) == unsafe.SliceData(next.to), w.inbox.used
		busy := p.Busy && inPlace
		switch {
		case together:
			next.theirs, packed = packed[:len(next.to)], packed[len(next.to):]
		case len(next.to) == 0 && len(m.Parts) > 1:
			continue
		default:
			if next.theirs = next.to; busy || m.Combine {
				next.theirs = w.inbox.take(len(next.to), w.roster.Debug)
			}
			if err := w.receive(ctx, peer, next.theirs); err != nil {
				return err
			}
		}
		if busy {
			w.late = append(w.late, next)
		} else {
			w.apply(next)
			w.inbox.used = mark
		}
	}
	return nil
}

func (w *wire) apply(x write) {
	if len(x.to) == 0 {
		return
	}
	to, theirs := unsafe.Pointer(&x.to[0]), unsafe.Pointer(&x.theirs[0])
	switch {
	case x.own != nil:
		operands := [...]unsafe.Pointer{unsafe.Pointer(&x.own[0]), theirs}
		if x.theirsFirst {
			slices.Reverse(operands[:])
		}
		w.kernels.Reduce(to, nil, operands[:], len(x.to)/w.how.Type.Size(), &w.how, false)
	case to != theirs:
		w.kernels.Copy(to, theirs, len(x.to), w.streaming)
	}
}

func sameMemory(a, b []byte) bool { return len(a) > 0 && unsafe.SliceData(a) == unsafe.SliceData(b) }
