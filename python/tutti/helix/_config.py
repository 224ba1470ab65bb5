"""What the ranks of a group agree on."""

from dataclasses import dataclass
from typing import Literal

import torch

from tutti._buffers import ELEMENTS
from tutti._values import choice, whole
from tutti.helix import _native

FLOATS = {dtype: ELEMENTS[dtype] for dtype in (torch.bfloat16, torch.float16, torch.float32)}
MEDIA = {"auto": 0, "all_to_all": 1, "windows": 2}


@dataclass(frozen=True, kw_only=True)
class Config:
    """Describes a group. But for threads, it must be the same on all ranks.

    A group that only merges needs just heads, max_batch, and a head_size that is any multiple of 4.
    """

    heads: int
    """Of the queries that this rank computes: beside tensor parallelism, the model's divided by its size."""
    head_size: int
    """64, 128 or 256; with latent, 576."""
    max_batch: int
    kv_heads: int = 0
    """By default as many as heads, or 1 with latent."""
    page_tokens: int = 0
    """0 in a group that only merges."""
    dtype: torch.dtype = torch.bfloat16
    latent: int = 0
    """512 for absorbed MLA: a token has one row, which is its key and whose first elements are its value."""
    scale: float | None = None
    """Multiplies the scores. The default is 1/√head_size; with latent there is none."""
    head_major: bool = False
    """A page is [kv_heads, page_tokens, head_size] rather than [page_tokens, kv_heads, head_size]."""
    medium: Literal["auto", "all_to_all", "windows"] = "auto"
    threads: int = 0
    """That attend on the host. The default shares the cores among the group's ranks."""

    def __post_init__(self) -> None:
        pack(self)

    @property
    def page_shape(self) -> tuple[int, int, int]:
        """The shape of one page of keys, and of one of values."""
        heads, tokens = kv_heads_of(self), self.page_tokens
        return (heads, tokens, self.head_size) if self.head_major else (tokens, heads, self.head_size)

    @property
    def value_size(self) -> int:
        """The length of one head of a result."""
        return self.latent or self.head_size


def kv_heads_of(c: Config) -> int:
    return c.kv_heads or (1 if c.latent else c.heads)


def pack(c: Config) -> bytes:
    """Return a tutti_helix_config. What can be put in one is left for the library to judge."""
    sizes = {name: getattr(c, name) for name in ("heads", "kv_heads", "head_size", "latent", "page_tokens")}
    sizes |= {"max_batch": c.max_batch, "threads": c.threads}
    limits = torch.finfo(torch.float32)
    if c.scale is not None and not (isinstance(c.scale, (int, float)) and limits.tiny <= c.scale <= limits.max):
        raise ValueError(f"tutti: scale is {c.scale!r}; give a positive, finite number, or None")
    return _native.CONFIG.pack(
        *(whole(name, size, 64) for name, size in sizes.items()),
        c.scale or 0,
        choice("dtype", c.dtype, FLOATS),
        bool(c.head_major),
        choice("medium", c.medium, MEDIA),
    )
