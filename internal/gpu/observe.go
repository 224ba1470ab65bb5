package gpu

import (
	"context"
	"slices"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/recorder"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A Position is how far a call at an engine has got.
type Position struct {
	Abroad  bool // it involves other hosts
	Matched bool // it does not, and all its ranks have made it
	// Stream names the stream that holds the call, unless that has none or has begun to run.
	Stream  uint64
	Reached bool // the stream waits for the call now
}

// perThreadStream is a handle that stands for another stream in each thread.
const perThreadStream cuda.Stream = 2

// Positions returns those of the unfinished calls that the engine has, apart from captured ones.
func (m *Member) Positions() map[call.Mark]Position {
	a := m.attachment.Load()
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	positions := map[call.Mark]Position{}
	for _, p := range slices.Concat(a.queued, a.others) {
		_, matched := p.Matched()
		at := Position{Abroad: p.abroad(), Matched: matched && !p.abroad()}
		if p.kind == onStream && p.Phase() == wire.Armed && p.stream.handle != perThreadStream {
			at.Stream, at.Reached = p.stream.name(), p.waiting()
		}
		if p.kind != inGraph {
			positions[p.subject.Mark] = at
		}
	}
	return positions
}

// name is equal for all wrappers of a stream, and never zero. Each GPU has its own default stream.
func (s *Stream) name() uint64 { return uint64(s.device.Ordinal()+1)<<56 | uint64(s.handle) }

// noteSync tells the flight recorders that a thread waits for the calls on s, until it calls done.
func (s *Stream) noteSync(ctx context.Context) (done func()) {
	s.mu.Lock()
	members := slices.Clone(s.members)
	s.mu.Unlock()
	members = slices.DeleteFunc(members, func(m *Member) bool { return s.handle == perThreadStream || m.roster.Expires(ctx) })
	var waiter uint32
	for _, m := range members {
		m.eachQueued(s, func(mark call.Mark) {
			if waiter == 0 {
				waiter = recorder.SyncerOf(mark)
			}
			m.roster.Flight.Await(mark, waiter)
		})
	}
	return func() {
		for _, m := range members {
			m.eachQueued(s, func(mark call.Mark) { m.roster.Flight.Await(mark, 0) })
		}
	}
}

// eachQueued visits the calls that are queued on a stream or, given nil, on any.
func (m *Member) eachQueued(s *Stream, visit func(call.Mark)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.attachment.Load()
	if m.closed.Load() || a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, p := range a.queued {
		if s == nil || p.stream.name() == s.name() {
			visit(p.subject.Mark)
		}
	}
}

// pinned describes host memory that a GPU can reach, for the debug log.
func pinned(purpose string, memory []byte, dynamic bool) debuglog.Block {
	return debuglog.Block{Memory: "pinned", Purpose: purpose, Address: shm.AddressOf(memory), Bytes: uint64(len(memory)), Dynamic: dynamic}
}
