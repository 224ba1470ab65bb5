// The instructions of compute capability 9.0 that wide.cuh needs. ../testdata/hopper_instructions.h stands in for them.
#ifndef TUTTI_HELIX_HOPPER_INSTRUCTIONS
#define TUTTI_HELIX_HOPPER_INSTRUCTIONS

#include "instructions.cuh"

// sharedMemory returns what the launch gave the block.
template <class T>
INLINE T& sharedMemory() {
  extern __shared__ __align__(1024) char dynamicShared[];
  return *reinterpret_cast<T*>(dynamicShared);
}

INLINE u32 sharedAddress(const void* at) { return __cvta_generic_to_shared(at); }

// startCopy brings 16 bytes into shared memory.
INLINE void startCopy(u32 to, u64 address) { asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(to), "l"(address) : "memory"); }

// awaitCopies waits for this thread's, and lets the products that follow a barrier see them.
INLINE void awaitCopies() { asm volatile("cp.async.wait_all; fence.proxy.async.shared::cta;" ::: "memory"); }

// The four warps of a warpgroup take part in all that follows. Each holds 16 rows of a Square of 64 by 64, in
// the way of eight results of multiplyAdd.
using Square = float[8][4];

// Products run in the background, so they lie between openProducts and awaitProducts, and nothing else may touch
// their registers meanwhile. pin, outside both, keeps the compiler from moving other uses of a Square across.
INLINE void openProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void awaitProducts() { asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

INLINE void pin(Square& c) {
#pragma unroll
  for (u32 i = 0; i < 32; i++) asm volatile("" : "+f"(c[i / 4][i % 4])::"memory");
}

#define QUAD(n) "+f"(c[n][0]), "+f"(c[n][1]), "+f"(c[n][2]), "+f"(c[n][3])
#define WGMMA_OF(name, factors, ...)                                                                                    \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." name "." name " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, " \
               "%10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, "   \
               "%30, %31}, " factors ";"                                                                                \
               : QUAD(0), QUAD(1), QUAD(2), QUAD(3), QUAD(4), QUAD(5), QUAD(6), QUAD(7)                                 \
               : __VA_ARGS__)
#define WGMMA(...)                  \
  if constexpr (type == bfloat16) { \
    WGMMA_OF("bf16", __VA_ARGS__);  \
  } else {                          \
    WGMMA_OF("f16", __VA_ARGS__);   \
  }

// startProduct adds A times the transpose of B to C. Both are 64 by 16, and given by descriptors of shared memory.
template <Type type>
INLINE void startProduct(Square& c, u64 a, u64 b) {
  WGMMA("%32, %33, 1, 1, 1, 0, 0", "l"(a), "l"(b))
}

// Here each warp holds its rows of A as for multiplyAdd. If flat, B is 16 by 64, and is not transposed.
template <Type type, bool flat>
INLINE void startProduct(Square& c, const Words<4>& a, u64 b) {
  WGMMA("{%32, %33, %34, %35}, %36, 1, 1, 1, %37", "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "l"(b), "n"(int(flat)))
}

#undef WGMMA
#undef WGMMA_OF
#undef QUAD

#endif
