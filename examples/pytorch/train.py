"""Trains a small network with DistributedDataParallel, on one GPU or on none.

tutti run -n 8 python examples/pytorch/train.py
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        dist.init_process_group("tutti")
    rank = dist.get_rank()
    if rank == 0:
        print(f"{dist.get_world_size()} ranks, backend {dist.get_backend()}, device {device}")

    torch.manual_seed(rank)  # Each rank draws its own data. DDP gives all of them rank 0's weights.
    model = DistributedDataParallel(nn.Sequential(nn.Linear(16, 128), nn.GELU(), nn.Linear(128, 1)).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(101):
        inputs = torch.randn(64, 16, device=device)
        loss = nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0:
            mean_loss = loss.detach()
            dist.all_reduce(mean_loss, dist.ReduceOp.AVG)
            if rank == 0:
                print(f"step {step:3}: loss {mean_loss:.3f}")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()
