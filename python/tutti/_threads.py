"""Counts the threads that may make a call. A cycle of waits is certain only if all of them wait."""

import sys
import threading
import traceback
from types import FrameType

from tutti._library import CountThreads

# A thread that is wholly inside these functions acts only when another thread asks it to.
_SERVICES = (
    "concurrent.futures.thread._worker",
    "multiprocessing.",
    "queue.",
    "selectors.",
    "threading.",
    "torch.utils.data.",
    "tqdm.",
    "tutti._background.",
    "tutti._threads.",  # the library's thread, while it counts
)


def _is_service(top: FrameType) -> bool:
    names = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame, _ in traceback.walk_stack(top))
    return all(name.startswith(_SERVICES) for name in names)


def _count(_argument: int | None) -> int:
    timers = {thread.ident for thread in threading.enumerate() if isinstance(thread, threading.Timer)}
    return sum(ident in timers or not _is_service(top) for ident, top in sys._current_frames().items())


callback = CountThreads(_count)
