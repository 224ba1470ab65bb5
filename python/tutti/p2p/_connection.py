"""Connections, and the pools of blocks that are prepared on them."""

from __future__ import annotations

import array
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from tutti._guard import check_storage
from tutti._library import Buffer, Memory, Type
from tutti._plan import unwrap
from tutti.p2p import _native
from tutti.p2p._identity import Path, Peer, peer_of
from tutti.p2p._memory import Local, Region, Remote, Side, Token, buffer_of, span_of
from tutti.p2p._native import Handle, Operation, Timeout
from tutti.p2p._transfer import Options, Starter, Transfer

if TYPE_CHECKING:
    from typing_extensions import Unpack

Numbers = Sequence[int] | torch.Tensor


class Connection:
    """Joins two endpoints, each of which can start transfers. It lasts until one of them closes it, or dies.

    Transfers take the keywords async_op, timeout, notify and after. Objects of one connection are equal.
    """

    def __init__(self, handle: Handle, starter: Starter, device: torch.device) -> None:
        self._handle, self._starter, self._device = handle, starter, device

    @functools.cached_property
    def _facts(self) -> Any:
        return _native.describe(self._handle)

    @property
    def peer(self) -> Peer:
        return peer_of(self._facts["peer"])

    @property
    def path(self) -> Path:
        """The path to ordinary memory where the peer is bound."""
        return Path(**self._facts["path"])

    def path_to(self, token: Token) -> Path:
        """Return the path that transfers really take to a token's memory, and set it up."""
        return Path(**_native.describe(self._handle, span_of(token))["path"])

    def read(self, dst: Local, src: Remote, **options: Unpack[Options]) -> Transfer:
        """Copy from the peer's memory. The sides have equally many bytes, and may be cut differently."""
        return self._move(Operation.READ, dst, src, options)

    def write(self, dst: Remote, src: Local, **options: Unpack[Options]) -> Transfer:
        """Copy to the peer's memory."""
        return self._move(Operation.WRITE, src, dst, options)

    def _move(self, operation: Operation, local: Local, remote: Remote, options: Options) -> Transfer:
        here, there = Side(local, Region), Side(remote, Token)
        sides = here.span.fields() + there.span.fields()
        return self._starter.start(self._handle, operation, _device_of(here), options, here, sides=sides)

    def prepare(self, local: Local, remote: Remote, *, timeout: Timeout = None) -> Prepared:
        """Check two pools of blocks once. All have one size, and each side numbers its own from 0."""
        here, there, handle = Side(local, Region), Side(remote, Token), Handle()
        _native.call("prepare", self._handle, here.span, there.span, _native.millis(timeout), handle)
        return Prepared(handle, self._starter, _device_of(here))

    def send(self, tensor: torch.Tensor, **options: Unpack[Options]) -> Transfer:
        """Pass a tensor's bytes to the peer's next recv. It need not be registered."""
        return self._message(Operation.SEND, tensor, options)

    def recv(self, tensor: torch.Tensor, **options: Unpack[Options]) -> Transfer:
        """Take the peer's next message, which may be shorter than the tensor: see Transfer.nbytes."""
        return self._message(Operation.RECV, tensor, options)

    def _message(self, operation: Operation, tensor: torch.Tensor, options: Options) -> Transfer:
        buffer, tensor = buffer_of(tensor)
        storage = tensor.untyped_storage()
        return self._starter.start(self._handle, operation, tensor.device, options, storage, buffer=buffer)

    def notify(self, message: bytes, **options: Unpack[Options]) -> Transfer:
        """Give the peer's endpoint up to 1 MiB. On a GPU it follows the current stream, but never other transfers."""
        if message is None:  # which as a keyword means no notification
            raise TypeError("tutti: p2p: expected bytes, but got NoneType")
        return self._starter.start(self._handle, Operation.WRITE, self._device, {**options, "notify": message}, ())

    def check(self) -> None:
        """Raise why the connection has ended, if it has."""
        _native.call("wait", self._handle, 0, None)

    def close(self) -> None:
        """End it for both sides, which fails the transfers under way."""
        _native.call("close", self._handle, -1)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Connection) and self._facts["id"] == other._facts["id"]

    def __hash__(self) -> int:
        return hash(self._facts["id"])


class Prepared:
    """Two pools of blocks, between which transfers need only numbers: lists, or int32 or int64 CPU tensors."""

    def __init__(self, handle: Handle, starter: Starter, device: torch.device | None) -> None:
        self._handle, self._starter, self._device = handle, starter, device

    def read(self, dst: Numbers, src: Numbers, **options: Unpack[Options]) -> Transfer:
        """Copy the peer's block src[i] to this side's block dst[i], for each i."""
        return self._post(Operation.READ, dst, src, options)

    def write(self, dst: Numbers, src: Numbers, **options: Unpack[Options]) -> Transfer:
        """Copy this side's block src[i] to the peer's block dst[i]."""
        return self._post(Operation.WRITE, src, dst, options)

    def _post(self, operation: Operation, local: Numbers, remote: Numbers, options: Options) -> Transfer:
        (here, _here_alive), (there, _there_alive) = _numbers(local), _numbers(remote)
        return self._starter.start(self._handle, operation, self._device, options, self._handle, blocks=here + there)

    def close(self) -> None:
        """Wait for the transfers under way, and free what was prepared. Dropping it does so too, in the background."""
        _native.call("close", self._handle, -1)

    def __enter__(self) -> Prepared:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _device_of(side: Side[Region]) -> torch.device | None:
    """Return the GPU that a side is on, if any. Empty regions may lie anywhere."""
    return next((region.tensor.device for region in side.memories if region.tensor.is_cuda), None)


_NUMBER_TYPES = {torch.int32: Type.INT32, torch.int64: Type.INT64}


def _numbers(numbers: Numbers) -> tuple[Buffer, object]:
    """Return a buffer of block numbers, and what holds its memory."""
    if not isinstance(numbers, torch.Tensor):
        try:
            held = array.array("q", list(numbers) if isinstance(numbers, bytes | bytearray) else numbers)
        except OverflowError:
            raise ValueError("tutti: p2p: a block number is out of bounds") from None
        return (*held.buffer_info(), Type.INT64, Memory.HOST, 0), held
    numbers = unwrap(numbers, "a list of block numbers")
    if not numbers.is_cpu or numbers.dtype not in _NUMBER_TYPES:
        raise ValueError(
            f"tutti: p2p: the block numbers are {numbers.dtype} on {numbers.device}; pass int32 or int64 on the CPU"
        )
    dense = numbers.contiguous()
    check_storage("the block numbers", dense)
    return (dense.data_ptr(), dense.numel(), _NUMBER_TYPES[dense.dtype], Memory.HOST, 0), dense
