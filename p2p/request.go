package p2p

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	gpuwire "github.com/tutti/tutti/internal/gpu/wire"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/device"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A request awaits its reply. Whoever takes it out of the table, the reader or the connection's end, finishes it.
type request struct {
	finished chan *request // has room

	// In a read, where the payload goes.
	into payload

	reply []byte
	fds   []int
	err   error
}

// requests is the table of those that this side has made.
type requests struct {
	window chan struct{} // a place for each read or write
	// Places for the other requests. The reply to a demand waits for transfers, which may need to ask questions.
	questions, demands chan struct{}

	mu      sync.Mutex
	last    uint64
	pending map[uint64]*request
	over    bool
}

func (t *requests) init() {
	t.window, t.pending = make(chan struct{}, wire.Window), map[uint64]*request{}
	t.questions, t.demands = make(chan struct{}, wire.MaxPending/64), make(chan struct{}, wire.MaxPending/4)
}

func (c *Conn) enlist(r *request) (id uint64, err error) {
	t := &c.requests
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.over {
		return 0, c.Err()
	}
	t.last++
	t.pending[t.last] = r
	return t.last, nil
}

func (t *requests) take(id uint64) *request {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.pending[id]
	delete(t.pending, id)
	return r
}

func (t *requests) failAll(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.pending {
		r.err = err
		r.finished <- r
	}
	t.pending, t.over = nil, true
}

// A payload is the next bytes of a side, on their way into or out of a frame.
type payload struct {
	cursor blocks.Cursor
	nbytes uint64
	onGPU  bool
}

// hostBuffers moves the cursor on.
func (p *payload) hostBuffers(list [][]byte, most int) [][]byte {
	for p.nbytes > 0 && len(list) < most {
		address, n := p.cursor.Take(p.nbytes)
		list, p.nbytes = append(list, blocks.Memory(address, n)), p.nbytes-n
	}
	return list
}

// mostBuffers bounds a list of them, however finely a side is cut.
const mostBuffers = 4096

// A writer is what the goroutine that has the turn to write uses.
type writer struct {
	turn    chan struct{}
	lane    *device.Lane
	buffers [][]byte
}

func (c *Conn) laneFor(lane **device.Lane) (err error) {
	if *lane == nil {
		*lane, err = c.e.gpu.Lane()
	}
	return err
}

// write sends a frame, with a payload if that is not nil, and then descriptors. Any failure ends the connection.
func (c *Conn) write(frame []byte, p *payload, fds []int) {
	if !c.users.enter() {
		return
	}
	defer c.users.leave()
	w := &c.writer
	w.turn <- struct{}{}
	c.orderInProcess()
	w.buffers = append(w.buffers[:0], frame)
	c.finishWrite(p, fds)
}

// An outcome is how far offer got.
type outcome uint8

const (
	notBegun outcome = iota
	begun            // the caller has the writer's turn, and owes a finishWrite
	sent
)

// offer sends as much of a frame as needs no waiting. The caller is one of the connection's users.
func (c *Conn) offer(frame []byte, p *payload) outcome {
	w := &c.writer
	if p.onGPU {
		return notBegun
	}
	select {
	case w.turn <- struct{}{}:
	default:
		return notBegun
	}
	c.orderInProcess()
	w.buffers = p.hostBuffers(append(w.buffers[:0], frame), mostBuffers)
	left := copy(w.buffers, c.link.Offer(w.buffers))
	clear(w.buffers[left:])
	if w.buffers = w.buffers[:left]; left > 0 || p.nbytes > 0 {
		return begun
	}
	<-w.turn
	return sent
}

// finishWrite sends the writer's buffers before the rest, and ends its turn.
func (c *Conn) finishWrite(p *payload, fds []int) {
	w := &c.writer
	defer func() { clear(w.buffers); <-w.turn }()
	if p != nil && p.onGPU {
		if err := c.gather(p); err != nil {
			_ = c.end(err)
			return
		}
	}
	var err error
	for ; err == nil && (len(w.buffers) > 0 || (p != nil && p.nbytes > 0)); w.buffers = w.buffers[:0] {
		if p != nil {
			w.buffers = p.hostBuffers(w.buffers, mostBuffers)
		}
		err = c.link.Write(w.buffers)
		clear(w.buffers)
	}
	if err == nil && len(fds) > 0 {
		err = c.link.SendFiles(fds)
	}
	if err != nil {
		_ = c.end(c.peerError(err))
	}
}

func (c *Conn) gather(p *payload) error {
	w := &c.writer
	if err := c.laneFor(&w.lane); err != nil {
		return err
	}
	err := errors.Join(w.lane.Gather(&p.cursor, p.nbytes), w.lane.Wait())
	w.buffers, p.nbytes = append(w.buffers, w.lane.Staging[:p.nbytes]), 0
	return err
}

func frameOf(h wire.Header, body []byte) []byte {
	h.Payload = uint32(len(body))
	frame := append(make([]byte, wire.HeaderBytes, wire.HeaderBytes+len(body)), body...)
	h.Put(frame)
	return frame
}

// exchange makes a request and waits for its reply. The end of ctx ends the wait as stallLimit says.
func (c *Conn) exchange(ctx context.Context, kind wire.Kind, body []byte) *request {
	r := &request{finished: make(chan *request, 1)}
	if ctx.Err() != nil {
		r.err = c.interrupted(ctx)
		return r
	}
	places := c.requests.questions
	if kind == wire.Revoke || kind == wire.Unmap {
		places = c.requests.demands
	}
	select {
	case places <- struct{}{}: // the connection's end frees them all
		defer func() { <-places }()
	case <-ctx.Done():
		r.err = c.interrupted(ctx)
		return r
	}
	id, err := c.enlist(r)
	if err != nil {
		r.err = err
		return r
	}
	defer c.guard(ctx)()
	c.write(frameOf(wire.Header{Kind: kind, ID: id}, body), nil, nil)
	if len(places) <= mostPollers {
		c.comesSoon(r.finished, kind == wire.Notify)
	}
	return <-r.finished
}

func (c *Conn) askForFiles(ctx context.Context, kind wire.Kind, question, answer any) ([]int, error) {
	body, _ := json.Marshal(question)
	r := c.exchange(ctx, kind, body)
	if r.err == nil && answer != nil {
		if err := json.Unmarshal(r.reply, answer); err != nil {
			r.err = c.end(c.peerError(fmt.Errorf("sent an unreadable reply: %w", err)))
		}
	}
	return r.fds, r.err
}

func (c *Conn) ask(ctx context.Context, kind wire.Kind, question, answer any) error {
	fds, err := c.askForFiles(ctx, kind, question, answer)
	gpuwire.CloseAll(fds)
	return err
}

// A frame cannot be called back, so a call whose context has ended still waits for the replies to those
// that it has sent. Then nothing of it happens later. If the connection moves nothing for stallLimit
// meanwhile, it is ended instead.
const stallLimit = 400 * time.Millisecond

// guard enforces stallLimit until its result is called.
func (c *Conn) guard(ctx context.Context) (over func()) {
	if ctx.Done() == nil {
		return func() {}
	}
	done := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		for moved := ^uint64(0); moved != c.link.Moved(); {
			moved = c.link.Moved()
			select {
			case <-done:
				return
			case <-time.After(stallLimit):
			}
		}
		_ = c.end(c.peerError(fmt.Errorf("did not answer, so the connection was ended to give up a call (%w)", whyEnded(ctx))))
	})
	return func() { stop(); close(done) }
}

// More requests than mostPollers would take the processors from those that answer them.
const mostPollers = 4

// comesSoon polls for a while, since a thread that has gone to sleep wakes about 10 µs late. If the reply
// is to be bare, it polls the link itself, so that the reader need not take a core for that. With several
// frames under way the reader is busy, and does better alone.
func (c *Conn) comesSoon(finished <-chan *request, bare bool) bool {
	const polling = 200 * time.Microsecond
	if bare = bare && len(c.requests.window) <= 1 && c.users.enter(); bare {
		defer c.users.leave()
	}
	come := func() bool { return len(finished) > 0 }
	for start := time.Now(); !come(); {
		if time.Since(start) >= polling {
			return false
		}
		if bare && c.link.ReadInstead(wire.HeaderBytes, c.takeBareReply, come) {
			bare = false
		} else if shm.YieldGoroutine(); !come() {
			shm.Yield()
		}
	}
	return true
}
