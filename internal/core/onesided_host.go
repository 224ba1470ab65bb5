package core

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/transport/shm"
)

// On the host a put or a get is a copy through the mapping, and a signal is a counter beside it.

// Copies at least this long bypass the cache, where they could not stay anyway.
const streamFrom = 8 << 20

func (w *Window) doOnHost(ctx context.Context, k *call.Call) error {
	c := w.comm
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := c.enter(); err != nil {
		return err
	}
	k.FindLoans()
	if err := k.Borrow(c.roster.Comm); err != nil {
		return c.leave(err)
	}
	defer k.Return()
	w.loan.Hold(1)
	defer w.loan.Hold(-1)
	c.order.mu.Lock()
	c.number(k)
	c.record(new(recorder.Batch), k, nil, recorder.Blocking)
	c.order.mu.Unlock()
	var err error
	if k.Kind == call.GetSignal {
		err = w.awaitSignal(ctx, k)
	} else {
		err = w.reach(k)
	}
	c.roster.Flight.End(k.Mark, c.outcome(err))
	return c.leave(err)
}

func (w *Window) placeOf(rank int) int { return slices.Index(w.comm.party.Local, rank) }

// reach makes a put, a get or a signal. It looks at the peer afterwards, so a success means that the
// peer's part was there throughout.
func (w *Window) reach(k *call.Call) error {
	r, place := w.comm.roster, w.placeOf(k.Peer)
	part := call.HostBuffer(w.shared.Part(place), k.Signature.Type)
	far := part.Slice(int(k.Scalar)/part.Type.Size(), part.Count)
	switch nbytes := k.Signature.BlockBytes(); k.Kind {
	case call.Put:
		w.comm.Kernels().Copy(far.Data, k.Src.Data, nbytes, nbytes >= streamFrom)
	case call.Get:
		w.comm.Kernels().Copy(k.Dst.Data, far.Data, nbytes, nbytes >= streamFrom)
	default: // the peer may leave as soon as it has the signal
		err := w.obstacle(k)
		w.shared.Signals(w.placeOf(r.Rank), place).Add(1)
		r.Inbox(k.Peer).Ring()
		return err
	}
	return w.obstacle(k)
}

// obstacle returns the error for a peer that has left or has closed the window. Only the first is final.
func (w *Window) obstacle(k *call.Call) error {
	r := w.comm.roster
	if gone := r.Missed(k.Signature); gone >= 0 {
		return r.Raise(r.Departure(gone, r.Label(roster.SubjectOf(k))))
	}
	if w.shared.Closed(w.placeOf(k.Peer)) {
		return w.closedBy(k.Peer, r.Label(roster.SubjectOf(k)))
	}
	return nil
}

// A signalWait is the goal of taking one signal.
type signalWait struct {
	window   *Window
	call     call.Call
	from, to int // places
	expires  bool
	took     bool
	err      error
	stall    roster.Stall
}

var signalWaits = sync.Pool{New: func() any { return new(signalWait) }}

// awaitSignal uses up nothing if it gives up, so the communicator goes on and the wait can be made again.
func (w *Window) awaitSignal(ctx context.Context, k *call.Call) error {
	s := signalWaits.Get().(*signalWait)
	defer signalWaits.Put(s)
	*s = signalWait{window: w, call: *k, from: w.placeOf(k.Peer), to: w.placeOf(w.comm.Rank())}
	if s.take() {
		return nil
	}
	s.expires = w.comm.roster.Expires(ctx)
	defer w.comm.lending.forgetWait(w.comm.lending.noteWait(s))
	if err := w.comm.roster.Await(ctx, &s.stall, s); !s.took {
		return cmp.Or(err, s.err)
	}
	return nil
}

func (s *signalWait) take() bool {
	sent, taken := s.window.shared.Signals(s.from, s.to), &s.window.taken[s.from]
	for n := taken.Load(); !s.took && n < sent.Load(); n = taken.Load() {
		s.took = taken.CompareAndSwap(n, n+1)
	}
	return s.took
}

// Reached looks for a signal once more after an obstacle, since the peer may have sent one just before it left.
func (s *signalWait) Reached() bool {
	if !s.take() && s.window.shared.Closed(s.from) && !s.take() {
		s.err = s.window.obstacle(&s.call)
	}
	return s.took || s.err != nil
}

func (s *signalWait) Obstacle() error {
	r := s.window.comm.roster
	if gone := r.Missed(s.call.Signature); gone >= 0 && !s.take() {
		return r.Departure(gone, r.Label(roster.SubjectOf(&s.call)))
	}
	return nil
}

func (s *signalWait) Bell() *shm.Bell { return s.window.comm.roster.Inbox(s.window.comm.Rank()) }

func (s *signalWait) Awaited() (roster.Subject, []int) {
	return roster.SubjectOf(&s.call), []int{s.call.Peer}
}

func (l *lending) noteWait(s *signalWait) *signalWait {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waits = append(l.waits, s)
	return s
}

func (l *lending) forgetWait(s *signalWait) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waits = slices.DeleteFunc(l.waits, func(other *signalWait) bool { return other == s })
}

// observeWait tells the search for cycles whether a wait has no signal to take, and whether its context may end it.
func (l *lending) observeWait(mark call.Mark) (unanswered, expires bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.waits {
		if s.call.Mark == mark {
			return s.window.taken[s.from].Load() == s.window.shared.Signals(s.from, s.to).Load(), s.expires
		}
	}
	return false, false
}

func (c *Comm) wakeAll() {
	c.whileMapped(func() {
		for _, rank := range c.roster.Local {
			c.roster.Inbox(rank).Ring()
		}
	})
}
