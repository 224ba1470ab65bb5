package wire

import (
	"encoding/binary"
	"fmt"

	"github.com/tutti/tutti/p2p/internal/blocks"
)

// A Kind says what a frame is. Every one but a Reply is a request, and gets exactly one Reply.
type Kind uint8

// The kinds.
const (
	Reply  Kind = iota
	Read        // the reply's payload is the pieces' bytes
	Write       // the payload is
	Notify      // the payload is a message
	Open        // the others' payloads, and their replies', are JSON
	Map
	Revoke
	Unmap
	Offer
	Taken
	Withdraw // an offer
	kinds
)

// A Status is the outcome of a request. Unless it is Done, the reply's payload is a reason.
type Status uint8

// The statuses.
const (
	Done Status = iota
	BadToken
	Failed
)

// Limits of a frame, and of a connection.
const (
	MaxPayload = 2 << 20
	MaxPieces  = 4096
	MaxGrants  = 1 << 16
	Window     = 32      // reads and writes that await their replies
	MaxPending = 1 << 16 // requests of any kind
)

// A Header starts a frame. Its grants, its pieces and its payload follow.
//
// A frame may list grants that its pieces do not use, and is refused if any is gone.
type Header struct {
	Kind                    Kind
	Status                  Status
	ID                      uint64 // of the request
	Grants, Pieces, Payload uint32
	Files                   uint32 // descriptors that come beside a reply
}

// Sizes of a frame's parts.
const (
	HeaderBytes = 32
	GrantBytes  = 8
	PieceBytes  = 16
)

// Put writes the header to the start of a frame.
func (h *Header) Put(frame []byte) {
	le := binary.LittleEndian
	le.PutUint64(frame, uint64(h.Kind)|uint64(h.Status)<<8)
	le.PutUint64(frame[8:], h.ID)
	le.PutUint64(frame[16:], uint64(h.Grants)|uint64(h.Pieces)<<32)
	le.PutUint64(frame[24:], uint64(h.Payload)|uint64(h.Files)<<32)
}

// DecodeHeader reads HeaderBytes.
func DecodeHeader(frame []byte) (Header, error) {
	le := binary.LittleEndian
	h := Header{Kind(frame[0]), Status(frame[1]), le.Uint64(frame[8:]), le.Uint32(frame[16:]), le.Uint32(frame[20:]), le.Uint32(frame[24:]), le.Uint32(frame[28:])}
	if h.Kind >= kinds || h.Status > Failed || h.Grants > MaxGrants || h.Pieces > MaxPieces || h.Payload > MaxPayload ||
		(h.Kind != Read && h.Kind != Write && h.ListBytes() > 0) || (h.Kind == Read && h.Payload > 0) || (h.Kind != Reply && h.Files > 0) {
		return h, fmt.Errorf("sent the impossible frame %+v", h)
	}
	return h, nil
}

// ListBytes returns the size of the grants and pieces.
func (h *Header) ListBytes() int { return int(h.Grants)*GrantBytes + int(h.Pieces)*PieceBytes }

// AppendGrant adds a grant to a frame.
func AppendGrant(frame []byte, grant uint64) []byte {
	return binary.LittleEndian.AppendUint64(frame, grant)
}

// AppendPiece adds a piece, whose Memory numbers the frame's grants.
func AppendPiece(frame []byte, p blocks.Piece) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(frame, uint64(p.Memory)|p.Bytes<<32), p.Offset)
}

// Grant returns one from what follows a header.
func Grant(lists []byte, i int) uint64 { return binary.LittleEndian.Uint64(lists[i*GrantBytes:]) }

// Piece returns one from what follows a header.
func (h *Header) Piece(lists []byte, i int) blocks.Piece {
	le, at := binary.LittleEndian, lists[int(h.Grants)*GrantBytes+i*PieceBytes:]
	return blocks.Piece{Memory: le.Uint32(at), Bytes: uint64(le.Uint32(at[4:])), Offset: le.Uint64(at[8:])}
}
