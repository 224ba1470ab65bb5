"""Starts transfers, and keeps what they use alive until they end."""

from ctypes import c_int64
from typing import TypedDict

import torch

from tutti._library import UNUSED, Buffer, Status
from tutti.p2p import _native
from tutti.p2p._native import CALL, Handle, Operation, Span, Timeout


class Options(TypedDict, total=False):
    """The keywords that every transfer takes."""

    async_op: bool
    """Return at once, rather than at the end."""
    timeout: Timeout
    """The time after which the transfer ends with a TimeoutError."""
    notify: bytes | None
    """A notification that the peer gets once all the data is in place."""
    after: torch.cuda.Stream | bool
    """A stream whose work comes first. True, the default, is the current one if this side's memory is on a GPU."""


class Transfer:
    """A read, write, send or receive. It goes on if the program drops it, and may be asked any number of times."""

    def __init__(self, uses: object) -> None:
        self._handle, self._moved, self._uses = Handle(), c_int64(), uses

    @property
    def nbytes(self) -> int:
        """What it has moved, once poll or wait has returned True."""
        return self._moved.value

    def wait(self, timeout: Timeout = None) -> bool:
        """Return True once it has succeeded, or raise its error. It goes on after False, and after Ctrl-C."""
        done = _native.call("wait", self._handle, _native.millis(timeout), self._moved)
        if done:
            self._uses = None
        return done

    def poll(self) -> bool:
        """Like wait, but return at once."""
        return self.wait(0)

    def cancel(self) -> None:
        """End it, and wait until it has let go of its memory. wait then raises CancelledError, unless it was late."""
        _native.call("close", self._handle, -1)

    def _is_running(self) -> bool:
        if self._uses is None:
            return False
        # Without a handle, another thread is just starting it.
        return not self._handle.value or _native.status_of("wait", self._handle, 0, None) == Status.PENDING


class Starter:
    """Holds an endpoint's transfers that may still be running."""

    def __init__(self) -> None:
        self.running: dict[Transfer, None] = {}
        self._sweep_at = 0

    def start(
        self,
        on: Handle,
        operation: Operation,
        device: torch.device | None,
        options: Options,
        uses: object,
        *,
        sides: tuple[int, ...] = (0, 0, 0, 0),
        blocks: tuple[int, ...] = UNUSED + UNUSED,
        buffer: Buffer = UNUSED,
    ) -> Transfer:
        """Start a transfer whose memory on this side is on device."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"tutti: p2p: unexpected keyword argument {min(unknown)!r}")
        message = options.get("notify")
        notify = Span() if message is None else Span.of(message)
        stream, limit = _stream_fields(options.get("after", True), device), _native.limit(options.get("timeout"))
        call = CALL.pack(operation, *stream, limit, *notify.fields(), *sides, *blocks, *buffer)
        self._sweep()
        transfer = Transfer(uses)
        try:
            self.running[transfer] = None
            _native.call("start", on, call, transfer._handle)
            if options.get("async_op"):
                return transfer
            transfer.wait()
        except BaseException:
            if transfer._handle.value:
                transfer.cancel()
            self.running.pop(transfer, None)
            raise
        self.running.pop(transfer, None)
        return transfer

    def _sweep(self) -> None:
        if len(self.running) > self._sweep_at:
            for transfer in list(self.running):
                if not transfer._is_running():
                    self.running.pop(transfer, None)
            self._sweep_at = 2 * len(self.running)  # so that a start costs the same however many are under way


def _stream_fields(after: torch.cuda.Stream | bool, device: torch.device | None) -> tuple[int, int, int]:
    if after is True and device is not None and device.type == "cuda":
        after = torch.cuda.current_stream(device)
    if isinstance(after, bool):
        return 0, 0, 0
    if not isinstance(after, torch.cuda.Stream):
        raise TypeError(f"tutti: p2p: after is a torch.cuda.Stream or a bool, not {type(after).__name__}")
    return 1, after.device.index, after.cuda_stream
