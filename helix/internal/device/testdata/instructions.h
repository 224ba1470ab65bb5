// Stands in for src/instructions.cuh, and for what CUDA C++ has built in, when the kernels are compiled for the CPU.
#pragma once
#define TUTTI_HELIX_INSTRUCTIONS

#include <math.h>
#include <string.h>

#include "machine.h"

#define INLINE inline
#define __shared__ static  // blocks run one after another
#define KERNEL(name, mostThreads, leastBlocks, Params)                                                             \
  static void kernel_##name(const Params& p);                                                                      \
  static Kernel entry_##name("tutti_helix_" #name, mostThreads, sizeof(Params),                                    \
                             [](const void* params) { kernel_##name(*static_cast<const Params*>(params)); }); \
  static void kernel_##name(const Params& p)

template <class T>
T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
T max(T a, T b) {
  return a > b ? a : b;
}

inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline void __threadfence() {}
inline void __syncthreads(u32 line = __builtin_LINE()) { await(Thread::barrier, line, nullptr); }
inline void atomicMin(u64* word, u64 value) { *word = min(*word, value); }

template <class T>
T load(u64 address) {
  T value;
  memcpy(&value, reach(address, sizeof(T)), sizeof(T));
  return value;
}

template <class T>
void store(u64 address, T value) {
  memcpy(reach(address, sizeof(T)), &value, sizeof(T));
}

template <u32 count>
void stream(Words<count>& to, u64 address) {
  to = load<Words<count>>(address);
}

inline u32 loadEarly(u64 address) { return load<u32>(address); }
inline void lowerTo(u64 address, u32 value) { store(address, min(load<u32>(address), value)); }
inline float powerOfTwo(float x) { return x < -126 ? 0 : exp2f(x); }

inline float halfToFloat(u16 half) {
  const u32 sign = u32(half & 0x8000) << 16, rest = u32(half & 0x7fff) << 13;
  if ((half & 0x7c00) == 0x7c00) return __uint_as_float(sign | 0x7f800000 | rest);
  return __uint_as_float(sign | rest) * 0x1p112f;
}

inline u16 floatToHalf(float value) {
  if (value != value) return 0x7fff;
  const u32 sign = __float_as_uint(value) >> 16 & 0x8000;
  if (fabsf(value) >= 65520) return sign | 0x7c00;
  const int exponent = max(ilogbf(value), -14);
  return sign | (((exponent + 14) << 10) + u32(rintf(ldexpf(fabsf(value), 10 - exponent))));
}

inline u16 floatToBFloat(float value) {
  if (value != value) return 0x7fff;
  const int exponent = max(ilogbf(value), -126);
  return __float_as_uint(isinf(value) ? value : ldexpf(rintf(ldexpf(value, 7 - exponent)), exponent - 7)) >> 16;
}

template <Type type>
u32 roundPair(float low, float high) {
  const auto round = type == bfloat16 ? floatToBFloat : floatToHalf;
  return round(low) | u32(round(high)) << 16;
}

// collectively has a warp's lanes put words into their threads, and returns the thread when act has changed them.
inline const Thread& collectively(u32 line, void (*act)(Thread* lanes)) {
  await(Thread::collective, line, act);
  return *running;
}

inline u32 wordOfLane(u32 word, u32 lane, u32 line = __builtin_LINE()) {
  running->in[0] = word, running->in[1] = lane;
  return collectively(line, [](Thread* lanes) {
           for (u32 i = 0; i < 32; i++) lanes[i].out[0] = lanes[lanes[i].in[1] % 32].in[0];
         }).out[0];
}

inline float across(float value, u32 laneBits, u32 line = __builtin_LINE()) {
  return __uint_as_float(wordOfLane(__float_as_uint(value), threadIdx.x % 32 ^ laneBits, line));
}

inline u32 transposed(u32 fragment, u32 line = __builtin_LINE()) {
  running->in[0] = fragment;
  return collectively(line, [](Thread* lanes) {
           u16 matrix[8][8];
           for (u32 i = 0; i < 64; i++) matrix[i / 8][i % 8] = lanes[i / 2].in[0] >> 16 * (i % 2);
           for (u32 i = 0; i < 32; i++) lanes[i].out[0] = matrix[i % 4 * 2][i / 4] | u32(matrix[i % 4 * 2 + 1][i / 4]) << 16;
         }).out[0];
}

template <Type type>
float widen(u16 bits) {
  return type == bfloat16 ? __uint_as_float(u32(bits) << 16) : halfToFloat(bits);
}

// The strides are those that CUTLASS gives for this instruction, of a lane's place in its group of four, of
// its group, and of the bits of a value's index, in the column-major matrices A [16, 16], B [8, 16] and C [16, 8].
template <Type type>
void multiplyFragments(Thread* lanes) {
  const auto element = [](const u32* words, u32 i) { return widen<type>(words[i / 2] >> 16 * (i % 2)); };
  float a[256], b[128], product[128] = {};
  for (u32 lane = 0; lane < 32; lane++) {
    for (u32 i = 0; i < 8; i++) a[lane % 4 * 32 + lane / 4 + i % 2 * 16 + i / 2 % 2 * 8 + i / 4 * 128] = element(lanes[lane].in, i);
    for (u32 i = 0; i < 4; i++) b[lane % 4 * 16 + lane / 4 + i % 2 * 8 + i / 2 * 64] = element(lanes[lane].in + 4, i);
  }
  for (u32 n = 0; n < 8; n++) {
    for (u32 k = 0; k < 16; k++) {
      for (u32 m = 0; m < 16; m++) product[m + 16 * n] += a[m + 16 * k] * b[n + 8 * k];
    }
  }
  for (u32 lane = 0; lane < 32; lane++) {
    for (u32 i = 0; i < 4; i++) lanes[lane].out[i] = __float_as_uint(product[lane % 4 * 32 + lane / 4 + i % 2 * 16 + i / 2 * 8]);
  }
}

template <Type type>
void multiplyAdd(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1, u32 line = __builtin_LINE()) {
  memcpy(running->in, a, sizeof a);
  running->in[4] = b0, running->in[5] = b1;
  const Thread& own = collectively(line, multiplyFragments<type>);
  for (u32 i = 0; i < 4; i++) c[i] += __uint_as_float(own.out[i]);
}
