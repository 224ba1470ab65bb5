// Arithmetic, and elements whose type is known only at run time.
#pragma once

#include "instructions.cuh"

// Maxima start at the lowest finite number, so that taking one from -Inf never gives NaN.
constexpr float lowest = -3.40282347e38f, log2e = 1.44269504f, ln2 = 0.693147181f;

INLINE float minusInfinity() { return __uint_as_float(0xff800000); }
INLINE float notANumber() { return __uint_as_float(0x7fffffff); }

INLINE float exponential(float x) { return powerOfTwo(x * log2e); }

template <class T>
INLINE T divideUp(T n, T unit) {
  return (n + unit - 1) / unit;
}

INLINE u32 sizeOf(Type type) { return type == float32 ? 4 : 2; }

INLINE Pair widenPair(Type type, u32 pair) {
  if (type == float16) return {{halfToFloat(pair), halfToFloat(pair >> 16)}};
  return {{__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)}};
}

INLINE u32 narrow(Type type, float value) {
  if (type == float16) return floatToHalf(value);
  const u32 bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

INLINE Quad loadQuad(Type type, u64 array, u64 quad) {
  if (type == float32) return load<Quad>(array + 16 * quad);
  const auto words = load<Words<2>>(array + 8 * quad);
  const Pair low = widenPair(type, words.at[0]), high = widenPair(type, words.at[1]);
  return {{low.at[0], low.at[1], high.at[0], high.at[1]}};
}

INLINE void storeQuad(Type type, u64 array, u64 quad, Quad q) {
  if (type == float32) return store(array + 16 * quad, q);
  store(array + 8 * quad, Words<2>{{narrow(type, q.at[0]) | narrow(type, q.at[1]) << 16, narrow(type, q.at[2]) | narrow(type, q.at[3]) << 16}});
}
