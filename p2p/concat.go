package p2p

import (
	"math"

	"github.com/tutti/tutti/p2p/internal/blocks"
	"github.com/tutti/tutti/p2p/internal/wire"
)

// Concat returns the blocks of several parts, in order, for a vectored transfer. The parts may lie in
// different regions, or tokens of one peer, but all on the host or all on the GPU.
func Concat[T Local | Remote](parts ...T) (all T) {
	switch parts := any(parts).(type) {
	case []Local:
		any(&all).(*Local).more = concat(len(parts), func(i int) *ranges[Region] { return &parts[i].ranges }, func(r *Region) uint64 { return r.nbytes })
	case []Remote:
		any(&all).(*Remote).more = concat(len(parts), func(i int) *ranges[Token] { return &parts[i].ranges }, func(t *Token) uint64 { return t.wire.Bytes })
	}
	return all
}

func concat[M any](parts int, part func(int) *ranges[M], sizeOf func(*M) uint64) *list[M] {
	if picked := pick(parts, part, sizeOf); picked != nil {
		return picked
	}
	all, numbers, blocksSoFar := &list[M]{}, map[*M]uint32{}, uint64(0)
	runs := make([]blocks.Run, 0, parts)
	var latest *M // neighbours mostly share their memory
	var number uint32
	add := func(memory *M, run *blocks.Run) {
		if memory != latest {
			var known bool
			if number, known = numbers[memory]; !known {
				number = uint32(len(all.memories))
				numbers[memory], all.memories = number, append(all.memories, memory)
			}
			latest = memory
		}
		// A run is changed in its new place, since a copy of one that was just changed stalls on those stores.
		runs = append(runs, *run)
		added := &runs[len(runs)-1]
		added.Memory, added.First, blocksSoFar = number, blocksSoFar, blocksSoFar+run.Count
		all.nbytes += run.Bytes * run.Count
	}
	for i := range parts {
		switch p := part(i); {
		case p.more != nil && p.more.err != nil:
			return &list[M]{err: p.more.err}
		case p.more != nil:
			own := p.more.ownRuns()
			for k := range own {
				add(p.more.memories[own[k].Memory], &own[k])
			}
		case p.run.Count > 0:
			add(p.memory, &p.run)
		}
		if all.nbytes > wire.MaxBytes || len(all.memories) > wire.MaxGrants {
			return &list[M]{err: refuse("Concat", "make several transfers", "a side has at most %d bytes in %d regions or tokens", wire.MaxBytes, wire.MaxGrants)}
		}
	}
	all.runs = runs
	return all
}

// Fewer parts than leastPicks take too little memory to matter.
const leastPicks = 16

// pick returns nil unless the parts are single blocks of one size, which each memory has on a grid, as a paged
// cache does. A block then takes 4 bytes and not 48; the page faults of so much new memory would cost more than the rest.
func pick[M any](parts int, part func(int) *ranges[M], sizeOf func(*M) uint64) *list[M] {
	if parts < leastPicks {
		return nil
	}
	size := part(0).run.Bytes
	if size == 0 || size > wire.MaxBytes/uint64(parts) {
		return nil
	}
	all, grids := &list[M]{nbytes: size * uint64(parts)}, map[*M]blocks.Run{}
	var latest *M
	var grid blocks.Run
	var blocksSoFar uint64
	for i := range parts {
		p := part(i)
		if p.more != nil || p.run.Count != 1 || p.run.Bytes != size {
			return nil
		}
		number, phase := p.run.Offset/size, p.run.Offset%size
		if p.memory != latest {
			var known bool
			if grid, known = grids[p.memory]; !known {
				count := (sizeOf(p.memory) - phase) / size
				grid = blocks.Run{Memory: uint32(len(all.runs)), Offset: phase, Bytes: size, Stride: size, Count: count, First: blocksSoFar}
				if blocksSoFar += count; blocksSoFar > math.MaxInt32 || len(grids) == wire.MaxGrants {
					return nil
				}
				grids[p.memory], all.memories, all.runs = grid, append(all.memories, p.memory), append(all.runs, grid)
			}
			latest = p.memory
		}
		if phase != grid.Offset {
			return nil
		}
		if all.picks == nil {
			all.picks = make([]int32, parts)
		}
		all.picks[i] = int32(grid.First + number)
	}
	return all
}

// ownRuns returns runs that have the side's blocks and no others.
func (l *list[M]) ownRuns() []blocks.Run {
	if l.picks == nil {
		return l.runs
	}
	grids, runs := blocks.Side{Runs: l.runs}, make([]blocks.Run, len(l.picks))
	for i, number := range l.picks {
		b := grids.Block(uint64(number))
		runs[i] = blocks.Run{Memory: b.Memory, Offset: b.Offset, Bytes: b.Bytes, Stride: b.Bytes, Count: 1, First: uint64(i)}
	}
	return runs
}
