"""Endpoints, which stay open until they are closed or the process exits."""

import atexit
import ctypes
import math
import os
import sys
from collections.abc import Sequence
from typing import NamedTuple

import torch

from tutti import _device, _interrupt
from tutti._library import BUFFER
from tutti._values import duration
from tutti.p2p import _native
from tutti.p2p._connection import Connection
from tutti.p2p._errors import DeviceError, Error
from tutti.p2p._identity import Identity, peer_of
from tutti.p2p._memory import Region, Token, buffer_of, span_of
from tutti.p2p._native import Handle, Result, Span, Timeout
from tutti.p2p._transfer import Starter

# Peers can write to the regions of an endpoint that the program has dropped.
_open: dict["Endpoint", None] = {}

_EXIT_SECONDS = 5


class Notification(NamedTuple):
    message: bytes
    connection: Connection


class Endpoint:
    """A process's door to its tensors, on the CPU and on at most one GPU. It serves peers without Python's help."""

    device: torch.device
    identity: Identity
    metadata: bytes
    """What a peer needs to connect. It holds a secret key."""

    def __init__(
        self,
        device: torch.device | str | int | None = None,
        *,
        name: str = "",
        timeout: Timeout = None,
        strict: bool = False,
    ) -> None:
        """Bind to device: by default the current GPU, or the CPU if there is none.

        Peers and their errors know the endpoint by name. timeout is how long a call waits for a live peer, unless it
        has its own: by default TUTTI_TIMEOUT, and for ever with math.inf. 0 is refused, since elsewhere it means both
        a poll and no limit. strict makes a fall-back to a slower path an error, rather than a warning.
        """
        self.device = _device.resolve(device, DeviceError)
        self._handle, self._starter, metadata = Handle(), Starter(), Result()
        self._storages: dict[int, object] = {}
        options = _native.Options(
            name=name.encode(),
            on_gpu=self.device.type == "cuda",
            device=self.device.index or 0,
            timeout_ms=0 if timeout is None else _native.limit(duration("timeout", timeout)),
            interrupt=_interrupt.callback,
            interrupt_argument=_interrupt.waiter,
            strict=bool(strict),
        )
        _native.call("open", options, self._handle, metadata)
        _open[self] = None
        self.metadata, self.identity = bytes(metadata), peer_of(_native.describe(self._handle)["peer"]).device

    def register(self, tensor: torch.Tensor) -> Region:
        """Make a contiguous tensor usable in transfers. It is on the CPU or on the endpoint's GPU.

        The tensor of a window or a lease is refused. The storage must not be resized or freed while it is registered.
        """
        handle, (buffer, tensor) = Handle(), buffer_of(tensor)
        _native.call("register", self._handle, BUFFER.pack(*buffer), handle)
        return Region(handle, tensor, self._storages)

    def alloc_host(self, shape: int | Sequence[int], dtype: torch.dtype = torch.uint8) -> Region:
        """Return a region with a zeroed CPU tensor that peers on this host map. The tensor outlasts the region."""
        shape = [shape] if isinstance(shape, int) else shape
        if any(length < 1 for length in shape):
            raise ValueError(f"tutti: p2p: a shared tensor cannot have the shape {tuple(shape)}")
        handle, data, nbytes = Handle(), ctypes.c_void_p(), math.prod(shape) * dtype.itemsize
        _native.call("alloc_host", self._handle, _native.int64(nbytes), handle, data)
        memory = (ctypes.c_char * nbytes).from_address(data.value or 0)
        vars(memory)["handle"] = handle  # whose end unmaps it
        return Region(handle, torch.frombuffer(memory, dtype=dtype).view(tuple(shape)), self._storages)

    def revoke(self, token: Token, timeout: Timeout = None) -> None:
        """Withdraw a token, and wait until no byte moves through it. After a timeout, call it again."""
        _native.call("revoke", self._handle, span_of(token), _native.millis(timeout))

    def connect(self, metadata: bytes, timeout: Timeout = None) -> Connection:
        """Make a new connection. The peer need not accept it."""
        handle = Handle()
        _native.call("connect", self._handle, Span.of(metadata), _native.millis(timeout), handle)
        return Connection(handle, self._starter, self.device)

    def accept(self, timeout: Timeout = None) -> Connection:
        """Return the next connection that a peer has made, for transfers in the other direction and for messages."""
        handle = Handle()
        if not _native.call("accept", self._handle, _native.millis(timeout), handle):
            raise TimeoutError(f"tutti: p2p: no peer connected within {_native.millis(timeout) / 1000:g} s")
        return Connection(handle, self._starter, self.device)

    def notification(self, timeout: Timeout = None) -> Notification:
        """Wait for the next notification from any peer."""
        notification = self._take(timeout)
        if notification is None:
            raise TimeoutError(f"tutti: p2p: no notification came within {_native.millis(timeout) / 1000:g} s")
        return notification

    def poll_notification(self) -> Notification | None:
        """Return the next notification, if one has come."""
        return self._take(0)

    def _take(self, timeout: Timeout) -> Notification | None:
        handle, message = Handle(), Result()
        if not _native.call("notification", self._handle, _native.millis(timeout), handle, message):
            return None
        return Notification(bytes(message), Connection(handle, self._starter, self.device))

    def close(self, timeout: Timeout = None) -> None:
        """Close all connections and regions, and wait until no peer touches them. After a timeout, call it again."""
        _native.call("close", self._handle, _native.millis(timeout))
        self._storages.clear()
        self._starter.running.clear()
        _open.pop(self, None)

    def __enter__(self) -> "Endpoint":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close_all() -> None:
    for endpoint in list(_open):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(endpoint))  # or the interpreter's end frees what is still in use
        try:
            endpoint.close(_EXIT_SECONDS)
        except (TimeoutError, Error) as error:
            print(error, file=sys.stderr)


atexit.register(_close_all)
os.register_at_fork(after_in_child=_open.clear)
