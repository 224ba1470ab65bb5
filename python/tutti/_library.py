"""libtutti.so through ctypes: what tutti.h declares, and nothing else."""

import ctypes
import functools
import os
import struct
from collections import deque
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path

from torch.distributed import DistBackendError

from tutti._errors import LeaseError, MismatchError, PeerError

ID_BYTES = 128
ANY_RANK = -1
ON_HOST = -1


class Status(IntEnum):
    OK = 0
    PENDING = 1
    ERROR_ARGUMENT = 2
    ERROR_MISMATCH = 3
    ERROR_PEER = 4
    ERROR_TIMEOUT = 5
    ERROR_DEVICE = 7
    ERROR_CLOSED = 8
    ERROR_INTERRUPTED = 9
    ERROR_EXPERT = 11
    ERROR_CAPACITY = 12
    ERROR_TOKEN = 13
    ERROR_FALLBACK = 14
    ERROR_LEASE = 15
    ERROR_TABLE = 16


class Type(IntEnum):
    INT8 = 0
    UINT8 = 1
    INT32 = 2
    UINT32 = 3
    INT64 = 4
    UINT64 = 5
    FLOAT16 = 6
    FLOAT32 = 7
    FLOAT64 = 8
    BFLOAT16 = 9
    FLOAT8_E4M3 = 10
    FLOAT8_E5M2 = 11


class Memory(IntEnum):
    HOST = 1
    GPU = 2


class Operation(IntEnum):
    ALL_REDUCE = 1
    REDUCE = 2
    BROADCAST = 3
    ALL_GATHER = 4
    REDUCE_SCATTER = 5
    GATHER = 6
    SCATTER = 7
    ALL_GATHER_V = 9
    ALL_TO_ALL_V = 10
    BARRIER = 11
    SEND = 12
    RECV = 13


class Reduction(IntEnum):
    SUM = 0
    PROD = 1
    MAX = 2
    MIN = 3
    AVG = 4
    PRE_MUL_SUM = 5
    AND = 6
    OR = 7
    XOR = 8


Buffer = tuple[int, int, int, int, int]
"""A tutti_buffer: data, count, type, memory and device."""

UNUSED: Buffer = (0, 0, 0, 0, 0)

# Packing costs a tenth of what filling a ctypes.Structure does.
BUFFER = struct.Struct("PQihh")
CALL = struct.Struct(f"4i{BUFFER.format}{BUFFER.format}4PQ24x")

Interrupt = ctypes.CFUNCTYPE(c_int, ctypes.py_object)
CountThreads = ctypes.CFUNCTYPE(c_int, c_void_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("id", c_char_p),
        ("rank", c_int32),
        ("size", c_int32),
        ("timeout_ms", c_int64),
        ("interrupt", Interrupt),
        ("interrupt_argument", ctypes.py_object),
        ("count_threads", CountThreads),
        ("reserved", c_uint64 * 7),
    )


_PARAMETERS: dict[str, list[type]] = {
    "tutti_new_id": [c_char_p],
    "tutti_join": [POINTER(c_void_p), POINTER(Options)],
    "tutti_check": [c_void_p],
    "tutti_close": [c_void_p],
    "tutti_abort": [c_void_p],
    "tutti_report_failure": [],
    "tutti_dump": [c_void_p, c_char_p],
    "tutti_run": [c_void_p, c_char_p, c_size_t],
    "tutti_refuse": [c_void_p, c_int, c_char_p],
    "tutti_start": [c_void_p, c_char_p, c_size_t, POINTER(c_void_p)],
    "tutti_wait": [c_void_p, c_int64],
    "tutti_sync": [c_void_p, c_void_p],
}


@functools.cache
def load() -> ctypes.CDLL:
    """Load the library from TUTTI_HOME or, without that, from this package."""
    home = os.environ.get("TUTTI_HOME") or Path(__file__).parent
    try:
        library = ctypes.CDLL(str(Path(home, "lib", "libtutti.so").absolute()))
    except OSError as cause:
        raise DistBackendError(
            f"tutti: cannot load the library: {cause}; install the wheel that `tutti build` makes, "
            "or set TUTTI_HOME to the folder that it fills"
        ) from None
    for name, parameters in _PARAMETERS.items():
        getattr(library, name).argtypes = parameters
    library.tutti_last_error.restype = c_char_p
    return library


def declare(functions: dict[str, list[type]]) -> ctypes.CDLL:
    """Return the library, with the parameters of another header's functions."""
    library = load()
    for name, parameters in functions.items():
        getattr(library, name).argtypes = parameters
    return library


_FAILURES = (Status.ERROR_MISMATCH, Status.ERROR_PEER, Status.ERROR_TIMEOUT, Status.ERROR_DEVICE)
_ERRORS: dict[int, type[Exception]] = {
    Status.ERROR_ARGUMENT: ValueError,
    Status.ERROR_MISMATCH: MismatchError,
    Status.ERROR_PEER: PeerError,
    Status.ERROR_LEASE: LeaseError,
}

failures: deque[str] = deque(maxlen=1)
"""The text of what tutti_report_failure would report, if anything."""


def error_for(status: int) -> Exception:
    """Describe the failure of the call that this thread has just made."""
    text = load().tutti_last_error().decode(errors="replace")
    if status in _FAILURES:
        failures.append(text)
    error = _ERRORS.get(status, DistBackendError)(text)
    if isinstance(error, PeerError):
        error.rank = load().tutti_last_peer()
    return error


def check(status: int) -> None:
    if status:
        raise error_for(status)
