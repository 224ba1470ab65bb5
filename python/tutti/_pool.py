"""A pool of windows, and the claims of CUDA graphs on it."""

import contextlib
import ctypes
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.graph import increment_version

from tutti import _guard, _library, _window_native
from tutti._buffers import ELEMENTS, Buffers
from tutti._errors import LeaseError
from tutti._lease import RELEASED, lease_of
from tutti._library import CALL, Operation, Reduction, Status
from tutti._member import TIMEOUT, Member
from tutti._scope import Scope
from tutti._values import whole


class PoolStats(NamedTuple):
    """A pool's counters, which are the same on all ranks. The last four count what it has now, by state."""

    hits: int
    """Leases of a window that was free."""
    misses: int
    """Leases of a new window."""
    fallbacks: int
    """Leases of ordinary memory."""
    evictions: int
    """Free windows that were closed to make room."""
    nbytes: int
    free: int
    leased: int
    quarantined: int
    in_graphs: int


class Pool(Member):
    """Lends tensors in windows, which take at most limit bytes on each rank. Past that it lends ordinary memory.

    All ranks of process_group make it, and then take and release the same leases in the same order, from one thread
    at a time. device is by default the current GPU, if there is one. close raises LeaseError for a leak.
    """

    _what = "pool"

    def __init__(
        self,
        process_group: dist.ProcessGroup | None = None,
        *,
        limit: int,
        device: torch.device | str | int | None = None,
        timeout: timedelta | float = TIMEOUT,
    ) -> None:
        super().__init__(process_group, device)
        limit = whole("limit", limit, 64)
        self._library = library = _window_native.load()
        self._destroy, self._buffers = library.tutti_pool_close, Buffers(self.device, "the pool")
        self._scopes: list[Scope] = []  # that are open, the innermost last
        self._create(timeout, lambda comm, out: library.tutti_pool_create(comm, self._ordinal, limit, out))

    def scope(self, *inputs: Tensor) -> Scope:
        """Return a scope for a ``with`` block, within the innermost that is open. It adopts the inputs' leases."""
        return Scope(self, inputs, _guard.caller())

    def release(self, tensor: Tensor) -> None:
        """End the lease of a tensor, and so of all its views, without waiting for its scope."""
        lease = lease_of(tensor, self)
        if lease is None:
            raise ValueError("tutti: Pool.release: the tensor is not leased; pass one from Scope.empty, or its view")
        if lease.ending:
            raise LeaseError(
                f"tutti: Pool.release: {lease.name} has been released already; "
                "release it once, or leave that to its scope"
            )
        if lease.is_in_use():
            raise lease.withhold("Pool.release")
        status = self._library.tutti_lease_release(lease.native)
        if status != Status.ERROR_ARGUMENT:  # which means that another thread is in a call
            lease.end(RELEASED)
        _library.check(status)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over all ranks in place, on the pool's communicator whatever the backend, and return it."""
        self._open_handle()
        try:
            buffer = self._buffers.of("tensor", tensor, ELEMENTS)
        except Exception as error:
            self._communicator.refuse(Operation.ALL_REDUCE, str(error).removeprefix("tutti: "))
            raise
        head = (Operation.ALL_REDUCE, Reduction.SUM, 0, 0)
        self._communicator.run(CALL.pack(*head, *buffer, *buffer, 0, 0, self._stream(), 0, 0))
        increment_version(tensor)
        return tensor

    def stats(self) -> PoolStats:
        words = _window_native.Stats()
        _library.check(self._library.tutti_pool_get_stats(self._open_handle(), words))
        return PoolStats._make(words[: len(PoolStats._fields)])

    @contextlib.contextmanager
    def capture(self, graph: torch.cuda.CUDAGraph, **options: Any) -> Iterator["Claim"]:
        """Stand in for ``torch.cuda.graph(graph, **options)``, and give the graph its leases until Claim.release.

        Those are the leases that exist when the capture begins, and those taken in it.
        """
        handle = ctypes.c_void_p()
        _library.check(self._library.tutti_claim_begin(self._open_handle(), handle))
        claim = Claim(self, graph, handle)
        try:
            with torch.cuda.device(self.device), torch.cuda.graph(graph, **options):
                yield claim
        except BaseException:  # a graph that was not finished is never replayed
            self._library.tutti_claim_close(handle, self._stream())
            handle.value = None
            raise
        _library.check(self._library.tutti_claim_seal(handle))
        claim._sealed = True


class Claim:
    """A graph's hold on the memory of its leases. Dropping it, or the graph, releases nothing."""

    def __init__(self, pool: Pool, graph: torch.cuda.CUDAGraph, handle: ctypes.c_void_p) -> None:
        self._pool, self._graph, self._handle = pool, graph, handle
        self._sealed = False

    def release(self) -> None:
        """Give the memory back, and reset the graph, so that a later replay raises. Releasing again does nothing.

        All ranks do this at the same point. The last replay must have been on the current stream, or before it.
        """
        if not self._handle:
            return
        if not self._sealed:
            raise ValueError("tutti: Claim.release: the capture is still in progress; release after its block")
        _library.check(self._pool._library.tutti_claim_close(self._handle, self._pool._stream()))
        self._handle.value = None
        self._graph.reset()
