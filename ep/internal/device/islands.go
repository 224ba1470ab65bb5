package device

import (
	"context"
	"errors"

	"github.com/tutti/tutti/ep/internal/routing"
	"github.com/tutti/tutti/internal/call"
	"github.com/tutti/tutti/internal/core"
	"github.com/tutti/tutti/internal/dtype"
	"github.com/tutti/tutti/internal/gpu"
	"github.com/tutti/tutti/internal/gpu/work"
)

const stagingBytes = 32 << 20 // for the boxes

// Chunk returns the tokens that a rank moves in a round.
func Chunk(g *routing.Geometry, islandOf []int) int {
	if g.Islands == 1 {
		return g.MaxTokens
	}
	return min(max(stagingBytes/routing.MostBoxes(islandOf)/g.Inbound().Bytes, 1), batchTokens, g.MaxTokens)
}

// FindIslands returns each rank's island: as many ranks of a host as one launch can serve or, if their
// GPUs lack peer access, each of them alone.
func FindIslands(ctx context.Context, comm *core.Comm, stream *gpu.Stream) ([]int, error) {
	hostOf, earlier := comm.HostOf(), map[int]int{}
	islandOf := number(len(hostOf), func(rank int) [2]int {
		earlier[hostOf[rank]]++
		return [2]int{hostOf[rank], (earlier[hostOf[rank]] - 1) / maxIsland}
	})
	reaches, err := probe(ctx, comm, stream, islandOf[comm.Rank()])
	if err != nil {
		return nil, err
	}
	all, err := comm.Gather(ctx, int64(reaches))
	if err != nil {
		return nil, err
	}
	broken := map[int]bool{}
	for rank, reaches := range all {
		broken[islandOf[rank]] = broken[islandOf[rank]] || reaches == 0
	}
	return number(len(hostOf), func(rank int) [2]int {
		if broken[islandOf[rank]] {
			return [2]int{-1, rank}
		}
		return [2]int{islandOf[rank]}
	}), nil
}

// number gives ranks with the same key the same number, in the order of their first ranks.
func number(ranks int, keyOf func(rank int) [2]int) []int {
	numbers, seen := make([]int, ranks), map[[2]int]int{}
	for rank := range numbers {
		key := keyOf(rank)
		if _, ok := seen[key]; !ok {
			seen[key] = len(seen)
		}
		numbers[rank] = seen[key]
	}
	return numbers
}

// probe also has the kernels compiled, which would otherwise delay the first dispatch.
func probe(ctx context.Context, comm *core.Comm, stream *gpu.Stream, island int) (reaches int32, err error) {
	answer, err := stream.Device().Alloc(dtype.Int32, 1)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, stream.Device().Free(answer)) }()
	k := call.Call{
		Kind: call.Custom, Operation: define(params{}, true, work.Kernel{Entry: probeKernel, Blocks: 1, Threads: 1}), Tag: island,
		Dsts: make([]call.Buffer, ownBuffers+outputs), Srcs: make([]call.Buffer, inputs),
	}
	k.Dsts[0] = answer
	if err := stream.Fill(answer, 0); err != nil {
		return 0, err
	}
	if err := comm.Await(ctx, stream, comm.Do(ctx, stream, &k)); err != nil {
		return 0, err
	}
	var result [1]int32
	err = stream.Copy(call.HostBuffer(result[:], dtype.Int32), answer)
	return result[0], err
}
