package p2p

import (
	"fmt"
	"math/bits"

	"github.com/tutti/tutti/p2p/internal/blocks"
)

// Local is blocks of this endpoint's regions, as one side of a transfer. The two sides must have equally
// many bytes, and may be cut differently. If it is out of bounds, the transfer that it is given to says so.
type Local struct{ ranges[Region] }

// Remote is likewise blocks of a peer's advertised ranges.
type Remote struct{ ranges[Token] }

// ranges holds a single run in place, so that it takes no allocation.
type ranges[M any] struct {
	memory *M
	run    blocks.Run
	more   *list[M] // instead
}

type list[M any] struct {
	memories []*M
	runs     []blocks.Run
	picks    []int32 // if not nil, the side is only these blocks of the runs
	nbytes   uint64
	err      error
}

// Range returns one block of the region.
func (r *Region) Range(offset, nbytes int) (l Local) {
	r.fill(&l, offset, nbytes, nbytes, 1)
	return l
}

// Strided returns count blocks of nbytes each, whose starts are stride apart.
func (r *Region) Strided(offset, nbytes, stride, count int) (l Local) {
	r.fill(&l, offset, nbytes, stride, count)
	return l
}

// Range returns one block. The offset counts from the start of the advertised range.
func (t *Token) Range(offset, nbytes int) (r Remote) {
	t.fill(&r, offset, nbytes, nbytes, 1)
	return r
}

// Strided returns count blocks of nbytes each, whose starts are stride apart.
func (t *Token) Strided(offset, nbytes, stride, count int) (r Remote) {
	t.fill(&r, offset, nbytes, stride, count)
	return r
}

// fill works in place, since handing the result up through several calls would take most of the time.
func (r *Region) fill(l *Local, offset, nbytes, stride, count int) {
	if r.isNil() {
		l.settle(nil, refuseNilRegion("Range"))
	} else {
		l.settle(r, setRun(&l.run, "the region", r.nbytes, offset, nbytes, stride, count))
	}
}

func (t *Token) fill(r *Remote, offset, nbytes, stride, count int) {
	if t == nil || t.wire.Grant == 0 {
		r.settle(nil, refuse("Range", "use one from Advertise or ParseToken", "the token is nil or zero"))
	} else {
		r.settle(t, setRun(&r.run, "the advertised range", t.wire.Bytes, offset, nbytes, stride, count))
	}
}

func (r *ranges[M]) settle(memory *M, err error) {
	if r.memory = memory; err != nil {
		r.more = &list[M]{err: err}
	}
}

// setRun makes a run without blocks if there are no bytes.
func setRun(run *blocks.Run, within string, limit uint64, offset, nbytes, stride, count int) error {
	if run.Offset, run.Bytes, run.Stride, run.Count = uint64(offset), uint64(nbytes), uint64(stride), uint64(count); count == 1 {
		run.Stride = run.Bytes
	}
	overflow, last := bits.Mul64(run.Stride, max(run.Count, 1)-1)
	switch {
	case offset|nbytes|stride|count < 0:
		return refuse("Range", "check how it is computed", "one of offset %d, length %d, stride %d and count %d is negative", offset, nbytes, stride, count)
	case run.Stride < run.Bytes && count > 1:
		return refuse("Strided", "give the distance between their starts", "blocks of %d bytes overlap at a stride of %d", nbytes, stride)
	case overflow != 0 || last > limit || run.Offset > limit || (count > 0 && run.Offset+last+run.Bytes > limit):
		what := fmt.Sprintf("%d bytes at offset %d", nbytes, offset)
		if count != 1 {
			what = fmt.Sprintf("%d blocks of %s with a stride of %d", count, what, stride)
		}
		return refuse("Range", "stay within it", "%s are out of bounds: %s has %d bytes", what, within, limit)
	case nbytes == 0:
		run.Count = 0
	}
	return nil
}

// listRoom is where a single run becomes a list.
type listRoom[M any] struct {
	list   list[M]
	memory [1]*M
	run    [1]blocks.Run
}

func (r *ranges[M]) view(room *listRoom[M]) *list[M] {
	if r.more != nil {
		return r.more
	}
	l := &room.list
	room.memory[0], room.run[0] = r.memory, r.run
	l.memories, l.runs, l.nbytes = room.memory[:], room.run[:min(r.run.Count, 1)], r.run.Bytes*r.run.Count
	if r.memory == nil {
		l.memories = nil
	}
	return l
}
