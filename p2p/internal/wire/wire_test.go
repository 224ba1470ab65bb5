package wire

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/tutti/tutti/p2p/internal/link"
)

// reseal lets the fuzzer past the checksum.
func reseal(mark string, body []byte) []byte { return seal(mark, body) }

func FuzzMetadata(f *testing.F) {
	for _, tcp := range []netip.AddrPort{{}, netip.MustParseAddrPort("192.0.2.1:4000"), netip.MustParseAddrPort("[2001:db8::1]:1")} {
		a := link.Address{ID: [16]byte{1}, Key: [32]byte{2}, Host: [16]byte{3}, TCP: tcp}
		document := EncodeMetadata(a)
		if got, err := DecodeMetadata(document); got != a || err != nil {
			f.Fatalf("%v came back as %v, %v", a, got, err)
		}
		f.Add(document)
		f.Add(document[len(metadataMark)+1 : len(document)-4])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, document := range [][]byte{data, reseal(metadataMark, data)} {
			if a, err := DecodeMetadata(document); err == nil {
				if again, err := DecodeMetadata(EncodeMetadata(a)); again != a || err != nil {
					t.Fatalf("%v came back as %v, %v", a, again, err)
				}
			}
		}
	})
}

func FuzzToken(f *testing.F) {
	document := (&Token{Grant: 1, Bytes: 5, Writable: true}).Encode()
	f.Add(document)
	f.Add(document[len(tokenMark)+1 : len(document)-4])
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, document := range [][]byte{data, reseal(tokenMark, data)} {
			if token, err := DecodeToken(document); err == nil {
				if again, err := DecodeToken(token.Encode()); again != token || err != nil || token.Bytes > MaxBytes {
					t.Fatalf("%v came back as %v, %v", token, again, err)
				}
			}
		}
	})
}

func FuzzHeader(f *testing.F) {
	frame := make([]byte, HeaderBytes)
	(&Header{Kind: Write, ID: 7, Grants: 1, Pieces: 2, Payload: 3}).Put(frame)
	f.Add(frame)
	f.Fuzz(func(t *testing.T, data []byte) {
		data = append(data, make([]byte, HeaderBytes)...)[:HeaderBytes]
		h, err := DecodeHeader(data)
		again := make([]byte, HeaderBytes)
		if h.Put(again); err == nil && (!bytes.Equal(again[8:], data[8:]) || h.ListBytes()+int(h.Payload) > 3<<20) {
			t.Fatalf("%x was read as %+v", data, h)
		}
	})
}

func TestEveryFlippedBitIsNoticed(t *testing.T) {
	document := (&Token{Grant: 1, Bytes: 5}).Encode()
	for bit := range 8 * len(document) {
		document[bit/8] ^= 1 << (bit % 8)
		if _, err := DecodeToken(document); err == nil {
			t.Errorf("bit %d was not", bit)
		}
		document[bit/8] ^= 1 << (bit % 8)
	}
}
