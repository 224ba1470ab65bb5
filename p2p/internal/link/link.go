// Package link connects two endpoints that share no job: an authenticated stream of bytes in each
// direction, which ends soon after the other side does. It has never heard of a transfer.
//
// A link is a stream, which carries the caller's bytes, and a lifeline, which carries the handshake,
// heartbeats and the reason for the end. So a full or idle stream hides no ending.
package link

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Kind says what carries a link's bytes.
type Kind uint8

// The kinds.
const (
	Unix Kind = iota // so both ends are on one machine, and have one user
	TCP
	UCX
)

func (k Kind) String() string { return [...]string{"Unix", "TCP", "UCX"}[k] }

// A Link's Err matches one of these, or is the reason that this side gave to Break. They are clauses
// about the peer.
var (
	ErrDied    = errors.New("died")
	ErrClosed  = errors.New("closed the connection")
	ErrBroken  = errors.New("broke the connection") // followed by its reason
	ErrLost    = errors.New("cannot be reached")    // followed by how that showed
	ErrDropped = errors.New("was disconnected by this side")
)

// linger is how long bytes that were written before an ending may take to make any progress.
const linger = time.Second

// A Link is one connection. One goroutine at a time may write and one may read; any may do the rest.
type Link struct {
	Kind     Kind
	Reason   string // why it is of that kind, as a clause: "the peer is on another host"
	Fallback bool   // a faster kind was to be expected
	PeerID   [16]byte
	Hello    []byte // the peer's
	PID      int    // the peer's in this process's namespace, or 0 if it has none here

	lifeline lifeline
	stream   stream
	files    *net.UnixConn // of a Unix link
	process  process

	written, read atomic.Uint64 // stored by the stream
	readErr       error         // the reader's; for good, since a failed Read has lost its place in the stream

	ending      atomic.Pointer[ending]
	deaf        atomic.Bool // the peer is known to read no more
	ended, gone chan struct{}
	closing     chan struct{}
	leaveOnce   sync.Once
	closeOnce   sync.Once
	watchers    sync.WaitGroup

	telling, sending, receiving sync.Mutex // for writing to the lifeline, and for each direction of files
}

// A stream carries a link's bytes. Its calls give up once the link has ended, as ending says.
type stream interface {
	read(buffers [][]byte) error
	write(buffers [][]byte) error
	wake() // the link has ended
	close(linger time.Duration)
}

// An ending is why a link has ended.
type ending struct {
	err     error
	ours    bool   // this side chose it, so it reads no more
	written uint64 // what the peer says that it wrote
}

// Write sends the bytes of any number of buffers, and returns when they may change. It may alter the list.
func (k *Link) Write(buffers [][]byte) error {
	if err := k.Err(); err != nil {
		return err
	}
	return k.explain(k.stream.write(buffers))
}

// Offer is a Write that never waits. It returns the buffers that are left for Write, which also reports
// any failure.
func (k *Link) Offer(buffers [][]byte) (rest [][]byte) {
	if s, ok := k.stream.(*socket); ok && k.Err() == nil {
		buffers, _ = s.send(buffers)
	}
	return buffers
}

// Read fills any number of buffers, which need not be cut as the writer's were. It may alter the list.
// All that the peer wrote before it closed or broke the link is read before that shows here, though
// Ended does not wait for it.
func (k *Link) Read(buffers [][]byte) error {
	if e := k.ending.Load(); e != nil && e.ours {
		return e.err
	}
	if k.readErr == nil {
		k.readErr = k.explain(k.stream.read(buffers))
	}
	return k.readErr
}

// Moved counts the bytes written and read so far, also within calls that have not returned.
func (k *Link) Moved() uint64 { return k.written.Load() + k.read.Load() }

// Hold promises that host memory stays allocated until Release, so UCX need register it only once.
func (k *Link) Hold(memory []byte) {
	if s, ok := k.stream.(*ucxStream); ok {
		s.network.Hold(memory)
	}
}

// Release undoes a Hold of the same slice. It may follow Close.
func (k *Link) Release(memory []byte) {
	if s, ok := k.stream.(*ucxStream); ok {
		s.network.Release(memory)
	}
}

// Present asks the kernel whether a Unix link's peer is still the process that PID names, running the same program.
func (k *Link) Present() bool { return k.Kind == Unix && !isClosed(k.gone) && k.process.present() }

// Ended is closed once the link has failed or either side has closed it. Err then says why, as a
// clause such as "died" or "closed the connection", and Read and Write return that within 100 ms.
func (k *Link) Ended() <-chan struct{} { return k.ended }

// Err is nil until the link has ended.
func (k *Link) Err() error {
	if e := k.ending.Load(); e != nil {
		return e.err
	}
	return nil
}

// Break ends the link for both sides with a reason, without waiting. Blocked calls return. With
// ErrDropped for a reason, the peer's Err is ErrClosed, as after Close.
func (k *Link) Break(reason error) {
	if reason == nil {
		reason = ErrDropped
	}
	// The lock keeps a Close, which Ended may set off, from telling the peer first.
	k.telling.Lock()
	defer k.telling.Unlock()
	if k.end(&ending{err: reason, ours: true}) {
		k.tell(endNotice(reason, k.written.Load()))
	}
}

// Gone is closed once a Unix link's peer can touch no memory of this process any more: it has called
// Leave or Close, or its process has ended or run another program. For other kinds it is Ended. This
// side's own Close stops the watch, so wait for Gone before that.
func (k *Link) Gone() <-chan struct{} { return k.gone }

// Leave breaks the link and tells the peer that this side is Gone. It frees nothing, so the peer's Gone
// can still be awaited. It may be called again.
func (k *Link) Leave() {
	k.leaveOnce.Do(func() {
		k.Break(ErrDropped)
		k.telling.Lock()
		defer k.telling.Unlock()
		k.tell([]byte{goodbye})
	})
}

// Close leaves, and frees everything. No Read or Write may be under way. It waits at most a second for
// written bytes to get out, and may be called again.
func (k *Link) Close() {
	k.closeOnce.Do(func() {
		k.Leave()
		close(k.closing)
		if !k.deaf.Load() {
			k.free(linger)
		} else {
			k.free(0)
		}
	})
}

// free undoes as much as the handshake has done.
func (k *Link) free(linger time.Duration) {
	_ = k.lifeline.CloseWrite() // a forked child may have a copy of the socket
	_ = k.lifeline.Close()
	k.process.stopWatching()
	k.watchers.Wait()
	k.process.close()
	if k.files != nil {
		_ = k.files.Close()
	}
	if k.stream != nil {
		k.stream.close(linger)
	}
}

// end reports whether this is the link's first ending.
func (k *Link) end(e *ending) bool {
	if !k.ending.CompareAndSwap(nil, e) {
		return false
	}
	k.stream.wake()
	if k.files != nil {
		_ = k.files.SetDeadline(time.Now()) // it is open until ended has been closed
	}
	close(k.ended)
	return true
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
