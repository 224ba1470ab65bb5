package accord

import (
	"bytes"
	"sync/atomic"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/gossip"
	"github.com/tutti/tutti/internal/transport/shm"
)

// A Board is the Forum of ranks that share memory. Its pages cost nothing until a rank speaks.
//
// A rank fills the sheet that its version does not select and then raises the version, so one that
// dies half way leaves its previous statement whole. A reader keeps its copy if the version stayed.
type Board struct {
	rank     int
	gone     func(rank int) bool
	versions []atomic.Uint32
	sheets   [][2]sheet
}

type sheet struct {
	length uint64
	text   [fault.MaxEncoded + 248]byte
}

func versionsBytes(size int) int { return shm.RoundUp(shm.SizeOf[atomic.Uint32](size), shm.PageBytes) }

// BoardBytes returns the shared memory that size ranks need, in whole pages.
func BoardBytes(size int) int {
	return versionsBytes(size) + shm.RoundUp(shm.SizeOf[[2]sheet](size), shm.PageBytes)
}

// NewBoard returns a rank's view of mem, which starts zeroed.
func NewBoard(mem []byte, rank, size int, gone func(rank int) bool) *Board {
	return &Board{rank, gone, shm.View[atomic.Uint32](mem, size), shm.View[[2]sheet](mem[versionsBytes(size):], size)}
}

// State implements Forum. Calls take turns.
func (b *Board) State(statement []byte) {
	next := b.versions[b.rank].Load() + 1
	s := &b.sheets[b.rank][next%2]
	s.length = uint64(copy(s.text[:], statement))
	b.versions[b.rank].Store(next)
}

// Survey implements Forum. On one host no departure is in doubt.
func (b *Board) Survey() []gossip.Status {
	all := make([]gossip.Status, len(b.versions))
	for rank := range all {
		all[rank].Gone = b.gone(rank) // first, so that the statement is then its last
		all[rank].Statement = b.read(rank)
	}
	return all
}

func (b *Board) read(rank int) []byte {
	for {
		version := b.versions[rank].Load()
		if version == 0 {
			return nil
		}
		s := &b.sheets[rank][version%2]
		// Unlike a load, the addition also orders the copy before it on processors that reorder reads.
		if text := bytes.Clone(s.text[:min(s.length, uint64(len(s.text)))]); b.versions[rank].Add(0) == version {
			return text
		}
	}
}
