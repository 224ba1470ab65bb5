package decode

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/tutti/tutti"
	"github.com/tutti/tutti/helix"
)

// All buffers here are on the host.

var le = binary.LittleEndian

// poison is a NaN in every type.
func poison(nbytes int) []byte { return bytes.Repeat([]byte{0xff}, nbytes) }

func (p Problem) buffer(memory []byte) tutti.Buffer {
	b, err := tutti.HostBytes(memory, p.Type)
	if err != nil {
		panic(err)
	}
	return b
}

func (p Problem) rowBytes() int { return p.HeadSize * p.Type.Size() }

// Queries returns the step's, which depend on the lengths.
func (p Problem) Queries() tutti.Buffer {
	memory := make([]byte, len(p.Lengths)*p.Heads*p.rowBytes())
	for i := range len(p.Lengths) * p.Heads {
		p.store(memory[i*p.rowBytes():][:p.rowBytes()], query, i/p.Heads, p.Lengths[i/p.Heads], i%p.Heads)
	}
	return p.buffer(memory)
}

// Tokens returns the last n of each sequence, as Append takes them. The padding of shorter ones is NaN.
func (p Problem) Tokens(n int) (keys, values tutti.Buffer) {
	return p.pair(len(p.Lengths)*n*p.KVHeads, func(place func(row, sequence, position, head int)) {
		for sequence, length := range p.Lengths {
			for position := max(length-n, 0); position < length; position++ {
				for head := range p.KVHeads {
					place((sequence*n+position-(length-n))*p.KVHeads+head, sequence, position, head)
				}
			}
		}
	})
}

// pair returns keys and values of so many rows, which are NaN unless fill places a token's head there.
func (p Problem) pair(rows int, fill func(place func(row, sequence, position, head int))) (keys, values tutti.Buffer) {
	build := func(r role) tutti.Buffer {
		memory := poison(rows * p.rowBytes())
		fill(func(row, sequence, position, head int) {
			p.store(memory[row*p.rowBytes():][:p.rowBytes()], r, sequence, position, head)
		})
		return p.buffer(memory)
	}
	if p.Latent == 0 {
		values = build(value)
	}
	return build(key), values
}

// Cache returns a rank's shard, without the last absent tokens of each sequence, which are left for Append.
// Its pages are shuffled. Unused memory is NaN, and unused entries of the table are no pages.
func (p Problem) Cache(rank, ranks, absent int) helix.Cache {
	held, lengths := make([]int, len(p.Lengths)), make([]int32, len(p.Lengths))
	pages, width := 1, 1 // both have one to spare
	for sequence, length := range p.Lengths {
		all := (length + p.PageTokens - 1) / p.PageTokens
		held[sequence], lengths[sequence] = (all+ranks-1-rank)/ranks, int32(length)
		pages, width = pages+held[sequence], max(width, held[sequence]+1)
	}
	table := slices.Repeat([]int32{math.MaxInt32}, len(p.Lengths)*width)
	free := rand.New(rand.NewPCG(p.Seed, uint64(rank))).Perm(pages)
	for sequence := range p.Lengths {
		for entry := range held[sequence] {
			table[sequence*width+entry], free = int32(free[0]), free[1:]
		}
	}
	cache := helix.Cache{Table: tutti.Host(table), Lengths: tutti.Host(lengths)}
	cache.Keys, cache.Values = p.pair(pages*p.PageTokens*p.KVHeads, func(place func(row, sequence, position, head int)) {
		for sequence, length := range p.Lengths {
			for entry, page := range table[sequence*width:][:held[sequence]] {
				first := (entry*ranks + rank) * p.PageTokens
				for token := range min(p.PageTokens, length-absent-first) {
					for head := range p.KVHeads {
						place(p.rowOf(int(page), token, head), sequence, first+token, head)
					}
				}
			}
		}
	})
	return cache
}

func (p Problem) rowOf(page, token, head int) int {
	if p.HeadMajor {
		return (page*p.KVHeads+head)*p.PageTokens + token
	}
	return (page*p.PageTokens+token)*p.KVHeads + head
}
