package cpu

import (
	"math"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/simd"
)

var (
	nan      = float32(math.NaN())
	minusInf = float32(math.Inf(-1))
)

// An outbox is a rank's messages for all ranks. Threads may write different sequences at once.
type outbox struct {
	shard.Message
	words call.Buffer

	ownHeads, size int
}

func newOutbox(g *shard.Geometry, words call.Buffer, batch int) outbox {
	o := outbox{g.Message(batch), words, g.OwnHeads(), g.ValueSize}
	for rank := range g.Ranks {
		clear(view[float32](&words)[rank*o.Words:][o.StatsAt+2*batch*o.ownHeads : o.NotesAt]) // padding
	}
	return o
}

// row returns the place of a head's output, and that of its maximum and sum.
func (o *outbox) row(sequence, head int) (output, stats []float32) {
	message, row := view[float32](&o.words)[head/o.ownHeads*o.Words:], sequence*o.ownHeads+head%o.ownHeads
	return message[row*o.size:][:o.size], message[o.StatsAt+2*row:][:2]
}

func (o *outbox) putEmpty(sequence, head int) {
	output, stats := o.row(sequence, head)
	clear(output)
	stats[0], stats[1] = minusInf, 0
}

// putNote gives every rank a sequence's note.
func (o *outbox) putNote(sequence int, note shard.Note, ranks int) {
	for rank := range ranks {
		notes := o.words.Slice(rank*o.Words+o.NotesAt, (rank+1)*o.Words)
		view[shard.Note](&notes)[sequence] = note
	}
}

// Pack implements [shard.Kernels].
func (k *Kernels) Pack(_ *gpu.Stream, messages call.Buffer, part *shard.Part, batch int) error {
	g := &k.g
	out := newOutbox(g, messages, batch)
	for sequence := range batch {
		out.putNote(sequence, shard.Note{}, g.Ranks)
		for head := range g.Heads {
			row := sequence*g.Heads + head
			greatest, sum := statsOf(part, row)
			if sum == 0 {
				out.putEmpty(sequence, head)
				continue
			}
			output, stats := out.row(sequence, head)
			widen(k.simd, output, &part.Output, row*g.ValueSize)
			stats[0], stats[1] = float32(greatest), float32(sum)
		}
	}
	return nil
}

// widen fills dst from the elements of src, from index first on.
func widen(k *simd.Kernels, dst []float32, src *call.Buffer, first int) {
	k.WeightedSum(start(dst), true, src.Type, []simd.Term{{Data: at(src, first), Weight: 1}}, len(dst), false)
}

// Merge implements [shard.Kernels].
func (k *Kernels) Merge(_ *gpu.Stream, result *shard.Result, messages call.Buffer, batch int) error {
	m := k.g.Message(batch)
	for rank := range k.parts {
		k.parts[rank] = m.Part(messages.Slice(rank*m.Words, (rank+1)*m.Words))
	}
	k.mergeParts(result, batch)
	return nil
}

// MergeMessages is Merge for messages that lie apart: each rank's starts its buffer.
func (k *Kernels) MergeMessages(result *shard.Result, messages []call.Buffer, batch int) {
	m := k.g.Message(batch)
	for rank := range k.parts {
		k.parts[rank] = m.Part(messages[rank])
	}
	k.mergeParts(result, batch)
}

func (k *Kernels) mergeParts(result *shard.Result, batch int) {
	m := merger{simd: k.simd, result: result, parts: k.parts}
	heads := k.g.OwnHeads()
	for sequence := range batch {
		sound := k.checkNotes(sequence)
		for row := sequence * heads; row < (sequence+1)*heads; row++ {
			if sound {
				m.merge(row)
			} else {
				m.spoil(row)
			}
		}
	}
	clear(k.parts)
}

// checkNotes reports whether a sequence is free of faults, and records its first otherwise.
func (k *Kernels) checkNotes(sequence int) bool {
	length := view[shard.Note](&k.parts[0].Notes)[sequence].Length
	for rank := range k.parts {
		note := view[shard.Note](&k.parts[rank].Notes)[sequence]
		if note.Kind == shard.NoFault && note.Length != length {
			note = shard.Note{Length: note.Length, Kind: shard.OtherLength, Index: length}
		}
		if note.Kind != shard.NoFault {
			k.record(note, rank, sequence)
			return false
		}
	}
	return true
}
