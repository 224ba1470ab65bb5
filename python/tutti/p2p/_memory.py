"""Regions and tokens, and the blocks of them that make the two sides of a transfer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeAlias, TypeVar

import torch

from tutti import _library
from tutti._cuda import await_streams
from tutti._guard import GuardedTensor, check_storage
from tutti._library import Memory, Type
from tutti._plan import unwrap
from tutti.p2p import _native
from tutti.p2p._native import RANGE, Handle, Result, Span, Timeout, int64

M = TypeVar("M", bound="_Memory")

_REBUILD = "p2p.Token(data) makes one of its bytes"
_BYTES = (bytes, bytearray, memoryview, str)


@dataclass(frozen=True)
class Blocks(Generic[M]):
    """Part of a region or of a token's range. The transfer that it is given to checks its bounds."""

    memory: M
    offset: int
    nbytes: int
    stride: int
    count: int


class _Memory:
    nbytes: int
    _names: tuple[int, int, int]  # the first fields of a tutti_p2p_range

    def range(self: M, offset: int, nbytes: int) -> Blocks[M]:
        """Return one block."""
        return self.strided(offset, nbytes, nbytes, 1)

    def strided(self: M, offset: int, nbytes: int, stride: int, count: int) -> Blocks[M]:
        """Return count blocks of nbytes each, whose starts are stride apart."""
        return Blocks(self, int64(offset), int64(nbytes), int64(stride), int64(count))

    def blocks(self: M, nbytes: int) -> Blocks[M]:
        """Return all of it, cut into blocks of nbytes each."""
        if nbytes < 1 or self.nbytes % nbytes:
            raise ValueError(f"tutti: p2p: {self.nbytes} bytes cannot be cut into blocks of {nbytes}")
        return self.strided(0, nbytes, nbytes, self.nbytes // nbytes)


class Token(_Memory):
    """Lets any peer of an endpoint reach one range. It holds a secret. Hand it over pickled, or as ``bytes(token)``."""

    writable: bool

    def __init__(self, data: bytes) -> None:
        self._span = Span.of(data)
        facts = _native.describe(None, self._span)
        self._data, self._names = bytes(data), (0, *self._span.fields())
        self.nbytes, self.writable = facts["nbytes"], facts["writable"]

    def __bytes__(self) -> bytes:
        return self._data

    def __reduce__(self) -> tuple[type["Token"], tuple[bytes]]:
        return Token, (self._data,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Token) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)


def span_of(token: Token) -> Span:
    if not isinstance(token, Token):
        raise TypeError(f"tutti: p2p: expected a Token, but got {type(token).__name__}; {_REBUILD}")
    return token._span


class Region(_Memory):
    """A registered tensor. Its endpoint keeps the memory alive until one of the two is closed."""

    tensor: torch.Tensor

    def __init__(self, handle: Handle, tensor: torch.Tensor, kept: dict[int, object]) -> None:
        self._handle, self._names, self._kept = handle, (handle.value or 0, 0, 0), kept
        self.tensor, self.nbytes = tensor, tensor.nbytes
        kept[self._names[0]] = tensor.untyped_storage()  # the tensor may be given another

    def advertise(self, offset: int = 0, nbytes: int | None = None, *, writable: bool = False) -> Token:
        """Return a token for a range, by default up to the end.

        A token carries no order of streams, so for a CUDA tensor this first waits for the current stream.
        """
        if self.tensor.is_cuda:
            await_streams([torch.cuda.current_stream(self.tensor.device)])
        token, nbytes = Result(), max(self.nbytes - offset, 0) if nbytes is None else nbytes
        _native.call("advertise", self._handle, int64(offset), int64(nbytes), bool(writable), token)
        return Token(bytes(token))

    def close(self, timeout: Timeout = None) -> None:
        """Revoke the tokens, and wait until no transfer touches the tensor. After a timeout, call it again."""
        _native.call("close", self._handle, _native.millis(timeout))
        self._kept.pop(self._names[0], None)

    def __enter__(self) -> "Region":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


Local: TypeAlias = Region | Blocks[Region] | Sequence[Region | Blocks[Region]]
Remote: TypeAlias = Token | Blocks[Token] | Sequence[Token | Blocks[Token]]


class Side(Generic[M]):
    """A tutti_p2p_side, with all that it names."""

    def __init__(self, parts: Local | Remote, kind: type[M]) -> None:
        self.memories: list[M] = []
        packed = []
        for part in parts if isinstance(parts, Sequence) and not isinstance(parts, _BYTES) else (parts,):
            memory = part.memory if isinstance(part, Blocks) else part
            if not isinstance(memory, kind):
                remedy = "the destination comes first, and a tensor must be registered"
                raise TypeError(
                    f"tutti: p2p: expected a {kind.__name__} or blocks of one, but got {type(memory).__name__}; "
                    f"{_REBUILD if kind is Token and isinstance(memory, _BYTES) else remedy}"
                )
            self.memories.append(memory)
            blocks = part if isinstance(part, Blocks) else memory.range(0, memory.nbytes)
            packed.append(RANGE.pack(*memory._names, blocks.offset, blocks.nbytes, blocks.stride, blocks.count))
        self.span = Span.of(b"".join(packed), RANGE.size)


def buffer_of(tensor: torch.Tensor) -> tuple[_library.Buffer, torch.Tensor]:
    """Describe a tensor's bytes, and return the tensor that has them. The library checks which GPU they are on."""
    if type(tensor) is not torch.Tensor:
        tensor = _unwrap(tensor)
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ValueError(f"tutti: p2p: the tensor is on {tensor.device}; only cpu and cuda are supported")
    dense = tensor.layout == torch.strided and not tensor.is_nested
    if not dense or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "tutti: p2p: the tensor is not plain and contiguous; register the one that it is a view of, and use strided"
        )
    check_storage("the tensor", tensor)
    memory = Memory.GPU if tensor.is_cuda else Memory.HOST
    return (tensor.data_ptr(), tensor.nbytes, Type.UINT8, memory, tensor.device.index or 0), tensor


def _unwrap(tensor: torch.Tensor) -> torch.Tensor:
    plain = unwrap(tensor, "p2p")
    if isinstance(tensor, GuardedTensor):  # the library refuses it too, but without its origin, and only at a wait
        raise ValueError(
            f"tutti: p2p: the tensor is of {tensor._term.name}, which could end while a peer uses it; "
            "use a tensor of your own, such as a clone or one from alloc_host"
        )
    return plain
