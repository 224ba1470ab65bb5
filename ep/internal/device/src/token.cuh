// What dispatch and combine share. A block works on one token at a time.
#pragma once

#include "call.cuh"

// A Choice is one of the token's experts. A block keeps them in shared memory.
struct Choice {
  int expert, place;
};

// A Link is a row that the block copies to, or adds up; with address 0 it is none.
struct alignas(16) Link {
  u64 address;
  union {
    u64 scales;  // in a dispatch
    struct {
      float weight;
      u32 endsPart;
    } term;  // in a combine
  };
};

struct Token {
  const Rank& r;
  const u32 sender, index;
  const int* sheet;
  Link* links;
  Choice* choices;

  // The constructor reads the choices. A relay sees only those on its own island.
  INLINE Token(const Rank& rank, u32 from, u32 token, bool valid) : r(rank), sender(from), index(token), sheet(rank.sheet(from)) {
    extern __shared__ Link scratch[];
    links = scratch;
    choices = reinterpret_cast<Choice*>(scratch + r.p.topK);
    for (u32 k = threadIdx.x; k < r.p.topK; k += blockDim.x) {
      int expert = field(r.p.expertsAt, k);
      if (!valid || index >= reinterpret_cast<const Header*>(sheet)->count) expert = -1;
      const int place = expert < 0 ? nowhere : r.placeOf(expert / r.p.local);
      choices[k] = {expert, r.p.relaying ? max(place, nowhere) : place};
    }
  }

  INLINE int field(u32 at, u32 k) const { return sheet[at + index * r.p.topK + k]; }

  INLINE u64 rowOf(u32 k) const {
    return r.rowOf(r.call.member[choices[k].place], sender, choices[k].expert, field(r.p.ordinalsAt, k));
  }

  // alike counts the choices in a range that go to the same place as choice k.
  INLINE u32 alike(u32 k, u32 from, u32 to) const {
    u32 n = 0;
    for (u32 j = from; j < to; j++) n += choices[j].place == choices[k].place;
    return n;
  }

  INLINE u32 columnOf(u32 k) const {
    if (r.p.byExpert) return 0;
    if (r.p.fixed) return k;
    u32 column = 0;
    for (u32 j = 0; j < r.p.topK; j++) column += choices[j].place == choices[k].place && choices[j].expert < choices[k].expert;
    return column;
  }
};

// forEachToken calls work(token, box) for the block's token of this rank or, if the launch relays, of
// each rank that it relays.
template <class Work>
INLINE void forEachToken(const Rank& r, u32 block, Work work) {
  const u32 index = r.round * r.p.chunk + block;
  const bool valid = headerOf(r.table()).fault == noFault;
  const u32 senders = r.p.relaying ? r.relayedCount() : 1;
#pragma unroll 1
  for (u32 i = 0; i < senders; i++) {
    const u32 sender = r.p.relaying ? r.relayed(i) : r.number;
    if (index >= (r.p.relaying ? headerOf(r.sheet(sender)).count : r.tokens)) continue;
    if (i > 0) __syncthreads();
    work(Token(r, sender, index, valid), r.p.relaying ? r.outwardCount() + i : 0, valid);
  }
}

// Channels is the part of a row that a thread works on: a Pack if the row is aligned, as it nearly always is.
template <class E, u32 n>
struct Channels {
  using Bits = typename E::Bits;
  static constexpr u32 packs = n * sizeof(Bits) / sizeof(Pack);
  union {
    Pack pack[packs ? packs : 1];
    Bits bits[n];
  };

  INLINE void load(u64 row, u32 channel) {
    const u64 address = row + channel * sizeof(Bits);
    if (packs == 0) bits[0] = *global<Bits>(address);
#pragma unroll
    for (int i = 0; i < int(packs); i++) pack[i] = loadPack(address + i * sizeof(Pack));
  }

  INLINE float operator[](u32 i) const { return E::widen(bits[i]); }

  static INLINE void store(u64 row, u32 channel, const float (&values)[n]) {
    const u64 address = row + channel * sizeof(Bits);
    Channels c;
#pragma unroll
    for (u32 i = 0; i < n; i++) c.bits[i] = E::narrow(values[i]);
    if (packs == 0) *global<Bits>(address) = c.bits[0];
#pragma unroll
    for (int i = 0; i < int(packs); i++) storePack(address + i * sizeof(Pack), c.pack[i]);
  }
};

// withElement calls use with a value of the element type.
template <class Use>
INLINE void withElement(u32 type, Use use) {
  if (type == bfloat16) {
    use(BFloat16{});
  } else if (type == float16) {
    use(Float16{});
  } else {
    use(Float32{});
  }
}
