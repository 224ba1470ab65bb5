// Gather-scatter kernels. They differ only in how a block learns its pieces; lane.go fills their parameters.
#include "../../../../internal/gpu/kernels/src/machine.cuh"

constexpr u32 threads = 256, inFlight = 4, tileBytes = threads * inFlight * sizeof(Pack), mostFew = 64, mostPerBlock = 64;

struct Piece {
  u64 dst, src, bytes;
};

// With global<T> here, nvcc 12.4 never finishes compiling.
template <class T>
INLINE T* pointer(u64 address) {
  return reinterpret_cast<T*>(address);
}

template <class Unit>
INLINE Unit load(u64 address) {
  return *pointer<Unit>(address);
}
template <>
INLINE Pack load(u64 address) {
  return loadPack(address);
}
template <class Unit>
INLINE void store(u64 address, Unit unit) {
  *pointer<Unit>(address) = unit;
}
INLINE void store(u64 address, Pack pack) { storePack(address, pack); }

// copyAs needs both addresses equally far from a whole Unit, and a team at least as large as one.
template <class Unit>
INLINE void copyAs(u64 dst, u64 src, u32 bytes, u32 member, u32 team) {
  const u32 head = min(bytes, u32(-dst % sizeof(Unit))), tail = head + (bytes - head) / sizeof(Unit) * sizeof(Unit);
  if (member < head) store(dst + member, load<u8>(src + member));
  if (tail + member < bytes) store(dst + tail + member, load<u8>(src + tail + member));
  const u32 stride = team * sizeof(Unit);
#pragma unroll 1
  for (u32 at = head + member * sizeof(Unit); at < tail; at += inFlight * stride) {
    Unit units[inFlight] = {};
#pragma unroll
    for (u32 i = 0; i < inFlight; i++) {
      if (at + i * stride < tail) units[i] = load<Unit>(src + at + i * stride);
    }
#pragma unroll
    for (u32 i = 0; i < inFlight; i++) {
      if (at + i * stride < tail) store(dst + at + i * stride, units[i]);
    }
  }
}

INLINE void copy(const Piece& p, u32 member, u32 team) {
  if ((p.dst ^ p.src) % sizeof(Pack) == 0) {
    copyAs<Pack>(p.dst, p.src, p.bytes, member, team);
  } else if ((p.dst ^ p.src) % sizeof(u32) == 0) {
    copyAs<u32>(p.dst, p.src, p.bytes, member, team);
  } else {
    copyAs<u8>(p.dst, p.src, p.bytes, member, team);
  }
}

#define KERNEL(name, Params) extern "C" __global__ void __launch_bounds__(threads, 6) tutti_p2p_##name(const __grid_constant__ Params call)

// A few pieces of any length travel in the parameters, and each block takes a tile.
struct Few {
  u64 count;
  struct {
    Piece piece;
    u64 firstTile;
  } entry[mostFew];
};

KERNEL(few, Few) {
  u32 i = 0;
  for (u32 step = mostFew / 2; step > 0; step /= 2) {
    if (i + step < call.count && call.entry[i + step].firstTile <= blockIdx.x) i += step;
  }
  const Piece& p = call.entry[i].piece;
  const u64 at = (blockIdx.x - call.entry[i].firstTile) * tileBytes;
  copy({p.dst + at, p.src + at, min(p.bytes - at, u64(tileBytes))}, threadIdx.x, threads);
}

// copyListed has a block take perBlock short pieces, a power of two. Their list is in host memory,
// so it reads them all at once.
template <class PieceAt>
INLINE void copyListed(u32 count, u32 perBlock, PieceAt pieceAt) {
  __shared__ Piece pieces[mostPerBlock];
  const u32 first = blockIdx.x * perBlock, own = min(perBlock, count - first), team = max(threads / perBlock, 32u);
  if (threadIdx.x < own) pieces[threadIdx.x] = pieceAt(first + threadIdx.x);
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x / team; i < own; i += threads / team) copy(Piece(pieces[i]), threadIdx.x % team, team);
}

struct Many {
  u64 count, perBlock, list;
};

KERNEL(many, Many) {
  copyListed(call.count, call.perBlock, [&](u32 i) { return pointer<Piece>(call.list)[i]; });
}

struct Run {
  u64 address, stride, first;
};

// A Pool is numbered blocks in runs, and the numbers that are picked.
struct Pool {
  u64 runs, runCount, blocks, picks;

  // A number past the end stands for the last, in case the list changed after it was checked.
  INLINE u64 addressOf(u32 number) const {
    const Run* run = pointer<Run>(runs);
    number = min(number, u32(blocks - 1));
    for (u32 left = runCount; left > 1; left -= left / 2) {
      if (run[left / 2].first <= number) run += left / 2;
    }
    return run->address + (number - run->first) * run->stride;
  }
};

struct Picked {
  u64 count, perBlock, bytes;
  Pool dst, src;
};

KERNEL(picked, Picked) {
  copyListed(call.count, call.perBlock, [&](u32 i) {
    const u32 to = pointer<u32>(call.dst.picks)[i], from = pointer<u32>(call.src.picks)[i];
    return Piece{call.dst.addressOf(to), call.src.addressOf(from), call.bytes};
  });
}
