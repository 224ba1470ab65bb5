"""A symmetric window as a tensor."""

from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version

from tutti import _guard, _window_native
from tutti._buffers import ELEMENTS, Buffers
from tutti._library import BUFFER
from tutti._member import TIMEOUT, Member
from tutti._values import choice, dims_of, whole


class Window(Member):
    """An uninitialized tensor that all ranks of process_group allocate together, and those of a host reach directly.

    device is by default the current GPU, if there is one. There, calls go on the current stream.
    Only signals and collectives order a put or a get with the peer's own accesses. Before closing, all ranks
    must have finished theirs: call check, and then a barrier.
    """

    _what = "window"

    def __init__(
        self,
        shape: int | Sequence[int],
        dtype: torch.dtype = torch.float32,
        process_group: dist.ProcessGroup | None = None,
        *,
        device: torch.device | str | int | None = None,
        timeout: timedelta | float = TIMEOUT,
    ) -> None:
        super().__init__(process_group, device)
        (dims, count), element = dims_of(shape), choice("dtype", dtype, ELEMENTS)
        self._library = library = _window_native.load()
        self._destroy, self._term = library.tutti_window_close, _guard.Term(f"the window made at {_guard.caller()}")
        self._buffers, self._dtypes = Buffers(self.device, "the window"), (dtype,)
        memory = _window_native.Memory()
        self._create(
            timeout, lambda comm, out: library.tutti_window_create(comm, self._ordinal, element, count, out, memory)
        )
        self.tensor = self._term.cover(memory[0], dims, count * dtype.itemsize, dtype, self.device, None)
        """This rank's part."""

    def put(self, tensor: Tensor, peer: int, offset: int = 0) -> None:
        """Copy a tensor into the part of a peer, which is a rank of the process group, from the element at offset."""
        src, place = self._pack(tensor), _place(peer, offset)
        self._conclude(self._library.tutti_window_put(self._open_handle(), *place, src, self._stream()))

    def get(self, tensor: Tensor, peer: int, offset: int = 0) -> Tensor:
        """Fill a tensor from a peer's part, from the element at offset, and return it."""
        dst, place = self._pack(tensor), _place(peer, offset)
        self._conclude(self._library.tutti_window_get(self._open_handle(), dst, *place, self._stream()))
        increment_version(tensor)
        return tensor

    def signal(self, peer: int) -> None:
        """Signal a peer. It arrives after this rank's earlier puts and gets: on a GPU, those of its stream."""
        self._conclude(self._library.tutti_window_signal(self._open_handle(), whole("peer", peer, 32), self._stream()))

    def wait(self, peer: int) -> None:
        """Wait for one signal from a peer, and use it up. On a GPU it is the current stream that waits."""
        self._conclude(self._library.tutti_window_wait(self._open_handle(), whole("peer", peer, 32), self._stream()))

    def _pack(self, tensor: Tensor) -> bytes:
        return BUFFER.pack(*self._buffers.of("tensor", tensor, self._dtypes))

    def _closed(self) -> None:
        self._term.end("has been closed; close it after its last use, or clone its tensor")


def _place(peer: int, offset: int) -> tuple[int, int]:
    return whole("peer", peer, 32), whole("offset", offset, 64)
