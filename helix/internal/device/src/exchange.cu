// The kernels that the engine runs for package helix. Each row of the grid serves one rank.
#include "merge.cuh"

struct Span {
  u64 address, bytes;
};

struct Member {
  u32 batch;
  Type type;
  Span output, logSumExp, fault, messages;
};

// A Table is the parameter of a work.Operation.
struct Table {
  static constexpr u32 words = 496, mostMembers = (words - 4) * 8 / sizeof(Member);

  u64 members, here, ownHeads, size;
  Member member[mostMembers];
  u64 unused[words - 4 - mostMembers * sizeof(Member) / 8];

  // Another GPU's launch serves those that are not here.
  INLINE bool isHere() const { return here >> blockIdx.y & 1; }
};

static_assert(sizeof(Table) == 8 * Table::words);

KERNEL(exchange, blockThreads, 1, Table) {
  if (!p.isHere()) return;
  const Member& own = p.member[blockIdx.y];
  const Layout l{u32(p.members), u32(p.ownHeads), u32(p.size), own.batch};
  const Target target{own.output.address, own.logSumExp.address, l.rows(), l.size, own.type};
  mergeMessages(target, l, own.fault.address, [&](u32 rank) { return p.member[rank].messages.address + blockIdx.y * l.bytes(); });
}

// probe answers, in a rank's output, whether its GPU reaches the messages of all ranks.
KERNEL(probe, 32, 1, Table) {
  const u64 answer = p.member[blockIdx.y].output.address;
  if (!p.isHere() || threadIdx.x > 0 || !answer) return;
  u32 all = 1;
  for (u32 i = 0; i < p.members; i++) all &= p.member[i].messages.address != 0;
  store(answer, all);
}
