// The unchanged source of all kernels, as a library for the CPU.
#include "instructions.h"

#include "../src/exchange.cu"
#include "../src/helix.cu"
#include "../src/tensor.cu"
