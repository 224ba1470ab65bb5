// The kernels of package helix that run only on compute capability 9.0. schedule.go counts on their bounds.
#include "wide.cuh"

KERNEL(attend_wide_bfloat16, 256, 1, Attention) { attendWidely<bfloat16>(p); }
KERNEL(attend_wide_float16, 256, 1, Attention) { attendWidely<float16>(p); }
