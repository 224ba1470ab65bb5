// The online softmax of a warp's 16 heads, on scores that are as tensor cores leave them: lane 4g+t
// has, in scores[n][2h+e], head g+8h with token 8n+2t+e.
#pragma once

#include "params.cuh"

// Weights are the left factor of a product with 16 tokens' values. Each is the sum of a coarse and a fine
// number of the element type, which keeps the result as exact as the scores.
struct Weights {
  Words<4> coarse, fine;
};

template <Type type>
struct Softmax {
  // Weights are at most 1. This moves them up float16's range, so that small ones still count.
  static constexpr float boost = type == float16 ? 16384 : 1;

  float greatest[2] = {lowest, lowest}, sum[2] = {};  // sum is of this lane's tokens only

  // weigh takes in tokens up to last, and returns the factor for each head's output so far.
  template <u32 tiles>
  INLINE Pair weigh(Weights (&weights)[tiles], const float (&scores)[2 * tiles][4], float scale, u32 last) {
    Pair decay;
#pragma unroll
    for (u32 h = 0; h < 2; h++) {
      float scaled[4 * tiles], top = greatest[h];
#pragma unroll
      for (u32 i = 0; i < 4 * tiles; i++) {
        scaled[i] = 8 * (i / 2) + threadIdx.x % 4 * 2 + i % 2 <= last ? scores[i / 2][2 * h + i % 2] * scale : minusInfinity();
        top = fmaxf(top, scaled[i]);
      }
      top = fmaxf(top, across(top, 1));
      top = fmaxf(top, across(top, 2));
      decay.at[h] = exponential(greatest[h] - top);
      greatest[h] = top;
      sum[h] *= decay.at[h];
#pragma unroll
      for (u32 n = 0; n < 2 * tiles; n++) {
        const float low = exponential(scaled[2 * n] - top) * boost, high = exponential(scaled[2 * n + 1] - top) * boost;
        sum[h] += low + high;
        const u32 coarse = roundPair<type>(low, high);
        const Pair rounded = widenPair(type, coarse);
        weights[n / 2].coarse.at[n % 2 * 2 + h] = coarse;
        weights[n / 2].fine.at[n % 2 * 2 + h] = roundPair<type>(low - rounded.at[0], high - rounded.at[1]);
      }
    }
    return decay;
  }

  // stats returns the maximum and the sum of head g+8h. The whole warp takes part.
  INLINE Pair stats(u32 h) const {
    const float half = sum[h] + across(sum[h], 1);
    return {{greatest[h], (half + across(half, 2)) / boost}};
  }
};
