package link

import (
	"sync/atomic"
	"time"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/gate"
	"github.com/tutti/tutti/internal/transport/ucx"
)

const (
	packBytes    = transport.EagerBytes // buffers up to this long are packed into messages of this length
	messageBytes = 2 << 20              // a longer one is sent in place, in messages of at most this
	maxInFlight  = 16
)

// A ucxStream cuts a link's bytes into the messages of a network of two ranks, with a lane for each direction.
type ucxStream struct {
	link    *Link
	gate    *gate.Gate
	network *ucx.Network
	peer    int
	in, out lane

	pack  []byte // the writer's
	ahead []byte // received, and not yet read by the caller; part of room
	room  []byte // for a message that does not fit the reader's next buffer
}

// A lane has the ops of one direction, which finish in any order and are retired in theirs.
type lane struct {
	transport.Lane
	ops             [maxInFlight]transport.Op
	nbytes          [maxInFlight]int // what each adds to the link's count
	issued, retired int
	header          transport.Header
}

func (l *lane) next(nbytes int) *transport.Op {
	i := l.issued % maxInFlight
	l.issued, l.nbytes[i] = l.issued+1, nbytes
	return &l.ops[i]
}

// retire counts the ops that are done, and reports whether there were any.
func (l *lane) retire(count *atomic.Uint64) (some bool) {
	for ; l.retired < l.issued && l.ops[l.retired%maxInFlight].Done; l.retired++ {
		count.Add(uint64(l.nbytes[l.retired%maxInFlight]))
		some = true
	}
	return some
}

// step drives a lane once, or waits a little. If it fails, UCX has let go of the caller's buffers.
func (s *ucxStream) step(l *lane, count *atomic.Uint64, w *wait) error {
	if moved := l.Progress(); l.retire(count) || moved {
		*w = wait{}
		if e := s.link.ending.Load(); e == nil || !e.ours && l == &s.in {
			return nil
		}
	}
	err := l.Broken(s.peer)
	if err == nil && (l == &s.out || w.hopeless(s.link)) {
		err = s.link.Err()
	}
	switch {
	case err != nil:
		if l.retire(count) && l == &s.in { // Broken may be the first to show that an op is done
			return nil
		}
		l.Abandon()
		return err
	case w.sawEnd:
		l.Sleep(nil, true, time.Millisecond)
	case !w.poll():
		l.Sleep(nil, true, 100*time.Millisecond)
	}
	return nil
}

// drain waits until at most so many ops are unfinished.
func (s *ucxStream) drain(l *lane, count *atomic.Uint64, most int) (err error) {
	l.retire(count)
	for w := (wait{}); err == nil && l.issued-l.retired > most; {
		err = s.step(l, count, &w)
	}
	return err
}

func (s *ucxStream) write(buffers [][]byte) error {
	l := &s.out
	if s.pack == nil {
		s.pack = make([]byte, packBytes)
	}
	var packed *transport.Op // the last to use s.pack
	for buffers = advance(buffers, 0); len(buffers) > 0; {
		if err := s.drain(l, &s.link.written, maxInFlight-1); err != nil {
			return err
		}
		if b := buffers[0]; len(b) > packBytes {
			b = b[:min(len(b), messageBytes)]
			l.Send(s.peer, &l.header, b, l.next(len(b)))
			buffers = advance(buffers, len(b))
			continue
		}
		if packed != nil && !packed.Done {
			if err := s.drain(l, &s.link.written, 0); err != nil {
				return err
			}
		}
		n := 0
		for n < packBytes && len(buffers) > 0 && len(buffers[0]) <= packBytes {
			more := copy(s.pack[n:], buffers[0])
			n, buffers = n+more, advance(buffers, more)
		}
		packed = l.next(n)
		l.Send(s.peer, &l.header, s.pack[:n], packed)
	}
	return s.drain(l, &s.link.written, 0)
}

func (s *ucxStream) read(buffers [][]byte) error {
	l, count := &s.in, &s.link.read
	for buffers = advance(buffers, 0); len(buffers) > 0; {
		if len(s.ahead) > 0 {
			n := copy(buffers[0], s.ahead)
			count.Add(uint64(n))
			buffers, s.ahead = advance(buffers, n), s.ahead[n:]
			continue
		}
		if err := s.drain(l, count, maxInFlight-1); err != nil {
			return err
		}
		header, n := l.Peek(s.peer)
		for w := (wait{}); header == nil; header, n = l.Peek(s.peer) {
			if err := s.step(l, count, &w); err != nil {
				return err
			}
		}
		switch {
		case n > messageBytes:
			l.Abandon()
			return errGarbled
		case n <= len(buffers[0]):
			l.Receive(s.peer, buffers[0][:n], l.next(n))
			buffers = advance(buffers, n)
		default:
			s.makeRoom(n)
			l.Receive(s.peer, s.room[:n], l.next(0))
			if err := s.drain(l, count, 0); err != nil {
				return err
			}
			s.ahead = s.room[:n]
		}
	}
	return s.drain(l, count, 0)
}

func (s *ucxStream) makeRoom(nbytes int) {
	if nbytes <= len(s.room) {
		return
	}
	if nbytes <= packBytes {
		s.room = make([]byte, packBytes)
		return
	}
	s.room = make([]byte, messageBytes)
	s.network.Hold(s.room) // until the network closes
}

func (s *ucxStream) wake() {
	s.in.Wake()
	s.out.Wake()
}

// close undoes as much as has been done. Only a handshake calls it twice.
func (s *ucxStream) close(linger time.Duration) {
	if s.gate == nil {
		return
	}
	if s.network != nil {
		s.network.Close(linger)
	}
	s.gate.Close()
	s.gate = nil
}
