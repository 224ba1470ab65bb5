package cpu

import (
	"math"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
)

// A job is one call of Attend, which threads only read.
type job struct {
	cache   shard.Cache
	queries call.Buffer
	out     outbox
	held    []int // this rank's tokens of each sequence; none after a fault
}

// Attend implements [shard.Kernels].
func (k *Kernels) Attend(_ *gpu.Stream, messages call.Buffer, cache *shard.Cache, queries call.Buffer) error {
	g, j := &k.g, &k.team.job
	*j = job{*cache, queries, newOutbox(g, messages, cache.Batch), j.held[:cache.Batch]}
	for sequence := range j.held {
		note := inspect(g, cache, sequence, math.MaxInt32)
		j.out.putNote(sequence, note, g.Ranks)
		j.held[sequence] = 0
		if note.Kind == shard.NoFault {
			j.held[sequence] = g.Held(int(note.Length))
		}
	}
	k.team.run()
	*j = job{held: j.held} // or the cache could not be collected
	return nil
}
