"""Tutti's collectives for PyTorch.

Installing this package is enough for ``torch.distributed.init_process_group("tutti")``: PyTorch
finds the backend through an entry point. Importing it does not import PyTorch.

``Window`` is memory that the ranks of a host reach directly, and a ``Pool`` lends such memory within scopes.

Three modules are imported by name: ``tutti.ep`` has dispatch and combine for mixtures of experts,
``tutti.helix`` has decode attention over a sharded KV cache, and ``tutti.p2p`` has one-sided transfers.
"""

import importlib
from typing import TYPE_CHECKING

from tutti._dump import dump
from tutti._register import register

__all__ = [
    "Claim",
    "LeaseError",
    "MismatchError",
    "PeerError",
    "Pool",
    "PoolStats",
    "Scope",
    "Window",
    "dump",
    "register",
]

# These need PyTorch, so they are imported at their first use.
_MODULES = {
    "Claim": "_pool",
    "LeaseError": "_errors",
    "MismatchError": "_errors",
    "PeerError": "_errors",
    "Pool": "_pool",
    "PoolStats": "_pool",
    "Scope": "_scope",
    "Window": "_window",
}

if TYPE_CHECKING:
    from tutti._errors import LeaseError, MismatchError, PeerError
    from tutti._pool import Claim, Pool, PoolStats
    from tutti._scope import Scope
    from tutti._window import Window
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"tutti.{_MODULES[name]}"), name)
