"""Forks three ranks, which saves importing PyTorch for each. Rank 1 is killed, and the others never close."""

import os
import signal
import sys

import torch.distributed as dist
from ep_errors import error_of, still_works, without_rank_1
from ep_world import LOW_LATENCY, new_group, own
from world import World

from tutti import ep


def work(rank, device, store):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="3")
    w = World("gloo", device)
    w.join(init_method=f"file://{store}", rank=rank, world_size=3)
    strict, masking = new_group(w, **LOW_LATENCY), new_group(w, **LOW_LATENCY, masking=True)
    still_works(w, strict)
    still_works(w, masking)  # which ends with a barrier
    dist.destroy_process_group()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    error = error_of(ep.PeerError, strict, *own(w, strict))
    assert error.rank == 1, error
    without_rank_1(w, masking)
    print("went on without rank 1")


def main():
    children = []
    for rank in range(3):
        children.append(os.fork())
        if children[-1] == 0:
            return work(rank, *sys.argv[1:])
    endings = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    assert endings == [0, -signal.SIGKILL, 0], endings
    return None


if __name__ == "__main__":
    main()
