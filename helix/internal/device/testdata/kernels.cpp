// The unchanged source of all kernels, as a library for the CPU.
#include "hopper_instructions.h"

#include "../src/exchange.cu"
#include "../src/helix.cu"
#include "../src/hopper.cu"
#include "../src/tensor.cu"
