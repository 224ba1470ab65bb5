// Dispatch reads each token once, and writes all its rows and parcels.
#pragma once

#include "token.cuh"

INLINE u32 scalesOf(const Params& p) { return p.delivered == p.type ? 0 : (p.hidden + scaleChannels - 1) / scaleChannels; }

template <class T>
INLINE void fill(T* elements, u64 from, u64 to, T value) {
  for (u64 i = from + threadIdx.x; i < to; i += blockDim.x) elements[i] = value;
}

INLINE void clearBytes(u64 from, u64 to) {
  if ((from | to) % sizeof(Pack) != 0) return fill(global<u8>(from), 0, to - from, u8(0));
  for (u64 at = from + threadIdx.x * sizeof(Pack); at < to; at += blockDim.x * sizeof(Pack)) storePack(at, {});
}

// describe writes what a zone has besides tokens. The zones share out the rows behind the last.
INLINE void describe(const Rank& r, u32 zone) {
  const Params& p = r.p;
  const Member& out = r.own;
  const int* table = r.table();
  if (zone == 0) {
    auto report = [&](const Span& list, u32 at) {
      for (u32 i = threadIdx.x; i < list.bytes / 4; i += blockDim.x) list.as<int>()[i] = table[at + i];
    };
    report(out.counts, p.countsAt);
    report(out.sources, p.sourcesAt);
    report(out.offsets, p.offsetsAt);
  }
  const u64 from = table[p.offsetsAt + zone] + table[(p.byExpert ? p.countsAt : p.sourcesAt) + zone], to = table[p.offsetsAt + zone + 1];
  if (!p.fixed) {
    const u64 rowBytes = p.hidden * sizeOf(p.delivered);
    clearBytes(out.rows.address + from * rowBytes, out.rows.address + to * rowBytes);
    fill(out.scales.as<float>(), from * scalesOf(p), to * scalesOf(p), 0.0f);
  }
  auto vacate = [&](const Span& cells, auto none) {
    using T = decltype(none);
    if (cells.bytes == 0) return;
    const u64 tail = u64(table[p.offsetsAt + r.zones()]) * r.columns(), rest = cells.bytes / sizeof(T) - tail;
    fill(cells.as<T>(), from * r.columns(), to * r.columns(), none);
    fill(cells.as<T>(), tail + rest * zone / r.zones(), tail + rest * (zone + 1) / r.zones(), none);
  };
  vacate(out.weights, 0.0f);
  vacate(out.experts, -1ll);
}

// label writes the weight and the id of choice k. The first choice for a rank also fills the row's other columns.
INLINE void label(const Token& t, u32 k, u64 row, bool first, float weight) {
  const Params& p = t.r.p;
  const Member& receiver = t.r.call.member[t.choices[k].place];
  auto put = [&](u32 column, float value, long long id) {
    if (receiver.weights.bytes) receiver.weights.as<float>()[row * t.r.columns() + column] = value;
    if (receiver.experts.bytes) receiver.experts.as<long long>()[row * t.r.columns() + column] = id;
  };
  put(t.columnOf(k), weight, t.choices[k].expert % p.local);
  if (p.byExpert || !first) return;
  for (u32 j = p.fixed ? 0 : t.alike(k, 0, p.topK); j < p.topK; j++) {
    if (!p.fixed || t.choices[j].place != t.choices[k].place) put(j, 0.0f, -1);
  }
}

template <class Unit>
INLINE void copyUnits(const Token& t, u64 source, u32 units) {
  for (u32 i = threadIdx.x; i < units; i += blockDim.x) {
    const Unit unit = source ? global<Unit>(source)[i] : 0;
    for (u32 k = 0; k < t.r.p.topK; k++) {
      if (t.links[k].address) global<Unit>(t.links[k].address)[i] = unit;
    }
  }
}

INLINE void copyPacks(const Token& t, u64 source, u32 nbytes) {
  constexpr u32 inFlight = 4;
  const u32 stride = blockDim.x * sizeof(Pack);
  for (u32 at = threadIdx.x * sizeof(Pack); at < nbytes; at += inFlight * stride) {
    Pack packs[inFlight] = {};
#pragma unroll
    for (u32 i = 0; i < inFlight; i++) {
      if (source && at + i * stride < nbytes) packs[i] = loadPack(source + at + i * stride);
    }
#pragma unroll 1
    for (u32 k = 0; k < t.r.p.topK; k++) {
      const u64 row = t.links[k].address;
#pragma unroll
      for (u32 i = 0; i < inFlight; i++) {
        if (row && at + i * stride < nbytes) storePack(row + at + i * stride, packs[i]);
      }
    }
  }
}

// quantize gives each thread 8 channels, so half a warp shares a scale.
template <class E>
INLINE void quantize(const Token& t, u64 source, bool aligned) {
  constexpr u32 n = 8;
  const Params& p = t.r.p;
  const float largest = p.delivered == e4m3 ? 448.0f : 57344.0f;
  for (u32 channel = threadIdx.x * n; channel - threadIdx.x % 32 * n < p.hidden; channel += blockDim.x * n) {
    const u32 own = channel < p.hidden ? min(n, p.hidden - channel) : 0;
    Channels<E, n> x = {};
    if (aligned && own > 0) x.load(source, channel);
    float top = 1e-4f;
#pragma unroll
    for (u32 i = 0; i < n; i++) {
      if (!aligned && i < own) x.bits[i] = global<typename E::Bits>(source)[channel + i];
      top = fmaxf(top, fabsf(x[i]));
    }
#pragma unroll
    for (u32 distance = 1; distance < scaleChannels / n; distance *= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, distance));
    float scale = top / largest;
    if (p.roundScales) scale = __uint_as_float((__float_as_uint(scale) + 0x7fffff) & 0x7f800000);
    const float factor = (p.roundScales ? 1.0f : largest) / (p.roundScales ? scale : top);
    u64 narrowed = 0;
#pragma unroll
    for (u32 i = 0; i < n; i++) {
      const float value = x[i] * factor;
      narrowed |= u64(p.delivered == e4m3 ? Float8E4M3::narrow(value) : Float8E5M2::narrow(value)) << 8 * i;
    }
    for (u32 k = 0; k < p.topK && own > 0; k++) {
      const Link link = t.links[k];
      if (!link.address) continue;
      if (aligned) *global<u64>(link.address + channel) = narrowed;
      for (u32 i = 0; i < own && !aligned; i++) global<u8>(link.address)[channel + i] = narrowed >> 8 * i;
      if (channel % scaleChannels == 0) global<float>(link.scales)[channel / scaleChannels] = scale;
    }
  }
}

// findLinks labels the token's rows. It returns the bits of all addresses together, which are 0 if there is none.
INLINE u64 findLinks(const Token& t, bool masked, u32& slot) {
  __shared__ u32 sharedBits, sharedSlot;
  const Rank& r = t.r;
  const Params& p = r.p;
  if (threadIdx.x == 0) sharedBits = 0;
  __syncthreads();
  for (u32 k = threadIdx.x; k < p.topK; k += blockDim.x) {
    const int place = t.choices[k].place;
    const bool first = t.alike(k, 0, k) == 0;
    Link link = {};
    if (place >= 0) {
      const Member& receiver = r.call.member[place];
      const u64 row = t.rowOf(k);
      label(t, k, row, first, masked ? 0.0f : __int_as_float(t.field(p.weightsAt, k)));
      if (p.byExpert || first) link = {receiver.rows.address + row * p.hidden * sizeOf(p.delivered), receiver.scales.address + row * scalesOf(p) * 4};
      if (p.relaying && !masked) atomicExch(&sharedSlot, t.field(p.slotsAt, k));
    } else if (place != nowhere && first) {
      const u64 parcel = r.parcel(firstBox - place, t.field(p.slotsAt, k));
      link = {parcel, parcel + p.valuesAt};
    }
    t.links[k] = link;
    if (link.address) atomicOr(&sharedBits, u32(link.address) | 1u << 31);
  }
  __syncthreads();
  slot = p.relaying && !masked ? sharedSlot : 0;
  return sharedBits;
}

INLINE void dispatchToken(const Token& t, u32 box) {
  const Rank& r = t.r;
  const Params& p = r.p;
  const bool masked = p.relaying && r.placeOf(t.sender) == nowhere;
  u32 slot;
  const u64 bits = findLinks(t, masked, slot);
  if (bits == 0) return;

  const u32 rowBytes = p.hidden * sizeOf(p.delivered), scales = scalesOf(p);
  u64 source = 0, sourceScales = 0;  // which stand for zeros
  if (!p.relaying && scales > 0 && r.own.inScales.bytes == 0) {
    source = r.own.inRows.address + u64(t.index) * p.hidden * sizeOf(p.type);
    const bool aligned = source % sizeof(Pack) == 0 && (bits | p.hidden) % 8 == 0;
    return withElement(p.type, [&](auto element) { quantize<decltype(element)>(t, source, aligned); });
  } else if (!p.relaying) {
    source = r.own.inRows.address + u64(t.index) * rowBytes;
    sourceScales = r.own.inScales.address + u64(t.index) * scales * 4;
  } else if (!masked) {
    source = r.parcel(box, slot);
    sourceScales = source + p.valuesAt;
  }
  if ((bits | source | rowBytes) % sizeof(Pack) == 0) {
    copyPacks(t, source, rowBytes);
  } else if (scales == 0) {
    copyUnits<u16>(t, source, rowBytes / 2);
  } else {
    copyUnits<u8>(t, source, rowBytes);
  }
  for (u32 i = threadIdx.x; i < scales; i += blockDim.x) {
    const float scale = sourceScales ? global<float>(sourceScales)[i] : 0.0f;
    for (u32 k = 0; k < p.topK; k++) {
      if (t.links[k].address) global<float>(t.links[k].scales)[i] = scale;
    }
  }
}

// The zones' blocks come first, since they may take longest.
INLINE void dispatch(const Rank& r) {
  const u32 zones = r.p.relaying ? 0 : r.zones();
  if (blockIdx.x >= zones) {
    forEachToken(r, blockIdx.x - zones, [](const Token& t, u32 box, bool) { dispatchToken(t, box); });
  } else if (r.round == 0) {
    describe(r, blockIdx.x);
  }
}
