"""For the drop-in with the allocator hook, by which PyTorch deregisters memory before it frees it."""

import torch
import torch.distributed as dist


def check_allocator_can_reuse_freed_memory_at_once(w):
    card = torch.cuda.mem_get_info()[1]
    tensor = torch.ones(card // 3 // 4, device=w.device)
    dist.all_reduce(tensor)
    assert tensor[-1].item() == w.size
    del tensor
    dist.barrier()
    if w.rank == 0:
        # The two ranks' caches leave a third, so PyTorch frees this one's and tries again.
        retries = torch.cuda.memory_stats()["num_alloc_retries"]
        torch.empty(card // 2, dtype=torch.uint8, device=w.device)
        assert torch.cuda.memory_stats()["num_alloc_retries"] == retries + 1
    dist.barrier()
    torch.cuda.empty_cache()
