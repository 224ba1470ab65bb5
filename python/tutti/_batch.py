"""Gathers calls that must start together.

On a GPU, a receive that is queued alone can hold up a later send: streams share hardware queues.
"""

import sys
import threading
from types import FrameType

import torch.distributed as dist

from tutti._plan import Plan
from tutti._work import Work

# How far batch_isend_irecv is from Batch.notice_transfer, with room for __torch_function__.
_MAX_DEPTH = 12


class Batch(threading.local):
    """The batch that this thread has open on a group, if any."""

    work: Work | None = None
    _caller: FrameType | None = None
    _missing = 0

    def open(self) -> None:
        self.work, self._caller = Work(Plan()), None

    def take(self) -> Work | None:
        work, self.work, self._caller = self.work, None, None
        return work

    def notice_transfer(self) -> bool:
        """Open a batch if this transfer begins a batch_isend_irecv, and report whether it ends one.

        Older versions of PyTorch announce batches only to their built-in backends. Others get one
        send or receive after another, so the length is read from the caller's argument.
        """
        if self.work and not self._caller:
            return False  # announced
        caller = _batching_caller()
        if caller is not self._caller:  # the last one ended in an exception, or there was none
            self.take()
            if caller:
                self.open()
                self._caller, self._missing = caller, len(caller.f_locals["p2p_op_list"])
        self._missing -= 1
        return caller is not None and self._missing == 0


def _batching_caller() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    for _ in range(_MAX_DEPTH):
        if frame is None or frame.f_code is dist.batch_isend_irecv.__code__:
            return frame
        frame = frame.f_back
    return None
