"""Starts plans on a communicator, and owns their work until it has ended."""

import atexit
import os
import sys

import torch
from torch.distributed import DistBackendError

from tutti import _background, _cuda, _uncaught
from tutti._communicator import Communicator
from tutti._errors import LeaseError
from tutti._plan import Plan
from tutti._work import Work

# How long to wait for what ends at once when its communicator does.
_GRACE_SECONDS = 2


class Scheduler:
    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._streams = _cuda.Streams()
        # An ordered set. It keeps tensors alive for the library after a caller drops their Work.
        self._unsettled: dict[Work, None] = {}
        self._failed: list[Work] = []
        _open[self] = None

    def run(self, plan: Plan) -> None:
        """Make the calls, and return when their results may be used."""
        if not plan.on_gpu:
            self._communicator.run(plan.pack())
            plan.finish()
            return
        stream = torch.cuda.current_stream(plan.device)
        _cuda.enqueue(self._communicator, plan, stream)
        if not _cuda.is_capturing(plan.device):
            work = Work(plan)
            self._unsettled[work] = None
            work.follow(_cuda.Queued(self._communicator, stream), self._settled)
            work.wait()

    def start(self, work: Work) -> None:
        """Start work's calls in the background."""
        plan = work.plan
        if plan.on_gpu and _cuda.is_capturing(plan.device):
            stream = self._streams.fork(plan)
            _cuda.enqueue(self._communicator, plan, stream)
            work.join_capture(stream)
            return
        self._sweep()
        self._unsettled[work] = None
        try:
            if plan.on_gpu:
                stream = self._streams.fork(plan)
                _cuda.enqueue(self._communicator, plan, stream)
                work.follow(_cuda.Queued(self._communicator, stream), self._settled)
            else:
                work.follow(self._communicator.start(plan.pack()), self._settled)
        except (ValueError, DistBackendError) as refusal:
            self._forget(work)
            work.settle(refusal)
            raise
        if not plan.on_gpu and work.poll(0) and work.was_refused:
            work.wait()  # raises, at the line that is to blame
        if plan.has_copies:  # which must not wait for a caller who may never come
            _background.run(work.await_outcome)

    def await_collectives(self) -> None:
        for work in self._started():
            if work.plan.has_collective:
                work.await_outcome()

    def close(self, *, at_exit: bool = False) -> None:
        """Finish what other ranks may need from this one, and leave. Raise a failure that nobody has seen."""
        unwinding = sys.exc_info()[0] is not None or hasattr(sys, "last_value")
        try:
            for work in self._started():
                if not work.poll(0) and (unwinding or work.awaited):
                    return  # Nobody wants to wait for it again.
                if work.plan.on_gpu or not work.plan.only_receives:
                    work.await_outcome()
            if self._failed and not any(work.reported for work in self._failed):
                self._failed[0].wait()
            self._communicator.close()
        except (DistBackendError, LeaseError) as error:
            if not unwinding and not at_exit:
                raise
            print(error, file=sys.stderr)  # Raised, it would hide the exception under way, or skip other groups.
        finally:
            self.abort()

    def abort(self) -> None:
        _open.pop(self, None)
        self._communicator.abort()
        for work in self._started():
            work.await_outcome(_GRACE_SECONDS)
        self._failed.clear()

    def after_fork(self) -> None:
        for work in self._unsettled:
            work.after_fork()

    def _started(self) -> list[Work]:
        return [work for work in list(self._unsettled) if work.started]

    def _sweep(self) -> None:
        """Release work that was dropped. Looking at two for each new one keeps up with any caller."""
        for work in list(self._unsettled)[:2]:
            settled = work.poll(0)
            self._forget(work)
            if not settled:
                self._unsettled[work] = None  # to the back

    def _settled(self, work: Work, error: Exception | None) -> None:
        self._forget(work)
        # A receive that nobody waits for may well stay unanswered.
        if error and not work.plan.only_receives and not work.was_refused:
            self._failed.append(work)

    def _forget(self, work: Work) -> None:
        self._unsettled.pop(work, None)


_open: dict[Scheduler, None] = {}


def any_communicator() -> Communicator:
    for scheduler in _open:
        return scheduler._communicator
    raise DistBackendError("tutti: this process has no group of the tutti backend")


def _close_all() -> None:
    """Leave at exit, so that other ranks do not take this one for dead."""
    for scheduler in reversed(list(_open)):
        scheduler.close(at_exit=True)
    _background.stop(_GRACE_SECONDS)


def _disown_all() -> None:
    """Leave the parent's communicators alone when a forked child exits."""
    for scheduler in _open:
        scheduler.after_fork()
    _open.clear()


_uncaught.install()
atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)
