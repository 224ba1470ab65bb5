// Attention without tensor cores: for float32, and for every type before compute capability 8.0.
// A team is one warp with up to four heads. Of each 64 dimensions, a lane has two.
#pragma once

#include "team.cuh"

// loadRows tests the type once, so that all its loads are under way together.
template <u32 count, u32 pairs>
INLINE void loadRows(Pair (&rows)[count][pairs], Type type, u64 base, const u64 (&offsets)[count]) {
  const u32 lane = threadIdx.x % 32;
  if (type == float32) {
#pragma unroll
    for (u32 i = 0; i < count * pairs; i++) rows[i / pairs][i % pairs] = load<Pair>(base + 8 * lane + offsets[i / pairs] + 256 * (i % pairs));
    return;
  }
  u32 words[count * pairs];
#pragma unroll
  for (u32 i = 0; i < count * pairs; i++) words[i] = load<u32>(base + 4 * lane + offsets[i / pairs] + 128 * (i % pairs));
#pragma unroll
  for (u32 i = 0; i < count * pairs; i++) rows[i / pairs][i % pairs] = widenPair(type, words[i]);
}

template <u32 keySize>
struct PlainWarp {
  static constexpr bool latent = keySize == 576;
  static constexpr u32 keyPairs = keySize / 64, valuePairs = latent ? 8 : keyPairs;
  static constexpr u32 heads = 4, step = keySize <= 128 ? 4 : 2;  // tokens at a time

  const Attention& p;
  Pair queries[heads][keyPairs], output[heads][valuePairs];
  float greatest[heads], sum[heads];

  INLINE PlainWarp(const Attention& params) : p(params) {}

  INLINE void begin(const Team& team, u32 sequence) {
    u64 offsets[heads];
#pragma unroll
    for (u32 h = 0; h < heads; h++) {
      offsets[h] = (u64(sequence) * p.heads + team.firstHead + min(h, team.heads - 1)) * keySize * sizeOf(p.pages.type);
      greatest[h] = lowest;
      sum[h] = 0;
#pragma unroll
      for (u32 i = 0; i < valuePairs; i++) output[h][i] = {};
    }
    loadRows(queries, p.pages.type, p.queries, offsets);
  }

  // absorb is a step of one head's online softmax, over tokens that end at last.
  INLINE void absorb(u32 h, const Pair (&keys)[step][keyPairs], const Pair (&values)[step][keyPairs], u32 last) {
    float scores[step], top = greatest[h];
#pragma unroll
    for (u32 n = 0; n < step; n++) {
      float dot = 0;
#pragma unroll
      for (u32 i = 0; i < 2 * keyPairs; i++) dot = fmaf(queries[h][i / 2].at[i % 2], keys[n][i / 2].at[i % 2], dot);
#pragma unroll
      for (u32 bit = 1; bit < 32; bit *= 2) dot += across(dot, bit);
      scores[n] = n <= last ? dot * p.scale : minusInfinity();
      top = fmaxf(top, scores[n]);
    }
    const float decay = exponential(greatest[h] - top);
    greatest[h] = top;
#pragma unroll
    for (u32 n = 0; n < step; n++) {
      const float weight = exponential(scores[n] - top), kept = n == 0 ? decay : 1;
      sum[h] = sum[h] * kept + weight;
#pragma unroll
      for (u32 i = 0; i < 2 * valuePairs; i++) {
        float& element = output[h][i / 2].at[i % 2];
        element = fmaf(weight, values[n][i / 2].at[i % 2], element * kept);
      }
    }
  }

  INLINE void finish(const Team& team, u32 sequence) const {
    const u32 lane = threadIdx.x % 32;
#pragma unroll
    for (u32 h = 0; h < heads; h++) {
      if (h >= team.heads) continue;
      const u64 row = p.slotRow(team.segment, sequence, team.firstHead + h);
      if (lane == 0) store(p.stats + sizeof(Pair) * row, Pair{{greatest[h], sum[h]}});
#pragma unroll
      for (u32 i = 0; i < valuePairs; i++) store(p.outputs + 256 * (valuePairs * row + i) + 8 * lane, output[h][i]);
    }
  }

  INLINE void attend(const Team& team, Piece piece) {
    const u64 headAt = team.kvHead * p.pages.headBytes;
    Walker walker{p, piece};
    u64 offset = 0;  // lane i has that of the tile's token i
    begin(team, piece.sequence);
#pragma unroll 1
    for (u32 token = piece.first; token <= piece.last; token += step) {
      if (token % tileTokens == 0) offset = walker.offsetOf(walker.lookUp(token + threadIdx.x % tileTokens));
      u64 offsets[step];
#pragma unroll
      for (u32 n = 0; n < step; n++) {
        const u32 lane = token % tileTokens + n, low = wordOfLane(offset, lane);
        offsets[n] = u64(wordOfLane(offset >> 32, lane)) << 32 | low;
      }
      Pair keys[step][keyPairs], values[step][keyPairs];
      loadRows(keys, p.pages.type, p.pages.keys + headAt, offsets);
      if constexpr (!latent) loadRows(values, p.pages.type, p.pages.values + headAt, offsets);
#pragma unroll
      for (u32 h = 0; h < heads; h++) {
        if (h < team.heads) absorb(h, keys, latent ? keys : values, piece.last - token);
      }
    }
    finish(team, piece.sequence);
    walker.report();
  }
};

template <u32 keySize>
INLINE void attendPlainly(const Attention& p) {
  PlainWarp<keySize> warp(p);
  const Team team(p, 1);
  team.eachPiece(p, [&](Piece piece) { warp.attend(team, piece); });
}
