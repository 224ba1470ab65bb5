"""What the ranks of a group agree on, and the shapes that follow from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch

from tutti._plan import TYPES
from tutti._values import choice, whole
from tutti.ep import _native

_ALGORITHMS = {"high_throughput": 0, "low_latency": 1}
_LAYOUTS = {None: 0, "expert_major": 1, "rank_major": 2, "flat": 3}
_FP8 = {None: 0, torch.float8_e4m3fn: 1, torch.float8_e5m2: 2}
_TOKEN_TYPES = {dtype: TYPES[dtype][0] for dtype in (torch.bfloat16, torch.float16, torch.float32)}
_DTYPES: dict[int, torch.dtype] = {type_: dtype for dtype, (type_, parts) in TYPES.items() if parts == 1}


class Shape(NamedTuple):
    dims: tuple[int, ...]
    dtype: torch.dtype


class Shapes(NamedTuple):
    """The shape of each field of Received, or None if a configuration has no such output, and of the sums."""

    tokens: Shape
    scales: Shape | None
    weights: Shape
    experts: Shape | None
    counts: Shape
    sources: Shape
    offsets: Shape
    combined: Shape


@dataclass(frozen=True, kw_only=True)
class Config:
    """Describes a group. It must be the same on all ranks."""

    experts: int
    """On all ranks together."""
    top_k: int
    hidden: int
    max_tokens: int
    """The most that one rank sends in a call."""
    dtype: torch.dtype = torch.bfloat16
    algorithm: Literal["high_throughput", "low_latency"] = "high_throughput"
    layout: Literal["flat", "expert_major", "rank_major"] | None = None
    """By default flat in high throughput, and expert_major in low latency."""
    fp8: torch.dtype | None = None
    """The dtype in which dispatch delivers tokens, with a float32 scale for each 128 channels."""
    round_scales: bool = False
    """Raise each scale to a power of two."""
    alignment: int = 1
    """In high throughput's expert_major, start each expert's rows at a multiple of this, after rows of zeros."""
    weighted: bool = False
    """Have combine multiply each row by its weight, in expert_major. Low latency does so anyway."""
    capacity: int = 0
    """The rows that a rank can receive, in low latency for each zone. 0 means the worst case."""
    masking: bool = False
    """Leave out a rank that dies or closes the group, rather than fail. Every call then waits for its end."""

    def __post_init__(self) -> None:
        pack(self)

    def shapes(self, ranks: int) -> Shapes:
        """Return the outputs' shapes in a group of that size. No routing needs more, unless capacity is set."""
        found = _native.shapes(pack(self), whole("ranks", ranks, 32))[: len(Shapes._fields)]
        return Shapes._make(Shape(dims, _DTYPES[type_]) if dims else None for type_, dims in found)


def pack(c: Config) -> bytes:
    """Return a tutti_ep_config. What can be put in one is left for the library to judge."""
    sizes = ("experts", "top_k", "hidden", "max_tokens", "alignment", "capacity")
    choices: dict[str, Mapping[Any, int]] = {
        "dtype": _TOKEN_TYPES,
        "algorithm": _ALGORITHMS,
        "layout": _LAYOUTS,
        "fp8": _FP8,
    }
    return _native.CONFIG.pack(
        *(whole(name, getattr(c, name), 64) for name in sizes),
        *(choice(name, getattr(c, name), known) for name, known in choices.items()),
        *map(bool, (c.round_scales, c.weighted, c.masking)),
    )
