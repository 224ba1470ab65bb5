// Package blocks describes the bytes that one side of a transfer covers, and walks through them.
//
// A side is a stream: the n-th byte of a source goes to the n-th byte of the destination, however
// each is cut into blocks.
package blocks

import "sort"

// A Run is Count blocks, Stride apart, in one memory. It is never empty.
type Run struct {
	Memory                       uint32
	Offset, Bytes, Stride, Count uint64
	First                        uint64 // the blocks in the runs before it
}

// A Side is the blocks of some runs in their order or, if Picks is not nil, those that it numbers.
type Side struct {
	Runs  []Run
	Picks []int32
	Bases []uint64 // by memory: its address for whoever does the copy
}

// Contiguous makes s the bytes at an address.
func (s *Side) Contiguous(address, nbytes uint64) {
	s.Runs, s.Bases, s.Picks = append(s.Runs[:0], Run{Bytes: nbytes, Stride: nbytes, Count: 1}), append(s.Bases[:0], address), nil
}

// Blocks returns how many the runs have.
func (s *Side) Blocks() uint64 {
	if len(s.Runs) == 0 {
		return 0
	}
	last := &s.Runs[len(s.Runs)-1]
	return last.First + last.Count
}

// Block takes a number past the end as the last, in case its list changes after it was checked.
func (s *Side) Block(number uint64) Piece {
	number = min(number, s.Blocks()-1)
	i := min(int(uint32(number)/uint32(s.Runs[0].Count)), len(s.Runs)-1) // runs are mostly alike
	if r := &s.Runs[i]; number-r.First >= r.Count {
		i = sort.Search(len(s.Runs), func(i int) bool { return s.Runs[i].First > number }) - 1
	}
	r := &s.Runs[i]
	return Piece{r.Memory, r.Offset + (number-r.First)*r.Stride, r.Bytes}
}

// A Piece is adjacent bytes of one memory.
type Piece struct {
	Memory        uint32
	Offset, Bytes uint64
}

// A Cursor is a place in a side. A copy of it is independent.
type Cursor struct {
	side        *Side
	run         int
	block       uint64 // in the run, or in the picks
	rest, ahead Piece
}

// Start returns a cursor at the first byte.
func (s *Side) Start() Cursor {
	c := Cursor{side: s}
	c.ahead = c.fetch()
	return c
}

func (c *Cursor) fetch() Piece {
	s := c.side
	switch {
	case s.Picks != nil && c.block < uint64(len(s.Picks)):
		c.block++
		return s.Block(uint64(uint32(s.Picks[c.block-1])))
	case s.Picks != nil || c.run == len(s.Runs):
		return Piece{}
	}
	r := &s.Runs[c.run]
	if r.Stride == r.Bytes {
		c.run++
		return Piece{r.Memory, r.Offset, r.Bytes * r.Count}
	}
	p := Piece{r.Memory, r.Offset + c.block*r.Stride, r.Bytes}
	if c.block++; c.block == r.Count {
		c.run, c.block = c.run+1, 0
	}
	return p
}

// Available returns how many of the next bytes, up to limit, are adjacent. It is 0 at the end.
func (c *Cursor) Available(limit uint64) uint64 {
	if c.rest.Bytes == 0 {
		c.rest, c.ahead = c.ahead, c.fetch()
	}
	for c.rest.Bytes < limit && c.ahead.Bytes > 0 && c.ahead.Memory == c.rest.Memory && c.ahead.Offset == c.rest.Offset+c.rest.Bytes {
		c.rest.Bytes, c.ahead = c.rest.Bytes+c.ahead.Bytes, c.fetch()
	}
	return min(c.rest.Bytes, limit)
}

// Next passes the bytes that Available counts, and returns them.
func (c *Cursor) Next(limit uint64) Piece {
	n := c.Available(limit)
	p := Piece{c.rest.Memory, c.rest.Offset, n}
	c.rest.Offset, c.rest.Bytes = c.rest.Offset+n, c.rest.Bytes-n
	return p
}

// Take is Next for whoever does the copy.
func (c *Cursor) Take(limit uint64) (address, nbytes uint64) {
	p := c.Next(limit)
	return c.side.Bases[p.Memory] + p.Offset, p.Bytes
}

// Skip passes bytes that the side still has.
func (c *Cursor) Skip(nbytes uint64) {
	for nbytes > 0 {
		nbytes -= c.Next(nbytes).Bytes
	}
}

// Pair passes as many bytes, up to limit, as are adjacent on both sides.
func Pair(dst, src *Cursor, limit uint64) (to, from, nbytes uint64) {
	from, nbytes = src.Take(dst.Available(limit))
	to, _ = dst.Take(nbytes)
	return to, from, nbytes
}
