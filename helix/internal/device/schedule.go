package device

import (
	"fmt"

	"github.com/tutti/tutti/helix/internal/shard"
	"github.com/tutti/tutti/internal/cuda"
	"github.com/tutti/tutti/internal/dtype"
)

// A tuning holds the choices that change only the speed and the order of sums. None is compiled into the kernels.
type tuning struct {
	fill       int // the warps that attend, as a percentage of those that the GPU holds at once
	blockWarps int // at most 8; a team of several warps is a block of its own
	leastTiles int // in a segment, so that a short context leaves few slots to reduce
}

var defaultTuning = tuning{fill: 100, blockWarps: 4, leastTiles: 4}

const wideSharedBytes = 225 << 10 // the size of WideShared in wide.cuh

// A schedule is the shape of a geometry's launches on a GPU. Lengths do not change it, so a graph can replay them.
type schedule struct {
	kernel               string
	teamHeads            int // the most query heads that a team serves
	segments, leastTiles int
	blocks, threads      int
	processors           int
}

func newSchedule(g *shard.Geometry, info cuda.DeviceInfo, t tuning) schedule {
	s := schedule{leastTiles: t.leastTiles, processors: info.Processors}
	// The kernels' launch bounds leave a multiprocessor registers for at least this many warps.
	teamWarps, residentWarps := 1, 8
	switch {
	case g.Type == dtype.Float32 || info.Major < 8:
		s.kernel, s.teamHeads = fmt.Sprintf("%splain_%d", attendKernels, g.KeySize), 4
		if g.KeySize <= 128 {
			residentWarps = 16
		}
	case g.Latent && g.Heads > 16 && info.Major == 9 && info.Minor == 0:
		s.kernel, s.teamHeads, teamWarps = wideKernels+g.Type.String(), 64, 8
	default:
		s.kernel, s.teamHeads = fmt.Sprintf("%s%v_%d", attendKernels, g.Type, g.KeySize), 16
		if teamWarps = divideUp(g.ValueSize, 128); g.KeySize == 64 {
			residentWarps = 12
		}
	}
	blockWarps := teamWarps
	if teamWarps == 1 {
		blockWarps = t.blockWarps
	}
	segmentWarps := teamWarps * g.KVHeads * divideUp(g.Heads/g.KVHeads, s.teamHeads)
	s.segments = max(info.Processors*residentWarps*t.fill/100/segmentWarps, 1)
	s.blocks, s.threads = divideUp(s.segments*segmentWarps, blockWarps), 32*blockWarps
	return s
}

// ways returns how many threads share the slots of each of quads runs of elements: as many as the
// GPU runs in one wave.
func (s *schedule) ways(quads int) int {
	ways := 1
	for ways < min(mostWays, s.segments) && 2*ways*quads <= 1024*s.processors {
		ways *= 2
	}
	return ways
}
