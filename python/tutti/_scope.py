"""The only source of leased tensors. Each has a scope from its birth, which alone decides when it ends."""

import ctypes
import os
from collections.abc import Sequence
from types import TracebackType
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from tutti import _guard, _library
from tutti._lease import QUARANTINED, RELEASED, Lease, Pin, lease_of
from tutti._library import ON_HOST, Type
from tutti._values import dims_of
from tutti._window_native import POOLED

if TYPE_CHECKING:
    from tutti._pool import Pool


class Scope:
    """Owns leases for the length of a ``with`` block. An exception quarantines them: they are never lent again."""

    def __init__(self, pool: "Pool", inputs: Sequence[Tensor], origin: str) -> None:
        self._pool, self._library, self._inputs, self._origin = pool, pool._library, inputs, origin
        self._leases: dict[Lease, None] = {}  # an ordered set
        self._handle = ctypes.c_void_p()
        self._parent: Scope | None = None
        self._stream = 0
        self._is_open = self._in_capture = False

    def empty(self, shape: int | Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
        """Lease an uninitialized tensor. If the pool has no free window for it, all ranks allocate one together."""
        self._require_open("Scope.empty")
        if not isinstance(dtype, torch.dtype):
            raise TypeError(f"tutti: dtype is {dtype!r}; pass the shape as one tuple, and then a torch.dtype")
        pool, origin, (dims, count) = self._pool, _guard.caller(), dims_of(shape)
        if pool._stream() != self._stream:
            raise ValueError(
                f"tutti: the scope begun at {self._origin} is for another stream; open one under the current stream"
            )
        lease, nbytes = Lease(pool, origin), count * dtype.itemsize
        status = self._library.tutti_scope_take(self._handle, Type.UINT8, nbytes, os.fsencode(origin), lease.native)
        if not status:
            lease.move(self)
        pool._conclude(status)
        pin = None if lease.native[POOLED] or pool._ordinal != ON_HOST else Pin(lease)
        return lease.cover(lease.native[0], dims, nbytes, dtype, pool.device, pin)

    def escape(self, tensor: Tensor) -> Tensor:
        """Let a tensor outlive this scope, and return it. One that would do so anyway is left as it is.

        Its lease passes to the parent. From an outermost scope it passes to none, and must be released or adopted.
        """
        self._require_open("Scope.escape")
        if lease := lease_of(tensor, self._pool):
            lease.check("Scope.escape")
            if lease.scope is self:
                _library.check(self._library.tutti_scope_escape(self._handle, lease.native))
                lease.escapes = True
            elif lease.scope is not None and lease.scope._is_within(self):
                raise ValueError(f"tutti: {lease.name} belongs to a scope within this one; let it escape that first")
        return tensor

    def adopt(self, tensor: Tensor) -> Tensor:
        """Make this the scope of a leased tensor, and return it. An ordinary tensor is left as it is."""
        self._require_open("Scope.adopt")
        if lease := lease_of(tensor, self._pool):
            lease.check("Scope.adopt")
            self._adopt(lease)
        return tensor

    def __enter__(self) -> "Scope":
        if self._handle:
            raise ValueError(f"tutti: the scope made at {self._origin} has been entered before; make another")
        pool, origin = self._pool, os.fsencode(self._origin)
        for tensor in self._inputs:
            if lease := lease_of(tensor, pool):
                lease.check("Pool.scope")
        handle, self._stream, self._in_capture = pool._open_handle(), pool._stream(), pool._is_capturing()
        parent = pool._scopes[-1] if pool._scopes else None
        if parent is not None and parent._stream == self._stream:
            _library.check(self._library.tutti_scope_nest(parent._handle, origin, self._handle))
        else:
            _library.check(self._library.tutti_scope_begin(handle, self._stream, origin, self._handle))
            if parent is not None and self._in_capture and not parent._in_capture:
                parent = None  # whose stream cannot wait for work that is only being captured
        self._parent, self._is_open = parent, True
        pool._scopes.append(self)
        inputs, self._inputs = self._inputs, ()
        try:
            for tensor in inputs:
                self.adopt(tensor)
        except BaseException:
            self._end(failed=True)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        # The garbage collector closes a dropped generator at another time on each rank. So that leaves the
        # scope open, for its parent or the pool to report.
        if kind is not GeneratorExit:
            self._end(failed=error is not None)

    def _end(self, *, failed: bool) -> None:
        busy = [lease for lease in self._leases if not failed and not lease.escapes and lease.is_in_use()]
        errors = [lease.withhold("Scope.End") for lease in busy]
        escaped = self._settle(failed)
        _library.check(self._library.tutti_scope_end(self._handle, failed))
        parent = self._parent
        if parent is not None and parent._is_open and parent._stream != self._stream:
            for lease in escaped:
                parent._adopt(lease)
        if errors:
            raise errors[0]

    def _settle(self, failed: bool) -> list[Lease]:
        """Do to the records what the library does at a scope's end, and return the leases that escape."""
        if not self._is_open:
            return []
        scopes, parent = self._pool._scopes, self._parent
        if scopes[-1] is not self:
            for inner in [scope for scope in scopes if scope._parent is self and scope._stream == self._stream]:
                inner._settle(True)
        self._is_open = False
        scopes.remove(self)
        escaped = []
        for lease in list(self._leases):
            if failed or not lease.escapes:
                lease.end(QUARANTINED if failed else RELEASED)
            else:
                lease.move(parent if parent is not None and parent._stream == self._stream else None)
                escaped.append(lease)
        return escaped

    def _adopt(self, lease: Lease) -> None:
        _library.check(self._library.tutti_scope_adopt(self._handle, lease.native))
        lease.move(self)

    def _is_within(self, outer: "Scope") -> bool:
        return self._parent is not None and (self._parent is outer or self._parent._is_within(outer))

    def _require_open(self, op: str) -> None:
        if not self._is_open:
            state = "has ended" if self._handle else "has not been entered"
            raise ValueError(
                f"tutti: {op}: the scope made at {self._origin} {state}; call this within `with pool.scope() as scope:`"
            )
