"""What tutti_window.h declares, through ctypes."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_int64, c_uint64, c_void_p

from tutti import _library

# As words: a tutti_buffer, whose first is its address; a tutti_lease; a tutti_pool_stats.
Memory, Lease, Stats = c_uint64 * 3, c_uint64 * 8, c_uint64 * 16
POOLED = 3
"""The word of a tutti_lease."""

_RESULT = POINTER(c_void_p)
_PARAMETERS: dict[str, list[type]] = {
    "tutti_window_create": [c_void_p, c_int, c_int, c_int64, _RESULT, c_void_p],
    "tutti_window_put": [c_void_p, c_int, c_int64, c_char_p, c_void_p],
    "tutti_window_get": [c_void_p, c_char_p, c_int, c_int64, c_void_p],
    "tutti_window_signal": [c_void_p, c_int, c_void_p],
    "tutti_window_wait": [c_void_p, c_int, c_void_p],
    "tutti_window_close": [c_void_p],
    "tutti_pool_create": [c_void_p, c_int, c_int64, _RESULT],
    "tutti_pool_close": [c_void_p],
    "tutti_pool_get_stats": [c_void_p, c_void_p],
    "tutti_scope_begin": [c_void_p, c_void_p, c_char_p, _RESULT],
    "tutti_scope_nest": [c_void_p, c_char_p, _RESULT],
    "tutti_scope_end": [c_void_p, c_int],
    "tutti_scope_take": [c_void_p, c_int, c_int64, c_char_p, c_void_p],
    "tutti_scope_adopt": [c_void_p, c_void_p],
    "tutti_scope_escape": [c_void_p, c_void_p],
    "tutti_lease_release": [c_void_p],
    "tutti_lease_pin": [c_void_p, _RESULT],
    "tutti_pin_drop": [c_void_p],
    "tutti_claim_begin": [c_void_p, _RESULT],
    "tutti_claim_seal": [c_void_p],
    "tutti_claim_close": [c_void_p, c_void_p],
}


@functools.cache
def load() -> ctypes.CDLL:
    return _library.declare(_PARAMETERS)
