"""A rank of train_step.py: train_step_rank.py BACKEND START_FILE OPTIONS_AS_JSON."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch._dynamo  # which DDP would import later, within the contender's time
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import harness
from train_step import HEAD


def transformer(options: argparse.Namespace) -> nn.Sequential:
    torch.manual_seed(0)
    width, vocabulary = options.width, 16 * options.width
    with torch.device(options.device):
        blocks = [
            nn.TransformerEncoderLayer(width, width // HEAD, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(options.layers)
        ]
        return nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.Linear(width, vocabulary))


def shard(model: nn.Sequential) -> nn.Module:
    # A mesh made from its shape would swap gloo for NCCL.
    mesh = DeviceMesh.from_group(dist.distributed_c10d._get_default_group(), next(model.parameters()).device.type)
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    return model


WRAPPERS: dict[str, Callable[[nn.Sequential], nn.Module]] = {"DDP": DistributedDataParallel, "FSDP2": shard}


def backward(model: nn.Module, tokens: Tensor) -> None:
    with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()


def gradient(model: nn.Module, *, own_shard: bool = False) -> Tensor:
    """Return the gradients that this rank holds, end to end."""
    parts = [p.grad.to_local() if isinstance(p.grad, DTensor) else p.grad for p in model.parameters()]
    shares, share = (dist.get_world_size(), dist.get_rank()) if own_shard else (1, 0)
    return torch.cat([chunk.flatten() for p in parts if p is not None for chunk in p.chunk(shares)[share : share + 1]])


def time_steps(step: Callable[[], None], count: int, device: torch.device) -> float:
    """Return the seconds of one step, on the slowest rank."""
    seconds = torch.zeros((), device=device)
    dist.all_reduce(seconds)
    seconds.item()  # Every rank's GPU work is over.
    start = time.perf_counter()
    for _ in range(count):
        step()
    seconds.item()
    dist.all_reduce(seconds.fill_((time.perf_counter() - start) / count), dist.ReduceOp.MAX)
    return seconds.item()


def measure(wrapper: str, options: argparse.Namespace) -> float:
    model = transformer(options)
    batches = torch.randint(16 * options.width, (dist.get_world_size(), options.batch, options.length + 1))
    batches = batches.to(options.device)
    for batch in batches:
        backward(model, batch)
    expected = gradient(model, own_shard=wrapper == "FSDP2") / len(batches)
    model.zero_grad()

    wrapped, tokens = WRAPPERS[wrapper](model), batches[dist.get_rank()]
    backward(wrapped, tokens)
    error = ((gradient(model) - expected).norm() / expected.norm()).item()
    if not error < 0.02:  # bfloat16 has 8 bits; a missing rank would show as about 0.5
        sys.exit(f"{wrapper}'s gradient differs from that of one process by {error:.2%}")

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        backward(wrapped, tokens)
        optimizer.step()

    time_steps(step, 1, tokens.device)  # in which DDP rebuilds its buckets, and AdamW makes its state
    estimate = time_steps(step, 1, tokens.device)
    return time_steps(step, max(2, int(options.seconds / estimate)), tokens.device)


def main() -> None:
    backend, start_file, options = sys.argv[1], Path(sys.argv[2]), argparse.Namespace(**json.loads(sys.argv[3]))
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; use --device cpu")
    dist.init_process_group(backend)
    parameters = sum(p.numel() for p in transformer(options).parameters())
    harness.report("setting", f"{parameters / 1e6:.1f}M parameters, PyTorch {torch.__version__}")
    harness.report(f"ready {dist.get_rank()}", True)
    while not start_file.exists():
        time.sleep(0.1)
    for wrapper in WRAPPERS:
        seconds = measure(wrapper, options)
        if dist.get_rank() == 0:
            harness.report(wrapper, seconds)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
