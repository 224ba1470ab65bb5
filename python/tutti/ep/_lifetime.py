"""Forms a group beside a process group of any backend, and leaves it at the latest when the process exits."""

import atexit
import contextlib
import os
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from tutti import _rendezvous, _uncaught
from tutti._library import ON_HOST
from tutti.ep._mover import Mover
from tutti.ep._native import Endpoint

# A group stays open when the program drops it, since a graph may still hold its calls.
_open: dict[Mover, None] = {}


def join(config: bytes, device: torch.device, rank: int, members: list[int], timeout: timedelta) -> Mover:
    """Wait for all members, which are global ranks. They meet in PyTorch's store, so the backend plays no part."""
    communicator = _rendezvous.join(dist.distributed_c10d._get_default_store(), rank, members, timeout)
    try:
        mover = Mover(Endpoint(communicator, config, ON_HOST if device.type == "cpu" else device.index), device)
    finally:
        with contextlib.suppress(dist.DistBackendError):  # the group's own communicator reports a lost rank
            communicator.close()
    _open[mover] = None
    return mover


def leave(mover: Mover, *, unwinding: bool = False, at_exit: bool = False) -> None:
    """Close a group. While an exception unwinds, do not wait for calls that other ranks may never make."""
    if mover not in _open:
        return
    try:
        mover.endpoint.close(abort=unwinding and mover.is_busy())
    except Exception as error:
        if not unwinding and not at_exit:
            raise
        print(error, file=sys.stderr)  # Raised, it would hide the exception under way, or skip other groups.
    finally:
        if not mover.endpoint.is_open:
            mover.staged.clear()
            del _open[mover]


def _leave_all() -> None:
    for mover in reversed(list(_open)):
        leave(mover, unwinding=hasattr(sys, "last_value"), at_exit=True)


_uncaught.install()
atexit.register(_leave_all)
os.register_at_fork(after_in_child=_open.clear)
