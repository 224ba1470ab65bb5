// The kernels that write messages: the third launch of attention, and the packing of a user's part.
#pragma once

#include "merge.cuh"

// A Parcel is four elements of one head's output, and their place in a rank's messages.
struct Parcel {
  u32 sequence, head, quad;

  // The index counts quads of [batch, heads, size].
  INLINE Parcel(const Layout& l, u64 index) {
    const u64 row = index / (l.size / 4);
    quad = index - row * (l.size / 4);
    sequence = row / (l.ranks * l.ownHeads);
    head = row - u64(sequence) * (l.ranks * l.ownHeads);
  }

  INLINE void send(const Layout& l, u64 messages, Quad output, Pair stats, Note note) const {
    const u64 message = messages + head / l.ownHeads * l.bytes(), row = u64(sequence) * l.ownHeads + head % l.ownHeads;
    store(message + 4 * row * l.size + sizeof(Quad) * quad, output);
    if (quad > 0) return;
    store(message + l.statsAt() + sizeof(Pair) * row, stats);
    if (head % l.ownHeads == 0) store(message + l.notesAt() + sizeof(Note) * sequence, note);
  }
};

INLINE u64 quadsOf(const Layout& l) { return l.ranks * l.rows() * (l.size / 4); }

// A Total is attention over some slots, not yet divided by its sum.
struct Total {
  Quad output;
  Pair stats;

  INLINE void absorb(const Total& other) {
    const float top = fmaxf(stats.at[0], other.stats.at[0]);
    const float kept = exponential(stats.at[0] - top), added = exponential(other.stats.at[0] - top);
    stats = {{top, fmaf(other.stats.at[1], added, stats.at[1] * kept)}};
#pragma unroll
    for (u32 i = 0; i < 4; i++) output.at[i] = fmaf(other.output.at[i], added, output.at[i] * kept);
  }
};

INLINE void absorbSlots(Total& total, const Attention& p, Parcel parcel, u32 way) {
  const u64 start = p.startOf(parcel.sequence), stop = p.startOf(parcel.sequence + 1), tiles = p.segmentTiles();
  if (start == stop) return;
  const u32 last = (stop - 1) / tiles;
  const auto slot = [&](u32 segment) {
    const u64 row = p.slotRow(min(segment, last), parcel.sequence, parcel.head);
    return Total{load<Quad>(p.outputs + 4 * row * p.layout.size + sizeof(Quad) * parcel.quad), load<Pair>(p.stats + sizeof(Pair) * row)};
  };
  constexpr u32 together = 4;  // loads under way
#pragma unroll 1
  for (u32 segment = start / tiles + way; segment <= last; segment += together * p.ways) {
    Total slots[together];
#pragma unroll
    for (u32 i = 0; i < together; i++) slots[i] = slot(segment + i * p.ways);
#pragma unroll
    for (u32 i = 0; i < together; i++) {
      if (segment + i * p.ways <= last) total.absorb(slots[i]);
    }
  }
}

INLINE void sendTotal(Total total, const Attention& p, Parcel parcel) {
  Note note = load<Note>(p.noteAt(parcel.sequence));
  if (note.kind == noFault) note = note.index == noEntry ? Note{note.length, noFault, 0, 0} : p.pages.badEntry(parcel.sequence, note.index);
  const float sum = total.stats.at[1];
  if (note.kind != noFault || sum == 0) return parcel.send(p.layout, p.messages, {}, emptyStats(), note);
  if (sum != sum) total.stats.at[0] = sum;  // an infinite maximum would pass for an empty shard, and hide the NaN
#pragma unroll
  for (u32 i = 0; i < 4; i++) total.output.at[i] /= sum;
  parcel.send(p.layout, p.messages, total.output, total.stats, note);
}

// In reduce, each of ways threads takes every ways-th slot of a quad, and the first adds up their totals in order.
INLINE void reduce(const Attention& p) {
  __shared__ Total totals[blockThreads];
  const u32 width = blockThreads / p.ways, way = threadIdx.x / width;
  const u64 quads = quadsOf(p.layout);
  for (u64 first = u64(blockIdx.x) * width; first < quads; first += u64(gridDim.x) * width) {
    const u64 index = first + threadIdx.x % width;
    const Parcel parcel(p.layout, index);
    Total total{{}, {{lowest, 0}}};
    if (index < quads) absorbSlots(total, p, parcel, way);
    totals[threadIdx.x] = total;
    __syncthreads();
    if (index < quads && way == 0) {
      for (u32 other = threadIdx.x + width; other < blockThreads; other += width) total.absorb(totals[other]);
      sendTotal(total, p, parcel);
    }
    __syncthreads();
  }
}

INLINE void pack(const Packing& p) {
  eachIndex(quadsOf(p.layout), 0, [&](u64 index) {
    const Pair stats = statsOf(p.part, index / (p.layout.size / 4));
    const Quad output = stats.at[1] == 0 ? Quad{} : loadQuad(p.part.type, p.part.output, index);
    Parcel(p.layout, index).send(p.layout, p.messages, output, stats, {});
  });
}
