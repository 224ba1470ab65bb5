package p2p

import (
	"encoding/json"
	"errors"
	"fmt"

	gpuwire "github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/usertext"
	"github.com/tutti/tutti/p2p/internal/link"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// readFrames is the connection's one reader. It never waits to write, since the peer's might be doing so too.
func (c *Conn) readFrames() {
	var err error
	for head := make([]byte, wire.HeaderBytes); err == nil; {
		var h wire.Header
		if err = c.readHead(head); err != nil {
			break
		}
		c.orderInProcess()
		switch h, err = wire.DecodeHeader(head); {
		case err != nil:
			err = c.peerError(err)
		case h.Kind == wire.Reply:
			err = c.readReply(&h)
		case h.Kind == wire.Read || h.Kind == wire.Write:
			err = c.serve(&h)
		default:
			err = c.readQuestion(h)
		}
	}
	c.requests.failAll(c.end(err))
	close(c.server.answers)
}

func (c *Conn) readHead(head []byte) error {
	c.server.buffers = append(c.server.buffers[:0], head)
	if err := c.link.ReadHead(c.server.buffers); err != nil {
		return c.peerError(err)
	}
	return nil
}

// takeBareReply does the reader's work on a reply that is only a head, and leaves it all other frames.
func (c *Conn) takeBareReply(head []byte) bool {
	h, err := wire.DecodeHeader(head)
	if err != nil || h.Kind != wire.Reply || h.Payload > 0 || h.Files > 0 {
		return false
	}
	c.orderInProcess()
	if err := c.readReply(&h); err != nil {
		_ = c.end(err)
	}
	return true
}

func (c *Conn) read(into []byte) error {
	c.server.buffers = append(c.server.buffers[:0], into)
	return c.readBuffers()
}

func (c *Conn) readBuffers() error {
	defer clear(c.server.buffers)
	if err := c.link.Read(c.server.buffers); err != nil {
		return c.peerError(err)
	}
	return nil
}

// readPayload returns when the bytes are in their place.
func (c *Conn) readPayload(p *payload) (err error) {
	s := &c.server
	if p.onGPU {
		if err = c.laneFor(&s.lane); err == nil {
			err = c.read(s.lane.Staging[:p.nbytes])
		}
		if err != nil {
			return err
		}
		return errors.Join(s.lane.Scatter(&p.cursor, p.nbytes), s.lane.Wait())
	}
	for err == nil && p.nbytes > 0 {
		s.buffers = p.hostBuffers(s.buffers[:0], mostBuffers)
		err = c.readBuffers()
	}
	return err
}

func (c *Conn) readReply(h *wire.Header) (err error) {
	r := c.requests.take(h.ID)
	if r == nil {
		return c.peerError(errors.New("answered a request that was not made"))
	}
	defer func() {
		if err != nil {
			r.err = c.end(err)
		}
		r.finished <- r
	}()
	if h.Status == wire.Done && r.into.nbytes > 0 {
		if uint64(h.Payload) != r.into.nbytes {
			return c.peerError(fmt.Errorf("answered a read of %d bytes with %d", r.into.nbytes, h.Payload))
		}
		return c.readPayload(&r.into)
	}
	if r.reply = make([]byte, h.Payload); h.Payload > 0 {
		err = c.read(r.reply)
	}
	switch {
	case err != nil:
	case h.Status == wire.BadToken:
		r.err = &TokenError{c.Peer(), usertext.Printable(string(r.reply))}
	case h.Status == wire.Failed:
		r.err = c.peerError(errors.New("refused: " + usertext.Printable(string(r.reply))))
	case h.Files > 0 && c.link.Kind == link.Unix:
		r.fds, r.err = c.link.ReceiveFiles(int(h.Files))
	}
	return err
}

// A refusal is a status other than Done, with its reason.
type refusal struct {
	status wire.Status
	reason string
}

func failure(err error) refusal {
	if err == nil {
		return refusal{}
	}
	return refusal{wire.Failed, err.Error()}
}

// A response is what a question gets.
type response struct {
	refusal
	result any
	fds    []int  // closed once they are sent
	sent   func() // called then, if it is not nil
}

// An answer makes a response, and may block.
type answer func() response

func immediately(r response) answer { return func() response { return r } }

// readQuestion does at once what must keep the order of the frames, and leaves the rest to a goroutine.
func (c *Conn) readQuestion(h wire.Header) error {
	body := make([]byte, h.Payload)
	if err := c.read(body); err != nil {
		return err
	}
	if c.server.questions.Add(1) > wire.MaxPending {
		return c.peerError(errors.New("has made too many requests"))
	}
	respond, err := c.answerFor(h.Kind, body)
	if err != nil {
		return c.peerError(fmt.Errorf("sent an unreadable request: %w", err))
	}
	c.users.join() // the reader is one, so the connection still waits for its users
	go func() {
		defer c.users.leave()
		r := respond()
		reply := []byte(r.reason)
		if r.status == wire.Done && r.result != nil {
			reply, _ = json.Marshal(r.result)
		}
		c.server.questions.Add(-1)
		c.write(frameOf(wire.Header{ID: h.ID, Status: r.status, Files: uint32(len(r.fds))}, reply), nil, r.fds)
		if gpuwire.CloseAll(r.fds); r.sent != nil {
			r.sent()
		}
	}()
	return nil
}

func (c *Conn) answerFor(kind wire.Kind, body []byte) (answer, error) {
	switch kind {
	case wire.Notify:
		return immediately(c.noteNotification(body)), nil
	case wire.Offer:
		return decode(body, func(t wire.Token) answer { return immediately(response{refusal: failure(c.noteOffer(t))}) })
	case wire.Taken:
		return decode(body, func(r receipt) answer { return immediately(c.noteReceipt(r)) })
	case wire.Withdraw:
		return decode(body, func(grant uint64) answer { c.noteWithdrawal(grant); return immediately(response{}) })
	case wire.Open:
		return decode(body, func(t wire.Token) answer { return immediately(c.open(t)) })
	case wire.Revoke:
		return decode(body, func(t wire.Token) answer { return func() response { c.giveUp(t); return response{} } })
	case wire.Map:
		return decode(body, func(key uint64) answer {
			return func() response {
				s, fds, err := c.share(key)
				return response{refusal: failure(err), result: s, fds: fds}
			}
		})
	default:
		return decode(body, func(key uint64) answer { return func() response { c.unmap(key); return response{} } })
	}
}

func decode[T any](body []byte, use func(T) answer) (answer, error) {
	var question T
	if err := json.Unmarshal(body, &question); err != nil {
		return nil, err
	}
	return use(question), nil
}
