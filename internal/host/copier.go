package host

import (
	"time"
	"unsafe"

	"github.com/tutti/tutti/internal/fault"
	"github.com/tutti/tutti/internal/roster"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport/shm"
)

const (
	// Outputs at least this long bypass the cache, where they could not stay anyway.
	streamFrom = 8 << 20
	// Below this, a system call costs more than the copy that it saves.
	pullFrom = 24 << 10
	// From here on, two copies that bypass the cache beat the kernel's one, which does not.
	pullBelow = 4 << 20
	// Below this, a write that bypasses the cache spends more on its fence than it saves.
	bypassFrom = 4 << 10
)

// A copier moves bytes between ranks in whichever way is fastest just now. The result is the same.
type copier struct {
	roster   *roster.Roster
	place    int // this rank's, among those of the host
	kernels  *simd.Kernels
	cards    []shm.Card
	readable []access // by rank
	gauge    gauge
	ahead    uintptr // the end of the last piece put, which is likely the start of the next; or 0
}

type access uint8

const (
	untried access = iota
	allowed
	denied
)

// put copies a piece into shared memory. oneWay says that the place was last read by another rank.
// Taking such lines back from a far core costs more than writing past the caches.
func (c *copier) put(to unsafe.Pointer, piece block, oneWay bool) {
	if piece.nbytes > 0 {
		c.kernels.Copy(to, piece.data, piece.nbytes, oneWay && piece.nbytes >= bypassFrom && c.apart())
		c.gauge.moved(piece.nbytes)
		c.ahead = uintptr(piece.data) + uintptr(piece.nbytes)
	}
}

// get fills a piece of an output. If that bypasses the cache, it fetches the next input meanwhile.
func (c *copier) get(piece block, from unsafe.Pointer, streaming bool) {
	if piece.nbytes > 0 && piece.data != from {
		if streaming && c.ahead != 0 {
			c.kernels.Stream(piece.data, from, piece.nbytes, c.ahead)
			c.ahead = 0
		} else {
			c.kernels.Copy(piece.data, from, piece.nbytes, streaming)
		}
		c.gauge.moved(piece.nbytes)
	}
}

// prefersPull reports whether a block is better read from its owner than passed through shared memory.
// Between ranks that share a core or a cache it never is: pinning the pages costs more than a second copy.
func (c *copier) prefersPull(nbytes int) bool {
	return nbytes >= pullFrom && nbytes < pullBelow && c.apart()
}

func (c *copier) apart() bool { return c.gauge.far() && !c.roster.Crowding.Cores }

// canPull reports whether this rank may read a peer's memory. The peer must have made a call.
func (c *copier) canPull(peer int) bool {
	if c.readable == nil {
		c.readable = make([]access, len(c.cards))
	}
	if c.readable[peer] == untried {
		if c.readable[peer] = denied; c.cards[c.place].Published() && c.cards[peer].Readable() {
			c.readable[peer] = allowed
		}
	}
	return c.readable[peer] == allowed
}

// pull fills dst from an address of a peer that waits meanwhile. A peer that has stopped waiting may
// have changed or freed its buffer, so the data counts only if it is still there afterwards.
func (c *copier) pull(peer int, dst block, address uint64, subject roster.Subject) error {
	r, rank := c.roster, c.roster.Local[peer]
	err := c.cards[peer].Read(dst.data, address, dst.nbytes)
	// A dying process loses its memory just before its death is seen.
	for tries := 0; err != nil && tries < 100 && r.Err() == nil && r.Presence(rank) == roster.Present; tries++ {
		time.Sleep(time.Millisecond)
	}
	switch {
	case r.Err() != nil:
		return r.Err()
	case r.Presence(rank) != roster.Present:
		return r.Departure(rank, r.Label(subject))
	case err != nil:
		return &fault.PeerError{
			Peer: r.Global[rank], Op: r.Label(subject), Cause: "has a buffer that cannot be read (" + err.Error() + ")",
			Remedy: "use ordinary memory, or set TUTTI_SINGLE_COPY=off",
		}
	}
	c.gauge.moved(dst.nbytes)
	return nil
}
