package shard

import (
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
)

// Kernels do one rank's arithmetic in one kind of memory, one call at a time: on the host to the end, with a nil
// stream, and on a GPU until it is queued. They do not allocate in steady state, their scratch memory depends on
// the Geometry alone, and whatever a Cache's table and lengths hold, they touch nothing outside their buffers.
type Kernels interface {
	// Append stores those of each sequence's last tokens that this rank holds. keys and values are
	// [Batch, tokens, KVHeads, KeySize]; tokens that would come before position 0 are padding. A token whose
	// page is bad is left out, and is a fault.
	Append(stream *gpu.Stream, cache *Cache, keys, values call.Buffer, tokens int) error
	// Attend writes this rank's messages for queries [Batch, Heads, KeySize]. Faults go into their notes.
	Attend(stream *gpu.Stream, messages call.Buffer, cache *Cache, queries call.Buffer) error
	// Pack writes this rank's messages from a part with batch × Heads rows.
	Pack(stream *gpu.Stream, messages call.Buffer, part *Part, batch int) error
	// Merge merges the message of each rank, which lie side by side, in float32 and in rank order.
	Merge(stream *gpu.Stream, result *Result, messages call.Buffer, batch int) error
	// TakeFault returns the first fault that Append and merging have met since it was last called. It waits for no stream.
	TakeFault() (Fault, error)
	Close() error
}
