// All that needs PTX, and every access to global memory. The rest is plain C++, which a test also compiles
// for the CPU, with ../testdata/instructions.h in this file's place.
#ifndef TUTTI_HELIX_INSTRUCTIONS
#define TUTTI_HELIX_INSTRUCTIONS

#define INLINE __device__ __forceinline__
#define KERNEL(name, mostThreads, leastBlocks, Params) \
  extern "C" __global__ void __launch_bounds__(mostThreads, leastBlocks) tutti_helix_##name(const __grid_constant__ Params p)

#include "words.cuh"

// Addresses are multiples of the size of T.
template <class T>
INLINE T load(u64 address) {
  return *static_cast<const T*>(__cvta_global_to_generic(address));
}

template <class T>
INLINE void store(u64 address, T value) {
  *static_cast<T*>(__cvta_global_to_generic(address)) = value;
}

INLINE void lowerTo(u64 address, u32 value) { atomicMin(static_cast<u32*>(__cvta_global_to_generic(address)), value); }

// stream loads what is read only once, and which nothing writes during the kernel. Like the warp's collective
// instructions it is volatile, so that the compiler leaves it well ahead of its use.
INLINE void stream(Words<4>& to, u64 address) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.at[0]), "=r"(to.at[1]), "=r"(to.at[2]), "=r"(to.at[3])
               : "l"(address));
}

INLINE void stream(Words<2>& to, u64 address) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v2.u32 {%0, %1}, [%2];" : "=r"(to.at[0]), "=r"(to.at[1]) : "l"(address));
}

// loadEarly is load for a word that is needed much later, and which nothing writes during the kernel.
INLINE u32 loadEarly(u64 address) {
  u32 word;
  asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(word) : "l"(address));
  return word;
}

// powerOfTwo is within 2 units in the last place, exact at 0, and 0 where the result would be subnormal.
INLINE float powerOfTwo(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float halfToFloat(u16 half) {
  float f;
  asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(half));
  return f;
}

INLINE u16 floatToHalf(float f) {
  u16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(f));
  return half;
}

// The whole warp takes part in all that follows, except roundPair.
INLINE u32 wordOfLane(u32 word, u32 lane) { return __shfl_sync(~0u, word, lane); }
INLINE float across(float value, u32 laneBits) { return __shfl_xor_sync(~0u, value, laneBits); }

// The rest needs compute capability 8.0.

template <Type type>
INLINE u32 roundPair(float low, float high) {
  u32 pair;
  if constexpr (type == bfloat16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// A warp holds a matrix as fragments of 8 by 8. Lane 4g+t has columns 2t and 2t+1 of each fragment's row g.
INLINE u32 transposed(u32 fragment) {
  u32 result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(fragment));
  return result;
}

// multiplyAdd adds A times the transpose of B to C. A is 16 by 16, with fragments in the order top left,
// bottom left, top right, bottom right. B is 8 by 16, left and right. C is 16 by 8, top and bottom.
template <Type type>
INLINE void multiplyAdd(float (&c)[4], const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(name)                                                                                                             \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." name "." name ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
               "{%0, %1, %2, %3};"                                                                                            \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                                               \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (type == bfloat16) {
    MMA("bf16");
  } else {
    MMA("f16");
  }
#undef MMA
}

#endif
