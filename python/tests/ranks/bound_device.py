"""For a group that was made with device_id=, which connects at once and lets PyTorch split it."""

import torch.distributed as dist
from world import same


def check_split_group(w):
    assert dist.group.WORLD.bound_device_id == w.device
    halves = [list(w.ranks[::2]), list(w.ranks[1::2])]
    group, tensor = dist.split_group(split_ranks=halves), w.data(10)
    assert dist.get_process_group_ranks(group) == halves[w.rank % 2]
    dist.all_reduce(tensor, group=group)
    same(tensor, w.everyones(10)[w.rank % 2 :: 2].sum(0))
