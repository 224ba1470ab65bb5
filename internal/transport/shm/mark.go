package shm

import (
	"crypto/rand"
	"encoding/binary"
)

// NewMark returns a number that no other process has. math/rand cannot serve: its seed is from the
// program's start, so processes that were forked before they loaded the C library all draw the same.
func NewMark() uint64 {
	var mark [8]byte
	_, _ = rand.Read(mark[:]) // never fails
	return binary.LittleEndian.Uint64(mark[:])
}
