"""Lets Ctrl-C, or a deadline, end a wait inside the library.

Python runs signal handlers only between bytecodes, so the library calls back while it waits. An
ordinary function cannot serve: a handler would run at its entry, outside any ``try``, and ctypes
would print the KeyboardInterrupt and drop it. A generator resumes inside its ``try``.
"""

import math
import operator
import threading
import time
from collections.abc import Iterator

from tutti._library import Interrupt


class _Waiter(threading.local):
    """Why this thread's wait should end. A generator can run on only one thread at a time."""

    def __init__(self) -> None:
        self.deadline = math.inf
        self.raised: BaseException | None = None
        self.should_stop = self._verdicts().__next__
        self.should_stop()  # enters the try

    def _verdicts(self) -> Iterator[bool]:
        while True:
            try:
                while True:
                    yield self.raised is not None or time.monotonic() >= self.deadline
            except GeneratorExit:  # noqa: PERF203
                return
            except BaseException as raised:
                self.raised = raised

    def reraise(self) -> None:
        """Raise what a signal handler raised during the wait, if anything."""
        raised, self.raised = self.raised, None
        if raised is not None:
            raise raised


waiter = _Waiter()

# Takes waiter as its argument, and reaches the generator without a Python frame in between.
callback = Interrupt(operator.methodcaller("should_stop"))
