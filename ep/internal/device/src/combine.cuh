// Combine reads each of a token's rows once, and writes their sum.
#pragma once

#include "token.cuh"

// A Sum says which of a token's links are rows, and which the parcels of other islands that follow them.
struct Sum {
  u32 rows, parcels, slot, addressBits;
};

// findTerms puts the links in the order of the sum, and moves the token's weight gradients.
INLINE Sum findTerms(const Token& t, u32 box, float start) {
  __shared__ Sum sum;
  const Rank& r = t.r;
  const Params& p = r.p;
  if (threadIdx.x == 0) sum = {};
  __syncthreads();
  auto orderOf = [&](u32 k) {
    const int place = t.choices[k].place;
    return place >= 0 ? place : place == nowhere ? ~0u : maxMembers + u32(firstBox - place);
  };
  for (u32 k = threadIdx.x; k < p.topK; k += blockDim.x) {
    const int place = t.choices[k].place;
    const u32 earlier = t.alike(k, 0, k);
    u32 position = earlier;
    for (u32 j = 0; j < p.topK; j++) position += orderOf(j) < orderOf(k);
    Link link = {};
    float gradient = start;
    float* gradients = p.relaying ? nullptr : r.own.weights.as<float>() + t.index * p.topK;
    if (place >= 0) {
      const Member& expert = r.call.member[place];
      const u64 row = t.rowOf(k);
      if (p.byExpert || earlier == 0) link.address = expert.inRows.address + row * p.hidden * sizeOf(p.type);
      link.term = {p.weighted ? __int_as_float(t.field(p.weightsAt, k)) : 1.0f, !p.byExpert || t.alike(k, k + 1, p.topK) == 0};
      if (p.gradients) gradient = expert.inWeights.as<float>()[row * r.columns() + t.columnOf(k)];
      if (p.relaying) {
        atomicExch(&sum.slot, t.field(p.slotsAt, k));
        gradients = global<float>(r.parcel(box, t.field(p.slotsAt, k)) + p.valuesAt);
      }
      atomicAdd(&sum.rows, 1);
      atomicOr(&sum.addressBits, u32(link.address));
    } else if (place != nowhere) {
      const u64 parcel = r.parcel(firstBox - place, t.field(p.slotsAt, k));
      if (earlier == 0) link.address = parcel;
      if (p.gradients) gradient = global<float>(parcel + p.valuesAt)[k];
      atomicAdd(&sum.parcels, 1);
    }
    if (p.gradients && (!p.relaying || place >= 0)) gradients[k] = gradient;
    t.links[position] = link;
  }
  __syncthreads();
  return sum;
}

// addUp gives each thread n channels at a time.
template <class E, u32 n>
INLINE void addUp(const Token& t, const Sum& sum, u64 destination, float start) {
  constexpr u32 inFlight = 4;
  for (u32 channel = threadIdx.x * n; channel < t.r.p.hidden; channel += blockDim.x * n) {
    float total[n], part[n] = {};
#pragma unroll
    for (u32 c = 0; c < n; c++) total[c] = start;
#pragma unroll 1
    for (u32 first = 0; first < sum.rows; first += inFlight) {
      Channels<E, n> x[inFlight] = {};  // or their registers would stay live from one pass to the next
#pragma unroll
      for (u32 i = 0; i < inFlight; i++) {
        if (first + i < sum.rows && t.links[first + i].address) x[i].load(t.links[first + i].address, channel);
      }
#pragma unroll
      for (u32 i = 0; i < inFlight; i++) {
        if (first + i >= sum.rows || !t.links[first + i].address) continue;
        const auto term = t.links[first + i].term;
#pragma unroll
        for (u32 c = 0; c < n; c++) part[c] += term.weight * x[i][c];
        if (!term.endsPart) continue;
#pragma unroll
        for (u32 c = 0; c < n; c++) total[c] += part[c], part[c] = 0;
      }
    }
#pragma unroll 1
    for (u32 i = sum.rows; i < sum.rows + sum.parcels; i++) {
      if (!t.links[i].address) continue;
      Channels<Float32, n> x;
      x.load(t.links[i].address, channel);
#pragma unroll
      for (u32 c = 0; c < n; c++) total[c] += x[c];
    }
    if (t.r.p.relaying) {
      Channels<Float32, n>::store(destination, channel, total);
    } else {
      Channels<E, n>::store(destination, channel, total);
    }
  }
}

// After a fault a token has no rows, and its sum must not pass for a result.
INLINE void combineToken(const Token& t, u32 box, bool valid) {
  const Rank& r = t.r;
  const float start = valid ? 0.0f : __int_as_float(0x7fffffff);
  if (r.p.relaying && r.placeOf(t.sender) == nowhere) return;
  const Sum sum = findTerms(t, box, start);
  if (r.p.relaying && sum.rows == 0) return;
  const u32 rowBytes = r.p.hidden * sizeOf(r.p.type);
  const u64 destination = r.p.relaying ? r.parcel(box, sum.slot) : r.own.rows.address + u64(t.index) * rowBytes;
  withElement(r.p.type, [&](auto element) {
    using E = decltype(element);
    if ((sum.addressBits | destination | rowBytes) % sizeof(Pack) == 0) {
      addUp<E, sizeof(Pack) / sizeof(typename E::Bits)>(t, sum, destination, start);
    } else {
      addUp<E, 1>(t, sum, destination, start);
    }
  });
}

INLINE void combine(const Rank& r) {
  forEachToken(r, blockIdx.x, [](const Token& t, u32 box, bool valid) { combineToken(t, box, valid); });
}
