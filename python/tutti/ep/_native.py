"""What tutti_ep.h declares, through ctypes. Tensors are unknown here."""

import ctypes
import functools
import struct
from collections.abc import Sequence
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from enum import IntEnum

from torch.distributed import DistBackendError

from tutti import _library
from tutti._communicator import Communicator
from tutti._interrupt import waiter
from tutti._library import BUFFER, Status
from tutti.ep._errors import CapacityError, ExpertError


class Operation(IntEnum):
    ROUTE = 1
    DISPATCH = 2
    COMBINE = 3
    DISPATCH_GRADIENTS = 4
    COMBINE_GRADIENTS = 5
    COMPLETE = 6


BUFFERS = 7
"""In a tutti_ep_buffers: tokens, scales, weights, experts, counts, sources and offsets."""

CONFIG = struct.Struct("6q7B73x")
_CALL = struct.Struct(f"2i{BUFFER.format * 2 * BUFFERS}PPq128x")
_SHAPE, _SHAPES = struct.Struct("2i4q"), 12
_FAULT, _FAULT_FIELDS = c_int64 * 8, ("rank", "token", "choice", "expert", "rows", "zone")

_PARAMETERS: dict[str, list[type]] = {
    "tutti_ep_get_shapes": [c_char_p, c_int, c_char_p],
    "tutti_ep_create": [c_void_p, c_char_p, c_int, POINTER(c_void_p)],
    "tutti_ep_close": [c_void_p],
    "tutti_ep_abort": [c_void_p],
    "tutti_ep_check": [c_void_p],
    "tutti_ep_last_fault": [c_void_p, c_void_p],
    "tutti_ep_load": [c_void_p, c_void_p, c_size_t],
    "tutti_ep_masked": [c_void_p, c_char_p, c_size_t],
    "tutti_ep_run": [c_void_p, c_char_p],
    "tutti_ep_refuse": [c_void_p, c_char_p],
}

_ERRORS: dict[int, type[Exception]] = {Status.ERROR_EXPERT: ExpertError, Status.ERROR_CAPACITY: CapacityError}


@functools.cache
def _load() -> ctypes.CDLL:
    return _library.declare(_PARAMETERS)


def shapes(config: bytes, ranks: int) -> list[tuple[int, tuple[int, ...]]]:
    """Return the type and the dimensions of each field of tutti_ep_shapes."""
    room = ctypes.create_string_buffer(_SHAPES * _SHAPE.size)
    _library.check(_load().tutti_ep_get_shapes(config, ranks, room))
    return [(type_, tuple(dims[:ndim])) for type_, ndim, *dims in _SHAPE.iter_unpack(room.raw)]


class Endpoint:
    """A tutti_ep_group. Making one waits for all ranks."""

    def __init__(self, communicator: Communicator, config: bytes, device: int) -> None:
        self._library = _load()
        self._rows = c_int64()
        self._rows_at = ctypes.addressof(self._rows)
        group = c_void_p()
        status = self._library.tutti_ep_create(communicator.open_handle(), config, device, group)
        self._group = group.value
        self._conclude(status)

    def run(self, operation: Operation, handle: int, buffers: Sequence[int], stream: int, send_only: bool) -> None:
        """Make a call. buffers has the fields of dst and src, end to end."""
        call = _CALL.pack(operation, handle, *buffers, stream, self._rows_at, send_only)
        status = self._library.tutti_ep_run(self._open_group(), call)
        if status or waiter.raised:
            self._conclude(status)

    @property
    def is_open(self) -> bool:
        return self._group is not None

    @property
    def rows(self) -> int:
        """The result of the latest ROUTE."""
        return self._rows.value

    def refuse(self, reason: str) -> None:
        if self._group:
            self._library.tutti_ep_refuse(self._group, reason.encode(errors="replace"))

    def check(self) -> None:
        self._conclude(self._library.tutti_ep_check(self._open_group()))

    def load(self, address: int, experts: int) -> None:
        self._conclude(self._library.tutti_ep_load(self._open_group(), address, experts))

    def masked(self, ranks: int) -> list[int]:
        flags = ctypes.create_string_buffer(ranks)
        self._conclude(self._library.tutti_ep_masked(self._open_group(), flags, ranks))
        return [rank for rank, flag in enumerate(flags.raw) if flag]

    def close(self, *, abort: bool) -> None:
        status = (self._library.tutti_ep_abort if abort else self._library.tutti_ep_close)(self._group)
        if status != Status.ERROR_ARGUMENT:  # which means that another thread is in a call
            self._group = None
        self._conclude(status)

    def _open_group(self) -> int:
        if not self._group:
            raise DistBackendError("tutti: this rank has closed the expert-parallel group")
        return self._group

    def _conclude(self, status: int) -> None:
        waiter.reraise()
        if not status:
            return
        error = _library.error_for(status)
        if kind := _ERRORS.get(status):
            error, fault = kind(*error.args), _FAULT()
            if self._group and not self._library.tutti_ep_last_fault(self._group, fault):
                numbers = zip(_FAULT_FIELDS, fault, strict=False)
                vars(error).update((name, number) for name, number in numbers if number != -1)
        raise error
