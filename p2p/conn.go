package p2p

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tutti/tutti/p2p/internal/link"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// A Conn joins two endpoints, each of which can start transfers on it. Its end is final, and fails
// the transfers under way. A peer that has restarted needs a new connection and new tokens.
type Conn struct {
	e    *Endpoint
	link *link.Link
	peer hello
	path Path
	// noKernelCopy is why this process cannot copy from and to the peer's, or nil.
	noKernelCopy error

	failure atomic.Pointer[error]
	ended   chan struct{} // closed after failure is set
	users   users         // goroutines that use the link
	left    chan struct{} // closed when this side touches the memory of neither

	requests requests
	writer   writer
	server   server
	messages messages

	mu       sync.Mutex
	leases   map[wire.Token]*lease
	mappings map[uint64]*mapping
	warned   map[string]bool

	// What of this side the peer has opened, so that its leaving costs no more than that. Guarded by e.mu.
	opened map[*grant]bool
	mapped map[*export]bool
}

var errUncooperative = errors.New("did not give up a token")

// attach takes over a link, and serves it until it ends.
func (e *Endpoint) attach(k *link.Link) (*Conn, error) {
	c := &Conn{
		e: e, link: k, ended: make(chan struct{}), left: make(chan struct{}),
		leases: map[wire.Token]*lease{}, mappings: map[uint64]*mapping{}, warned: map[string]bool{},
		opened: map[*grant]bool{}, mapped: map[*export]bool{},
	}
	c.requests.init()
	c.writer.turn, c.server.answers = make(chan struct{}, 1), make(chan *service, wire.Window)
	c.messages.sends = map[uint64]chan error{}
	if err := json.Unmarshal(k.Hello, &c.peer); err != nil {
		go k.Close()
		return nil, &PeerError{Err: fmt.Errorf("its greeting cannot be read: %w", err)}
	}
	c.choosePath()
	e.mu.Lock()
	defer e.mu.Unlock()
	if isClosed(e.closing) {
		go k.Close()
		return nil, closed("endpoint")
	}
	e.conns[c] = true
	if c.overUCX() {
		e.pinning[c] = true
		for r := range e.regions {
			r.pinFor(c)
		}
	}
	c.spawn(c.readFrames)
	c.spawn(c.answerFrames)
	e.tasks.Go(c.outlive)
	return c, nil
}

// spawn runs f in a goroutine that may use the link, unless the connection has ended.
func (c *Conn) spawn(f func()) bool {
	if !c.users.enter() {
		return false
	}
	go func() {
		defer c.users.leave()
		f()
	}()
	return true
}

// outlive waits for the connection's end, and then for all that it leaves.
func (c *Conn) outlive() {
	<-c.link.Ended()
	_ = c.end(c.peerError(c.link.Err()))
	<-c.users.shut()
	c.dropLeases()
	c.writer.lane.Release()
	c.server.lane.Release()
	c.writer.buffers, c.server.buffers, c.server.lists = nil, nil, nil // Accept's queue may keep the Conn for long
	c.link.Leave()
	close(c.left)

	<-c.link.Gone()
	c.link.Close()
	e := c.e
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.conns, c)
	delete(e.pinning, c)
	for g := range c.opened {
		delete(g.openers, c)
	}
	for x := range c.mapped {
		delete(x.mappers, c)
	}
	c.opened, c.mapped = nil, nil
}

// end returns the connection's first failure.
func (c *Conn) end(err error) error {
	if c.failure.CompareAndSwap(nil, &err) {
		close(c.ended)
		if peer, ok := errors.AsType[*PeerError](err); ok {
			c.link.Break(fmt.Errorf("it found that this side %w", peer.Err))
		} else if errors.Is(err, ErrClosed) {
			c.link.Break(link.ErrDropped)
		} else {
			c.link.Break(err)
		}
	}
	return c.Err()
}

func (c *Conn) peerError(cause error) error { return &PeerError{c.peer.Peer, cause} }

var framesInProcess atomic.Uint64

// orderInProcess comes before a frame is written and after it is read. It orders what two endpoints of
// one process do, also for Go's race detector, which does not see that a socket does so.
func (c *Conn) orderInProcess() {
	if c.peer.Probe == c.e.self.Probe {
		framesInProcess.Add(1)
	}
}

func (c *Conn) overUCX() bool { return c.link.Kind == link.UCX }

// Peer describes the other endpoint.
func (c *Conn) Peer() Peer { return c.peer.Peer }

// Err returns why the connection has ended, or nil.
func (c *Conn) Err() error {
	if err := c.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// Done is closed when the connection ends.
func (c *Conn) Done() <-chan struct{} { return c.ended }

// Close ends the connection for both sides, and waits until this side's transfers have let go of their
// memory. It needs nothing from the peer, and always returns nil.
func (c *Conn) Close() error {
	_ = c.end(closed("connection"))
	<-c.left
	return nil
}

// interrupted describes the end of a call's context.
func (c *Conn) interrupted(ctx context.Context) error {
	return fmt.Errorf("tutti: p2p: gave up a call to peer %v: %w", c.peer.Peer, whyEnded(ctx))
}

// await waits for a channel to be closed.
func (c *Conn) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-c.ended:
		return c.Err()
	case <-ctx.Done():
		return c.interrupted(ctx)
	}
}
