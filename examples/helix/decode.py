"""Decodes with a KV cache that is sharded across ranks, and compares each step with attention in one process.

tutti run -n 4 python examples/helix/decode.py
"""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import tutti
from tutti import helix

HIDDEN, HEADS, KV_HEADS, HEAD_SIZE, PAGE_TOKENS = 256, 24, 4, 64, 16
PROMPTS = [300, 47, 2]  # the last leaves most ranks without a token
STEPS = 20
TOLERANCE = 1e-4  # of the largest value; float32 sums are made in another order


class Attention(nn.Module):
    """One layer, as a single process runs it."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(HIDDEN, HEADS * HEAD_SIZE, bias=False)
        self.key = nn.Linear(HIDDEN, KV_HEADS * HEAD_SIZE, bias=False)
        self.value = nn.Linear(HIDDEN, KV_HEADS * HEAD_SIZE, bias=False)
        self.output = nn.Linear(HEADS * HEAD_SIZE, HIDDEN, bias=False)

    def forward(self, sequence: Tensor) -> Tensor:
        """Return the output for the last token of [tokens, HIDDEN]."""
        projected = (self.query(sequence[-1:]), self.key(sequence), self.value(sequence))
        q, k, v = (heads_of(x).transpose(0, 1) for x in projected)
        result: Tensor = self.output(F.scaled_dot_product_attention(q, k, v, enable_gqa=True).flatten())
        return result


def heads_of(x: Tensor) -> Tensor:
    return torch.unflatten(x, -1, (-1, HEAD_SIZE))


class ShardedAttention:
    """The same layer on one of several ranks, which has some pages of each sequence and some heads of the output."""

    def __init__(self, layer: Attention, group: helix.Group, pool: tutti.Pool, batch: int, max_length: int) -> None:
        self.layer, self.group, self.pool = layer, group, pool
        self.own_output = heads_of(layer.output.weight)[:, group.own_heads].flatten(1).T

        # A server would hand out pages as sequences grow. Here each has its own from the start.
        _, pages = group.held(max_length)
        keys, values = torch.empty(2, batch * pages, *group.config.page_shape, device=group.device)
        table = torch.arange(batch * pages, dtype=torch.int32, device=group.device).view(batch, pages)
        self.cache = helix.Cache(keys, values, table, torch.zeros(batch, dtype=torch.int32, device=group.device))

    def store(self, tokens: Tensor, counts: Tensor | int) -> None:
        self.cache.lengths.add_(counts)
        self.group.append(self.cache, heads_of(self.layer.key(tokens)), heads_of(self.layer.value(tokens)))

    def decode(self, tokens: Tensor) -> Tensor:
        """Return the outputs for [batch, HIDDEN] new tokens, which are the same on all ranks."""
        self.store(tokens, 1)
        attended = self.group.attend(self.cache, heads_of(self.layer.query(tokens)))
        with self.pool.scope() as scope:
            projected = scope.empty(tokens.shape, tokens.dtype)
            torch.mm(attended.flatten(1), self.own_output, out=projected)
            dist.all_reduce(projected)
            return projected.clone()  # the lease ends with the scope


@torch.no_grad()
def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("tutti")
    rank, size = dist.get_rank(), dist.get_world_size()

    # Every rank draws the same layer and tokens, and so can play the single process. Prompts are padded at the front.
    torch.manual_seed(0)
    layer, batch, longest = Attention().to(device), len(PROMPTS), max(PROMPTS)
    tokens = 3 * torch.randn(batch, longest + STEPS, HIDDEN).to(device)

    config = helix.Config(
        heads=HEADS,
        kv_heads=KV_HEADS,
        head_size=HEAD_SIZE,
        page_tokens=PAGE_TOKENS,
        max_batch=batch,
        dtype=torch.float32,
    )
    with helix.Group(config, device=device) as group, tutti.Pool(limit=1 << 20, device=device) as pool:
        sharded = ShardedAttention(layer, group, pool, batch, longest + STEPS)
        sharded.store(tokens[:, :longest], torch.tensor(PROMPTS, dtype=torch.int32, device=device))
        errors = []
        for at in range(longest, longest + STEPS):
            got = sharded.decode(tokens[:, at])
            want = torch.stack([layer(tokens[i, longest - prompt : at + 1]) for i, prompt in enumerate(PROMPTS)])
            errors.append((got - want).abs().max() / want.abs().max())
        group.check()
        stats = pool.stats()
    error = torch.stack(errors).nan_to_num(torch.inf).max()
    dist.all_reduce(error, dist.ReduceOp.MAX)
    matches = bool(error < TOLERANCE)
    dist.destroy_process_group()
    if rank == 0:
        print(f"{size} ranks on {device.type} made {STEPS} steps after prompts of {PROMPTS}, through {group.medium}")
        print(f"the pool allocated {stats.misses} window and lent it again {stats.hits} times")
        print(f"relative error {error:.1e}:", "matches one process" if matches else "DIFFERS from one process")
    raise SystemExit(not matches)


if __name__ == "__main__":
    main()
