package span

import (
	"context"

	"github.com/tutti/tutti/internal/dtype"
)

// StagingBytes is the host memory through which a host's first rank passes its ranks' data.
// It has a part for each of three rounds: one being fetched, one on the network, one being delivered.
const StagingBytes = 3 * roundBytes

const roundBytes = 2 << 20

// AllRanks in a Move means every rank of the host.
const AllRanks = -1

// A Move is a copy between staging memory and a buffer of the current call. It is never empty.
type Move struct {
	// Rank, of the communicator, is on this host. A fetch from AllRanks is their reduction, in rank
	// order, and a delivery to them gives each a copy.
	Rank   int
	Buffer int // an index into the call's Srcs or Dsts if it has that list, and otherwise 0
	Offset int // in that buffer
	At     int // in staging memory; in a reduction a multiple of the element size, like Offset
	Bytes  int
}

// A Site is the buffers that one host's ranks gave to a call. All those ranks make the same calls of
// its methods, with the same moves, after they have agreed on the call and before any returns from it.
// Only the first rank has staging memory.
type Site interface {
	// Staging returns StagingBytes on the host's first rank. No other rank asks.
	Staging() []byte
	// Start begins independent moves: deliveries into destinations, and fetches from sources. It does
	// not keep the lists. Wait must follow before the next Start.
	//
	// A reduction is by how.Op, which is never Avg. For PreMulSum, how.Scalars has one for each of the
	// host's ranks, or is nil if each rank's own call has it.
	Start(ctx context.Context, deliveries, fetches []Move, how dtype.Reduction) error
	// Wait returns when no move is under way, also if it fails.
	Wait(ctx context.Context) error
}
