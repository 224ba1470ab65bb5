// Routing: count writes a rank's sheet, and place its placement.
#pragma once

#include "call.cuh"

// A block counts this many experts, ranks or islands, over this many tokens at a time.
constexpr u32 blockKeys = 128, batchWords = 32, batchTokens = 32 * batchWords;

INLINE u32 divideUp(u32 n, u32 unit) { return (n + unit - 1) / unit; }

struct Ids {
  const Span& span;
  const bool wide;

  INLINE Ids(const Rank& r) : span(r.own.inExperts), wide(span.bytes > u64(r.tokens) * r.p.topK * 4) {}
  INLINE long long operator[](u32 entry) const { return wide ? span.as<long long>()[entry] : span.as<int>()[entry]; }
};

// validate copies the ids and the weights to the sheet, and notes the first bad id.
INLINE void validate(const Rank& r, int* sheet) {
  __shared__ u32 firstBad;
  if (threadIdx.x == 0) firstBad = ~0u;
  __syncthreads();
  const Ids ids(r);
  const Span& weights = r.own.inWeights;
  constexpr u32 inFlight = 8;
  const u32 entries = r.tokens * r.p.topK;
  for (u32 first = threadIdx.x; first < entries; first += inFlight * blockDim.x) {
    long long id[inFlight];
    float weight[inFlight];
#pragma unroll
    for (u32 i = 0; i < inFlight; i++) {
      const u32 entry = min(first + i * blockDim.x, entries - 1);
      id[i] = ids[entry], weight[i] = weights.bytes ? weights.as<float>()[entry] : 1.0f;
    }
#pragma unroll
    for (u32 i = 0; i < inFlight; i++) {
      const u32 entry = first + i * blockDim.x;
      if (entry >= entries) break;
      bool bad = id[i] < -1 || id[i] >= r.p.experts;
#pragma unroll 1
      for (u32 earlier = entry - entry % r.p.topK; earlier < entry; earlier++) bad |= id[i] >= 0 && ids[earlier] == id[i];
      if (bad) atomicMin(&firstBad, entry);
      sheet[r.p.expertsAt + entry] = bad ? -1 : id[i];
      sheet[r.p.weightsAt + entry] = __float_as_int(weight[i]);
    }
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  Header h = {};
  h.count = r.tokens;
  if (firstBad != ~0u) {
    const long long id = ids[firstBad];
    h = {id < 0 || id >= r.p.experts ? outOfRange : repeated, int(r.number), int(firstBad), int(id), int(id >> 32), h.count};
  }
  headerOf(sheet) = h;
}

enum Keys { byExperts, byRanks, byIslands };

// tally counts the tokens for the keys from firstKey on. It marks each token in a bit set for its key,
// so its ordinal is the number of bits before its own, whatever the order of the threads.
INLINE void tally(const Rank& r, int* sheet, Keys keys, u32 firstKey) {
  __shared__ u32 marks[batchWords][blockKeys], before[batchWords][blockKeys];
  const Params& p = r.p;
  const Ids ids(r);
  const u32 keyCount = keys == byExperts ? p.experts : keys == byRanks ? p.ranks : p.islands;
  const u32 batch = keys == byIslands ? p.chunk : batchTokens, key = firstKey + threadIdx.x;
  const bool ownsKey = threadIdx.x < blockKeys && key < keyCount;
  const bool ordered = keys == byIslands || (keys == byExperts) == bool(p.byExpert);
  int* ordinals = sheet + (keys == byIslands ? p.slotsAt : p.ordinalsAt);

  auto forEachMark = [&](u32 first, u32 tokens, auto use) {
#pragma unroll 4
    for (u32 i = threadIdx.x; i < tokens * p.topK; i += blockDim.x) {
      const u64 id = ids[first * p.topK + i];
      if (id >= p.experts) continue;
      const u32 own = (keys == byExperts ? u32(id) : keys == byRanks ? u32(id) / p.local : r.islandOf(u32(id) / p.local)) - firstKey;
      const u32 token = i / p.topK;
      if (own < blockKeys) use(first * p.topK + i, token / 32, own, 1u << token % 32);
    }
  };

  u32 total = 0, round = 0;
  for (u32 first = 0; first < r.tokens; first += batch, round++) {
    const u32 tokens = min(batch, r.tokens - first), words = divideUp(tokens, 32);
    for (u32 i = threadIdx.x; i < words * blockKeys; i += blockDim.x) marks[i / blockKeys][i % blockKeys] = 0;
    __syncthreads();
    forEachMark(first, tokens, [&](u32, u32 word, u32 own, u32 bit) { atomicOr(&marks[word][own], bit); });
    __syncthreads();
    if (ownsKey) {
      if (keys == byIslands) total = 0;
      for (u32 word = 0; word < words; word++) {
        before[word][threadIdx.x] = total;
        total += __popc(marks[word][threadIdx.x]);
      }
      if (keys == byIslands) sheet[p.lengthsAt + round * p.islands + key] = total;
    }
    __syncthreads();
    if (ordered) {
      forEachMark(first, tokens, [&](u32 entry, u32 word, u32 own, u32 bit) {
        ordinals[entry] = before[word][own] + __popc(marks[word][own] & (bit - 1));
      });
    }
    __syncthreads();
  }
  if (!ownsKey) return;
  if (keys != byIslands) {
    sheet[headerWords + (keys == byRanks ? p.experts : 0) + key] = total;
    return;
  }
  for (u32 at = p.lengthsAt + round * p.islands + key; at < p.expertsAt; at += p.islands) sheet[at] = 0;
}

INLINE void count(const Rank& r) {
  int* sheet = r.sheet(r.number);
  const u32 expertBlocks = divideUp(r.p.experts, blockKeys), rankBlocks = divideUp(r.p.ranks, blockKeys);
  if (blockIdx.x == 0) return validate(r, sheet);
  u32 block = blockIdx.x - 1;
  Keys keys = byExperts;
  if (block >= expertBlocks + rankBlocks) {
    keys = byIslands, block -= expertBlocks + rankBlocks;
  } else if (block >= expertBlocks) {
    keys = byRanks, block -= expertBlocks;
  }
  tally(r, sheet, keys, block * blockKeys);
}

// tallyOf returns a sender's tokens for an expert, or for the rank numbered key - experts.
INLINE u32 tallyOf(const Rank& r, u32 sender, u32 key) {
  return r.placeOf(sender) == nowhere ? 0 : r.sheet(sender)[headerWords + key];
}

INLINE u32 totalOf(const Rank& r, u32 expert) {
  u32 total = 0;
#pragma unroll 8
  for (u32 sender = 0; sender < r.p.ranks; sender++) total += tallyOf(r, sender, expert);
  return total;
}

INLINE u32 usedIn(const Rank& r, u32 rank, u32 zone) {
  if (!r.p.byExpert) return tallyOf(r, zone, r.p.experts + rank);
  const u32 expert = rank * r.p.local + zone;
  return expert < r.p.experts ? totalOf(r, expert) : 0;
}

INLINE u32 spanOf(const Params& p, u32 used) { return p.fixed ? p.capacity : divideUp(used, p.alignment) * p.alignment; }

INLINE u32 sumUpTo(u32 value, u32 lane) {
#pragma unroll
  for (u32 distance = 1; distance < 32; distance *= 2) {
    const u32 earlier = __shfl_up_sync(~0u, value, distance);
    if (lane >= distance) value += earlier;
  }
  return value;
}

// findFault returns, in all threads, the first sender's bad id or else the greatest overflow.
INLINE Header findFault(const Rank& r) {
  __shared__ u32 firstBad;
  __shared__ u64 worst;  // the rows, and then the complement of rank × zones + zone
  const Params& p = r.p;
  const u32 lane = threadIdx.x % 32;
  if (threadIdx.x == 0) firstBad = ~0u, worst = 0;
  __syncthreads();
  for (u32 sender = threadIdx.x; sender < p.ranks; sender += blockDim.x) {
    Header& h = headerOf(r.sheet(sender));
    if (r.placeOf(sender) == nowhere) {
      h = {};
    } else if (h.fault != noFault) {
      atomicMin(&firstBad, sender);
    }
  }
  auto consider = [&](u32 rank, u32 zone, u32 rows) {
    if (rows > p.capacity) atomicMax(&worst, u64(rows) << 32 | ~(rank * r.zones() + zone));
  };
  for (u32 rank = threadIdx.x / 32; rank < p.ranks; rank += blockDim.x / 32) {
    if (r.placeOf(rank) == nowhere) continue;
    u32 rows = 0;
    for (u32 zone = lane; zone < r.zones(); zone += 32) {
      const u32 used = usedIn(r, rank, zone);
      if (p.fixed) {
        consider(rank, zone, used);
      } else {
        rows += spanOf(p, used);
      }
    }
    rows = sumUpTo(rows, lane);
    if (lane == 31) consider(rank, 0, rows);
  }
  __syncthreads();
  if (firstBad != ~0u) return headerOf(r.sheet(firstBad));
  if (worst == 0) return {};
  const u32 where = ~u32(worst);
  return {overflow, int(where / r.zones()), int(where % r.zones()), int(worst >> 32)};
}

INLINE void place(const Rank& r) {
  const Params& p = r.p;
  int* table = r.table();
  Header h = findFault(r);
  const bool good = h.fault == noFault;
  for (u32 expert = threadIdx.x; expert < max(p.experts, (r.number + 1) * p.local); expert += blockDim.x) {
    const u32 total = good && expert < p.experts ? totalOf(r, expert) : 0;
    if (total > 0) atomicAdd(r.load() + expert, u64(total));
    if (expert / p.local == r.number) table[p.countsAt + expert % p.local] = total;
  }
  for (u32 sender = threadIdx.x; sender < p.ranks; sender += blockDim.x) {
    table[p.sourcesAt + sender] = good ? tallyOf(r, sender, p.experts + r.number) : 0;
  }
  __syncthreads();
  if (threadIdx.x >= 32) return;

  const int* used = table + (p.byExpert ? p.countsAt : p.sourcesAt);
  u32 rows = 0;
  for (u32 zone = threadIdx.x; zone - threadIdx.x < r.zones(); zone += 32) {
    const u32 span = zone < r.zones() ? spanOf(p, used[zone]) : 0, end = rows + sumUpTo(span, threadIdx.x);
    rows = __shfl_sync(~0u, end, 31);
    if (zone >= r.zones()) continue;
    u32 base = end - span;
    table[p.offsetsAt + zone] = base;
    const u32 expert = r.number * p.local + zone;
    if (!p.byExpert) table[p.basesAt + zone] = base;
    if (!p.byExpert || expert >= p.experts) continue;
    for (u32 sender = 0; sender < p.ranks; sender++) {
      table[p.basesAt + sender * p.local + zone] = base;
      base += tallyOf(r, sender, expert);
    }
  }
  if (threadIdx.x > 0) return;
  table[p.offsetsAt + r.zones()] = h.count = rows;
  headerOf(table) = h;
  Header& unreported = headerOf(r.own.state.as<int>());
  if (!good && unreported.fault == noFault) unreported = h;
}
