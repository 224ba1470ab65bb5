"""Checks numbers and choices on their way to C, which would silently cut those that do not fit."""

import math
import operator
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

_FOR_EVER_SECONDS = 1 << 32  # which the library can still count in nanoseconds


def whole(name: str, value: int, bits: int) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"tutti: {name} is {value!r}; give an integer") from None
    if number.bit_length() >= bits:
        raise ValueError(f"tutti: {name} is {number}, which is far past the limit")
    return number


def duration(name: str, value: timedelta | float) -> timedelta:
    """Take a number for seconds."""
    if not isinstance(value, (timedelta, int, float)):
        raise TypeError(f"tutti: {name} is {value!r}; give seconds or a timedelta")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not seconds > 0:
        raise ValueError(f"tutti: {name} is {value!r}; give a positive time, or math.inf for no limit")
    return timedelta(seconds=min(seconds, _FOR_EVER_SECONDS))


def choice(name: str, value: object, known: Mapping[Any, int]) -> int:
    if value not in list(known):
        raise ValueError(f"tutti: {name} is {value!r}; give one of {', '.join(map(repr, known))}")
    return known[value]


def dims_of(shape: int | Sequence[int]) -> tuple[tuple[int, ...], int]:
    """Return a shape's dimensions, and its number of elements."""
    try:
        dims = tuple(map(operator.index, shape if isinstance(shape, (tuple, list)) else (shape,)))
    except TypeError:
        raise TypeError(f"tutti: the shape is {shape!r}; give an integer, or a tuple of them") from None
    if dims and min(dims) < 0:
        raise ValueError(f"tutti: the shape is {list(dims)}; no dimension can be negative")
    return dims, whole("the number of elements", math.prod(dims), 56)
