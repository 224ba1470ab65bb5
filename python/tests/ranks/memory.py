"""Memory that PyTorch frees returns to the card, though Tutti's engine has mapped it."""

import time

import torch
import torch.distributed as dist

MIB = 2**20


def _assert_no_growth(w, *, expandable):
    torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{expandable}")

    def step(n):
        tensor = torch.ones((64 + 2 * n) * MIB // 4, device=w.device)
        dist.all_reduce(tensor)
        assert tensor[-1].item() == w.size
        largest = max(torch.cuda.memory_snapshot(), key=lambda segment: segment["total_size"])
        assert largest["is_expandable"] == expandable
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


def check_empty_cache_between_steps(w):
    _assert_no_growth(w, expandable=False)


def check_empty_cache_with_expandable_segments(w):
    _assert_no_growth(w, expandable=True)
