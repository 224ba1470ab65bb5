"""PyTorch's ways to compute decode attention on a contiguous cache, timed as `tutti bench helix` times its steps."""

import contextlib
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

BACKENDS = {
    "cuda": {
        "cuDNN": SDPBackend.CUDNN_ATTENTION,
        "flash": SDPBackend.FLASH_ATTENTION,
        "efficient": SDPBackend.EFFICIENT_ATTENTION,
    },
    "cpu": {"flash": SDPBackend.FLASH_ATTENTION},
}
WARM_UPS, BATCHES, GPU_CALLS, HOST_SECONDS = 3, 5, 20, 0.02
PEAK = 8  # multiplies the queries, as in Tutti's timed steps
ALIGNMENT = 64  # of a context, since PyTorch's matmul is far slower on rows of scores that start anywhere
TOLERANCE = 0.05  # of a result's norm; wide, since matmul rounds the scores to bfloat16
CONTENDING = 2  # a way that takes this many times as long as the fastest stays out of the rounds


class Shape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    context: int
    size: int = 128
    latent: int = 0  # if not 0, a token's value is this much of its key

    def holding(self, nbytes: int) -> "Shape":
        context = nbytes // self._replace(context=1).nbytes
        return self._replace(context=context - context % ALIGNMENT or context)

    @property
    def nbytes(self) -> int:
        return (
            (1 if self.latent else 2) * self.batch * self.kv_heads * self.context * self.size * torch.bfloat16.itemsize
        )


class Way(NamedTuple):
    call: Callable[[], Tensor]  # whose result has the heads in their order
    backend: SDPBackend | None

    def chosen(self) -> contextlib.AbstractContextManager[object]:
        """Choose the backend, which is too slow to do for each call."""
        return contextlib.nullcontext() if self.backend is None else sdpa_kernel(self.backend)


def by_matmul(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    scores: Tensor = (queries * queries.shape[-1] ** -0.5) @ keys.mT
    return scores.softmax(-1) @ values


class Peer:
    """The ways that work on a device, are right, and are not far behind the fastest."""

    def __init__(self, shape: Shape, device: str) -> None:
        self.device, self.wrong = device, False
        ways, micros = {}, {}
        for name, way, want in self._candidates(shape):
            if self._works(name, way, want):
                ways[name], micros[name] = way, self._time(way, batches=3)
                print(f"pytorch, {name}: {micros[name]:,.1f} µs at first", file=sys.stderr)
        self.ways = {name: way for name, way in ways.items() if micros[name] < CONTENDING * min(micros.values())}

    def time(self) -> dict[str, float]:
        """Return each way's microseconds for a call."""
        return {name: self._time(way, BATCHES) for name, way in self.ways.items()}

    def _candidates(self, s: Shape) -> Iterator[tuple[str, Way, Tensor]]:
        generator = torch.Generator(self.device).manual_seed(0)

        def uniform(*dims: int) -> Tensor:
            return torch.empty(dims, dtype=torch.bfloat16, device=self.device).uniform_(-1, 1, generator=generator)

        queries = PEAK * uniform(s.batch, s.heads, 1, s.size)
        folded = queries.view(s.batch, s.kv_heads, -1, s.size)  # the heads that share keys, as one head's queries
        keys = uniform(s.batch, s.kv_heads, s.context, s.size)
        layouts = {"head-major": [keys, keys[..., : s.latent] if s.latent else uniform(*keys.shape)]}
        if s.kv_heads > 1:
            by_token = s.batch, s.context, s.kv_heads, s.size
            layouts["token-major"] = [x.view(by_token).transpose(1, 2) for x in layouts["head-major"]]
        for layout, (keys, values) in layouts.items():
            want = torch.stack([by_matmul(*(x[i].float() for x in (folded, keys, values))) for i in range(s.batch)])
            for name, backend in BACKENDS[self.device].items():
                attend = partial(scaled_dot_product_attention, key=keys, value=values)
                if not s.latent:  # where a backend that repeats the keys for each head would run out of memory
                    yield f"{name}, enable_gqa, {layout}", Way(partial(attend, queries, enable_gqa=True), backend), want
                yield f"{name}, heads folded, {layout}", Way(partial(attend, folded), backend), want
            if layout == "head-major":  # it would copy the other
                yield f"matmul, {layout}", Way(partial(by_matmul, folded, keys, values), None), want

    def _works(self, name: str, way: Way, want: Tensor) -> bool:
        try:
            with way.chosen(), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # a refusal comes with one for each backend
                got = way.call().float().reshape(want.shape)
        except RuntimeError as refusal:
            print(f"pytorch, {name}: refused:", *str(refusal).splitlines()[:1], file=sys.stderr)
            return False
        error = float(torch.linalg.vector_norm(got - want) / torch.linalg.vector_norm(want))
        if not error < TOLERANCE:
            print(f"pytorch, {name}: wrong by {error:.3g} of the result's norm", file=sys.stderr)
            self.wrong = True
        return error < TOLERANCE

    def _time(self, way: Way, batches: int) -> float:
        with way.chosen():
            self._seconds(way, WARM_UPS)
            calls = GPU_CALLS if self.device == "cuda" else 1
            # On a GPU this is the batch that is discarded.
            while self._seconds(way, calls) < HOST_SECONDS and self.device == "cpu":
                calls *= 2
            return 1e6 * statistics.median(self._seconds(way, calls) for _ in range(batches)) / calls

    def _seconds(self, way: Way, calls: int) -> float:
        self._synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            way.call()
        self._synchronize()
        return time.perf_counter() - start

    def _synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()
