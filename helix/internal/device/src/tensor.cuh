// Attention on tensor cores, straight from global memory into the registers that they read.
//
// The rows of every product are a team's 16 heads, and lane 4g+t holds heads g and g+8. Of a tile it loads
// tokens g and g+8, and of each 32 dimensions the eight from 8t. That is not the order that the instruction
// assumes, but a dot product does not mind, since the queries are loaded alike. Values are loaded like keys
// and then transposed, which leaves the lane with the outputs of those same dimensions.
#pragma once

#include "softmax.cuh"
#include "team.cuh"

template <Type type, u32 keySize>
struct TensorWarp {
  static constexpr bool latent = keySize == 576;
  static constexpr u32 valueSize = latent ? 512 : keySize;
  // A team's warps split the dimensions. Each also takes 16 of the 64 that a latent key has beyond its value.
  static constexpr u32 warps = (valueSize + 127) / 128, chunks = valueSize / warps / 32;
  static constexpr float boost = Softmax<type>::boost;

  // Rows are a lane's share of 16 tokens or heads; the first index is 0 for row g and 1 for row g+8.
  struct Rows {
    Words<4> main[2][chunks];
    Words<2> extra[2];
  };
  using Columns = u32[chunks][4][2];  // values, transposed

  const Attention& p;
  const u32 g = threadIdx.x / 4 % 8, t = threadIdx.x % 4, warp = threadIdx.x / 32 % warps;
  const u32 mainAt = 64 * chunks * warp + 16 * t, extraAt = 2 * valueSize + 32 * warp + 8 * t;  // bytes into a row
  u32 turn = 0;

  Rows queries;
  Softmax<type> softmax;
  float output[chunks][4][4];  // [c][j][2h+e] is head g+8h at dimension 32c+8t+2j+e

  INLINE TensorWarp(const Attention& params) : p(params) {}

  INLINE void fetch(Rows& rows, u64 base, const u64 (&offsets)[2]) const {
#pragma unroll
    for (u32 h = 0; h < 2; h++) {
#pragma unroll
      for (u32 c = 0; c < chunks; c++) stream(rows.main[h][c], base + mainAt + offsets[h] + 64 * c);
      if constexpr (latent) stream(rows.extra[h], base + extraAt + offsets[h]);
    }
  }

  template <u32 count>
  static INLINE Words<count> masked(u64 address, u32 mask) {
    auto words = load<Words<count>>(address);
#pragma unroll
    for (u32& word : words.at) word &= mask;
    return words;
  }

  INLINE void begin(const Team& team, u32 sequence) {
#pragma unroll
    for (u32 h = 0; h < 2; h++) {
      // A mask, unlike a choice, makes the assembler interleave the two heads' words here and not for every tile.
      const u32 mask = int(g + 8 * h - team.heads) >> 31;
      const u64 row = p.queries + (u64(sequence) * p.heads + team.firstHead + min(g + 8 * h, team.heads - 1)) * (2 * keySize);
#pragma unroll
      for (u32 c = 0; c < chunks; c++) queries.main[h][c] = masked<4>(row + mainAt + 64 * c, mask);
      if constexpr (latent) queries.extra[h] = masked<2>(row + extraAt, mask);
    }
    softmax = {};
#pragma unroll
    for (u32 i = 0; i < 16 * chunks; i++) output[i / 16][i / 4 % 4][i % 4] = 0;
  }

  // dot adds the products of 16 dimensions. scores[n][2h+e] is head g+8h with token 8n+2t+e.
  static INLINE void dot(float (&scores)[2][4], const u32* upperHeads, const u32* lowerHeads, const u32* firstTokens, const u32* lastTokens) {
    const u32 heads[4] = {upperHeads[0], lowerHeads[0], upperHeads[1], lowerHeads[1]};
    multiplyAdd<type>(scores[0], heads, firstTokens[0], firstTokens[1]);
    multiplyAdd<type>(scores[1], heads, lastTokens[0], lastTokens[1]);
  }

  INLINE void score(float (&scores)[2][4], const Rows& keys) const {
#pragma unroll
    for (u32 i = 0; i < 2 * chunks; i++) {
      const u32 c = i / 2, j = i % 2 * 2;
      dot(scores, &queries.main[0][c].at[j], &queries.main[1][c].at[j], &keys.main[0][c].at[j], &keys.main[1][c].at[j]);
    }
    if constexpr (latent) dot(scores, queries.extra[0].at, queries.extra[1].at, keys.extra[0].at, keys.extra[1].at);
  }

  // addShares gives all warps of a team, which is then the whole block, the same total. The two halves of
  // the memory take turns, and no warp can be two barriers ahead of another.
  INLINE void addShares(float (&scores)[2][4]) {
    __shared__ Quad shares[2][warps][2][32];
    const u32 lane = threadIdx.x % 32;
    turn ^= 1;
#pragma unroll
    for (u32 n = 0; n < 2; n++) shares[turn][warp][n][lane] = {{scores[n][0], scores[n][1], scores[n][2], scores[n][3]}};
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < 2 * warps; i++) {
      const Quad share = shares[turn][i / 2][i % 2][lane];
#pragma unroll
      for (u32 e = 0; e < 4; e++) scores[i % 2][e] = i < 2 ? share.at[e] : scores[i % 2][e] + share.at[e];
    }
  }

  INLINE void decay(Pair factors) {
#pragma unroll
    for (u32 i = 0; i < 16 * chunks; i++) output[i / 16][i / 4 % 4][i % 4] *= factors.at[i / 2 % 2];
  }

  static INLINE void transpose(Columns& columns, const Rows& values) {
#pragma unroll
    for (u32 i = 0; i < 8 * chunks; i++) columns[i / 8][i / 2 % 4][i % 2] = transposed(values.main[i % 2][i / 8].at[i / 2 % 4]);
  }

  INLINE void accumulate(const u32 (&weights)[4], const Columns& columns) {
#pragma unroll
    for (u32 i = 0; i < 4 * chunks; i++) multiplyAdd<type>(output[i / 4][i % 4], weights, columns[i / 4][i % 4][0], columns[i / 4][i % 4][1]);
  }

  INLINE void finish(const Team& team, u32 sequence) {
    const Pair stats[2] = {softmax.stats(0), softmax.stats(1)};
#pragma unroll
    for (u32 h = 0; h < 2; h++) {
      if (g + 8 * h >= team.heads) continue;
      const u64 row = p.slotRow(team.segment, sequence, team.firstHead + g + 8 * h);
      if (t == 0 && warp == 0) store(p.stats + sizeof(Pair) * row, stats[h]);
#pragma unroll
      for (u32 i = 0; i < 2 * chunks; i++) {
        const u32 c = i / 2, j = i % 2 * 2;
        const float *low = &output[c][j][2 * h], *high = &output[c][j + 1][2 * h];
        store(p.outputs + 4 * valueSize * row + 2 * mainAt + 128 * c + 8 * j, Quad{{low[0] / boost, low[1] / boost, high[0] / boost, high[1] / boost}});
      }
    }
  }

  // The scores and the transposition empty a tile's registers, which are at once refilled with the next; the
  // table is read a tile before that. So the rest of the work overlaps the loads. They are in a branch also
  // because the assembler would otherwise move them to the end of the loop.
  INLINE void attend(const Team& team, Piece piece) {
    Walker walker{p, piece};
    Walker::Place places[2] = {walker.lookUp(piece.first + g), walker.lookUp(piece.first + g + 8)};
    Rows keys, values;
    const auto fetchTile = [&](u32 token) {
      const u64 headAt = team.kvHead * p.pages.headBytes;
      const u64 offsets[2] = {headAt + walker.offsetOf(places[0]), headAt + walker.offsetOf(places[1])};
      fetch(keys, p.pages.keys, offsets);
      if constexpr (!latent) fetch(values, p.pages.values, offsets);
      places[0] = walker.lookUp(token + tileTokens + g);
      places[1] = walker.lookUp(token + tileTokens + g + 8);
    };
    begin(team, piece.sequence);
    fetchTile(piece.first);
#pragma unroll 1
    for (u32 token = piece.first; token <= piece.last; token += tileTokens) {
      float scores[2][4] = {};
      Weights weights[1];
      Columns columns;
      score(scores, keys);
      transpose(columns, latent ? keys : values);
      if (token + tileTokens <= piece.last) fetchTile(token + tileTokens);
      if constexpr (warps > 1) addShares(scores);
      decay(softmax.weigh(weights, scores, p.scale, piece.last - token));
      accumulate(weights[0].coarse.at, columns);
      accumulate(weights[0].fine.at, columns);
    }
    finish(team, piece.sequence);
    walker.report();
  }
};

template <Type type, u32 keySize>
INLINE void attendOnTensorCores(const Attention& p) {
  TensorWarp<type, keySize> warp(p);
  const Team team(p, warp.warps);
  team.eachPiece(p, [&](Piece piece) { warp.attend(team, piece); });
}
