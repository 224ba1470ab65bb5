"""The tensors that a dispatch fills."""

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from tutti.ep._config import Shapes

_SCALE_CHANNELS = 128


@dataclass(slots=True, eq=False)
class Received:
    """The result of a dispatch. As its out, it needs only tokens, and scales with FP8.

    Rows lie in zones: one for each local expert in expert_major, and otherwise one for each sender.
    A row that holds no token has weight 0 and expert -1.
    """

    tokens: Tensor
    scales: Tensor | None = None
    """With FP8, one for each 128 channels of a row."""
    weights: Tensor | None = None
    """One for each row in expert_major, and otherwise one for each of experts."""
    experts: Tensor | None = None
    """The local experts of each row's token, and -1 in the other columns. expert_major has none."""
    counts: Tensor | None = None
    """The tokens for each local expert, without padding."""
    sources: Tensor | None = None
    """The tokens from each rank."""
    offsets: Tensor | None = None
    """The first row of each zone, and then the end of the last."""

    # Zeros in the shape of tokens, which take the gradient of tokens in FP8, since those would round it to 8 bits.
    _stand_in: Tensor | None = field(default=None, init=False, repr=False)

    def dequantize(self, dtype: torch.dtype) -> Tensor:
        """Return tokens times their scales, if any. The gradient passes straight through to the senders."""
        if self.scales is None:
            return self.tokens.to(dtype)
        scales = self.scales.repeat_interleave(_SCALE_CHANNELS, -1)[..., : self.tokens.shape[-1]]
        product = self.tokens.detach().float() * scales
        return (product if self._stand_in is None else product + self._stand_in).to(dtype)


class Outputs(NamedTuple):
    """Tensors that can be the out of any dispatch and combine of a group."""

    received: Received
    combined: Tensor


PER_ROW = ("tokens", "scales", "weights", "experts")
FIELDS = (*PER_ROW, "counts", "sources", "offsets")


def allocate(shapes: Shapes, device: torch.device, rows: int | None = None, *, cleared: bool = False) -> Received:
    """Return tensors of those shapes, or with that many rows. If cleared, tokens and scales are zero."""
    tensors = {}
    for name, shape in zip(FIELDS, shapes, strict=False):
        if shape:
            dims = (rows, *shape.dims[1:]) if rows is not None and name in PER_ROW else shape.dims
            new = torch.zeros if cleared and name in ("tokens", "scales") else torch.empty
            tensors[name] = new(dims, dtype=shape.dtype, device=device)
    return Received(**tensors)
