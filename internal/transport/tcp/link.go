package tcp

import (
	"errors"
	"fmt"
	"math/bits"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/lanekit"
)

const (
	// aheadBytes is how much a new link reads before it knows where the bytes belong. A message that
	// fits takes one read; the rest of a longer one goes straight to its place.
	aheadBytes = 1<<10 + slackBytes
	slackBytes = 128 // so that a power of two fits with its frame
	// turnBytes bounds one system call, so that the other direction and other peers get their turns.
	turnBytes = 1 << 20
)

// A link is a lane's connection to one peer.
//
// It reads only when it lacks bytes for the receive under way or for the next frame. So by the time
// that it learns of the connection's end, it has shown every message that came before.
type link struct {
	peer   int
	socket socket // noSocket before the connection is made, and after err is set
	route  string
	err    error
	listed bool // in lane.busy

	sends   lanekit.Queue[send]
	refused bool // a write has failed; reading on will find the end

	ahead   []byte // read but not taken; a window of buffer
	buffer  []byte
	shown   bool          // ahead starts with a frame that Peek has returned
	missing []byte        // the part of a receive's payload that has yet to come
	receive *transport.Op // not nil while there is one
}

type send struct {
	frame   frame
	payload []byte
	written int // of the frame and the payload together
	op      *transport.Op
}

func (k *link) connected() bool { return k.socket != noSocket }
func (k *link) hasFrame() bool  { return len(k.ahead) >= frameBytes }
func (k *link) frame() *frame   { return (*frame)(k.ahead) }

// These report what work Progress has here.

func (k *link) writing() bool { return k.connected() && k.sends.Len() > 0 && !k.refused }
func (k *link) reading() bool {
	return k.connected() && (k.receive != nil || k.refused && !k.hasFrame())
}
func (k *link) unfinished() bool { return k.writing() || k.reading() }

// write makes one system call for as many queued messages as it can.
func (k *link) write(v *vector) (moved bool) {
	v.reset()
	for i := 0; i < k.sends.Len() && v.hasRoom(2) && v.nbytes < turnBytes; i++ {
		s := k.sends.At(i)
		v.add(s.frame[min(s.written, frameBytes):])
		rest := s.payload[max(s.written-frameBytes, 0):]
		v.add(rest[:min(len(rest), turnBytes)])
	}
	n, errno := k.socket.writeVector(v)
	if errno != 0 {
		k.refused = errno != unix.EAGAIN
		return k.refused
	}
	for n > 0 {
		s := k.sends.At(0)
		taken := min(n, frameBytes+len(s.payload)-s.written)
		s.written += taken
		n -= taken
		if s.written == frameBytes+len(s.payload) {
			s.op.Done = true
			k.sends.Pop()
		}
	}
	return true
}

// read makes one system call. There must be no whole frame ahead.
func (k *link) read(v *vector) (moved bool, err error) {
	k.ahead = k.buffer[:copy(k.buffer, k.ahead)]
	room := k.buffer[len(k.ahead):]
	var n int
	var errno unix.Errno
	switch {
	case k.receive == nil:
		n, errno = k.socket.read(room)
	case len(k.missing) > turnBytes:
		n, errno = k.socket.read(k.missing[:turnBytes])
	default:
		v.reset()
		v.add(k.missing)
		v.add(room)
		n, errno = k.socket.readVector(v)
	}
	switch {
	case errno == unix.EAGAIN:
		return false, nil
	case errno != 0:
		return true, errno
	case n == 0 && (k.receive != nil || len(k.ahead) > 0):
		return true, errTruncated
	case n == 0:
		return true, errClosed
	}
	if k.receive != nil {
		n -= k.deliver(n)
	}
	k.ahead = k.buffer[:len(k.ahead)+n]
	return true, nil
}

// deliver notes that up to n more bytes of the payload are in place, and returns how many.
func (k *link) deliver(n int) int {
	n = min(n, len(k.missing))
	if k.missing = k.missing[n:]; len(k.missing) == 0 {
		k.receive.Done = true
		k.missing, k.receive = nil, nil
	}
	return n
}

// take starts to receive the message that was shown.
func (k *link) take(into []byte, op *transport.Op) {
	if !k.shown {
		panic("tcp: Receive without a message from Peek")
	}
	if nbytes, _ := k.frame().decode(); nbytes != len(into) {
		panic(fmt.Sprintf("tcp: Receive of %d bytes into %d", nbytes, len(into)))
	}
	n := copy(into, k.ahead[frameBytes:])
	k.ahead, k.shown = k.ahead[frameBytes+n:], false
	// A second read costs more than a copy of an eager message, and its like will probably follow.
	if len(into) <= transport.EagerBytes && frameBytes+len(into) > len(k.buffer) {
		k.buffer = make([]byte, 1<<bits.Len(uint(len(into)-1))+slackBytes) // nothing is ahead
	}
	k.missing, k.receive = into, op
	k.deliver(n)
}

// forget drops every op.
func (k *link) forget() {
	k.sends = lanekit.Queue[send]{}
	k.ahead, k.shown, k.missing, k.receive = nil, false, nil, nil
}

// explain adds the addresses to an error from an established connection.
func (k *link) explain(err error) error {
	if errors.Is(err, unix.ECONNRESET) {
		err = fmt.Errorf("the peer closed it or died (%w)", err)
	}
	return fmt.Errorf("the connection %s ended: %w", k.route, err)
}
