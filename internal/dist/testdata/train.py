"""A user's script, which never imports tutti: one step of DDP."""

from pathlib import Path

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("tutti")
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
