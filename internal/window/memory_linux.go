// Package window is host memory in equal parts, one for each rank of a host, which all of them map. It
// makes, hands over and retires such memory, and leaves agreeing on it to its caller.
package window

import (
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/tutti/tutti/internal/transport/shm"
)

// A Shape is what the ranks of a window agree on. Ranks are counted by their places on the host.
type Shape struct{ Ranks, PartBytes int }

// stride keeps parts on pages of their own, so that each can be given back alone.
func (s Shape) stride() int {
	if s.PartBytes >= hugePageBytes {
		return shm.RoundUp(s.PartBytes, hugePageBytes)
	}
	return shm.RoundUp(s.PartBytes, unix.Getpagesize())
}

// After the parts comes a row of counters for each rank: whether it has closed, and the signals from each rank.
func (s Shape) rowWords() int { return shm.RoundUp(1+s.Ranks, 16) }

func (s Shape) bytes() int {
	return s.Ranks*s.stride() + shm.RoundUp(shm.SizeOf[uint64](s.Ranks*s.rowWords()), unix.Getpagesize())
}

// Create returns a descriptor for a window's memory, if the host has room for it.
func (s Shape) Create() (fd int, err error) {
	if err := CheckRoom(s.Ranks * s.stride()); err != nil {
		return -1, err
	}
	return shm.Create("tutti-window", s.bytes())
}

// Memory is one rank's mapping of a window.
type Memory struct {
	Shape
	// Lingers keeps this rank's part, once it is closed, until all ranks have closed theirs.
	Lingers bool

	place    int
	mapping  []byte
	counters []atomic.Uint64
	holders  atomic.Int32 // of the mapping: the rank's program, and its Table
}

// Map maps a descriptor from Create for the rank at a place, which must later Close it. That rank's part
// becomes resident here, so that it lies near the rank's core and no call waits for its pages.
func (s Shape) Map(fd, place int) (*Memory, error) {
	mapping, err := mapAligned(fd, s.bytes())
	if err != nil {
		return nil, err
	}
	m := &Memory{Shape: s, place: place, mapping: mapping, counters: shm.View[atomic.Uint64](mapping[s.Ranks*s.stride():], s.Ranks*s.rowWords())}
	m.holders.Store(1)
	if err := populate(m.pages(place)); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Memory) pages(place int) []byte { return m.mapping[place*m.stride():][:m.stride()] }

// Part returns a rank's part.
func (m *Memory) Part(place int) []byte { return m.pages(place)[:m.PartBytes] }

// Signals returns the count of those that one rank has sent to another.
func (m *Memory) Signals(from, to int) *atomic.Uint64 { return &m.counters[to*m.rowWords()+1+from] }

// Closed reports whether a rank has given up its part.
func (m *Memory) Closed(place int) bool { return m.counters[place*m.rowWords()].Load() != 0 }

// Close gives this rank's part back to the system. Whoever reads it meanwhile sees Closed afterwards.
func (m *Memory) Close() {
	m.counters[m.place*m.rowWords()].Store(1)
	if !m.Lingers { // if either fails, the memory goes with its last mapping
		_ = unix.Madvise(m.pages(m.place), unix.MADV_REMOVE)
	} else if m.abandoned() {
		_ = unix.Madvise(m.mapping[:m.Ranks*m.stride()], unix.MADV_REMOVE)
	}
	m.letGo()
}

func (m *Memory) letGo() {
	if m.holders.Add(-1) == 0 {
		retire(m.mapping)
	}
}
