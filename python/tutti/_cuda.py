"""Queues calls on CUDA streams, and follows them from the host.

A communicator that fails frees its streams and leaves the outputs undefined. So a result counts
only once the host has seen its event pass, and after that has found the communicator sound.
"""

import math
import time
from collections.abc import Hashable, Iterable

import torch

from tutti._communicator import Communicator
from tutti._plan import Plan

# The shortest sleep takes longer than a small collective.
_SPIN_SECONDS = 200e-6
# A long wait is left to the library, which can then find a deadlock. It waits for the whole stream,
# so it is cut short now and then, in case another thread has queued more.
_LONG_SECONDS, _SYNC_SECONDS = 0.2, 3

# For each stream, the event that follows its latest call.
_latest: dict[int, torch.cuda.Event] = {}


def is_capturing(device: torch.device | None) -> bool:
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


def await_streams(streams: Iterable[torch.cuda.Stream]) -> None:
    """Poll, since CUDA's own wait would hold off Ctrl-C for as long as another rank holds up a call."""
    start = time.monotonic()
    for event in [stream.record_event() for stream in streams]:
        while not event.query():
            _pause(time.monotonic() - start)


def _pause(waited: float) -> None:
    if waited > _SPIN_SECONDS:
        time.sleep(min(waited / 256, 0.01))


class Streams:
    """A communicator's side streams, on which asynchronous calls overlap with computation."""

    def __init__(self) -> None:
        self._lanes: dict[Hashable, torch.cuda.Stream] = {}

    def fork(self, plan: Plan) -> torch.cuda.Stream:
        """Return the stream for plan, ordered after what the current one has been given so far."""
        # A send or receive can wait long for its peer, so each peer and direction has a stream.
        lane = (plan.device, plan.has_collective, plan.lone_transfer)
        stream = self._lanes.get(lane)
        if stream is None:
            stream = self._lanes[lane] = torch.cuda.Stream(plan.device, priority=-1)
        stream.wait_stream(torch.cuda.current_stream(plan.device))
        return stream


def enqueue(communicator: Communicator, plan: Plan, stream: torch.cuda.Stream) -> None:
    communicator.run(plan.pack(stream.cuda_stream))
    if plan.has_copies:
        with torch.cuda.stream(stream):
            plan.finish()


class Queued:
    """The progress of all that a stream has been given so far."""

    def __init__(self, communicator: Communicator, stream: torch.cuda.Stream) -> None:
        self.error: Exception | None = None
        self._communicator = communicator
        self._stream: int = stream.cuda_stream
        self._event = _latest[self._stream] = stream.record_event()
        self._start = time.monotonic()

    def _is_last(self) -> bool:
        return _latest[self._stream] is self._event

    def wait(self, seconds: float) -> bool:
        # Event.synchronize would hold off Ctrl-C.
        began = time.monotonic()
        try:
            while not self._event.query():
                now = time.monotonic()
                if now - began >= seconds:
                    return False
                if seconds == math.inf and now - began > _LONG_SECONDS and self._is_last():
                    self._communicator.sync(self._stream, _SYNC_SECONDS)
                    continue
                _pause(now - self._start)
            self._communicator.check()
        except RuntimeError as error:  # CUDA's or the library's
            self.error = error
        return True
