// Merging parts, in float32 and in their order. A thread makes four elements of a row.
#pragma once

#include "fault.cuh"

// eachIndex shares out the indices below count among a row of the grid, less its first blocks.
template <class Visit>
INLINE void eachIndex(u64 count, u32 skippedBlocks, Visit visit) {
  const u64 stride = u64(gridDim.x - skippedBlocks) * blockThreads;
#pragma unroll 1
  for (u64 index = u64(blockIdx.x - skippedBlocks) * blockThreads + threadIdx.x; index < count; index += stride) visit(index);
}

INLINE Pair emptyStats() { return {{minusInfinity(), 0}}; }

// statsOf returns a row's maximum and sum. A user's statistics may be aligned to only 4 bytes.
INLINE Pair statsOf(const Part& part, u64 row) {
  const bool paired = part.form == maxSum;
  const u64 address = part.stats + (paired ? 8 : 4) * row;
  const float first = load<float>(address), sum = paired ? load<float>(address + 4) : 1;
  if (sum == 0 || -fabsf(first) == minusInfinity()) return emptyStats();
  return {{part.form == log2SumExp ? first * ln2 : first, sum}};
}

template <class PartOf>
INLINE void mergeQuad(const Target& target, u64 index, u32 parts, PartOf partOf, bool spoiled) {
  const u64 row = index / (target.size / 4);
  float greatest = lowest, total = 0;
#pragma unroll 4
  for (u32 i = 0; i < parts; i++) {
    const Pair stats = statsOf(partOf(i), row);
    const float top = fmaxf(greatest, stats.at[0]);
    total = fmaf(stats.at[1], exponential(stats.at[0] - top), total * exponential(greatest - top));
    greatest = top;
  }
  const float start = spoiled ? notANumber() : 0;
  Quad merged{{start, start, start, start}};
#pragma unroll 1
  for (u32 i = 0; i < parts; i++) {
    const Part part = partOf(i);
    const Pair stats = statsOf(part, row);
    if (stats.at[1] == 0) continue;
    const Quad output = loadQuad(part.type, part.output, index);
    const float weight = stats.at[1] * exponential(stats.at[0] - greatest) / total;
#pragma unroll
    for (u32 e = 0; e < 4; e++) merged.at[e] = fmaf(weight, output.at[e], merged.at[e]);
  }
  storeQuad(target.type, target.output, index, merged);
  if (target.logSumExp && index == row * (target.size / 4)) store(target.logSumExp + 4 * row, start + greatest + logf(total));
}

INLINE void mergeStack(const StackMerge& p) {
  const u64 outputBytes = p.target.rows * p.target.size * sizeOf(p.first.type), statsBytes = p.target.rows * (p.first.form == maxSum ? 8 : 4);
  const auto partOf = [&](u32 i) { return Part{p.first.output + i * outputBytes, p.first.stats + i * statsBytes, p.first.type, p.first.form}; };
  eachIndex(p.target.rows * (p.target.size / 4), 0, [&](u64 index) { mergeQuad(p.target, index, p.count, partOf, false); });
}

// In mergeMessages the first block looks for the first fault, and the others merge.
template <class MessageOf>
INLINE void mergeMessages(const Target& target, const Layout& l, u64 faultRecord, MessageOf messageOf) {
  const auto noteOf = [&](u32 sequence, u32 rank) {
    const u64 at = l.notesAt() + sizeof(Note) * sequence;
    const Note note = load<Note>(messageOf(rank) + at);
    const int length = load<int>(messageOf(0) + at);
    return note.kind == noFault && note.length != length ? Note{note.length, otherLength, u32(length), 0} : note;
  };
  if (blockIdx.x == 0) {
    u64 key = noKey;
    for (u32 i = threadIdx.x; i < l.batch * l.ranks; i += blockThreads) {
      if (noteOf(i / l.ranks, i % l.ranks).kind != noFault) key = min(key, u64(i));
    }
    if (key = leastKey(key); threadIdx.x == 0 && key != noKey) {
      const u32 sequence = u32(key) / l.ranks, rank = u32(key) % l.ranks;
      recordFault(faultRecord, noteOf(sequence, rank), rank, sequence);
    }
    return;
  }
  const auto partOf = [&](u32 rank) { return Part{messageOf(rank), messageOf(rank) + l.statsAt(), float32, maxSum}; };
  eachIndex(target.rows * (target.size / 4), 1, [&](u64 index) {
    const u32 sequence = index / (l.ownHeads * (l.size / 4));
    bool spoiled = false;
#pragma unroll 4
    for (u32 rank = 0; rank < l.ranks; rank++) spoiled |= noteOf(sequence, rank).kind != noFault;
    mergeQuad(target, index, l.ranks, partOf, spoiled);
  });
}
