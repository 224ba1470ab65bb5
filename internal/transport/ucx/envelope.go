package ucx

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/tutti/tutti/internal/transport"
)

// A UCX tag holds the sender's rank, and this bit for a long message's payload. All else that ranks
// send each other is an envelope.
const payloadTag = 1 << 32

// An envelope starts with a little-endian word that has its kind in the top byte and a number in the
// rest. That of a message goes on with the caller's header.
type envelope []byte

type kind byte

const (
	// A whole message has its payload in the envelope; the number is its length.
	whole kind = iota + 1
	// An offer's payload follows under payloadTag; the number is its length.
	offer
	// A commit says that the oldest uncommitted payload was fetched while its send was still live. After
	// Abandon the sender may change a payload, and with RDMA it cannot tell that a fetch is under way.
	commit
	// A credit returns so many bytes of the window.
	credit
	// A goodbye asks for a farewell, which says that all before the goodbye has arrived.
	goodbye
	farewell
)

const (
	wordBytes = 8
	kindShift = 56
	headBytes = wordBytes + len(transport.Header{})

	// wholeBytes is the longest payload in an envelope. UCX uses rendezvous for anything longer, so
	// the envelope of an eager message must fit too.
	wholeBytes       = headBytes + transport.EagerBytes
	maxEnvelopeBytes = headBytes + wholeBytes
	maxPayloadBytes  = 1 << 40

	// windowBytes bounds the buffers that hold one peer's untaken messages.
	windowBytes = 1 << 20
)

var errMalformed = errors.New("the peer sent something that is not a message; check that all ranks run one version of Tutti")

func (e envelope) encode(k kind, number int) {
	binary.LittleEndian.PutUint64(e, uint64(k)<<kindShift|uint64(number))
}

func (e envelope) header() *transport.Header { return (*transport.Header)(e[wordBytes:]) }
func (e envelope) payload() []byte           { return e[headBytes:] }

func (e envelope) decode() (k kind, number int, err error) {
	if len(e) < wordBytes {
		return 0, 0, errMalformed
	}
	word := binary.LittleEndian.Uint64(e)
	k, number = kind(word>>kindShift), int(word&(1<<kindShift-1))
	var valid bool
	switch k {
	case whole:
		valid = number <= wholeBytes && len(e) == headBytes+number
	case offer:
		if number > maxPayloadBytes {
			return 0, 0, fmt.Errorf("the peer announced a message of %d bytes, and the limit is %d", number, maxPayloadBytes)
		}
		valid = number > wholeBytes && len(e) == headBytes
	case credit:
		valid = number <= windowBytes && len(e) == wordBytes
	case commit, goodbye, farewell:
		valid = number == 0 && len(e) == wordBytes
	}
	if !valid {
		return 0, 0, errMalformed
	}
	return k, number, nil
}

// A pool keeps envelopes for reuse, in a few capacities.
type pool [len(capacities)][]envelope

var capacities = [...]int{256, 1<<10 + headBytes, 8<<10 + headBytes, maxEnvelopeBytes}

func classOf(nbytes int) (class int) {
	for nbytes > capacities[class] {
		class++
	}
	return class
}

// charge returns how much of the window an envelope of this length takes.
func charge(nbytes int) int {
	if nbytes < headBytes {
		return 0
	}
	return capacities[classOf(nbytes)]
}

func (p *pool) get(nbytes int) envelope {
	class := classOf(nbytes)
	last := len(p[class]) - 1
	if last < 0 {
		return make(envelope, nbytes, capacities[class])
	}
	e := p[class][last]
	p[class] = p[class][:last]
	return e[:nbytes]
}

func (p *pool) put(e envelope) {
	if class := classOf(cap(e)); len(p[class])*cap(e) < 2*windowBytes {
		p[class] = append(p[class], e)
	}
}
