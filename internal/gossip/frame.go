package gossip

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
)

type kind uint8

const (
	// Facts, which go in the journal. The first six concern frame.rank; the first three equal their Departure.
	kindClosed      kind = iota + 1 // payload: last words. From that rank itself, this is its goodbye
	kindAborted                     // likewise
	kindDied                        // no payload
	kindMissing                     // refused frame.by; payload: the dial's error
	kindPresumed                    // closed, for all that anybody knows
	kindSuspected                   // dead, unless somebody has its goodbye; otherwise like kindMissing
	kindUnreachable                 // from frame.by; payload: a bit for each rank, then any dial's error
	kindFailure                     // payload: the report
	kindStatement                   // frame.rank's, numbered frame.id; payload: the statement

	// Questions, numbered frame.id by frame.rank.
	kindAsk       // for the receiver
	kindAskAhead  // for the receiver and the frame.by ranks after it on the ring
	kindAskBehind // or before it
	kindAskAll    // for every rank
	kindPoll      // for every node, which answers by itself
	kindRollCall  // likewise, and a verdict on silent ranks may follow
	kindAnswer    // from frame.by

	kindPing
	kindPong     // also opens every link
	kindFarewell // answers a goodbye: the sender has taken over the journal
	kindEnd
)

// A frame is one message. On the wire it is the kind's byte, then rank, by, id and the payload's
// length as little-endian uint32, then the payload.
type frame struct {
	kind     kind
	rank, by int
	id       uint32
	payload  []byte
}

const headerBytes = 17

var errBadFrame = errors.New("malformed frame")

func (f frame) appendTo(b []byte) []byte {
	payload := clip(f.payload)
	b = append(b, byte(f.kind))
	for _, field := range [...]uint32{uint32(f.rank), uint32(f.by), f.id, uint32(len(payload))} {
		b = binary.LittleEndian.AppendUint32(b, field)
	}
	return append(b, payload...)
}

func clip(payload []byte) []byte { return payload[:min(len(payload), MaxBytes)] }

// readFrame returns a frame whose kind, ranks and length are in range for size ranks.
func readFrame(r *bufio.Reader, size int) (frame, error) {
	header, err := r.Peek(headerBytes)
	if err != nil {
		return frame{}, err
	}
	field := func(i int) uint32 { return binary.LittleEndian.Uint32(header[1+4*i:]) }
	f, nbytes := frame{kind: kind(header[0]), rank: int(field(0)), by: int(field(1)), id: field(2)}, int(field(3))
	if f.kind == 0 || f.kind >= kindEnd || f.rank >= size || f.by >= size || nbytes > MaxBytes ||
		f.kind == kindUnreachable && nbytes < setBytes(size) {
		return frame{}, errBadFrame
	}
	_, _ = r.Discard(headerBytes) // they are buffered
	if nbytes > 0 {
		f.payload = make([]byte, nbytes)
		_, err = io.ReadFull(r, f.payload)
	}
	return f, err
}

func setBytes(size int) int { return (size + 7) / 8 }

func unreachableFrame(size, by int, ranks []int, cause error) frame {
	payload := make([]byte, setBytes(size))
	for _, rank := range ranks {
		payload[rank/8] |= 1 << (rank % 8)
	}
	if cause != nil {
		payload = append(payload, cause.Error()...)
	}
	return frame{kind: kindUnreachable, by: by, payload: payload}
}

// unreachable undoes unreachableFrame, but for the type of the cause.
func (f frame) unreachable(size int) (ranks []int, cause error) {
	for rank := range size {
		if f.payload[rank/8]&(1<<(rank%8)) != 0 {
			ranks = append(ranks, rank)
		}
	}
	if text := f.payload[setBytes(size):]; len(text) > 0 {
		cause = errors.New(string(text))
	}
	return ranks, cause
}
