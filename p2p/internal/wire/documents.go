// Package wire has the formats that endpoints exchange: metadata and tokens, which users carry, and
// the frames of a connection. Numbers are little-endian. No decoder trusts what it reads.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"

	"github.com/tutti/tutti/p2p/internal/link"
)

// Version is that of metadata, tokens and frames together.
const Version = 1

// A document is a mark, the version, a body of fixed size and a CRC-32 of all those.
const metadataMark, tokenMark = "TUTTI-E", "TUTTI-T"

func seal(mark string, body any) []byte {
	document, _ := binary.Append(append([]byte(mark), Version), binary.LittleEndian, body)
	return binary.LittleEndian.AppendUint32(document, crc32.ChecksumIEEE(document))
}

func unseal(document []byte, mark string, body any) error {
	end := len(mark) + 1 + binary.Size(body)
	switch found := string(document[:min(len(document), len(mark))]); {
	case found != mark && found == metadataMark:
		return errors.New("it is an endpoint's metadata")
	case found != mark && found == tokenMark:
		return errors.New("it is a token")
	case found != mark:
		return fmt.Errorf("its %d bytes do not start with %s", len(document), mark)
	case len(document) > len(mark) && document[len(mark)] != Version:
		return fmt.Errorf("it has version %d, and this release reads version %d", document[len(mark)], Version)
	case len(document) != end+4:
		return fmt.Errorf("it has %d bytes instead of %d", len(document), end+4)
	case crc32.ChecksumIEEE(document[:end]) != binary.LittleEndian.Uint32(document[end:]):
		return errors.New("its checksum is wrong")
	}
	_, err := binary.Decode(document[len(mark)+1:], binary.LittleEndian, body)
	return err
}

type metadata struct {
	ID   [16]byte
	Key  [32]byte
	Host [16]byte
	IP   [16]byte // an IPv4 address is mapped
	Port uint16   // 0 if there is no network
}

// EncodeMetadata returns an endpoint's metadata.
func EncodeMetadata(a link.Address) []byte {
	return seal(metadataMark, &metadata{a.ID, a.Key, a.Host, a.TCP.Addr().As16(), a.TCP.Port()})
}

// DecodeMetadata is its reverse.
func DecodeMetadata(document []byte) (link.Address, error) {
	var m metadata
	if err := unseal(document, metadataMark, &m); err != nil {
		return link.Address{}, err
	}
	a := link.Address{ID: m.ID, Key: m.Key, Host: m.Host}
	if m.Port != 0 {
		a.TCP = netip.AddrPortFrom(netip.AddrFrom16(m.IP).Unmap(), m.Port)
	}
	return a, nil
}

// MaxBytes bounds every length, so that sums of them cannot wrap.
const MaxBytes = 1 << 48

// A Token names a range that an endpoint has advertised. It counts only if it equals the endpoint's own record.
type Token struct {
	Endpoint [16]byte
	Grant    uint64
	Secret   [16]byte
	Bytes    uint64
	Writable bool
	OnGPU    bool
}

// Encode returns the token's bytes.
func (t *Token) Encode() []byte { return seal(tokenMark, t) }

// DecodeToken is the reverse of Encode.
func DecodeToken(document []byte) (t Token, err error) {
	if err = unseal(document, tokenMark, &t); err == nil && t.Bytes > MaxBytes {
		err = fmt.Errorf("it claims %d bytes", t.Bytes)
	}
	return t, err
}
