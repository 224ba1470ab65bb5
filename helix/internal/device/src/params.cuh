// The kernels' parameters, which params.go repeats, and the layouts of package shard.
#pragma once

#include "numbers.cuh"

constexpr u32 blockThreads = 256;  // of every kernel but those that attend
constexpr u32 tileTokens = 16;

enum FaultKind : u32 { noFault, negativeLength, shortTable, badPage, otherLength };

struct alignas(16) Note {
  int length;
  FaultKind kind;
  u32 index, value;
};

// A Layout is that of a rank's messages, in bytes. A message has a row for each of ownHeads of each sequence.
struct Layout {
  u32 ranks, ownHeads, size, batch;

  INLINE u64 rows() const { return u64(batch) * ownHeads; }
  INLINE u64 statsAt() const { return 4 * rows() * size; }
  INLINE u64 notesAt() const { return statsAt() + (8 * rows() + 15) / 16 * 16; }
  INLINE u64 bytes() const { return notesAt() + sizeof(Note) * batch; }
};

// Pages is a shard.Cache with its geometry.
struct Pages {
  u64 keys, values, table, lengths;
  u64 width, pageBytes, tokenBytes, headBytes;
  u32 count, pageTokens, rank, ranks, batch;
  u32 kvHeads, keySize;
  Type type;
  u32 reciprocal, shift;  // of pageTokens

  // pageOf divides a number below 2^31 by pageTokens.
  INLINE u32 pageOf(u32 token) const { return u64(token) * reciprocal >> shift; }
  INLINE int lengthOf(u32 sequence) const { return load<int>(lengths + 4 * sequence); }
  INLINE u64 entryAt(u32 sequence, u32 entry) const { return table + 4 * (sequence * width + entry); }

  // held returns how many of a sequence's first tokens this rank holds.
  INLINE u32 held(u32 length) const {
    const u32 whole = pageOf(length), next = whole % ranks;
    return whole / ranks * pageTokens + (rank < next ? pageTokens : rank == next ? length - whole * pageTokens : 0);
  }

  // noteOf finds the faults that a length shows by itself.
  INLINE Note noteOf(int length) const {
    if (length < 0) return {length, negativeLength, 0, 0};
    const u32 needed = divideUp(held(length), pageTokens);
    return needed > width ? Note{length, shortTable, needed, u32(width)} : Note{length, noFault, 0, 0};
  }

  INLINE Note badEntry(u32 sequence, u32 entry) const { return {lengthOf(sequence), badPage, entry, load<u32>(entryAt(sequence, entry))}; }
};

constexpr u32 noEntry = ~0u;

struct Attention {
  Pages pages;
  Layout layout;
  u64 queries, messages;
  // Scratch memory:
  u64 starts;   // u64 [batch + 2]: the tiles before each sequence, all tiles, and the tiles in a segment
  u64 notes;    // Note [batch]; without another fault, index is the first bad entry met so far, or noEntry
  u64 outputs;  // float [slots, heads, size], not yet divided by their sums
  u64 stats;    // Pair [slots, heads]: maximum and sum
  u32 heads, teamHeads, segments, leastTiles;
  u32 ways;  // the threads that share the slots of a quad; a power of two
  float scale;

  INLINE u64 startOf(u32 sequence) const { return load<u64>(starts + 8 * sequence); }
  INLINE u64 segmentTiles() const { return startOf(pages.batch + 1); }
  INLINE u64 noteAt(u32 sequence) const { return notes + sizeof(Note) * sequence; }

  // Along the tiles one of the two rises whenever the other changes, so no pair shares a slot.
  INLINE u64 slotRow(u32 segment, u32 sequence, u32 head) const { return u64(segment + sequence) * heads + head; }
};

struct Appending {
  Pages pages;
  u64 keys, values;  // the new ones; a latent cache has no values
  u64 fault, tokens;
};

enum Form : u32 { maxSum, logSumExp, log2SumExp };

struct Part {
  u64 output, stats;
  Type type;
  Form form;
};

// A Target is a shard.Result.
struct Target {
  u64 output, logSumExp, rows;
  u32 size;
  Type type;
};

struct Packing {
  Part part;
  Layout layout;
  u64 messages;
};

struct StackMerge {
  Target target;
  Part first;
  u64 count;
};

struct MessageMerge {
  Target target;
  Layout layout;
  u64 messages, fault;
};
