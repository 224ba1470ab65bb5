// The record that keeps a rank's first fault until the host takes it. It is a shard.Fault.
#pragma once

#include "params.cuh"

constexpr u64 noKey = ~0ull;

// leastKey returns the least of the keys of a block's threads. A kernel may call it once.
INLINE u64 leastKey(u64 key) {
  __shared__ u64 least;
  if (threadIdx.x == 0) least = noKey;
  __syncthreads();
  if (key != noKey) atomicMin(&least, key);
  __syncthreads();
  return least;
}

// The host may read the record at any time, so the note, which says that there is a fault, goes last.
INLINE void recordFault(u64 record, Note note, u32 rank, u32 sequence) {
  if (load<Note>(record).kind != noFault) return;
  store(record + sizeof(Note), Words<2>{{rank, sequence}});
  __threadfence();
  store(record, note);
}
