"""This side's record of a lease, which lets a tensor be checked without a call to the library."""

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING

from torch import Tensor

from tutti import _guard, _library, _window_native
from tutti._errors import LeaseError

if TYPE_CHECKING:
    from tutti._pool import Pool
    from tutti._scope import Scope

RELEASED = "is used after its release; use it within its scope, let it escape, or clone it"
QUARANTINED = "is used after its scope failed or was left open, which quarantined it; take another"
_CALLS_KEPT = 64  # before a lease looks for those that have ended


class Lease(_guard.Term):
    __slots__ = ("_calls", "escapes", "native", "pool", "scope")

    def __init__(self, pool: "Pool", origin: str) -> None:
        super().__init__(f"the lease taken at {origin}")
        self.pool, self.native = pool, _window_native.Lease()
        self.scope: Scope | None = None  # None also once it has escaped from the outermost
        self.escapes = False
        self._calls: list[Callable[[], bool]] = []

    def note_call(self, is_over: Callable[[], bool]) -> None:
        if len(self._calls) >= _CALLS_KEPT:
            self.is_in_use()
        self._calls.append(is_over)

    def is_in_use(self) -> bool:
        """Report whether a call has yet to end. The library sees neither one that is staged nor one in a batch."""
        self._calls = [is_over for is_over in self._calls if not is_over()]
        return bool(self._calls)

    def withhold(self, op: str) -> LeaseError:
        """Quarantine this lease alone, in a scope of its own that fails, and return the error for its release."""
        library, scope = self.pool._library, ctypes.c_void_p()
        _library.check(library.tutti_scope_begin(self.pool._open_handle(), self.pool._stream(), None, scope))
        status = library.tutti_scope_adopt(scope, self.native)
        _library.check(library.tutti_scope_end(scope, True) or status)
        self.end(RELEASED)
        return LeaseError(
            f"tutti: {op}: {self.name} is still used by a call in progress, so it is quarantined; "
            "wait for that call before the release"
        )

    def move(self, scope: "Scope | None") -> None:
        if self.scope is not None:
            del self.scope._leases[self]
        if scope is not None:
            scope._leases[self] = None
        self.scope, self.escapes = scope, False

    def end(self, ending: str) -> None:
        self.move(None)
        self._calls = []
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
