package span

import (
	"context"

	"github.com/tutti/tutti/internal/debuglog"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/plan"
	"github.com/tutti/tutti/internal/transport"
)

const (
	// chunkBytes stays in the cache until it is reduced. Half of it makes a long all-reduce 10% slower.
	chunkBytes = 512 << 10
	// workBytes bounds a slot's memory for the chunks of a slice, unless there are very many hosts.
	workBytes     = 1 << 20
	shortestPiece = 1 << 10
	// Copies into a result this long bypass the cache.
	streamFrom = 8 << 20
)

// cuts says where the chunks of each slice of a run are. Either the data is one whole, which a slice
// cuts evenly, or it has a block for each host, of which a slice has a piece.
type cuts struct {
	schedule  *plan.Schedule
	slices    int
	streaming bool

	whole  block
	chunks int // of all channels together
	step   int // the bytes of a slice of the whole, or of a piece

	blocks     []block // nil for a whole
	copiesIn   bool
	needsWork  bool
	byChannels [2]int // the first chunk of each channel
}

// A block is a run of the input and of the buffer. One of nbytes with no out is kept in work memory.
type block struct {
	in, out []byte
	nbytes  int
}

type scheduleKey struct {
	collective plan.Collective
	algorithm  plan.Algorithm
	root       int
}

func (w *wire) choose(c plan.Collective, root, nbytes int, override plan.Algorithm) {
	const remembered = 64 // a program may use every root in turn
	hosts := len(w.hosts.ranks)
	key := scheduleKey{c, plan.Choose(plan.TCP(), c, hosts, nbytes, override), root}
	if w.schedule = w.schedules[key]; w.schedule == nil {
		if len(w.schedules) == remembered {
			clear(w.schedules)
		}
		w.schedule = new(plan.Build(c, key.algorithm, hosts, root).Schedule(w.hosts.here))
		w.schedules[key] = w.schedule
	}
	if w.streaming = nbytes >= streamFrom; w.roster.Debug.On(debuglog.Tuning) {
		w.roster.Debug.Chose(w.roster.Group, w.subject.Signature.Identifier(), nbytes, key.algorithm.String())
	}
}

// runWhole runs a collective without blocks among the leaders. root is a host. Either buffer may be
// nil where the collective leaves it unused.
func (w *wire) runWhole(ctx context.Context, c plan.Collective, root int, out, in []byte, how dtype.Reduction) error {
	nbytes := max(len(in), len(out))
	w.choose(c, root, nbytes, w.override)
	w.how, w.whole, w.blocks, w.chunks = how, block{in, out, nbytes}, nil, 0
	for channel, chunks := range w.schedule.Chunks {
		w.byChannels[channel], w.chunks = w.chunks, w.chunks+chunks
	}
	if w.step, w.needsWork = w.chunks*chunkBytes, c == plan.Reduce && out == nil; c == plan.Reduce {
		w.step = min(w.step, workBytes)
	}
	w.slices, w.copiesIn = max((nbytes+w.step-1)/w.step, 1), false
	defer w.hold(in, out)()
	err := w.run(ctx)
	w.whole = block{}
	return err
}

// runBlocks runs a collective with a block for each host, and then clears the list. longest is the
// length of the longest block on any host. A plan that forwards the blocks of an all-to-all needs them even.
func (w *wire) runBlocks(ctx context.Context, c plan.Collective, root int, blocks []block, longest int, even bool, how dtype.Reduction) error {
	defer clear(blocks)
	override := w.override
	if c == plan.AllToAll && !even {
		override = plan.Pairwise
	}
	w.choose(c, root, longest*len(blocks), override)
	w.how, w.blocks, w.step, w.needsWork, w.copiesIn = how, blocks, chunkBytes, false, false
	if c != plan.AllGather {
		w.step = min(max(workBytes/len(blocks)&^63, shortestPiece), chunkBytes)
	}
	for i := range blocks {
		b := &blocks[i]
		w.needsWork = w.needsWork || len(b.out) < b.nbytes
		w.copiesIn = w.copiesIn || (w.schedule.RereadsInput && sameMemory(b.in, b.out))
	}
	w.step = max(min(w.step, (longest+63)&^63), 64)
	w.slices = max((longest+w.step-1)/w.step, 1)
	return w.run(ctx)
}

// hold spares a transport that registers memory from doing so for every slice.
func (w *wire) hold(in, out []byte) (release func()) {
	if w.holder == nil || max(len(in), len(out)) <= transport.EagerBytes {
		return func() {}
	}
	w.holder.Hold(in)
	w.holder.Hold(out)
	return func() {
		w.holder.Release(in)
		w.holder.Release(out)
	}
}

// prepare readies a slot's memory for its slice.
func (c *cuts) prepare(s *slot, log debuglog.Log) {
	nbytes := min(c.step, c.whole.nbytes)
	if c.blocks != nil {
		nbytes = c.step * len(c.blocks)
	}
	if c.needsWork && len(s.work) < nbytes {
		s.work = log.Scratch("work", make([]byte, nbytes))
	}
	if c.copiesIn && len(s.input) < nbytes {
		s.input = log.Scratch("input", make([]byte, nbytes))
	}
	for chunk := 0; c.copiesIn && chunk < len(c.blocks); chunk++ {
		copy(s.input[chunk*c.step:], cut(c.blocks[chunk].in, s.slice*c.step, c.step))
	}
}

// cut returns the part of b that lies in [offset, offset+nbytes).
func cut(b []byte, offset, nbytes int) []byte {
	return b[min(offset, len(b)):min(offset+nbytes, len(b))]
}

// lengthAt is the length of such a part.
func lengthAt(total, offset, nbytes int) int { return min(max(total-offset, 0), nbytes) }

// within returns where a chunk lies in its slice of the whole. Chunks start on cache lines.
func (c *cuts) within(s *slot, channel, chunk int) (offset, nbytes int) {
	length := lengthAt(c.whole.nbytes, s.slice*c.step, c.step)
	each := ((length+c.chunks-1)/c.chunks + 63) &^ 63
	offset = min((c.byChannels[channel]+chunk)*each, length)
	return offset, lengthAt(length, offset, each)
}

func (c *cuts) input(s *slot, channel, chunk int) []byte {
	if c.blocks == nil {
		offset, nbytes := c.within(s, channel, chunk)
		return cut(c.whole.in, s.slice*c.step+offset, nbytes)
	}
	piece := cut(c.blocks[chunk].in, s.slice*c.step, c.step)
	if c.copiesIn {
		return s.input[chunk*c.step:][:len(piece)]
	}
	return piece
}

func (c *cuts) output(s *slot, channel, chunk int) []byte {
	if c.blocks == nil {
		offset, nbytes := c.within(s, channel, chunk)
		if c.needsWork {
			return s.work[offset:][:nbytes]
		}
		return cut(c.whole.out, s.slice*c.step+offset, nbytes)
	}
	b := &c.blocks[chunk]
	if len(b.out) < b.nbytes {
		return s.work[chunk*c.step:][:lengthAt(b.nbytes, s.slice*c.step, c.step)]
	}
	return cut(b.out, s.slice*c.step, c.step)
}
