// The kernels of package helix that need compute capability 8.0. schedule.go counts on their bounds.
#include "tensor.cuh"

#define ATTEND(type, keySize, leastBlocks) \
  KERNEL(attend_##type##_##keySize, 256, leastBlocks, Attention) { attendOnTensorCores<type, keySize>(p); }

ATTEND(bfloat16, 64, 2)
ATTEND(bfloat16, 128, 1)
ATTEND(bfloat16, 256, 1)
ATTEND(bfloat16, 576, 1)
ATTEND(float16, 64, 2)
ATTEND(float16, 128, 1)
ATTEND(float16, 256, 1)
ATTEND(float16, 576, 1)
