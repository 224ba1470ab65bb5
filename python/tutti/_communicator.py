"""A tutti_comm and its requests as Python objects. Calls arrive packed; tensors are unknown here."""

import ctypes
import math
import time
from datetime import timedelta

from torch.distributed import DistBackendError

from tutti import _interrupt, _library, _threads
from tutti._interrupt import waiter
from tutti._library import CALL, Operation, Status, check, error_for


def new_id() -> bytes:
    id_ = ctypes.create_string_buffer(_library.ID_BYTES)
    check(_library.load().tutti_new_id(id_))
    return id_.raw


def _milliseconds(seconds: float) -> int:
    return -1 if seconds == math.inf else math.ceil(seconds * 1000)


class Request:
    """Calls that run in the background. One thread at a time may wait for them."""

    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._finished = False
        self.error: Exception | None = None

    def wait(self, seconds: float) -> bool:
        """Report whether the calls ended in that time, well or with error."""
        if not self._finished:
            # A last wait frees the handle, so its status must survive a KeyboardInterrupt that
            # comes as it returns. extend and map store it with no bytecode in between.
            status: list[int] = []
            try:
                wait = _library.load().tutti_wait
                status.extend(map(wait, [self._handle], [_milliseconds(seconds)]))
            finally:
                if status and status[0] != Status.PENDING:
                    self._finished = True
                    self.error = error_for(status[0]) if status[0] else None
            waiter.reraise()
        return self._finished


class Communicator:
    """One rank's end of a communicator. Making one waits for all ranks."""

    def __init__(self, id_: bytes, rank: int, size: int, timeout: timedelta) -> None:
        if len(id_) != _library.ID_BYTES:
            raise DistBackendError("tutti: something else has overwritten our key in the store")
        self._library = _library.load()
        timeout_ms = max(1, _milliseconds(timeout.total_seconds()))
        options = _library.Options(id_, rank, size, timeout_ms, _interrupt.callback, waiter, _threads.callback)
        handle = ctypes.c_void_p()
        status = self._library.tutti_join(handle, options)
        self._handle = handle.value
        self._conclude(status)

    def run(self, calls: bytes) -> None:
        """Make calls on this thread. Those on GPU buffers are only queued."""
        status = self._library.tutti_run(self.open_handle(), calls, len(calls) // CALL.size)
        if status or waiter.raised:
            self._conclude(status)

    def run_within(self, calls: bytes, timeout: timedelta | None) -> None:
        """Like run, but fail the communicator, naming who is awaited, once timeout has passed."""
        waiter.deadline = time.monotonic() + timeout.total_seconds() if timeout else math.inf
        try:
            self.run(calls)
        finally:
            waiter.deadline = math.inf

    def start(self, calls: bytes) -> Request:
        request = ctypes.c_void_p()
        count = len(calls) // CALL.size
        check(self._library.tutti_start(self.open_handle(), calls, count, request))
        return Request(request)

    def refuse(self, collective: Operation, reason: str) -> None:
        """Give up this rank's turn in a collective, so that ranks that made it get the reason as an error."""
        if self._handle:
            self._library.tutti_refuse(self._handle, collective, reason.encode(errors="replace"))

    def check(self) -> None:
        """Raise the failure that has ended the communicator, if any."""
        check(self._library.tutti_check(self.open_handle()))

    def sync(self, stream: int, seconds: float) -> None:
        """Wait a while for a stream, in a way that lets the library see that this thread is held up."""
        waiter.deadline = time.monotonic() + seconds
        try:
            status = self._library.tutti_sync(self.open_handle(), stream)
        finally:
            waiter.deadline = math.inf
        self._conclude(Status.OK if status == Status.ERROR_INTERRUPTED else status)

    def dump(self, path: bytes) -> None:
        if self._library.tutti_dump(self.open_handle(), path):
            raise OSError(self._library.tutti_last_error().decode(errors="replace"))

    def close(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            check(self._library.tutti_close(handle))

    def abort(self) -> None:
        handle, self._handle = self._handle, None
        if handle:
            self._library.tutti_abort(handle)

    def open_handle(self) -> int:
        handle = self._handle
        if not handle:
            raise DistBackendError("tutti: this rank has destroyed or aborted the process group")
        return handle

    @staticmethod
    def _conclude(status: int) -> None:
        waiter.reraise()
        check(status)
