// The kernels' parameter, and the tables that it points to. Package routing describes the tables,
// and params.go the rest.
#pragma once

#include "../../../../internal/gpu/kernels/src/element.cuh"

// Values of dtype.Type.
enum Type : u32 { float16 = 6, float32 = 7, bfloat16 = 9, e4m3 = 10, e5m2 = 11 };

INLINE u32 sizeOf(u32 type) { return type == float32 ? 4 : type >= e4m3 ? 1 : 2; }

constexpr u32 scaleChannels = 128, maxMembers = 16, tableWords = 496;

struct Params {
  u32 ranks, experts, local, topK, hidden, byExpert, fixed, alignment, capacity, islands, chunk;
  u32 type, delivered, roundScales, weighted, gradients, gathered, relaying;
  u32 countsAt, sourcesAt, offsetsAt, basesAt, sheetsAt;
  u32 lengthsAt, expertsAt, ordinalsAt, weightsAt, slotsAt, sheetWords;
  u32 valuesAt, parcelBytes, boxBytes;
};

struct Span {
  u64 address, bytes;

  // With global<T> here, nvcc 12.4 never finishes compiling the place kernel.
  template <class T>
  INLINE T* as() const {
    return reinterpret_cast<T*>(address);
  }
};

struct Member {
  u64 scalar;
  Span table, state, boxes;
  Span rows, scales, weights, experts, counts, sources, offsets;
  Span inRows, inScales, inExperts, inWeights;
};

struct Call {
  u64 members, here;
  Params params;
  Member member[maxMembers];
  u64 unused[tableWords - 2 - (sizeof(Params) + maxMembers * sizeof(Member)) / 8];
};

enum FaultKind : int { noFault, outOfRange, repeated, overflow };

struct Header {
  int fault, rank, index, valueLow, valueHigh, count, unused[2];
};

constexpr u32 headerWords = sizeof(Header) / 4;

INLINE Header& headerOf(int* words) { return *reinterpret_cast<Header*>(words); }

// Where a rank's rows are: at a member of the call if it is 0 or more, nowhere, or behind box firstBox - place.
constexpr int nowhere = -1, firstBox = -2;

// A Rank is the one that a row of the grid serves.
struct Rank {
  const Call& call;
  const Params& p;
  const Member& own;
  const u32 tokens, round, number;

  INLINE Rank(const Call& c)
      : call(c),
        p(c.params),
        own(c.member[blockIdx.y]),
        tokens(own.scalar & 0x1fffff),
        round(own.scalar >> 21 & 0x1fffff),
        number(own.scalar >> 42) {}

  // Another GPU's launch serves those that are not here.
  INLINE bool isHere() const { return call.here >> blockIdx.y & 1; }

  INLINE int* table() const { return own.table.as<int>(); }
  INLINE int* sheet(u32 sender) const {
    if (p.gathered) return table() + p.sheetsAt + u64(sender) * p.sheetWords;
    return call.member[sender].table.as<int>() + p.sheetsAt;
  }

  // The state is a Header, the load, and then these lists.
  INLINE u64* load() const { return own.state.as<u64>() + headerWords / 2; }
  INLINE const int* lists() const { return own.state.as<int>() + headerWords + 2 * p.experts; }
  INLINE int placeOf(u32 rank) const { return p.gathered ? lists()[rank] : rank; }
  INLINE u32 islandOf(u32 rank) const { return lists()[p.ranks + rank]; }
  INLINE u32 outwardCount() const { return lists()[2 * p.ranks]; }
  INLINE u32 relayedCount() const { return lists()[2 * p.ranks + 1]; }
  INLINE u32 relayed(u32 i) const { return lists()[2 * p.ranks + 2 + i]; }

  INLINE u32 zones() const { return p.byExpert ? p.local : p.ranks; }
  INLINE u32 columns() const { return p.byExpert ? 1 : p.topK; }
  INLINE u64 parcel(u32 box, u32 slot) const { return own.boxes.address + u64(box) * p.boxBytes + slot * p.parcelBytes; }

  // rowOf returns the row at a member for an entry of a sender's sheet.
  INLINE u64 rowOf(const Member& receiver, u32 sender, u32 expert, u32 ordinal) const {
    const u32 base = p.byExpert ? sender * p.local + expert % p.local : sender;
    return receiver.table.as<int>()[p.basesAt + base] + ordinal;
  }
};
