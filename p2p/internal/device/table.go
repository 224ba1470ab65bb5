package device

import (
	"errors"

	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/simd"
	"github.com/tutti/tutti/internal/transport/shm"
	"github.com/tutti/tutti/p2p/internal/blocks"
)

// MostPicks returns how many blocks of a Table one launch takes. It is 0 for long blocks, which are too few to need one.
func MostPicks(blockBytes uint64) int {
	if blockBytes > pieceBytes {
		return 0
	}
	return int(min(pickRoom, launchBytes/blockBytes))
}

const pickRoom = listBytes / 8 // for each side

// ErrOutside reports a pick that is not a block of its table. Nothing was launched.
var ErrOutside = errors.New("a block number is out of bounds")

// A Table holds the runs of a side in GPU memory, so that the host sends only the numbers of blocks.
type Table struct {
	gpu                      *GPU
	runs                     call.Buffer
	count, blocks, blockSize uint64
}

// NewTable returns one that must be closed. The side's blocks all have one size.
func (g *GPU) NewTable(s *blocks.Side) (*Table, error) {
	words := make([]uint64, 0, 3*len(s.Runs))
	for _, r := range s.Runs {
		words = append(words, s.Bases[r.Memory]+r.Offset, r.Stride, r.First)
	}
	runs, err := g.Alloc(dtype.Uint64, len(words))
	if err != nil {
		return nil, err
	}
	if err := gpu.Copy(runs, call.HostBuffer(words, dtype.Uint64)); err != nil {
		return nil, errors.Join(err, g.Free(runs))
	}
	return &Table{g, runs, uint64(len(s.Runs)), s.Blocks(), s.Runs[0].Bytes}, nil
}

// Close frees the table, which may be nil.
func (t *Table) Close() error {
	if t == nil {
		return nil
	}
	return t.gpu.Free(t.runs)
}

// BeginPicked is Begin for blocks of tables, and returns how many it has begun.
func (l *Lane) BeginPicked(dst, src *Table, dstPicks, srcPicks []int32, kernels *simd.Kernels) (begun int, err error) {
	if err := l.Wait(); err != nil {
		return 0, err
	}
	begun = min(len(dstPicks), MostPicks(dst.blockSize))
	list := shm.View[int32](l.list, 2*pickRoom)
	if !blocks.CopyPicks(list, dstPicks[:begun], dst.blocks, kernels) || !blocks.CopyPicks(list[pickRoom:], srcPicks[:begun], src.blocks, kernels) {
		return 0, ErrOutside
	}
	return begun, l.launchListed(pickedKernel, uint64(begun), uint64(begun)*dst.blockSize, dst.blockSize,
		dst.runs.Addr, dst.count, dst.blocks, l.listAt, src.runs.Addr, src.count, src.blocks, l.listAt+4*pickRoom)
}
