"""This side's record of a lease, which lets a tensor be checked without a call to the library."""

import ctypes
from typing import TYPE_CHECKING

from torch import Tensor

from tutti import _guard, _library, _window_native

if TYPE_CHECKING:
    from tutti._pool import Pool
    from tutti._scope import Scope

RELEASED = "is used after its release; use it within its scope, let it escape, or clone it"
QUARANTINED = "is used after its scope failed or was left open, which quarantined it; take another"


class Lease(_guard.Term):
    __slots__ = ("escapes", "native", "pool", "scope")

    def __init__(self, pool: "Pool", origin: str) -> None:
        super().__init__(f"the lease taken at {origin}")
        self.pool, self.native = pool, _window_native.Lease()
        self.scope: Scope | None = None  # None also once it has escaped from the outermost
        self.escapes = False

    def move(self, scope: "Scope | None") -> None:
        if self.scope is not None:
            del self.scope._leases[self]
        if scope is not None:
            scope._leases[self] = None
        self.scope, self.escapes = scope, False

    def end(self, ending: str) -> None:
        self.move(None)
        super().end(ending)


def lease_of(tensor: object, pool: "Pool") -> Lease | None:
    """Return the lease that a tensor is of, or a view of; None for any other tensor."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"tutti: expected a tensor, not {type(tensor).__name__}")
    if not isinstance(tensor, _guard.GuardedTensor) or not isinstance(tensor._term, Lease):
        return None
    if tensor._term.pool is not pool:
        raise ValueError(f"tutti: {tensor._term.name} is of another pool")
    return tensor._term


class Pin:
    """Keeps ordinary host memory for as long as anything points to it. Dropping it changes nothing in the pool."""

    def __init__(self, lease: Lease) -> None:
        library = _window_native.load()
        self._drop, self._handle = library.tutti_pin_drop, ctypes.c_void_p()
        _library.check(library.tutti_lease_pin(lease.native, self._handle))

    def __del__(self) -> None:
        self._drop(self._handle)
