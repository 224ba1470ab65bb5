"""What tutti_helix.h declares, through ctypes. Tensors are unknown here."""

import ctypes
import functools
import struct
from ctypes import POINTER, c_char_p, c_int, c_int64, c_void_p

from tutti import _library
from tutti._library import BUFFER, Status

CONFIG = struct.Struct("7qf3B65x")
CACHE = struct.Struct(f"{BUFFER.format * 4}48x")
RESULT = struct.Struct(f"{BUFFER.format * 2}24x")
PARTIAL = struct.Struct(f"{BUFFER.format * 3}q24x")
_FAULT, _FAULT_FIELDS = c_int64 * 8, ("rank", "sequence", "length", "entry", "page")

_NUMBER = POINTER(c_int64)
_PARAMETERS: dict[str, list[type]] = {
    "tutti_helix_create": [c_void_p, c_char_p, c_int, POINTER(c_void_p)],
    "tutti_helix_close": [c_void_p],
    "tutti_helix_get_medium": [c_void_p, POINTER(c_int)],
    "tutti_helix_held": [c_void_p, c_int64, _NUMBER, _NUMBER],
    "tutti_helix_locate": [c_void_p, c_int64, _NUMBER, _NUMBER, _NUMBER],
    "tutti_helix_append": [c_void_p, c_char_p, c_char_p, c_char_p, c_void_p],
    "tutti_helix_attend": [c_void_p, c_char_p, c_char_p, c_char_p, c_void_p],
    "tutti_helix_merge": [c_void_p, c_char_p, c_char_p, c_void_p],
    "tutti_helix_merge_local": [c_char_p, c_char_p, c_int64, c_void_p],
    "tutti_helix_refuse": [c_void_p, c_char_p],
    "tutti_helix_check": [c_void_p],
    "tutti_helix_last_fault": [c_void_p, c_void_p],
}


class TableError(ValueError):
    """A rank cannot find a sequence's tokens. From attend, every rank gets this, and the group goes on."""

    rank: int
    sequence: int
    length: int
    entry: int
    """The first of the sequence's row that is bad or missing; -1 if the length is negative."""
    page: int
    """The value of a bad entry, and otherwise 0."""


@functools.cache
def load() -> ctypes.CDLL:
    return _library.declare(_PARAMETERS)


def error_for(status: int, group: int | None) -> Exception:
    """Describe the failure of the call that this thread has just made on a group."""
    error = _library.error_for(status)
    if status == Status.ERROR_TABLE:
        error, fault = TableError(*error.args), _FAULT(*[-1] * len(_FAULT_FIELDS))
        if group:
            load().tutti_helix_last_fault(group, fault)
        vars(error).update(zip(_FAULT_FIELDS, fault, strict=False))
    return error
