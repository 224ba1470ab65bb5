package bootstrap

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
)

// protocolVersion must change with any message, and with the layout of any shared memory.
const protocolVersion = 3

// An ID names one join. It is opaque and random, and any rank or a third party may make it. To serve
// ranks on several machines, it must be made on that of rank 0.
type ID [128]byte

// An ID is idMagic, the protocol version as a little-endian uint32, slots for IPv4 and then IPv6
// addresses of its maker's machine, which are zero if unused, and random bytes.
// The C library makes IDs too, in cmd/libtutti/shim/loader.c.
const (
	idMagic  = "tutti-id"
	idIPv4   = len(idMagic) + 4
	idIPv6   = idIPv4 + 10*4
	idRandom = idIPv6 + 2*16
)

// NewID returns an ID that serves one communicator.
func NewID() ID { return newID(ownAddresses()) }

func newID(addresses []netip.Addr) ID {
	var id ID
	v4, v6 := id[idIPv4:idIPv6], id[idIPv6:idRandom]
	for _, addr := range addresses {
		if addr.Is4() {
			v4 = v4[copy(v4, addr.AsSlice()):]
		} else {
			v6 = v6[copy(v6, addr.AsSlice()):]
		}
	}
	randomize(id[idRandom:])
	return id.stamped()
}

func (id *ID) addresses() []netip.Addr {
	var addresses []netip.Addr
	slots := slices.AppendSeq(slices.Collect(slices.Chunk(id[idIPv4:idIPv6], 4)), slices.Chunk(id[idIPv6:idRandom], 16))
	for _, slot := range slots {
		if addr, _ := netip.AddrFromSlice(slot); !addr.IsUnspecified() {
			addresses = append(addresses, addr)
		}
	}
	return addresses
}

// DeriveID returns the same ID to all ranks that know a seed, which must be as secret as an ID.
func DeriveID(seed []byte) ID {
	var id ID
	key := derive("id", seed)
	copy(id[len(id)-len(key):], key[:])
	return id.stamped()
}

func (id *ID) stamped() ID {
	copy(id[:], idMagic)
	binary.LittleEndian.PutUint32(id[len(idMagic):], protocolVersion)
	return *id
}

func (id *ID) valid() bool  { return bytes.HasPrefix(id[:], []byte(idMagic)) }
func (id *ID) version() int { return int(binary.LittleEndian.Uint32(id[len(idMagic):])) }

func (id *ID) socket() socketName { return derive("socket of id", id[:]) }

func (id *ID) token() string { return string(id[:]) }

// A socketName locates a door. Every user can list socket names, so each is a hash that gives away
// neither the ID nor the job.
type socketName [16]byte

func (s socketName) String() string { return "@tutti-" + hex.EncodeToString(s[:]) }

// derive returns a key that depends on source and is unrelated to the keys for other purposes.
func derive(purpose string, source []byte) [16]byte {
	sum := sha256.Sum256(append([]byte("tutti "+purpose+"\x00"), source...))
	return [16]byte(sum[:16])
}

func randomize(b []byte) {
	_, _ = rand.Read(b) // documented never to fail
}

func randomKey() (key [16]byte) {
	randomize(key[:])
	return key
}

func newPartyID() uint64 { return partyID(randomKey()) }

func partyID(key [16]byte) uint64 { return max(binary.LittleEndian.Uint64(key[:]), 1) }
