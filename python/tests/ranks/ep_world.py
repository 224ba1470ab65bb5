"""Groups and batches for the checks of tutti.ep, and where each row belongs. Every rank can work out all ranks'."""

from datetime import timedelta
from typing import NamedTuple

import torch
from torch import Tensor

from tutti import ep

# With 2, 3 or 4 ranks, the last has fewer experts. Rows are no multiple of 16 bytes, nor of a scale's channels.
SIZES = {"experts": 11, "top_k": 3, "hidden": 131, "max_tokens": 9}

FLAT = {"layout": "flat"}
EXPERT_MAJOR = {"layout": "expert_major"}
LOW_LATENCY = {"algorithm": "low_latency"}
RANK_MAJOR = {"algorithm": "low_latency", "layout": "rank_major"}


def new_group(w, process_group=None, **options):
    config = ep.Config(**{**SIZES, "dtype": torch.float32, **options})
    return ep.Group(config, process_group, device=w.device, timeout=timedelta(seconds=40))


class Batch(NamedTuple):
    tokens: Tensor
    ids: Tensor
    weights: Tensor

    def to(self, device):
        return Batch(*(tensor.to(device, copy=True) for tensor in self))


def draw(group, seed=0, *, full=False):
    """Return each rank's batch, on the host. Unless full, rank 1 has no tokens. float32 sums of these are exact."""
    c, generator, batches = group.config, torch.Generator().manual_seed(seed), []
    for rank in range(group.size):
        count = c.max_tokens if full else (c.max_tokens - rank) * (rank != 1)
        tokens = torch.randint(-100, 100, (count, c.hidden), generator=generator).to(c.dtype)
        ids = torch.rand(count, c.experts, generator=generator).argsort(1)[:, : c.top_k]
        ids = ids.masked_fill(torch.rand(ids.shape, generator=generator) < 0.2, -1)
        batches.append(Batch(tokens, ids, torch.randint(1, 9, ids.shape, generator=generator) / 8))
    return batches


def own(w, group, seed=0, *, full=False):
    return draw(group, seed, full=full)[group.rank].to(w.device)


def by_expert(config):
    return config.layout == "expert_major" or (config.layout is None and config.algorithm == "low_latency")


def zones_of(group, batches):
    """Return, for each of this rank's zones, the batch, the token and the choices that each row stands for."""
    each = -(-group.config.experts // group.size)

    def rows(senders, experts):
        tokens = ((batch, index, ids) for batch in senders for index, ids in enumerate(batch.ids.tolist()))
        found = ((batch, index, [k for k, id_ in enumerate(ids) if id_ in experts]) for batch, index, ids in tokens)
        return [row for row in found if row[2]]

    local = range(group.rank * each, (group.rank + 1) * each)
    if by_expert(group.config):
        return [rows(batches, [expert]) for expert in local]
    return [rows([batch], local) for batch in batches]


def weighted_sum(batch):
    """Return the result of a round trip through experts that change nothing, with the weights applied."""
    return (batch.tokens.float() * (batch.weights * (batch.ids >= 0)).sum(1, keepdim=True)).to(batch.tokens.dtype)
