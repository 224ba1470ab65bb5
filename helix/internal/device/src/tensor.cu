// The kernels of package helix that need compute capability 8.0. schedule.go counts on their bounds.
#include "tensor.cuh"

#define ATTEND(type, keySize, mostThreads) \
  KERNEL(attend_##type##_##keySize, mostThreads, 1, Attention) { attendOnTensorCores<type, keySize>(p); }

ATTEND(bfloat16, 64, 384)
ATTEND(bfloat16, 128, 256)
ATTEND(bfloat16, 256, 256)
ATTEND(bfloat16, 576, 256)
ATTEND(float16, 64, 384)
ATTEND(float16, 128, 256)
ATTEND(float16, 256, 256)
ATTEND(float16, 576, 256)
