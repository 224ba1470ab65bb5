// Package cpu does Helix's arithmetic on host memory: it appends to a paged KV cache, attends over it
// with several threads, and merges partial results. A sequence's result depends on its own tokens and
// on the set of SIMD kernels, but not on timing, the number of threads or the rest of the batch.
package cpu

import (
	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/simd"
)

// Kernels implements [shard.Kernels]. Its methods ignore their stream, and never fail.
type Kernels struct {
	g     shard.Geometry
	simd  *simd.Kernels
	team  *team        // nil in a group that only merges
	parts []shard.Part // one for each rank
	fault shard.Fault
}

var _ shard.Kernels = (*Kernels)(nil)

// New returns kernels that attend on up to the given number of threads, the caller's included.
func New(g *shard.Geometry, k *simd.Kernels, threads int) *Kernels {
	kernels := &Kernels{g: *g, simd: k, parts: make([]shard.Part, g.Ranks)}
	if g.PageTokens > 0 {
		kernels.team = newTeam(&kernels.g, k, max(threads, 1))
	}
	return kernels
}

// TakeFault implements [shard.Kernels].
func (k *Kernels) TakeFault() (shard.Fault, error) {
	first := k.fault
	k.fault = shard.Fault{}
	return first, nil
}

// record keeps a note if it is the first fault.
func (k *Kernels) record(note shard.Note, rank, sequence int) {
	if k.fault.Kind == shard.NoFault && note.Kind != shard.NoFault {
		k.fault = shard.Fault{Note: note, Rank: int32(rank), Sequence: int32(sequence)}
	}
}

// Close ends the threads and waits for them. It may be called again.
func (k *Kernels) Close() error {
	if k.team != nil {
		k.team.close()
	}
	return nil
}
