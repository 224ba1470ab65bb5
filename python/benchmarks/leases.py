"""Times what Python adds to a lease and to helix's calls: one rank, on the CPU, with next to no data."""

import timeit
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore

import tutti
from tutti import helix

CALLS, ROUNDS = 300, 50


def report(name: str, *variants: Callable[[], object]) -> None:
    times = (min(timeit.repeat(call, number=CALLS, repeat=ROUNDS)) / CALLS for call in variants)
    print(f"{name}:", ", against ".join(f"{seconds * 1e6:.1f} µs" for seconds in times))


def main() -> None:
    dist.init_process_group("tutti", store=HashStore(), rank=0, world_size=1)
    config = helix.Config(heads=1, head_size=64, page_tokens=4, max_batch=1, dtype=torch.float32)
    with tutti.Pool(limit=1 << 20, device="cpu") as pool, helix.Group(config, device="cpu") as group:

        def lease() -> None:
            with pool.scope() as scope:
                scope.empty((4, 64))

        report("a scope with one lease", lease)
        with pool.scope() as scope:
            leased, plain = scope.empty((4, 64)).zero_(), torch.zeros(4, 64)
            report("add_ on a lease and on an ordinary tensor", lambda: leased.add_(plain), lambda: plain.add_(plain))
            report("a view of each", lambda: leased[1], lambda: plain[1])
            report("dist.all_reduce of each", lambda: dist.all_reduce(leased), lambda: dist.all_reduce(plain))

        keys, values = torch.zeros(2, 1, *config.page_shape)
        cache = helix.Cache(keys, values, torch.zeros(1, 1, dtype=torch.int32), torch.ones(1, dtype=torch.int32))
        token = torch.zeros(1, 1, 64)
        report("append", lambda: group.append(cache, token, token))
        report("attend", lambda: group.attend(cache, token))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
