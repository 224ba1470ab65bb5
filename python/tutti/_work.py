"""The handle that PyTorch gets for a call."""

import math
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Protocol

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from tutti import _background
from tutti._plan import Plan

# Signal handlers run between slices of a wait, but only on the main thread. Each unfinished future
# has a thread, and a thousand of those that woke as often would starve the rest.
_SLICE_SECONDS = 0.1
_QUIET_SLICE_SECONDS = 60


class Progress(Protocol):
    """Calls under way. Their failure is not raised, to keep it apart from a signal handler's exception."""

    error: Exception | None

    def wait(self, seconds: float) -> bool:
        """Report whether the calls ended in that time, well or with error."""


class Work(dist.Work):
    """A plan's calls, from before they start until their outcome is known.

    The outcome is settled once, by whichever thread first sees the calls end.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.awaited = False  # if it is still unsettled, a caller has given up on it
        self.reported = False  # a caller has got its error
        self._progress: Progress | None = None
        self._on_settled: Callable[[Work, Exception | None], object] | None = None
        self._captured: tuple[torch.cuda.Stream, torch.cuda.Event] | None = None
        self._joined = False  # a stream has waited for the captured calls
        self._polling = threading.Lock()
        self._settled = False
        self._error: Exception | None = None
        self._future: Future[list[Tensor]] | None = None

    @classmethod
    def completed(cls, results: list[Tensor]) -> "Work":
        work = cls(Plan())
        work.plan.results = results
        work.settle(None)
        return work

    @property
    def started(self) -> bool:
        return self._progress is not None

    @property
    def was_refused(self) -> bool:
        return isinstance(self._error, ValueError)

    def follow(self, progress: Progress, on_settled: Callable[["Work", Exception | None], object]) -> None:
        self._progress, self._on_settled = progress, on_settled

    def hold_leases(self) -> None:
        """Keep the leases that the plan has been given from a release before the calls end."""
        while self.plan.terms:
            self.plan.terms.pop().note_call(lambda: self._joined or self.poll(0))

    def join_capture(self, stream: torch.cuda.Stream) -> None:
        """Stand for calls that a CUDA graph has captured on stream. Only streams can wait for those."""
        self._captured = (stream, stream.record_event())

    def settle(self, error: Exception | None) -> None:
        self._error = error
        self._settled = True
        self.plan.release()
        if self._on_settled:
            self._on_settled(self, error)

    def poll(self, seconds: float) -> bool:
        """Wait for the outcome at most that long, and report whether it is known."""
        if self._settled or self._progress is None:
            return self._settled
        if not self._polling.acquire(timeout=_SLICE_SECONDS if seconds == math.inf else seconds):
            return self._settled
        try:
            if not self._settled and self._progress.wait(seconds):
                self.settle(self._progress.error or self._finish())
        finally:
            self._polling.release()
        return self._settled

    def await_outcome(self, seconds: float = math.inf) -> bool:
        deadline = time.monotonic() + seconds
        quiet = seconds == math.inf and threading.current_thread() is not threading.main_thread()
        slice_ = _QUIET_SLICE_SECONDS if quiet else _SLICE_SECONDS
        while not self.poll(max(0, min(slice_, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                return False
        return True

    def after_fork(self) -> None:
        self._polling = threading.Lock()  # its holder has stayed in the parent

    def _finish(self) -> Exception | None:
        try:
            self.plan.finish()
        except RuntimeError as error:
            return error
        return None

    def _require_started(self) -> None:
        if self._progress is None and not self._settled:
            raise RuntimeError("tutti: a coalesced call starts when its block ends; wait after that")

    # What follows is PyTorch's interface.

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Wait on the host. After a timeout the calls go on, and may be waited for again."""
        if self._captured:
            stream, event = self._captured
            torch.cuda.current_stream(stream.device).wait_event(event)
            self._joined = True
        elif not self._settled:
            self._require_started()
            seconds = timeout.total_seconds() if timeout else 0
            self.awaited = True
            if seconds <= 0:
                while not self.poll(math.inf):  # Only a wait with no limit can be part of a deadlock.
                    pass
            elif not self.await_outcome(seconds):
                raise dist.DistBackendError(f"tutti: the call has not finished after {seconds:g} s")
        if self._error:
            self.reported = True
            raise self._error
        return True

    def synchronize(self) -> None:
        self.wait()

    def block_current_stream(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self.poll(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        if self.poll(0) and self._error:
            self.reported = True
        return self._error

    def result(self) -> list[Tensor]:
        self.wait()
        return self.plan.results

    def source_rank(self) -> int:
        if self.plan.sender is None:
            raise RuntimeError("tutti: only a receive has a source rank")
        self.wait()
        return self.plan.sender.value

    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        if self._future is None:
            self._future = self._captured_future(self._captured[0]) if self._captured else self._chained_future()
        return self._future

    def _captured_future(self, stream: torch.cuda.Stream) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future(devices=[stream.device])
        with torch.cuda.stream(stream):  # whoever uses the future will wait for this stream
            future.set_result(self.plan.results)
        self._joined = True
        return future

    def _chained_future(self) -> Future[list[Tensor]]:
        # PyTorch's C++ takes the argument of set_exception for a result, and DDP then crashes.
        # An exception from a chained callback is an error to both languages.
        self._require_started()
        device = self.plan.device
        ended: Future[None] = Future(devices=[device] if device and self.plan.on_gpu else None)
        future = ended.then(lambda _: self.result())

        def complete() -> None:
            self.await_outcome()
            ended.set_result(None)

        if self._settled:
            complete()
        else:
            _background.run(complete)
        return future
