// Stands in for src/hopper_instructions.cuh. A copy's target is NaN until the copy is awaited, so that a missing wait
// shows, as does a copy into a stage that is still in use.
#define TUTTI_HELIX_HOPPER_INSTRUCTIONS

#include <vector>

#include "instructions.h"

alignas(1024) static char dynamicShared[227 << 10];

template <class T>
T& sharedMemory() {
  return *reinterpret_cast<T*>(dynamicShared);
}

inline u32 sharedAddress(const void* at) { return static_cast<const char*>(at) - dynamicShared; }

struct Copy {
  u32 to;
  Words<4> words;
};

static std::vector<Copy> copies[mostThreads];

inline void startCopy(u32 to, u64 address) {
  if (to % 16 != 0 || to >= sizeof dynamicShared) fail("a copy to the shared address", to);
  memset(dynamicShared + to, 0xff, 16);
  copies[threadIdx.x].push_back({to, load<Words<4>>(address)});
}

inline void awaitCopies() {
  for (const Copy& copy : copies[threadIdx.x]) memcpy(dynamicShared + copy.to, &copy.words, 16);
  copies[threadIdx.x].clear();
}

using Square = float[8][4];

inline void openProducts(u32 line = __builtin_LINE()) { collectively(line, [](Thread*) {}); }
inline void awaitProducts(u32 line = __builtin_LINE()) { openProducts(line); }
inline void pin(Square&) {}

// elementOf follows PTX's canonical layouts for the swizzle of 128 bytes, whose rows are the strided dimension.
template <Type type>
float elementOf(u64 descriptor, u32 row, u32 column) {
  if (descriptor >> 62 != 1) fail("a descriptor with the swizzle", descriptor >> 62);
  const u32 plain = 16 * (descriptor & 0x3fff) + row / 8 * 16 * (descriptor >> 32 & 0x3fff) + row % 8 * 128 + 2 * column;
  u16 bits;
  memcpy(&bits, dynamicShared + (plain ^ (plain >> 3 & 0x70)), sizeof bits);
  return widen<type>(bits);
}

template <Type type, bool flat>
__attribute__((noinline)) void addProduct(Square& c, const float (&a)[2][16], u64 b) {
  for (u32 i = 0; i < 16; i++) {
    const u32 n = i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
    float upper = 0, lower = 0;
    for (u32 k = 0; k < 16; k++) {
      const float element = flat ? elementOf<type>(b, k, n) : elementOf<type>(b, n, k);
      upper += a[0][k] * element, lower += a[1][k] * element;
    }
    c[i / 2][i % 2] += upper, c[i / 2][2 + i % 2] += lower;
  }
}

template <Type type>
void startProduct(Square& c, u64 a, u64 b) {
  float rows[2][16];
  for (u32 i = 0; i < 32; i++) rows[i / 16][i % 16] = elementOf<type>(a, threadIdx.x / 32 % 4 * 16 + threadIdx.x / 4 % 8 + i / 16 * 8, i % 16);
  addProduct<type, false>(c, rows, b);
}

template <Type type, bool flat>
void startProduct(Square& c, const Words<4>& a, u64 b, u32 line = __builtin_LINE()) {
  memcpy(running->in, &a, sizeof a);
  const Thread& own = collectively(line, [](Thread* lanes) {
    for (u32 i = 0; i < 32 * 16; i++) lanes[i / 16].out[i % 16] = lanes[i / 64 * 4 + i % 4].in[i / 4 % 4];
  });
  float rows[2][16];
  for (u32 i = 0; i < 32; i++) rows[i / 8 % 2][i / 16 * 8 + i % 8] = widen<type>(own.out[i / 2] >> 16 * (i % 2));
  addProduct<type, flat>(c, rows, b);
}
