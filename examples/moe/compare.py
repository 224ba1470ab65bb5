"""Compares an expert-parallel layer's outputs and gradients with those of one process, on a GPU or on none.

tutti run -n 4 python examples/moe/compare.py
"""

import os

import torch
import torch.distributed as dist
from torch import Tensor, nn

from layers import MoE, ParallelMoE
from tutti import ep

HIDDEN, EXPERTS_PER_RANK, TOP_K, MAX_TOKENS = 64, 4, 3, 50
TOLERANCE = 1e-5  # of the largest value; float32 sums are made in another order


def gradients(module: nn.Module) -> Tensor:
    return torch.cat([gradient(parameter).flatten() for parameter in module.parameters()])


def gradient(tensor: Tensor) -> Tensor:
    assert tensor.grad is not None
    return tensor.grad


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("tutti")  # gloo or nccl would do too
    rank, size = dist.get_rank(), dist.get_world_size()
    experts = EXPERTS_PER_RANK * size

    # Every rank draws the whole layer and all ranks' tokens, and so can play the single process.
    torch.manual_seed(0)
    whole = MoE(HIDDEN, experts, TOP_K).to(device)
    counts = torch.randint(1, MAX_TOKENS + 1, (size,)).tolist()
    all_tokens, all_targets = torch.randn(2, sum(counts), HIDDEN).to(device)
    mine = slice(sum(counts[:rank]), sum(counts[: rank + 1]))

    config = ep.Config(
        experts=experts,
        top_k=TOP_K,
        hidden=HIDDEN,
        max_tokens=MAX_TOKENS,
        dtype=torch.float32,
        layout="expert_major",
        weighted=True,
    )
    with ep.Group(config, device=device) as group:
        layer = ParallelMoE(whole, group)
        tokens = all_tokens[mine].clone().requires_grad_()
        outputs = layer(tokens)
        (outputs - all_targets[mine]).square().sum().backward()
        load = group.load()
    router_gradients = gradients(layer.router)
    dist.all_reduce(router_gradients)

    all_tokens = all_tokens.clone().requires_grad_()
    all_outputs = whole(all_tokens)
    (all_outputs - all_targets).square().sum().backward()

    pairs = {
        "outputs": (outputs, all_outputs[mine]),
        "gradients of the inputs": (gradient(tokens), gradient(all_tokens)[mine]),
        "gradients of the router": (router_gradients, gradients(whole.router)),
        "gradients of the experts": (
            gradients(layer.experts),
            torch.cat([gradients(whole.experts[id_]) for id_ in group.local_experts]),
        ),
    }
    with torch.no_grad():
        errors = torch.stack([(got - want).abs().max() / want.abs().max() for got, want in pairs.values()])
    dist.all_reduce(errors.nan_to_num_(torch.inf), dist.ReduceOp.MAX)
    dist.destroy_process_group()
    matches = bool(errors.max() < TOLERANCE)
    if rank == 0:
        print(f"{size} ranks on {device.type} sent {counts} tokens, and the experts got {load.tolist()}")
        for name, error in zip(pairs, errors.tolist(), strict=True):
            print(f"{name}: relative error {error:.1e}")
        print("matches one process" if matches else "DIFFERS from one process")
    raise SystemExit(not matches)


if __name__ == "__main__":
    main()
