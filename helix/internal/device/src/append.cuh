// Appending tokens to the cache. The first block looks for the first fault, and the others copy.
#pragma once

#include "merge.cuh"

// checkAppending has a thread for each entry of the table that a sequence's new tokens might need.
INLINE void checkAppending(const Appending& p) {
  const Pages& c = p.pages;
  const u64 most = p.tokens / c.pageTokens / c.ranks + 2;
  u64 key = noKey;  // the sequence, and then the entry
  for (u64 i = threadIdx.x; i < c.batch * most; i += blockThreads) {
    const u32 sequence = i / most;
    const int length = c.lengthOf(sequence);
    if (c.noteOf(length).kind != noFault) {
      key = min(key, u64(sequence) << 32);
      continue;
    }
    const u32 begin = c.held(length - min(u64(length), p.tokens)), end = c.held(length);
    const u64 entry = begin / c.pageTokens + i % most;
    if (begin < end && entry * c.pageTokens < end && load<u32>(c.entryAt(sequence, entry)) >= c.count) key = min(key, u64(sequence) << 32 | entry);
  }
  if (key = leastKey(key); threadIdx.x == 0 && key != noKey) {
    const u32 sequence = key >> 32;
    const Note note = c.noteOf(c.lengthOf(sequence));
    recordFault(p.fault, note.kind != noFault ? note : c.badEntry(sequence, u32(key)), c.rank, sequence);
  }
}

INLINE void append(const Appending& p) {
  if (blockIdx.x == 0) return checkAppending(p);
  const Pages& c = p.pages;
  const u32 headRuns = c.keySize * sizeOf(c.type) / 16, tokenRuns = c.kvHeads * headRuns;
  eachIndex(c.batch * p.tokens * tokenRuns, 1, [&](u64 index) {
    const u64 token = index / tokenRuns;
    const u32 run = index - token * tokenRuns, sequence = token / p.tokens;
    const u64 fromEnd = (sequence + 1) * p.tokens - token;
    const int length = c.lengthOf(sequence);
    if (length < 0 || u64(length) < fromEnd) return;
    const u32 position = length - fromEnd, ordinal = c.pageOf(position), entry = ordinal / c.ranks;
    if (ordinal % c.ranks != c.rank || entry >= c.width) return;
    const u32 page = load<u32>(c.entryAt(sequence, entry));
    if (page >= c.count) return;
    const u64 offset = page * c.pageBytes + position % c.pageTokens * c.tokenBytes + run / headRuns * c.headBytes + run % headRuns * 16;
    store(c.keys + offset, load<Words<4>>(p.keys + 16 * index));
    if (p.values) store(c.values + offset, load<Words<4>>(p.values + 16 * index));
  });
}
