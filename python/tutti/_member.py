"""What windows, pools and helix groups have in common: a communicator, a device, and a life until they are closed."""

import atexit
import contextlib
import ctypes
import os
import sys
from collections.abc import Callable
from datetime import timedelta
from types import TracebackType
from typing import TypeVar

import torch
import torch.distributed as dist

from tutti import _cuda, _device, _library, _rendezvous, _uncaught
from tutti._group import Group
from tutti._interrupt import waiter
from tutti._library import ON_HOST, Status
from tutti._values import duration

M = TypeVar("M", bound="Member")

TIMEOUT = timedelta(minutes=10)


class Member:
    """Something that all ranks of a process group make together. Dropping it does not close it.

    With the tutti backend it uses the process group's own communicator, and with any other it forms one.
    """

    _what: str
    _destroy: Callable[[int], int]

    def __init__(self, process_group: dist.ProcessGroup | None, device: torch.device | str | int | None) -> None:
        if process_group is not None and not isinstance(process_group, dist.ProcessGroup):
            if process_group == dist.GroupMember.NON_GROUP_MEMBER:
                raise ValueError(f"tutti: this rank is not in the process group; make a {self._what} only on its ranks")
            raise TypeError(f"tutti: process_group is a {type(process_group).__name__}; pass a ProcessGroup or None")
        self.device = _device.resolve(device)
        self.rank, self.size = dist.get_rank(process_group), dist.get_world_size(process_group)
        self._process_group = process_group or dist.distributed_c10d._get_default_group()
        self._shares = isinstance(self._process_group, Group)
        self._ordinal = ON_HOST if self.device.type == "cpu" else self.device.index
        self._handle: int | None = None
        self._last: torch.cuda.Stream | None = None  # of the latest call outside a graph

    def _create(self, timeout: timedelta | float, create: Callable[[int, ctypes.c_void_p], int]) -> None:
        """Wait for all ranks. create takes the communicator and the place for the handle, and returns a status."""
        timeout = duration("timeout", timeout)
        if self._ordinal != ON_HOST:
            torch.cuda.init()
        if isinstance(self._process_group, Group):
            self._communicator = self._process_group.communicator
        else:
            store, members = (
                dist.distributed_c10d._get_default_store(),
                dist.get_process_group_ranks(self._process_group),
            )
            self._communicator = _rendezvous.join(store, self.rank, members, timeout)
        handle = ctypes.c_void_p()
        try:
            status = create(self._communicator.open_handle(), handle)
            if handle.value:
                self._handle, _open[self] = handle.value, None
            self._conclude(status)
        finally:
            if not self._handle:
                self._leave()

    def check(self, *, wait: bool = True) -> None:
        """Raise a failure that calls on a GPU have met since they were queued.

        With wait, this first waits for the current stream, and for that of the latest call.
        """
        if wait:
            _cuda.await_streams(self._streams())
        self._communicator.check()

    def close(self) -> None:
        """Wait as check does, and free this rank's part. Closing again does nothing."""
        if self not in _open or self._handle is None:
            return
        _cuda.await_streams(self._streams())  # a queued wait may stand for a put that has yet to arrive
        status = self._destroy(self._handle)
        if status == Status.ERROR_ARGUMENT:  # another thread is in a call
            self._conclude(status)
        self._handle = None
        del _open[self]
        try:
            self._conclude(status)
        finally:
            self._closed()
            self._leave()

    def __enter__(self: M) -> M:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if error is None:
            self.close()
        elif kind is not GeneratorExit:  # which the garbage collector may have raised
            self._close_quietly(unwinding=True)

    def _close_quietly(self, *, unwinding: bool, at_exit: bool = False) -> None:
        """Print any error, which would hide the exception under way, or skip other members at the exit."""
        try:
            # Freeing waits for the GPU, and that for calls which the other ranks may now never make.
            if unwinding and self in _open and not all(stream.query() for stream in self._streams()):
                if at_exit or not self._shares:  # otherwise the program may catch it, and use its process group
                    self._communicator.abort()
                if at_exit or self._shares:
                    return
            self.close()
        except Exception as error:
            print(error, file=sys.stderr)

    def _streams(self) -> list[torch.cuda.Stream]:
        if self._ordinal == ON_HOST:
            return []
        current, last = torch.cuda.current_stream(self.device), self._last
        return [current] if last is None or last.cuda_stream == current.cuda_stream else [current, last]

    def _closed(self) -> None:
        pass

    def _leave(self) -> None:
        if not self._shares:
            with contextlib.suppress(dist.DistBackendError):  # a call has reported it, or none needed the lost rank
                self._communicator.close()

    def _open_handle(self) -> int:
        if not self._handle:
            raise dist.DistBackendError(f"tutti: this rank has closed the {self._what}")
        return self._handle

    def _stream(self) -> int:
        """Return the handle of the current stream, for a call."""
        if self._ordinal == ON_HOST:
            return 0
        handle, last = torch._C._cuda_getCurrentRawStream(self._ordinal), self._last
        if (last is None or last.cuda_stream != handle) and not self._is_capturing():
            self._last = torch.cuda.current_stream(self.device)
        return handle

    def _is_capturing(self) -> bool:
        return self._ordinal != ON_HOST and _cuda.is_capturing(self.device)

    def _conclude(self, status: int) -> None:
        waiter.reraise()
        if status:
            raise self._error_for(status)

    def _error_for(self, status: int) -> Exception:
        return _library.error_for(status)


_open: dict[Member, None] = {}


def _close_all() -> None:
    for member in reversed(list(_open)):
        member._close_quietly(unwinding=hasattr(sys, "last_value"), at_exit=True)


_uncaught.install()
atexit.register(_close_all)  # it runs before the backend's, which was imported above
os.register_at_fork(after_in_child=_open.clear)
