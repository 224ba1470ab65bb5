"""Checks what the library cannot, since it sees only runs of elements. Lengths are left to it."""

import math

import torch
from torch import Tensor

from tutti.ep._config import Config, Shape, Shapes
from tutti.ep._outputs import FIELDS, PER_ROW, Received

_IDS = (torch.int64, torch.int32)
_WEIGHTS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class Checks:
    def __init__(self, config: Config, shapes: Shapes, device: torch.device) -> None:
        self._config, self._shapes, self._device = config, shapes, device
        self._token_dtypes = (config.dtype, config.fp8) if config.fp8 else (config.dtype,)
        self._zoned = config.algorithm == "low_latency"
        self._answers = Shape(shapes.tokens.dims, config.dtype)

    def routing(self, experts: Tensor, weights: Tensor | None) -> None:
        self._matrix("experts", experts, _IDS, self._config.top_k)
        if weights is not None:
            self._matrix("weights", weights, _WEIGHTS, self._config.top_k, len(experts))

    def tokens(self, tokens: Tensor, scales: Tensor | None, count: int) -> None:
        self._matrix("tokens", tokens, self._token_dtypes, self._config.hidden, count)
        quantized = tokens.dtype == self._config.fp8
        if quantized != (scales is not None):
            raise ValueError(f"tutti: tokens are {tokens.dtype}; pass scales with tokens in FP8, and only with those")
        if scales is not None and self._shapes.scales:
            self._matrix("scales", scales, (torch.float32,), self._shapes.scales.dims[-1], count)
            if torch.is_grad_enabled() and (tokens.requires_grad or scales.requires_grad):
                raise ValueError("tutti: tokens in FP8 get no gradient; detach them, or let dispatch quantize")

    def received(self, out: Received) -> None:
        if not isinstance(out, Received):
            raise TypeError(f"tutti: out is a {type(out).__name__}; pass a Received")
        for name, shape in zip(FIELDS, self._shapes, strict=False):
            tensor = getattr(out, name)
            if shape is None or (tensor is None and name != "tokens"):
                continue
            if name in PER_ROW:
                self._rows(f"out.{name}", tensor, shape)
            else:
                self._tensor(f"out.{name}", tensor, (shape.dtype,))

    def answers(self, rows: Tensor, exact: int | None, dispatched: set[int]) -> None:
        """The library allows rows to spare, but a number that nothing explains is likely another dispatch's."""
        self._rows("rows", rows, self._answers)
        if self._zoned or exact is None or len(rows) <= exact or len(rows) in {self._answers.dims[0], *dispatched}:
            return
        raise ValueError(
            f"tutti: there are {len(rows)} rows, but the handle's dispatch delivered {exact}; "
            "pass the handle that belongs to them, or cut padding off with rows[:handle.rows]"
        )

    def sums(self, out: Tensor) -> None:
        self._matrix("out", out, (self._config.dtype,), self._config.hidden)

    def _tensor(self, name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...]) -> None:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"tutti: {name} is a {type(tensor).__name__}; pass a tensor")
        if tensor.dtype not in dtypes:
            raise TypeError(f"tutti: {name} has the dtype {tensor.dtype}; pass {' or '.join(map(str, dtypes))}")
        if tensor.device != self._device:
            raise ValueError(f"tutti: {name} is on {tensor.device}, but the group is on {self._device}")

    def _matrix(
        self, name: str, tensor: Tensor, dtypes: tuple[torch.dtype, ...], width: int, count: int | None = None
    ) -> None:
        self._tensor(name, tensor, dtypes)
        if tensor.dim() != 2 or tensor.shape[1] != width or count not in (None, tensor.shape[0]):
            raise _misshapen(name, tensor, "tokens" if count is None else count, width)

    def _rows(self, name: str, tensor: Tensor, shape: Shape) -> None:
        """Allow any number of rows or zones, and zones that are flattened into rows."""
        self._tensor(name, tensor, (shape.dtype,))
        if tensor.dim() > 0 and tensor.shape[1:] in (shape.dims[1:], shape.dims[1 + self._zoned :]):
            return
        if not self._zoned:
            raise _misshapen(name, tensor, "rows", *shape.dims[1:])
        if tensor.numel() >= math.prod(shape.dims):
            raise _misshapen(name, tensor, *shape.dims)


def _misshapen(name: str, tensor: Tensor, *dims: int | str) -> ValueError:
    return ValueError(f"tutti: {name} has the shape {list(tensor.shape)}; pass [{', '.join(map(str, dims))}]")
