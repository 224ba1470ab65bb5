"""Turns tensors into the library's buffers, and keeps what a set of calls needs until they end."""

import ctypes
from collections.abc import Sequence

import torch
from torch import Tensor

from tutti._guard import GuardedTensor, Term, plain
from tutti._library import BUFFER, CALL, UNUSED, Buffer, Memory, Operation, Reduction, Type

# The library's type for a dtype, and how many of those make one element. Any other dtype travels
# as bytes. Real types let the library tell ranks that their dtypes differ.
TYPES: dict[torch.dtype, tuple[Type, int]] = {
    torch.int8: (Type.INT8, 1),
    torch.uint8: (Type.UINT8, 1),
    torch.int32: (Type.INT32, 1),
    torch.uint32: (Type.UINT32, 1),
    torch.int64: (Type.INT64, 1),
    torch.uint64: (Type.UINT64, 1),
    torch.float16: (Type.FLOAT16, 1),
    torch.float32: (Type.FLOAT32, 1),
    torch.float64: (Type.FLOAT64, 1),
    torch.bfloat16: (Type.BFLOAT16, 1),
    torch.float8_e4m3fn: (Type.FLOAT8_E4M3, 1),
    torch.float8_e5m2: (Type.FLOAT8_E5M2, 1),
    torch.complex32: (Type.FLOAT16, 2),
    torch.complex64: (Type.FLOAT32, 2),
    torch.complex128: (Type.FLOAT64, 2),
}

_CPU = torch.device("cpu")
_TRANSFERS = (Operation.SEND, Operation.RECV)


class Plan:
    """Calls that start together, with the copies that surround them.

    A tensor whose memory does not hold its values in order, or not as the dtype that is to travel,
    is staged: copied in when it is added, and copied out by finish.
    """

    __slots__ = ("_borrowed", "_calls", "_copies", "_place", "_received", "device", "results", "sender", "terms")

    def __init__(self) -> None:
        self.device: torch.device | None = None
        self.results: list[Tensor] = []
        self.sender: ctypes.c_int32 | None = None  # of the latest receive
        self.terms: list[Term] = []  # of the leases and windows among its tensors
        self._place = (0, 0)  # the memory and device of every buffer
        self._received: tuple[int, ...] = ()  # addresses
        self._calls: list[tuple[tuple[int, ...], int, int]] = []
        self._borrowed: list[object] = []  # everything that the calls point to
        self._copies: list[tuple[Tensor, Tensor, Term | None]] = []  # to, from, and the term of the former

    @property
    def on_gpu(self) -> bool:
        return self._place[0] == Memory.GPU

    @property
    def is_empty(self) -> bool:
        return not self._calls

    @property
    def has_copies(self) -> bool:
        return bool(self._copies)

    @property
    def first_collective(self) -> Operation | None:
        return next((Operation(head[0]) for head, _, _ in self._calls if head[0] not in _TRANSFERS), None)

    @property
    def has_collective(self) -> bool:
        return self.first_collective is not None

    @property
    def only_receives(self) -> bool:
        return all(head[0] is Operation.RECV for head, _, _ in self._calls)

    @property
    def lone_transfer(self) -> tuple[int, int] | None:
        """The operation and peer, if the plan is one send or receive."""
        if len(self._calls) != 1 or self.has_collective:
            return None
        operation, _, peer, *_ = self._calls[0][0]
        return operation, peer

    def source(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Buffer:
        """Make a buffer that a call reads."""
        return self._buffer(tensor, dtype, True, False)

    def target(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Buffer:
        """Make a buffer that a call overwrites."""
        return self._buffer(tensor, dtype, False, True)

    def in_place(self, tensor: Tensor, dtype: torch.dtype | None = None) -> Buffer:
        """Make a buffer that a call reads and then overwrites."""
        return self._buffer(tensor, dtype, True, True)

    def received(self, tensor: Tensor) -> Buffer:
        """Make the target of a receive. If several have the same one, as in PyTorch's pipelines, the last wins."""
        buffer = self.target(tensor)
        if buffer[0] in self._received:
            return self.joined_target([tensor])
        self._received += (buffer[0],)
        return buffer

    def joined_target(self, tensors: Sequence[Tensor]) -> Buffer:
        """Make one buffer whose blocks end up in tensors, which have equal lengths."""
        blocks = [self._admit(tensor).data for tensor in tensors]
        joined = blocks[0].new_empty((len(blocks), blocks[0].numel()))
        for tensor, block, row in zip(tensors, blocks, joined, strict=True):
            self._copies.append((block, row.view(block.shape), _term_of(tensor)))
        return self.target(joined)

    def join(self, tensors: Sequence[Tensor]) -> Tensor:
        """Copy tensors end to end into a new one."""
        return torch.cat([self._admit(tensor).data.reshape(-1) for tensor in tensors])

    def add(
        self,
        operation: Operation,
        dst: Buffer = UNUSED,
        src: Buffer = UNUSED,
        *,
        dsts: Sequence[Buffer] = (),
        srcs: Sequence[Buffer] = (),
        reduction: int = Reduction.SUM,
        scalar: int = 0,
        peer: int = 0,
        tag: int = 0,
    ) -> None:
        sender = 0
        if operation is Operation.RECV:
            self.sender = ctypes.c_int32(peer)
            self._borrowed.append(self.sender)
            sender = ctypes.addressof(self.sender)
        lists = (self._array(dsts) if dsts else 0, self._array(srcs) if srcs else 0)
        head = (operation, reduction, peer, tag, *dst, *src, *lists)
        self._calls.append((head, sender, scalar))

    def pack(self, stream: int = 0) -> bytes:
        """Lay the calls out as an array of tutti_call."""
        calls = b""
        for head, sender, scalar in self._calls:
            calls += CALL.pack(*head, stream, sender, scalar)
        return calls

    def finish(self) -> None:
        """Copy staged results to their tensors, except to those whose lease or window has ended meanwhile."""
        if self._copies:
            # The only mode that may write to inference tensors as well as ordinary ones.
            with torch.inference_mode():
                for tensor, staged, term in self._copies:
                    if term is None or not term.ending:
                        tensor.copy_(staged)
            self._borrowed += self._copies  # on a GPU the copies are only queued
            self._copies = []

    def release(self) -> None:
        """Let go of the memory that the calls used."""
        self._borrowed.clear()
        self._copies.clear()

    def _buffer(self, given: Tensor, dtype: torch.dtype | None, reads: bool, writes: bool) -> Buffer:
        tensor = self._admit(given)
        own_dtype = tensor.dtype
        dtype = dtype or own_dtype
        if dtype != own_dtype or not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
            original = tensor.data  # out of autograd's sight, like the library's own writes
            tensor = original.new_empty(original.shape, dtype=dtype)
            if reads:
                tensor.copy_(original)
            if writes:
                self._copies.append((original, tensor, _term_of(given)))
        # The storage, since a caller can point the tensor at another one.
        self._borrowed.append(tensor.untyped_storage())
        type_, parts = TYPES.get(dtype) or (Type.UINT8, dtype.itemsize)
        return (tensor.data_ptr(), tensor.numel() * parts, type_, *self._place)

    def _admit(self, tensor: Tensor) -> Tensor:
        """Return the plain tensor behind tensor, if the library can use its memory."""
        if type(tensor) is not Tensor:
            if term := _term_of(tensor):
                self.terms.append(term)
            tensor = unwrap(tensor)
        if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
            raise ValueError(
                "tutti: nested and quantized tensors cannot be sent, and sparse ones only by "
                "all_reduce, in the COO layout; pass a dense tensor"
            )
        device = tensor.device
        if self.device is None:
            self._place = (Memory.HOST, 0) if device == _CPU else _gpu_place(device)
            self.device = device
        elif device != self.device:
            raise ValueError(f"tutti: one call has tensors on {self.device} and on {device}; use one device")
        if tensor.numel() and tensor.untyped_storage().nbytes() < _extent(tensor) * tensor.itemsize:
            raise ValueError("tutti: a tensor's storage has been freed or shrunk, as FSDP does between uses")
        return tensor

    def _array(self, buffers: Sequence[Buffer]) -> int:
        array = ctypes.create_string_buffer(b"".join(BUFFER.pack(*b) for b in buffers))
        self._borrowed.append(array)
        return ctypes.addressof(array)


def _term_of(tensor: Tensor) -> Term | None:
    return tensor._term if type(tensor) is GuardedTensor else None


def _extent(tensor: Tensor) -> int:
    """Return how many elements the storage of a tensor that is not empty must hold."""
    if tensor.is_contiguous():
        span = tensor.numel()
    else:
        span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return int(tensor.storage_offset()) + span


def _gpu_place(device: torch.device) -> tuple[int, int]:
    if device.type != "cuda":
        raise ValueError(f"tutti: a tensor is on {device}; only cpu and cuda are supported")
    return Memory.GPU, device.index


def unwrap(tensor: Tensor, name: str = "an argument") -> Tensor:
    if type(tensor) is GuardedTensor:
        return plain(tensor, name)
    if not isinstance(tensor, Tensor):
        raise TypeError(f"tutti: expected a tensor, not {type(tensor).__name__}")
    if type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__:
        return tensor  # a subclass with memory of its own, such as Parameter

    from torch.distributed._functional_collectives import AsyncCollectiveTensor

    if isinstance(tensor, AsyncCollectiveTensor):
        return tensor.wait()
    raise TypeError(
        f"tutti: a {type(tensor).__name__} has no memory of its own; pass the plain tensor "
        "inside it, such as DTensor.to_local()"
    )
