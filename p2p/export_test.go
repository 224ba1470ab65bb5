package p2p

import (
	"context"

	"github.com/tutti/tutti/internal/settings"
	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// WithSettings stands for variables, which ranks that share a process cannot set.
func WithSettings(change func(*settings.Settings)) Option {
	return Option{func(o *options) { change(&o.Settings) }}
}

// Apart makes the endpoints of this process treat each other's host memory as another process's.
func Apart() Option { return Option{func(o *options) { o.apart = true }} }

// DenyKernelCopy is what a system does that forbids process_vm_readv.
func (c *Conn) DenyKernelCopy(why error) { c.noKernelCopy = why }

// Altered returns a token with a good checksum, which its owner never gave out.
func (t *Token) Altered(change func(*wire.Token)) *Token {
	altered := &Token{wire: t.wire}
	change(&altered.wire)
	return altered
}

// WriteUnchecked sends one frame of zeros as a peer would that checks nothing on its own side.
func (c *Conn) WriteUnchecked(t *Token, payload uint32, pieces ...blocks.Piece) error {
	r := &request{finished: make(chan *request, 1)}
	h := wire.Header{Kind: wire.Write, Grants: 1, Pieces: uint32(len(pieces)), Payload: payload}
	h.ID, _ = c.enlist(r)
	frame := wire.AppendGrant(make([]byte, wire.HeaderBytes), t.wire.Grant)
	for _, p := range pieces {
		frame = wire.AppendPiece(frame, p)
	}
	h.Put(frame)
	c.write(append(frame, make([]byte, payload)...), nil, nil)
	return (<-r.finished).err
}

// SendBytes puts anything into the connection's stream, and then asks a question.
func (c *Conn) SendBytes(ctx context.Context, data []byte) error {
	c.write(data, nil, nil)
	return c.Notify(ctx, nil)
}

// Records counts what an endpoint keeps for peers, tokens and regions.
func (e *Endpoint) Records() (n int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	n = len(e.conns) + len(e.regions) + len(e.grants) + len(e.exports)
	for _, g := range e.grants {
		n += len(g.openers)
	}
	for _, x := range e.exports {
		n += len(x.mappers) + len(x.grants)
	}
	for c := range e.conns {
		c.mu.Lock()
		n += len(c.leases) + len(c.mappings) + len(c.opened) + len(c.mapped)
		c.mu.Unlock()
	}
	return n
}

// Moved counts the bytes that have passed through the connection's stream.
func (c *Conn) Moved() uint64 { return c.link.Moved() }

// Scratch returns the capacity of the connection's lists, once it is closed.
func (c *Conn) Scratch() int {
	return cap(c.writer.buffers) + cap(c.server.buffers) + cap(c.server.lists)
}

// Pending counts the requests that await their replies.
func (c *Conn) Pending() int {
	c.requests.mu.Lock()
	defer c.requests.mu.Unlock()
	return len(c.requests.pending)
}

// Borrowed reports whether a call of a communicator is using memory from AllocHost.
func (r *Region) Borrowed() bool { return r.buffer.Loan.Borrowed() }

// Offers counts the messages that await a Recv.
func (c *Conn) Offers() int {
	c.messages.offers.mu.Lock()
	defer c.messages.offers.mu.Unlock()
	return len(c.messages.offers.items)
}

// Synchronise shows the race detector, which cannot see through sockets, that the caller's use of memory
// follows the frames that have been served and precedes the next.
func (c *Conn) Synchronise() {
	c.writer.turn <- struct{}{}
	<-c.writer.turn
	c.e.mu.Lock()
	defer c.e.mu.Unlock()
}

// Serving counts the frames that are using the endpoint's memory.
func (e *Endpoint) Serving() (n int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, g := range e.grants {
		n += g.users.count.Load() &^ shutBit
	}
	return n
}

// Launches counts the places that transfers on the GPU hold.
func (e *Endpoint) Launches() int { return len(e.launches) }
