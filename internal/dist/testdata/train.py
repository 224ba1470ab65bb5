"""A user's script, which never imports tutti: one step of DDP, or one in which rank 1 commits the given fault."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def commit(fault: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    dist.barrier()
    tensor = torch.ones(64)
    if dist.get_rank() == 1:
        print(f"fault at {time.time_ns()}")
        if fault == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        tensor = tensor[:63] if fault == "shape" else tensor.int()
    try:
        dist.all_reduce(tensor)
    except RuntimeError:
        if dist.get_rank() == 0:
            time.sleep(1000)  # as if behind a held stream
        raise


def main() -> None:
    dist.init_process_group("tutti")
    if len(sys.argv) > 1:
        commit(sys.argv[1])
    model = torch.nn.Linear(1, 1, bias=False)
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    parallel(torch.tensor([dist.get_rank() + 1.0])).backward()
    assert model.weight.grad is not None
    print(f"gradient {model.weight.grad.item()}")
    maps = Path("/proc/self/maps").read_text().splitlines()
    print("loaded", *{line.split(maxsplit=5)[-1] for line in maps if line.endswith("/libtutti.so")})
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
