"""Append, attend and merge as a program sees them."""

from ctypes import c_int, c_int64
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version

from tutti import _cuda
from tutti._buffers import Buffers
from tutti._member import TIMEOUT, Member
from tutti._values import whole
from tutti.helix import _native
from tutti.helix._arguments import Cache, Partial, Shapes, pack_partial, pack_result
from tutti.helix._config import MEDIA, Config, pack


class Group(Member):
    """One rank's end of the ranks that share the tokens of their sequences. It serves any number of layers.

    All ranks of process_group make it, and then make the same calls in the same order, from one thread at a time.
    device is by default the current GPU, if there is one. No call has a gradient.
    """

    _what = "helix group"

    def __init__(
        self,
        config: Config,
        process_group: dist.ProcessGroup | None = None,
        *,
        device: torch.device | str | int | None = None,
        timeout: timedelta | float = TIMEOUT,
    ) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"tutti: config is a {type(config).__name__}; pass a Config, and then the process group")
        super().__init__(process_group, device)
        self.config = config
        self._library = library = _native.load()
        self._destroy, self._buffers = library.tutti_helix_close, Buffers(self.device, "the group")
        self._shapes = Shapes(config, self._buffers)
        self._create(timeout, lambda comm, out: library.tutti_helix_create(comm, pack(config), self._ordinal, out))
        medium, share = c_int(), config.heads // self.size
        self._conclude(library.tutti_helix_get_medium(self._handle, medium))
        self.medium = list(MEDIA)[medium.value]
        """The one in use, which is never "auto"."""
        self.own_heads = slice(self.rank * share, (self.rank + 1) * share)
        """Those whose results this rank gets."""
        self._row = (share, config.value_size)

    def held(self, length: int) -> tuple[int, int]:
        """Return how many tokens of a sequence this rank holds, and how many pages they take."""
        tokens, pages = c_int64(), c_int64()
        self._conclude(self._library.tutti_helix_held(self._open_handle(), _count("length", length), tokens, pages))
        return tokens.value, pages.value

    def locate(self, position: int) -> tuple[int, int, int]:
        """Return a position's rank, the entry of its page in that rank's table, and its place in the page."""
        rank, entry, token, position = c_int64(), c_int64(), c_int64(), _count("position", position)
        self._conclude(self._library.tutti_helix_locate(self._open_handle(), position, rank, entry, token))
        return rank.value, entry.value, token.value

    def append(self, cache: Cache, keys: Tensor, values: Tensor | None = None) -> None:
        """Store the last tokens of each sequence, which cache.lengths counts already.

        keys and values are [batch, tokens, kv_heads, head_size], in which a shorter sequence is padded at the front,
        or [batch, kv_heads, head_size] for one token. Every rank is given all, and keeps those of its own pages.
        Only this rank hears of an error, so to go on after one, call refuse in place of the next attend.
        """
        handle = self._open_handle()
        pages, batch = self._shapes.cache(cache)
        tokens = self._shapes.tokens(keys, values, batch)
        self._conclude(self._library.tutti_helix_append(handle, pages, *tokens, self._stream()))
        increment_version(cache.keys if cache.values is None else (cache.keys, cache.values))

    def attend(
        self, cache: Cache, queries: Tensor, *, out: Tensor | None = None, log_sum_exp: Tensor | None = None
    ) -> Tensor:
        """Return attention over whole sequences for own_heads, as [batch, heads / size, value_size].

        queries, [batch, heads, head_size], are the same on all ranks. out may be bfloat16, float16 or float32.
        log_sum_exp, float32 [batch, heads / size], is a second output. A sequence with no tokens gives 0 and -inf.
        """
        handle = self._open_handle()
        try:
            pages, batch = self._shapes.cache(cache)
            packed = self._shapes.queries(queries, batch)
            out, dst = self._result(out, log_sum_exp, batch, self.config.dtype)
            stream = self._stream()
        except Exception as error:
            self.refuse(error)
            raise
        self._conclude(self._library.tutti_helix_attend(handle, dst, pages, packed, stream))
        return out

    def merge(self, partial: Partial, *, out: Tensor | None = None, log_sum_exp: Tensor | None = None) -> Tensor:
        """Do as attend does, for a program with its own attention kernel.

        partial.output, [batch, heads, value_size], is over the tokens that this rank holds, however they are placed.
        """
        handle = self._open_handle()
        try:
            packed = pack_partial(self._buffers, partial, ("batch", self.config.heads, self._row[1]))
            out, dst = self._result(out, log_sum_exp, partial.output.shape[0], partial.output.dtype)
            stream = self._stream()
        except Exception as error:
            self.refuse(error)
            raise
        self._conclude(self._library.tutti_helix_merge(handle, dst, packed, stream))
        return out

    def refuse(self, reason: object) -> None:
        """Take the place of an attend or a merge, so that the ranks that make it get the reason rather than wait."""
        text = str(reason).removeprefix("tutti: ") or type(reason).__name__
        self._conclude(self._library.tutti_helix_refuse(self._open_handle(), text.encode(errors="replace")))

    def check(self, *, wait: bool = True) -> None:
        """Raise the group's failure or, once, the first error that calls on a GPU have met since they were queued.

        With wait, this first waits for the current stream, and for the group's calls on others.
        """
        if wait:
            _cuda.await_streams(self._streams())
        self._conclude(self._library.tutti_helix_check(self._open_handle()))

    def _result(
        self, out: Tensor | None, log_sum_exp: Tensor | None, batch: int, dtype: torch.dtype
    ) -> tuple[Tensor, bytes]:
        dims = (batch, *self._row)
        result = torch.empty(dims, dtype=dtype, device=self.device) if out is None else out
        packed = pack_result(self._buffers, result, log_sum_exp, dims)
        for given in (out, log_sum_exp):
            if given is not None:
                increment_version(given)
        return result, packed

    def _error_for(self, status: int) -> Exception:
        return _native.error_for(status, self._handle)


def _count(name: str, value: int) -> int:
    number = whole(name, value, 32)
    if number < 0:  # the library would answer -1, with which Python indexes from the end
        raise ValueError(f"tutti: {name} is {number}; give 0 or more")
    return number
