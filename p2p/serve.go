package p2p

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A server is the state with which a connection serves the peer's frames.
type server struct {
	answers   chan *service // the window keeps it from filling
	unsent    atomic.Int32  // answers in the channel, or being sent from it
	questions atomic.Int32  // not yet answered

	// The reader's.
	lane    *device.Lane
	buffers [][]byte
	lists   []byte
}

// A service is a read or a write of the peer's, until its reply is sent.
type service struct {
	id     uint64
	no     refusal
	grants []*grant // entered
	side   blocks.Side
	data   payload
	head   [wire.HeaderBytes]byte
	reply  outcome // how far the reader got with it
}

var services = sync.Pool{New: func() any { return new(service) }}

func (c *Conn) serve(h *wire.Header) error {
	lists := slices.Grow(c.server.lists[:0], h.ListBytes())[:h.ListBytes()]
	c.server.lists = lists
	if err := c.read(lists); err != nil {
		return err
	}
	s := services.Get().(*service)
	s.id, s.no = h.ID, c.admitFrame(s, h, lists)
	if h.Kind == wire.Write {
		var err error
		if s.no.status == wire.Done {
			err = c.readPayload(&s.data)
		} else {
			err = c.read(make([]byte, h.Payload))
		}
		if s.leave(); err != nil {
			return err
		}
	}
	// Waking another goroutine takes as long as a short transfer. But an earlier answer that is unsent
	// would wait for the turn that a begun one keeps.
	if s.reply = notBegun; s.no.status == wire.Done && c.server.unsent.Load() == 0 {
		if s.reply = c.offer(s.success(), &s.data); s.reply == sent {
			s.recycle()
			return nil
		}
	}
	c.server.unsent.Add(1)
	select {
	case c.server.answers <- s:
		return nil
	default:
		s.leave()
		return c.peerError(errors.New("has sent more frames than it may"))
	}
}

// admitFrame checks all of a frame before any byte moves. This is what keeps a peer on the network
// within the advertised ranges.
func (c *Conn) admitFrame(s *service, h *wire.Header, lists []byte) refusal {
	if no := c.enterGrants(s, h, lists); no.status != wire.Done {
		return no
	}
	s.side.Runs, s.side.Bases, s.data = s.side.Runs[:0], s.side.Bases[:0], payload{}
	for _, g := range s.grants {
		switch err := g.region.checkAllocated(); {
		case err != nil:
			return refusal{wire.BadToken, err.Error()}
		case h.Kind == wire.Write && !g.token.Writable:
			return refusal{wire.Failed, "the range is read-only"}
		case g.token.OnGPU != s.grants[0].token.OnGPU:
			return refusal{wire.Failed, "the ranges are partly on the host and partly on the GPU"}
		}
		s.side.Bases, s.data.onGPU = append(s.side.Bases, g.region.address+g.offset), g.token.OnGPU
	}
	for i := range int(h.Pieces) {
		p := h.Piece(lists, i)
		if p.Memory >= h.Grants || p.Bytes == 0 || p.Offset > wire.MaxBytes || p.Offset+p.Bytes > s.grants[p.Memory].token.Bytes {
			return refusal{wire.Failed, "a piece is out of bounds"}
		}
		s.side.Runs = append(s.side.Runs, blocks.Run{Memory: p.Memory, Offset: p.Offset, Bytes: p.Bytes, Stride: p.Bytes, Count: 1})
		s.data.nbytes += p.Bytes
	}
	if s.data.nbytes == 0 || s.data.nbytes > wire.MaxPayload || (h.Kind == wire.Write && s.data.nbytes != uint64(h.Payload)) {
		return refusal{wire.Failed, "the pieces do not make a frame"}
	}
	s.data.cursor = s.side.Start()
	return refusal{}
}

func (c *Conn) enterGrants(s *service, h *wire.Header, lists []byte) refusal {
	c.e.mu.Lock()
	defer c.e.mu.Unlock()
	for i := range int(h.Grants) {
		switch g := c.e.grants[wire.Grant(lists, i)]; {
		case g != nil && !g.openers[c] && !g.users.isShut():
			return refusal{wire.BadToken, forged}
		case g == nil || !g.users.enter():
			return refusal{wire.BadToken, revoked}
		default:
			s.grants = append(s.grants, g)
		}
	}
	return refusal{}
}

func (s *service) leave() {
	for _, g := range s.grants {
		g.users.leave()
	}
	clear(s.grants)
	s.grants, s.data = s.grants[:0], payload{}
}

func (s *service) recycle() {
	s.leave()
	services.Put(s)
}

// success returns the head of the reply to a frame that was admitted.
func (s *service) success() []byte {
	h := wire.Header{ID: s.id, Payload: uint32(s.data.nbytes)}
	h.Put(s.head[:])
	return s.head[:]
}

// answerFrames sends the other replies to reads and writes, in order.
func (c *Conn) answerFrames() {
	for s := range c.server.answers {
		switch {
		case s.reply == begun:
			c.finishWrite(&s.data, nil)
		case s.no.status == wire.Done:
			c.write(s.success(), &s.data, nil)
		default:
			c.write(frameOf(wire.Header{ID: s.id, Status: s.no.status}, []byte(s.no.reason)), nil, nil)
		}
		s.recycle()
		c.server.unsent.Add(-1)
	}
}
