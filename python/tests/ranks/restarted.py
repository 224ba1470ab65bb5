"""Fails once on one node, after leaving its keys in the store, and then sums."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("tutti")
total, failed_before = torch.ones(1), Path(sys.argv[1])
if dist.get_rank() == 1 and not failed_before.exists():
    failed_before.touch()
    sys.exit("failing on purpose")
dist.all_reduce(total)
print("sum", total.item())
dist.destroy_process_group()
