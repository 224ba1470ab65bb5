// Package host runs calls on host memory: collectives between the ranks of one host, and sends and
// receives with any rank. Within it a peer is a rank's place among those of the host, except in a link.
//
// Data passes through shared memory in pieces that fit the caches, so a rank needs the same
// staging whatever the size of a message. Where one copy beats two, the kernel copies
// straight from the sender's buffer instead.
package host

import (
	"slices"
	"unsafe"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport"
	"github.com/tutti/tutti/internal/transport/shm"
)

// An Engine is one rank's end.
type Engine struct {
	Collectives *Collectives
	Transfers   *Transfers
}

// regions are the parts of the shared memory.
type regions struct{ beacon, cards, slots, cells, pipes []byte }

func regionBytes(size int) [5]int {
	return [...]int{
		shm.SizeOf[beacon](1), shm.SizeOf[shm.Card](size), size * numSlots * slotBytes,
		size * size * cellBytes(size), size * size * shm.PipeBytes(ringBytes(size)),
	}
}

func regionsOf(mem []byte, size int) (r regions) {
	for i, region := range [...]*[]byte{&r.beacon, &r.cards, &r.slots, &r.cells, &r.pipes} {
		n := regionBytes(size)[i]
		*region, mem = mem[:n], mem[shm.RoundUp(n, shm.PageBytes):]
	}
	return r
}

// Bytes returns the shared memory that size ranks need together.
func Bytes(size int) (total int) {
	for _, n := range regionBytes(size) {
		total += shm.RoundUp(n, shm.PageBytes)
	}
	return total
}

// Prepare readies zeroed shared memory. One rank calls it before any calls New.
func Prepare(mem []byte, size int) {
	for i := range size * numSlots {
		slotAt(regionsOf(mem, size).slots, i).step.Store(firstStep - 1)
	}
}

// New returns the engine of r's rank, over memory that the host's ranks share. With singleCopy, ranks may
// read each other's buffers where the system lets them. lane reaches other hosts, if there are any.
func New(mem []byte, r *roster.Roster, kernels *simd.Kernels, singleCopy bool, lane transport.Lane) Engine {
	parts, place := regionsOf(mem, len(r.Local)), slices.Index(r.Local, r.Rank)
	cards := shm.View[shm.Card](parts.cards, len(r.Local))
	if singleCopy {
		cards[place].Publish()
	}
	// Collectives and transfers can run at the same time, so each has a copier of its own.
	base := copier{roster: r, place: place, kernels: kernels, cards: cards, gauge: gauge{beacon: &shm.View[beacon](parts.beacon, 1)[0], mark: uint32(place) + 1}}
	return Engine{newCollectives(parts, base), newTransfers(parts.pipes, base, lane)}
}

// A block is part of a user's buffer.
type block struct {
	data   unsafe.Pointer
	nbytes int
}

func blockOf(b *call.Buffer) block { return block{b.Data, b.Bytes()} }

// cut returns the part of b that lies in [offset, offset+nbytes).
func (b block) cut(offset, nbytes int) block {
	if offset >= b.nbytes {
		return block{}
	}
	return block{unsafe.Add(b.data, offset), min(nbytes, b.nbytes-offset)}
}
