// Latent attention for up to 64 heads at once, which share each token's row through shared memory.
//
// A team is a block of two warpgroups, and takes a stage of 64 tokens at a time. The first warpgroup scores and
// weighs them while the second fetches the next stage. Then each makes half of the output's dimensions. In both,
// lane 4g+t of warp w holds heads 16w+g and 16w+g+8, so weights pass between threads in the same place.
#pragma once

#include "hopper_instructions.cuh"
#include "softmax.cuh"
#include "team.cuh"

constexpr u32 groupThreads = 128, stageTokens = 64, stageTiles = stageTokens / tileTokens;
constexpr u32 keyPanels = 9, valuePanels = 8;

// A Panel is 64 dimensions of 64 tokens or heads. Run i of row r lies at place i ^ r % 8, as the products expect.
struct alignas(1024) Panel {
  static constexpr u32 rowBytes = 128;

  char rows[64][rowBytes];

  // descriptor names the factor that starts some bytes in: its address, 1,024 bytes for 8 rows, and that swizzle.
  INLINE u64 descriptor(u32 offset) const { return (u64(1) << 62 | u64(1024 / 16) << 32 | sharedAddress(rows) % (1 << 18) / 16) + offset / 16; }
};

struct WideShared {
  Panel stages[2][keyPanels];
  Panel queries[valuePanels];  // a ninth does not fit, and stays in registers
  Words<4> weights[stageTiles][2][groupThreads];
  Pair decays[groupThreads];
};

static_assert(sizeof(WideShared) == 225 << 10, "schedule.go gives this much");

template <Type type>
struct WideThread {
  static constexpr u32 keyBytes = keyPanels * Panel::rowBytes, ownPanels = valuePanels / 2;
  static constexpr u32 copiedRows = 4;  // by one thread, which takes the same run of every 16th

  const Attention& p;
  const Team& team;
  WideShared& shared = sharedMemory<WideShared>();
  const u32 group = wordOfLane(threadIdx.x / groupThreads, 0);  // the assembler must see that a warp agrees on it
  const u32 thread = threadIdx.x % groupThreads, t = thread % 4;
  u32 turn = 0;  // the stage in use

  Words<4> lastQueries[4];
  Softmax<type> softmax;
  Square output[ownPanels];

  INLINE WideThread(const Attention& params, const Team& own) : p(params), team(own) {}

  INLINE u32 head(u32 h) const { return thread / 32 * 16 + thread / 4 % 8 + 8 * h; }
  INLINE u32 copiedRow(u32 i) const { return thread / 8 + 16 * i; }

  template <u32 count>
  INLINE void startRow(Panel (&panels)[count], u32 i, u64 address) const {
    const u32 to = sharedAddress(panels) + copiedRow(i) * Panel::rowBytes + 16 * ((thread ^ thread / 8) % 8);
#pragma unroll
    for (u32 panel = 0; panel < count; panel++) startCopy(to + panel * sizeof(Panel), address + 16 * (thread % 8) + panel * Panel::rowBytes);
  }

  // Rows beyond the team's heads repeat its last one, and their results are dropped.
  INLINE void fetchQueries(u32 sequence) {
    const auto queryAt = [&](u32 row) { return p.queries + (u64(sequence) * p.heads + team.firstHead + min(row, team.heads - 1)) * keyBytes; };
#pragma unroll
    for (u32 i = 0; i < copiedRows; i++) startRow(shared.queries, i, queryAt(copiedRow(i)));
#pragma unroll
    for (u32 i = 0; i < 16; i++) lastQueries[i / 4].at[i % 4] = load<u32>(queryAt(head(i % 2)) + valuePanels * Panel::rowBytes + 16 * (i / 2) + 4 * t);
  }

  INLINE void weigh(u32 last) {
    const Panel* keys = shared.stages[turn];
    Square scores = {};
    pin(scores);
    openProducts();
#pragma unroll
    for (u32 i = 0; i < 4 * valuePanels; i++) {
      const u32 offset = i / 4 * sizeof(Panel) + i % 4 * 32;
      startProduct<type>(scores, shared.queries->descriptor(offset), keys->descriptor(offset));
    }
#pragma unroll
    for (u32 i = 0; i < 4; i++) startProduct<type, false>(scores, lastQueries[i], keys->descriptor(valuePanels * sizeof(Panel) + 32 * i));
    awaitProducts();
    pin(scores);

    Weights weights[stageTiles];
    shared.decays[thread] = softmax.weigh(weights, scores, p.scale, last);
#pragma unroll
    for (u32 i = 0; i < stageTiles; i++) shared.weights[i][0][thread] = weights[i].coarse, shared.weights[i][1][thread] = weights[i].fine;
  }

  INLINE void accumulate() {
    const Panel* values = shared.stages[turn] + ownPanels * group;
    const Pair decay = shared.decays[thread];
    Words<4> weights[2 * stageTiles];
#pragma unroll
    for (u32 i = 0; i < 2 * stageTiles; i++) weights[i] = shared.weights[i / 2][i % 2][thread];
#pragma unroll
    for (u32 i = 0; i < 32 * ownPanels; i++) output[i / 32][i / 4 % 8][i % 4] *= decay.at[i / 2 % 2];
#pragma unroll
    for (Square& square : output) pin(square);
    openProducts();
#pragma unroll
    for (u32 i = 0; i < 2 * stageTiles * ownPanels; i++) {
      const u32 panel = i % ownPanels, part = i / ownPanels;
      startProduct<type, true>(output[panel], weights[part], values->descriptor(panel * sizeof(Panel) + part / 2 * tileTokens * Panel::rowBytes));
    }
    awaitProducts();
#pragma unroll
    for (Square& square : output) pin(square);
  }

  INLINE void finish(u32 sequence) {
    constexpr float boost = Softmax<type>::boost;
    const Pair stats[2] = {softmax.stats(0), softmax.stats(1)};
#pragma unroll
    for (u32 h = 0; h < 2; h++) {
      if (head(h) >= team.heads) continue;
      const u64 row = p.slotRow(team.segment, sequence, team.firstHead + head(h));
      if (t == 0 && group == 0) store(p.stats + sizeof(Pair) * row, stats[h]);
      const u64 outputAt = p.outputs + 4 * (64 * (valuePanels * row + ownPanels * group) + 2 * t);
#pragma unroll
      for (u32 i = 0; i < 8 * ownPanels; i++) {
        const float* pair = &output[i / 8][i % 8][2 * h];
        store(outputAt + 32 * i, Pair{{pair[0] / boost, pair[1] / boost}});
      }
    }
  }

  // The first barrier says that this stage has arrived, and that all have finished with the other and with the
  // weights. The second says that the new weights are there, and that the queries have been read.
  INLINE void attend(Piece piece) {
    Walker walker{p, piece};
    Walker::Place places[copiedRows];
    const auto lookUp = [&](u32 token) {
#pragma unroll
      for (u32 i = 0; i < copiedRows; i++) places[i] = walker.lookUp(token + copiedRow(i));
    };
    const auto fetchStage = [&](u32 token) {
#pragma unroll
      for (u32 i = 0; i < copiedRows; i++) startRow(shared.stages[turn ^ 1], i, p.pages.keys + walker.offsetOf(places[i]));
      lookUp(token + stageTokens);
    };
    if (group == 0) {
      fetchQueries(piece.sequence);
    } else {
      lookUp(piece.first);
      fetchStage(piece.first);
    }
    softmax = {};
#pragma unroll
    for (u32 i = 0; i < 32 * ownPanels; i++) output[i / 32][i / 4 % 8][i % 4] = 0;
#pragma unroll 1
    for (u32 token = piece.first; token <= piece.last; token += stageTokens) {
      turn ^= 1;
      awaitCopies();
      __syncthreads();
      if (group == 0) {
        weigh(piece.last - token);
      } else if (token + stageTokens <= piece.last) {
        fetchStage(token + stageTokens);
      }
      __syncthreads();
      accumulate();
    }
    finish(piece.sequence);
    walker.report();
  }
};

template <Type type>
INLINE void attendWidely(const Attention& p) {
  const Team team(p, 2 * groupThreads / 32);
  WideThread<type> thread(p, team);
  team.eachPiece(p, [&](Piece piece) { thread.attend(piece); });
}
