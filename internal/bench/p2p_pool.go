package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"log/slog"
	"math/rand/v2"

	"github.com/tutti/tutti"
)

// A p2pCase is what one row moves: the local block order[initiator][i] is paired with the remote block order[target][i].
type p2pCase struct {
	layout     string
	blockBytes int
	order      [2][]int32
	writes     bool
	seed       uint64 // of the data
}

func newP2PCase(layout string, blockBytes, blocks int) *p2pCase {
	c := &p2pCase{layout: layout, blockBytes: blockBytes}
	for side := range c.order {
		order := make([]int32, blocks)
		for i := range order {
			order[i] = int32(i)
		}
		if c.order[side] = order; layout != contiguous {
			rand.New(rand.NewPCG(uint64(side), 0)).Shuffle(blocks, func(i, j int) { order[i], order[j] = order[j], order[i] })
		}
	}
	return c
}

func (c *p2pCase) nbytes() int { return c.blockBytes * len(c.order[initiator]) }

// destination returns the rank whose memory is written.
func (c *p2pCase) destination() int {
	if c.writes {
		return target
	}
	return initiator
}

// An image writes what a pool should hold at an offset.
type image func(part []byte, offset int)

// source has no two 8-byte words alike. Every bit of it is flipped by the mask.
func (c *p2pCase) source(mask uint64) image {
	return func(part []byte, offset int) {
		for len(part) > 0 {
			first, n := uint64(offset/8)+c.seed<<40, len(part)/8*8
			if offset%8 == 0 && n > 0 {
				putWords(part[:n], first, mask)
			} else {
				var word [8]byte
				putWords(word[:], first, mask)
				n = copy(part, word[offset%8:])
			}
			part, offset = part[n:], offset+n
		}
	}
}

// putWords gives each number from first on a word of its own: both steps can be undone.
func putWords(words []byte, first, mask uint64) {
	const odd = 0x9e3779b97f4a7c15
	for i, x := 0, (first+1)*odd; i < len(words)-7; i, x = i+8, x+odd {
		binary.LittleEndian.PutUint64(words[i:i+8], x^x>>32^mask)
	}
}

// result is the source with its blocks where the transfers put them.
func (c *p2pCase) result(mask uint64) image {
	to, from := c.order[c.destination()], c.order[1-c.destination()]
	origins, source := make([]int32, len(to)), c.source(mask)
	for i, block := range to {
		origins[block] = from[i]
	}
	return func(part []byte, offset int) {
		for len(part) > 0 {
			within := offset % c.blockBytes
			n := min(c.blockBytes-within, len(part))
			source(part[:n], int(origins[offset/c.blockBytes])*c.blockBytes+within)
			part, offset = part[n:], offset+n
		}
	}
}

// A pool is one side's memory.
type pool struct {
	device device
	buffer tutti.Buffer
}

const poolStep = 1 << 20

// paint gives the first nbytes an image.
func (p *pool) paint(ctx context.Context, nbytes int, want image) error {
	scratch := make([]byte, min(nbytes, poolStep))
	for at := 0; at < nbytes; at += poolStep {
		part := scratch[:min(nbytes-at, poolStep)]
		want(part, at)
		if err := p.device.copy(p.buffer.Slice(at, at+len(part)), tutti.Host(part)); err != nil {
			return err
		}
	}
	return p.device.sync(ctx)
}

// compare counts those of the first nbytes that differ from an image, and logs the first.
func (p *pool) compare(ctx context.Context, nbytes int, want image, log *slog.Logger) (wrong int64, err error) {
	scratch, staging := make([]byte, min(nbytes, poolStep)), make([]byte, min(nbytes, poolStep))
	for at := 0; at < nbytes; at += poolStep {
		n := min(nbytes-at, poolStep)
		if err := p.device.copy(tutti.Host(staging[:n]), p.buffer.Slice(at, at+n)); err != nil {
			return 0, err
		}
		if err := p.device.sync(ctx); err != nil {
			return 0, err
		}
		if want(scratch[:n], at); bytes.Equal(staging[:n], scratch[:n]) {
			continue
		}
		for i, got := range staging[:n] {
			if got != scratch[i] {
				if wrong++; wrong == 1 {
					log.Error("wrong result", "offset", at+i, "got", got, "want", scratch[i])
				}
			}
		}
	}
	return wrong, nil
}
