"""Memory that PyTorch frees returns to the card, though Tutti's engine has mapped it."""

import time

import torch
import torch.distributed as dist

MIB = 2**20


def check_empty_cache_between_steps(w):
    def step(n):
        tensor = torch.ones((64 + 2 * n) * MIB // 4, device=w.device)
        dist.all_reduce(tensor)
        assert tensor[-1].item() == w.size
        del tensor
        dist.barrier()  # after which PyTorch has let go of the tensor too
        torch.cuda.empty_cache()

    def free_bytes():
        dist.barrier()
        time.sleep(1)
        free = torch.cuda.mem_get_info()[0]
        dist.barrier()
        return free

    step(0)
    before = free_bytes()
    for n in range(1, 21):
        step(n)
    growth = before - free_bytes()
    assert growth < 32 * MIB, f"{growth // MIB} MiB did not come back"
