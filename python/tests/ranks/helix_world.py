"""Sequences, caches and references for the checks of tutti.helix. Every rank draws the same tokens."""

import contextlib
import inspect
import math
import re

import torch
import torch.distributed as dist
import torch.nn.functional as F

from tutti import helix

SIZES = {"heads": 12, "kv_heads": 4, "head_size": 64, "page_tokens": 4, "max_batch": 5, "dtype": torch.float32}
MEDIA = ("all_to_all", "windows")


def new_group(w, process_group=None, **options):
    return helix.Group(helix.Config(**{**SIZES, **options}), process_group, device=w.device)


@contextlib.contextmanager
def subgroup(w, size=None, backend=None, *, fails=False):
    """Make a process group of the last ranks, so that their numbers differ from the world's. Others get None."""
    ranks = list(w.ranks[-(size or w.size) :])
    group = dist.new_group(ranks, backend=backend)
    yield group if w.rank in ranks else None
    dist.barrier()
    if w.rank in ranks:
        if fails:  # and otherwise it would raise the failure on a rank that has not seen it
            group.abort()
        dist.destroy_process_group(group)


def here():
    """Return a pattern for the file and the line of the call."""
    frame = inspect.currentframe().f_back
    return re.escape(f"{frame.f_code.co_filename}:{frame.f_lineno} ")


class Batch:
    """Sequences on the host, padded at the front, and this rank's cache for them, whose unused parts are poison."""

    def __init__(self, w, group, lengths, *, steps=0, peak=1.0):
        c, self.group, self.device = group.config, group, w.device
        self.lengths, self.end = list(lengths), max(lengths)
        self._generator = torch.Generator().manual_seed(sum(lengths))
        heads = c.page_shape[0 if c.head_major else 1]
        self.keys = self._draw(len(lengths), self.end + steps, heads, c.head_size)
        self.values = self.keys[..., : c.latent] if c.latent else self._draw(*self.keys.shape)
        self.queries = self._draw(len(lengths), c.heads, c.head_size) * peak

        needed = [group.held(length + steps)[1] for length in lengths]
        pages = torch.randperm(sum(needed) + 1, generator=torch.Generator().manual_seed(w.rank))
        table = torch.full((len(lengths), max(needed) + 1), -7, dtype=torch.int32)
        for row, own in zip(table, pages[1:].split(needed), strict=True):
            row[: len(own)] = own
        keys, values = torch.full((2, len(pages), *c.page_shape), math.nan, dtype=c.dtype, device=w.device)
        counts = torch.tensor(lengths, dtype=torch.int32, device=w.device)
        self.cache = helix.Cache(keys, None if c.latent else values, table.to(w.device), counts)
        group.append(self.cache, *self.tokens(slice(self.end)))

    def _draw(self, *shape):
        return torch.randn(shape, generator=self._generator).to(self.group.config.dtype)

    def tokens(self, positions):
        keys, values = (x[:, positions].contiguous().to(self.device) for x in (self.keys, self.values))
        return keys, None if self.group.config.latent else values

    def grow(self):
        """Return the next token's keys and values, which the references now count."""
        self.lengths, self.end = [length + 1 for length in self.lengths], self.end + 1
        return self.tokens(self.end - 1)

    def step(self):
        self.cache.lengths.add_(1)
        self.group.append(self.cache, *self.grow())

    def attend(self, **options):
        return self.group.attend(self.cache, self.queries.to(self.device), **options)

    def _sequences(self, dtype):
        """Yield [heads, 1, size] queries, and [kv_heads, tokens, size] keys and values."""
        for q, k, v, length in zip(self.queries, self.keys, self.values, self.lengths, strict=True):
            yield q[:, None].to(dtype), *(x[self.end - length : self.end].transpose(0, 1).to(dtype) for x in (k, v))

    def exact(self, chosen=lambda position: True):
        """Return float64 outputs and logarithms for all heads, over the chosen positions."""
        c, outputs, logarithms = self.group.config, [], []
        for q, *whole in self._sequences(torch.float64):
            keep = [position for position in range(whole[0].shape[1]) if chosen(position)]
            k, v = (x[:, keep].repeat_interleave(c.heads // len(x), 0) for x in whole)
            scores = q @ k.mT * (c.scale or c.head_size**-0.5)
            outputs.append((scores.softmax(-1) @ v)[:, 0])
            logarithms.append(scores.logsumexp(-1)[:, 0])
        return torch.stack(outputs), torch.stack(logarithms)

    def pytorchs(self):
        c = self.group.config
        rows = [
            F.scaled_dot_product_attention(q, k, v, scale=c.scale, enable_gqa=True)[:, 0]
            if k.shape[1]
            else torch.zeros(c.heads, c.value_size)
            for q, k, v in self._sequences(torch.float32)
        ]
        return torch.stack(rows)

    def verify(self, out, log_sum_exp=None):
        own, (outputs, logarithms) = self.group.own_heads, self.exact()
        close(out, outputs[:, own], self.group.config.dtype)
        close(out, self.pytorchs()[:, own], self.group.config.dtype)
        if log_sum_exp is not None:
            _compare(log_sum_exp, logarithms[:, own], 1e-5, 1e-4)


def close(actual, expected, dtype):
    """Allow for rounding the result, and for float32 sums. A GPU may also round the weights of values as large as 4."""
    weights = 2 * torch.finfo(dtype).eps if actual.is_cuda else 0
    _compare(actual, expected, torch.finfo(actual.dtype).eps, 1e-4 + weights)


def same(actual, expected):
    assert actual.dtype == expected.dtype
    _compare(actual, expected, 0, 0)


def _compare(actual, expected, rtol, atol):
    # The first call of torch.testing.assert_close takes seconds, for its imports.
    actual, expected = actual.cpu().double(), expected.cpu().double()
    assert actual.shape == expected.shape
    assert torch.allclose(actual, expected, rtol, atol), f"they differ by up to {(actual - expected).abs().max()}"
