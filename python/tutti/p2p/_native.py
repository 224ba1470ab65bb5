"""What tutti_p2p.h declares, through ctypes, which releases the GIL in every call. Tensors are unknown here."""

import ctypes
import functools
import json
import math
import operator
import struct
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from datetime import timedelta
from enum import IntEnum
from typing import Any, TypeAlias

from tutti import _library
from tutti._errors import LeaseError
from tutti._interrupt import waiter
from tutti._library import BUFFER, Status
from tutti.p2p import _errors

Timeout: TypeAlias = float | timedelta | None
"""A number is seconds."""


class Operation(IntEnum):
    READ = 1
    WRITE = 2
    SEND = 3
    RECV = 4


RANGE = struct.Struct("PPN4q8x")
CALL = struct.Struct(f"i2hPq{'PN' * 3}{BUFFER.format * 3}48x")


class Options(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("on_gpu", c_int32),
        ("device", c_int32),
        ("timeout_ms", c_int64),
        ("interrupt", _library.Interrupt),
        ("interrupt_argument", ctypes.py_object),
        ("strict", c_uint64),
        ("reserved", c_uint64 * 10),
    )


class Span(ctypes.Structure):
    """A tutti_p2p_bytes or a tutti_p2p_side, as an argument. It keeps its data alive."""

    _fields_ = (("data", c_char_p), ("count", c_size_t))

    @classmethod
    def of(cls, data: bytes, unit: int = 1) -> "Span":
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"tutti: p2p: expected bytes, but got {type(data).__name__}")
        data = bytes(data)
        return cls(data, len(data) // unit)

    def fields(self) -> tuple[int, int]:
        return c_void_p.from_buffer(self).value or 0, self.count


class Result(ctypes.Structure):
    """A tutti_p2p_bytes that the library allocates."""

    _fields_ = (("data", c_void_p), ("size", c_size_t))
    _free = ctypes.CDLL(None)["free"]  # the process's, which need not be libc's

    def __bytes__(self) -> bytes:
        return ctypes.string_at(self.data, self.size)

    def __del__(self, pointer: type[c_void_p] = c_void_p) -> None:
        self._free(pointer(self.data))


class Handle(c_void_p):
    """Names an object of the library while it lives. The library fills it in, so no exception can lose that."""

    def __init__(self) -> None:
        self._free = _load().tutti_p2p_free  # globals may be gone when the interpreter ends

    def __del__(self) -> None:
        if self.value:
            self._free(self)


_SPAN, _RESULT, _HANDLE = POINTER(Span), POINTER(Result), POINTER(Handle)

_PARAMETERS: dict[str, list[type]] = {
    "open": [POINTER(Options), _HANDLE, _RESULT],
    "connect": [c_void_p, _SPAN, c_int64, _HANDLE],
    "accept": [c_void_p, c_int64, _HANDLE],
    "notification": [c_void_p, c_int64, _HANDLE, _RESULT],
    "register": [c_void_p, c_char_p, _HANDLE],
    "alloc_host": [c_void_p, c_int64, _HANDLE, POINTER(c_void_p)],
    "advertise": [c_void_p, c_int64, c_int64, c_int, _RESULT],
    "revoke": [c_void_p, _SPAN, c_int64],
    "prepare": [c_void_p, _SPAN, _SPAN, c_int64, _HANDLE],
    "start": [c_void_p, c_char_p, _HANDLE],
    "wait": [c_void_p, c_int64, POINTER(c_int64)],
    "describe": [c_void_p, _SPAN, _RESULT],
    "close": [c_void_p, c_int64],
    "free": [c_void_p],
}

_ERRORS: dict[int, type[Exception]] = {
    Status.ERROR_ARGUMENT: ValueError,
    Status.ERROR_LEASE: LeaseError,
    Status.ERROR_TIMEOUT: TimeoutError,
    Status.ERROR_PEER: _errors.PeerError,
    Status.ERROR_TOKEN: _errors.TokenError,
    Status.ERROR_FALLBACK: _errors.FallbackError,
    Status.ERROR_CLOSED: _errors.ClosedError,
    Status.ERROR_INTERRUPTED: _errors.CancelledError,
    Status.ERROR_DEVICE: _errors.DeviceError,
}


@functools.cache
def _load() -> ctypes.CDLL:
    library = _library.load()
    for name, parameters in _PARAMETERS.items():
        getattr(library, f"tutti_p2p_{name}").argtypes = parameters
    return library


def status_of(name: str, *arguments: object) -> int:
    """Call a function, and raise only what a signal handler has raised meanwhile."""
    status: int = getattr(_load(), f"tutti_p2p_{name}")(*arguments)
    waiter.reraise()
    return status


def call(name: str, *arguments: object) -> bool:
    """Call a function, and return False if it is still pending."""
    status = status_of(name, *arguments)
    if status > Status.PENDING:
        raise _ERRORS.get(status, _errors.Error)(_load().tutti_last_error().decode(errors="replace"))
    return status == Status.OK


def describe(handle: Handle | None, token: Span | None = None) -> Any:
    text = Result()
    call("describe", handle, token, text)
    return json.loads(bytes(text))


def millis(timeout: Timeout) -> int:
    """Return a timeout_ms parameter. A time that has already run out counts as 0."""
    if timeout is None:
        return -1
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    try:
        return math.ceil(min(max(seconds, 0) * 1000, 2**62))
    except (TypeError, ValueError) as error:  # the second is for NaN
        raise type(error)(f"tutti: p2p: timeout is {timeout!r}; give seconds or a timedelta") from None


def limit(timeout: Timeout) -> int:
    """Return a timeout_ms field, whose 0 is the default."""
    return 0 if timeout is None else max(millis(timeout), 1)


def int64(number: int) -> int:
    """Refuse what ctypes would silently wrap around."""
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"tutti: p2p: {number} is out of bounds")
    return operator.index(number)
