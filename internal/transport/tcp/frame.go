package tcp

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/tutti/tutti/internal/transport"
)

// A frame precedes each payload: the caller's header, then a little-endian word with a mark in its
// top 16 bits and the payload's length in the rest.
type frame [frameBytes]byte

const (
	headerBytes = len(transport.Header{})
	frameBytes  = headerBytes + 8

	markShift       = 48
	messageMark     = 0x7475
	maxPayloadBytes = 1 << 40
)

var (
	errClosed    = errors.New("the peer closed it")
	errTruncated = errors.New("the peer closed it in the middle of a message")
	errMalformed = errors.New("the peer sent something that is not a message; check that all ranks run one version of Tutti")
)

func (f *frame) encode(header *transport.Header, nbytes int) {
	*f.header() = *header
	binary.LittleEndian.PutUint64(f[headerBytes:], messageMark<<markShift|uint64(nbytes))
}

func (f *frame) header() *transport.Header { return (*transport.Header)(f[:headerBytes]) }

// decode returns the payload's length.
func (f *frame) decode() (nbytes int, err error) {
	word := binary.LittleEndian.Uint64(f[headerBytes:])
	if word>>markShift != messageMark {
		return 0, errMalformed
	}
	length := word & (1<<markShift - 1)
	if length > maxPayloadBytes {
		return 0, fmt.Errorf("the peer announced a message of %d bytes, and the limit is %d", length, maxPayloadBytes)
	}
	return int(length), nil
}
