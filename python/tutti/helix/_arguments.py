"""Checks and packs the tensors of calls. The library sees only runs of elements, so shapes are judged here."""

from typing import NamedTuple

import torch
from torch import Tensor

from tutti._buffers import Buffers, Dims
from tutti._library import BUFFER, UNUSED
from tutti.helix._config import FLOATS, Config, kv_heads_of
from tutti.helix._native import CACHE, PARTIAL, RESULT

_INT32, _FLOAT32 = (torch.int32,), (torch.float32,)


class Cache(NamedTuple):
    """One rank's pages of one layer, and a batch's place in them. What the lengths do not reach may hold anything."""

    keys: Tensor
    """[pages, *Config.page_shape]."""
    values: Tensor | None
    """Likewise, or None with Config.latent."""
    table: Tensor
    """int32 [batch, entries]: the pages of this rank's tokens in their order, as many as Group.held says."""
    lengths: Tensor
    """int32 [batch]: each sequence's tokens on all ranks together. It is the same on all of them."""


class Partial(NamedTuple):
    """Attention over some of the tokens, with either max_sum or log_sum_exp.

    A row whose maximum or logarithm is infinite, or whose sum is 0, counts for nothing, even if its output is NaN.
    """

    output: Tensor
    """[..., size], already divided by the sum."""
    max_sum: Tensor | None = None
    """float32 [..., 2]: the greatest score m, and the sum of exp(score - m)."""
    log_sum_exp: Tensor | None = None
    """float32 [...]."""
    base2: bool = False
    """Whether that logarithm is to base 2."""


class Shapes:
    """Packs the arguments that follow from a configuration."""

    def __init__(self, config: Config, buffers: Buffers) -> None:
        self._config, self._buffers, self._dtypes = config, buffers, (config.dtype,)
        self._pages, self._token = ("pages", *config.page_shape), (kv_heads_of(config), config.head_size)

    def cache(self, cache: Cache) -> tuple[bytes, int]:
        """Return a tutti_helix_cache, and its batch."""
        if not isinstance(cache, Cache):
            raise TypeError(f"tutti: cache is a {type(cache).__name__}; pass a helix.Cache")
        if not self._config.page_tokens:
            raise ValueError("tutti: the group only merges; set page_tokens in its Config")
        of = self._buffers.of
        keys = of("cache.keys", cache.keys, self._dtypes, self._pages)
        values = self._values("cache.values", cache.values, cache.keys)
        lengths = of("cache.lengths", cache.lengths, _INT32, ("batch",))
        table = of("cache.table", cache.table, _INT32, (lengths[1], "entries"))
        return CACHE.pack(*keys, *values, *table, *lengths), lengths[1]

    def queries(self, queries: Tensor, batch: int) -> bytes:
        dims = (batch, self._config.heads, self._config.head_size)
        return BUFFER.pack(*self._buffers.of("queries", queries, self._dtypes, dims))

    def tokens(self, keys: Tensor, values: Tensor | None, batch: int) -> tuple[bytes, bytes]:
        single = isinstance(keys, Tensor) and keys.dim() == 3
        dims = (batch, *self._token) if single else (batch, "tokens", *self._token)
        packed = BUFFER.pack(*self._buffers.of("keys", keys, self._dtypes, dims))
        return packed, BUFFER.pack(*self._values("values", values, keys))

    def _values(self, name: str, values: Tensor | None, keys: Tensor) -> tuple[int, ...]:
        if not self._config.latent:
            return self._buffers.of(name, values, self._dtypes, keys.shape)  # type: ignore[arg-type]  # it refuses None
        if values is not None:
            raise ValueError(f"tutti: {name} is given, but with latent a token's value is part of its key; pass None")
        return UNUSED


def pack_partial(buffers: Buffers, partial: Partial, dims: Dims | None) -> bytes:
    if not isinstance(partial, Partial):
        raise TypeError(f"tutti: the partial result is a {type(partial).__name__}; pass a helix.Partial")
    output, max_sum, logarithm = buffers.of("partial.output", partial.output, FLOATS, dims), UNUSED, UNUSED
    rows = partial.output.shape[:-1]
    if (partial.max_sum is None) == (partial.log_sum_exp is None):
        raise ValueError("tutti: the Partial has both max_sum and log_sum_exp, or neither; pass exactly one")
    if partial.max_sum is not None:
        max_sum = buffers.of("partial.max_sum", partial.max_sum, _FLOAT32, (*rows, 2))
    if partial.log_sum_exp is not None:
        logarithm = buffers.of("partial.log_sum_exp", partial.log_sum_exp, _FLOAT32, rows)
    return PARTIAL.pack(*output, *max_sum, *logarithm, bool(partial.base2))


def pack_result(buffers: Buffers, out: Tensor, log_sum_exp: Tensor | None, dims: tuple[int, ...]) -> bytes:
    logarithm = UNUSED if log_sum_exp is None else buffers.of("log_sum_exp", log_sum_exp, _FLOAT32, dims[:-1])
    return RESULT.pack(*buffers.of("out", out, FLOATS, dims), *logarithm)
