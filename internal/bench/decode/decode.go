// Package decode makes the inputs of decode attention, and has a float64 reference for the results. It takes
// package helix's types, but shares no code with it, nor with the kernels of package simd.
//
// Every input is a hash of its place, so a rank can make its shard, and work out attention over whole
// sequences, with no word from the others and without the memory for them.
package decode

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
	"github.com/tutti/tutti/internal/dtype"
)

// A Problem is one step of all ranks. Equal problems have equal inputs, which are uniform in [-1, 1]. A token does
// not depend on the lengths, so a problem with longer ones is a later step of the same sequences.
type Problem struct {
	Name         string
	helix.Config // with KVHeads set
	Lengths      []int
	Peak         float64 // if not 0, a power of two that multiplies the queries, and so the scores
	Seed         uint64

	firstHead, firstKVHead int // of the whole model
}

// GQA returns a problem with the heads of TensorRT-LLM's test of grouped-query attention.
func GQA(batch, context int) Problem {
	return uniform("gqa", helix.Config{Heads: 16, KVHeads: 4, HeadSize: 128}, batch, context)
}

// MLA returns one with those of its test of absorbed latent attention.
func MLA(batch, context int) Problem {
	return uniform("mla", helix.Config{Heads: 32, KVHeads: 1, HeadSize: 576, Latent: 512, Scale: float32(1 / math.Sqrt(128+64))}, batch, context)
}

func uniform(kind string, c helix.Config, batch, context int) Problem {
	c.Type, c.PageTokens, c.MaxBatch = tutti.TypeBFloat16, 32, batch
	return Problem{Name: fmt.Sprintf("%s-%dx%d", kind, batch, context), Config: c, Lengths: slices.Repeat([]int{context + 1}, batch)}
}

// Scenarios returns the 16 that TensorRT-LLM runs on 2 ranks. As there, the step's own token follows the context.
func Scenarios() []Problem {
	return []Problem{
		GQA(1, 64), GQA(1, 512), GQA(1, 4096), GQA(1, 32768), GQA(8, 1024), GQA(8, 8192), GQA(16, 1024), GQA(16, 2048),
		MLA(1, 64), MLA(1, 512), MLA(1, 4096), MLA(1, 32768), MLA(8, 2048), MLA(8, 16384), MLA(16, 4096), MLA(16, 8192),
	}
}

// Share returns the heads of one of the parts of tensor parallelism.
func (p Problem) Share(part, parts int) Problem {
	p.Heads, p.KVHeads = p.Heads/parts, max(p.KVHeads/parts, 1)
	if p.firstHead = part * p.Heads; p.Latent == 0 {
		p.firstKVHead = part * p.KVHeads
	}
	return p
}

// ValueSize returns the length of a row of the result.
func (p Problem) ValueSize() int { return cmp.Or(p.Latent, p.HeadSize) }

// Bytes returns the size of the keys and values on all ranks together.
func (p Problem) Bytes() (nbytes int) {
	for _, length := range p.Lengths {
		nbytes += length * p.KVHeads * p.HeadSize * p.Type.Size()
	}
	if p.Latent == 0 {
		nbytes *= 2
	}
	return nbytes
}

type role uint64

const (
	query role = iota
	key
	value
)

func mix(x uint64) uint64 { // SplitMix64
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// store fills a row of elements. Its length is a multiple of 4.
func (p Problem) store(row []byte, r role, sequence, position, head int) {
	scale := float32(1) / (1 << 15)
	switch {
	case r == query:
		scale, head = scale*float32(cmp.Or(p.Peak, 1)), head+p.firstHead
	case p.Latent != 0:
		r = key
	default:
		head += p.firstKVHead
	}
	state := mix(mix(mix(p.Seed<<2|uint64(r))^uint64(sequence)<<32^uint64(position)) ^ uint64(head))
	var random uint64
	for i := range len(row) / p.Type.Size() {
		if random >>= 16; i%4 == 0 {
			random = mix(state + uint64(i))
		}
		switch f := float32(int16(random)) * scale; p.Type {
		case tutti.TypeBFloat16:
			le.PutUint16(row[2*i:], dtype.BFloat16FromFloat32(f))
		case tutti.TypeFloat16:
			le.PutUint16(row[2*i:], dtype.Float16FromFloat32(f))
		default:
			le.PutUint32(row[4*i:], math.Float32bits(f))
		}
	}
}
