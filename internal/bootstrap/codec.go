package bootstrap

import (
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
)

// A frame is frameMagic, a kind byte, the body's length as a little-endian uint32, and the body.
const (
	frameMagic       = "TUTTI"
	frameHeaderBytes = len(frameMagic) + 1 + 4

	maxStrangerBytes = 1 << 10 // the longest body from a peer that has proved nothing
	maxGuestBytes    = 64 << 10
	maxBodyBytes     = MaxRanks*MaxCardBytes + 1<<20 // from the leader
)

var errMalformed = errors.New("malformed message")

func encode(m message) []byte {
	c := codec{data: append(append(make([]byte, 0, 256), frameMagic...), byte(m.kind()), 0, 0, 0, 0)}
	m.fields(&c)
	binary.LittleEndian.PutUint32(c.data[frameHeaderBytes-4:], uint32(len(c.data)-frameHeaderBytes))
	return c.data
}

// readMessage reads one frame and not a byte more. It refuses a body longer than limit unread.
func readMessage(r io.Reader, limit int) (message, error) {
	var header [frameHeaderBytes]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	m := blank(kind(header[len(frameMagic)]))
	length := binary.LittleEndian.Uint32(header[frameHeaderBytes-4:])
	if string(header[:len(frameMagic)]) != frameMagic || m == nil || length > uint32(limit) {
		return nil, errMalformed
	}
	c := codec{data: make([]byte, length), decoding: true}
	if _, err := io.ReadFull(r, c.data); err != nil {
		return nil, err
	}
	if m.fields(&c); c.failed || len(c.data) > 0 {
		return nil, errMalformed
	}
	return m, nil
}

// A codec encodes or decodes, so that one list of a message's fields serves both directions.
// Encoding appends to data and only reads the fields; decoding consumes data.
type codec struct {
	data     []byte
	decoding bool
	failed   bool
}

func (c *codec) bytes(b []byte) {
	switch {
	case !c.decoding:
		c.data = append(c.data, b...)
	case len(c.data) < len(b):
		c.failed = true
	default:
		c.data = c.data[copy(b, c.data):]
	}
}

func number[T ~int | ~int64 | ~uint32 | ~uint64](c *codec, v *T) {
	var b [8]byte
	binary.LittleEndian.PutUint64(b[:], uint64(*v))
	if c.bytes(b[:]); c.decoding {
		*v = T(binary.LittleEndian.Uint64(b[:]))
	}
}

// length codes n. What it decodes is at most limit, and at most the number of bytes left.
func (c *codec) length(n, limit int) int {
	if number(c, &n); c.decoding && (n < 0 || n > min(limit, len(c.data))) {
		c.failed = true
		return 0
	}
	return n
}

func (c *codec) text(s *string) {
	n := c.length(len(*s), maxBodyBytes)
	if c.decoding {
		*s, c.data = string(c.data[:n]), c.data[n:]
	} else {
		c.data = append(c.data, *s...)
	}
}

func (c *codec) blob(b *[]byte, limit int) {
	if n := c.length(len(*b), limit); c.decoding && n > 0 {
		*b = make([]byte, n)
	}
	c.bytes(*b)
}

func (c *codec) address(addr *netip.Addr) {
	b, _ := addr.MarshalBinary() // it cannot fail
	if c.decoding {
		b = nil
	}
	if c.blob(&b, maxStrangerBytes); c.decoding && addr.UnmarshalBinary(b) != nil {
		c.failed = true
	}
}

func list[T any](c *codec, items *[]T, item func(*T, *codec)) {
	if n := c.length(len(*items), MaxRanks); c.decoding {
		*items = make([]T, n)
	}
	for i := range *items {
		item(&(*items)[i], c)
	}
}
