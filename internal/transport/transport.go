// Package transport moves messages between ranks on different hosts. It has never heard of a
// collective. Packages tcp and ucx implement it, and package transporttest holds their contract.
//
// There is no progress thread: messages move while a caller polls, as in MPI, which is what makes
// small ones fast. Nothing here decides that a peer is dead or slow; the caller knows that better.
package transport

import "time"

// A Header travels with every message. It is the caller's to fill.
type Header [48]byte

// A Network is one rank's end. It connects to a peer when a lane first sends to it or asks for its
// messages, and costs nothing for a peer before that.
type Network interface {
	// Name says what carries the data, such as "tcp".
	Name() string
	// Address returns what peers need to reach this rank, beyond its gate. It may be empty.
	Address() []byte
	// Start gives every rank's address. It precedes all use of the lanes.
	Start(addresses [][]byte) error
	// Lane returns one of NumLanes lanes, which never hold each other up.
	Lane(index int) Lane
	// Close lets the messages whose sends are done reach their peers, for at most linger, and frees
	// everything. No lane may be in use, and each must be idle or abandoned.
	Close(linger time.Duration)
}

// NumLanes is one for collectives and one for sends and receives, for host and for GPU buffers.
const NumLanes = 4

// An Op follows a send or a receive. It and its payload belong to the lane until it is done or the
// lane is abandoned, and it may then be used again.
type Op struct {
	Done bool
}

// Ops keeps ops for reuse.
type Ops []*Op

// Get returns an op that no lane has.
func (o *Ops) Get() *Op {
	last := len(*o) - 1
	if last < 0 {
		return new(Op)
	}
	op := (*o)[last]
	*o = (*o)[:last]
	return op
}

// Put takes back an op that is done.
func (o *Ops) Put(op *Op) { *o = append(*o, op) }

// A Lane carries messages to and from each peer in order. One goroutine at a time may use it, but
// any may call Wake. In steady state no method allocates, and only Sleep blocks.
type Lane interface {
	// Send queues a message, and copies the header. The op is done, perhaps at once, when the payload
	// may change. That never takes a Receive if the payload has at most EagerBytes, as long as the
	// peer's backlog is small; otherwise it may.
	Send(peer int, header *Header, payload []byte, op *Op)

	// Peek returns the header and the payload's length of a peer's next message that no Receive has
	// taken, or nil if that has not arrived. It does the reading that this takes, so polling Peek
	// alone is the fastest way to wait for one peer. The header lasts until the next call.
	Peek(peer int) (header *Header, nbytes int)
	// Receive takes the message that Peek has just shown. into has the payload's length.
	Receive(peer int, into []byte, op *Op)
	// Arrivals appends the peers, asked for or not, for which Peek may now have a message.
	Arrivals(peers []int) []int

	// Progress advances connections and unfinished ops, and reports whether any byte has moved.
	Progress() (moved bool)
	// Broken returns why nothing more can come from or go to a peer, or nil. It does so only once
	// Peek has shown every message that did arrive whole.
	Broken(peer int) error

	// Sleep waits at most limit until Progress may have something to do, or Peek for one of peers, or
	// Arrivals if anyPeer is set; or until Wake, of which one that came since the last Sleep counts.
	Sleep(peers []int, anyPeer bool, limit time.Duration)
	Wake()

	// Abandon gives up every op, needing nothing from any peer. When it returns, no payload is
	// written any more, and every later op is never done.
	Abandon()
}

// EagerBytes is the longest payload whose send does not wait for its receive.
const EagerBytes = 32 << 10
