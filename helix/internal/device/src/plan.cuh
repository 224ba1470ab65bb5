// The first launch of attention: one block checks the lengths and cuts the batch into segments.
#pragma once

#include "params.cuh"

// examine resets a sequence's note, and returns its tiles.
INLINE u32 examine(const Attention& p, u32 sequence) {
  Note note = p.pages.noteOf(p.pages.lengthOf(sequence));
  u32 tokens = 0;
  if (note.kind == noFault) {
    tokens = p.pages.held(note.length);
    note.index = noEntry;
    if (tokens > 0 && p.pages.count == 0) note.index = tokens = 0;  // not even a page to read in place of a bad one
  }
  store(p.noteAt(sequence), note);
  return divideUp(tokens, tileTokens);
}

INLINE void plan(const Attention& p) {
  __shared__ u64 totals[blockThreads];
  const u32 batch = p.pages.batch, share = divideUp(batch, blockThreads);
  const u32 begin = threadIdx.x * share, end = min(begin + share, batch);
  u64 tiles = 0;
  for (u32 sequence = begin; sequence < end; sequence++) {
    store(p.starts + 8 * sequence, tiles);
    tiles += examine(p, sequence);
  }
  totals[threadIdx.x] = tiles;
  __syncthreads();
  if (begin >= end) return;

  u64 before = 0;
  for (u32 thread = 0; thread < threadIdx.x; thread++) before += totals[thread];
  for (u32 sequence = begin; before > 0 && sequence < end; sequence++) store(p.starts + 8 * sequence, before + p.startOf(sequence));
  if (end == batch) {
    store(p.starts + 8 * batch, before + tiles);
    store(p.starts + 8 * (batch + 1), max(divideUp<u64>(before + tiles, p.segments), u64(p.leastTiles)));
  }
}
