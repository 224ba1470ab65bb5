"""Gathers calls that must start together.

On a GPU, a receive that is queued alone can hold up a later send: streams share hardware queues.
"""

import sys
import threading
from types import FrameType

import torch.distributed as dist

from tutti._plan import Plan
from tutti._work import Work

# How far batch_isend_irecv is from Batch.for_transfer, with room for __torch_function__.
_MAX_DEPTH = 12


class Batch(threading.local):
    """The batch that this thread has open on a group, if any.

    Older versions of PyTorch announce a batch_isend_irecv only to their built-in backends. Others
    get one send or receive after another, so its length is read from the caller's argument.
    """

    announced: Work | None = None
    _inferred: Work | None = None
    _caller: FrameType | None = None
    _missing = 0

    def for_transfer(self) -> tuple[Work | None, bool]:
        """Return the batch that a transfer belongs to, if any, and whether it is time to start."""
        if self.announced:
            return self.announced, False
        caller = _batching_caller()
        if caller is not self._caller:
            self.take()  # which an exception has left open
            if caller:
                self._inferred, self._caller = Work(Plan()), caller
                self._missing = len(caller.f_locals["p2p_op_list"])
        self._missing -= 1
        return (self._inferred, False) if caller and self._missing else (self.take(), True)

    def take(self) -> Work | None:
        work = self.announced or self._inferred
        self.announced = self._inferred = self._caller = None
        return work


def _batching_caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    for _ in range(_MAX_DEPTH):
        if frame is None or frame.f_code is dist.batch_isend_irecv.__code__:
            return frame
        frame = frame.f_back
    return None
