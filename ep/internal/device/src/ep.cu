// The kernels of package ep. Each row of the grid serves one rank of an island.
#include "combine.cuh"
#include "dispatch.cuh"
#include "route.cuh"

static_assert(sizeof(Call) == 8 * tableWords);

#define KERNEL(name, mostThreads, leastBlocks)                                                                            \
  extern "C" __global__ void __launch_bounds__(mostThreads, leastBlocks) tutti_ep_##name(const __grid_constant__ Call call) { \
    const Rank rank(call);                                                                                                \
    if (rank.isHere()) name(rank);                                                                                        \
  }

// probe notes in a rank's table whether its GPU reaches those of all members.
INLINE void probe(const Rank& r) {
  bool all = true;
  for (u32 i = 0; i < r.call.members; i++) all &= r.call.member[i].table.address != 0;
  if (r.own.table.address) *r.table() = all;
}

KERNEL(probe, 32, 1)
KERNEL(count, 1024, 1)
KERNEL(place, 256, 1)
KERNEL(dispatch, 512, 2)
KERNEL(combine, 512, 2)
