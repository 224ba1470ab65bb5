"""Turns a tensor into a buffer for the calls that take memory as it is, and never stage it."""

from collections.abc import Container, Iterable
from typing import Protocol

import torch
from torch import Tensor

from tutti._guard import check_storage
from tutti._library import Buffer, Memory
from tutti._plan import TYPES, unwrap

ELEMENTS: dict[torch.dtype, int] = {dtype: int(type_) for dtype, (type_, parts) in TYPES.items() if parts == 1}
"""The dtypes that the library knows."""

Dims = tuple[int | str, ...]
"""A shape, in which a name stands for any length."""


class Dtypes(Container[torch.dtype], Iterable[torch.dtype], Protocol):
    pass


class Buffers:
    """Makes those of one device. owner is what errors say is on it."""

    def __init__(self, device: torch.device, owner: str) -> None:
        self._device, self._owner = device, owner
        self._memory, self._ordinal = int(Memory.HOST if device.type == "cpu" else Memory.GPU), device.index or 0

    def of(self, name: str, tensor: Tensor, dtypes: Dtypes, dims: Dims | None = None) -> Buffer:
        if type(tensor) is not Tensor:
            if not isinstance(tensor, Tensor):
                raise TypeError(f"tutti: {name} is a {type(tensor).__name__}; pass a tensor")
            tensor = unwrap(tensor, name)
        dtype = tensor.dtype
        if dtype not in dtypes:
            raise TypeError(f"tutti: {name} has the dtype {dtype}; pass {' or '.join(map(str, dtypes))}")
        if tensor.device != self._device:
            raise ValueError(f"tutti: {name} is on {tensor.device}, but {self._owner} is on {self._device}")
        if tensor.layout is not torch.strided or tensor.is_nested:
            raise ValueError(f"tutti: {name} is sparse or nested; pass a dense tensor")
        if dims is not None and tensor.shape != dims and not _fits(tensor.shape, dims):
            raise ValueError(f"tutti: {name} has the shape {list(tensor.shape)}; pass [{', '.join(map(str, dims))}]")
        if not tensor.is_contiguous() or tensor.is_neg():
            raise ValueError(
                f"tutti: {name} is not contiguous: its shape is {list(tensor.shape)} and its strides are "
                f"{list(tensor.stride())}; pass a contiguous tensor"
            )
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ValueError(f"tutti: {name} requires a gradient, but this call has none; use torch.no_grad()")
        check_storage(name, tensor)
        return tensor.data_ptr(), tensor.numel(), ELEMENTS[dtype], self._memory, self._ordinal


def _fits(shape: torch.Size, dims: Dims) -> bool:
    if len(shape) != len(dims):
        return False
    for length, wanted in zip(shape, dims, strict=True):  # noqa: SIM110  # a generator takes twice as long
        if length != wanted and type(wanted) is not str:
            return False
    return True
