package bootstrap

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// protocolVersion must change with any message, and with the layout of any shared memory.
const protocolVersion = 1

// An ID names one join. It is opaque and random, and any rank or a third party may make it.
type ID [128]byte

// An ID is idMagic, the protocol version as a little-endian uint32, and random bytes.
// The C library makes IDs too, in cmd/libtutti/shim/loader.c.
const idMagic = "tutti-id"

// NewID returns an ID that serves one communicator.
func NewID() ID {
	var id ID
	randomize(id[:])
	return id.stamped()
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

func newPartyID() uint64 {
	key := randomKey()
	return max(binary.LittleEndian.Uint64(key[:]), 1)
}
