// The kernels of package helix that every supported GPU runs.
#include "append.cuh"
#include "plain.cuh"
#include "plan.cuh"
#include "send.cuh"

KERNEL(plan, blockThreads, 1, Attention) { plan(p); }
KERNEL(reduce, blockThreads, 1, Attention) { reduce(p); }
KERNEL(append, blockThreads, 1, Appending) { append(p); }
KERNEL(pack, blockThreads, 1, Packing) { pack(p); }
KERNEL(merge_stack, blockThreads, 1, StackMerge) { mergeStack(p); }

KERNEL(merge_messages, blockThreads, 1, MessageMerge) {
  mergeMessages(p.target, p.layout, p.fault, [&](u32 rank) { return p.messages + rank * p.layout.bytes(); });
}

// schedule.go counts on these bounds.
KERNEL(attend_plain_64, 256, 2, Attention) { attendPlainly<64>(p); }
KERNEL(attend_plain_128, 256, 2, Attention) { attendPlainly<128>(p); }
KERNEL(attend_plain_256, 256, 1, Attention) { attendPlainly<256>(p); }
KERNEL(attend_plain_576, 256, 1, Attention) { attendPlainly<576>(p); }
