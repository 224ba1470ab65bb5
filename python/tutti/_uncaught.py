"""Tells `tutti run` when a group's failure ends this process, since Python with PyTorch takes seconds to exit."""

import functools
import sys
import traceback
from types import TracebackType

from tutti import _library


@functools.cache
def install() -> None:
    """Wrap sys.excepthook. It never sees an exception that the program catches, so the job can survive those."""
    previous = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        previous(kind, error, trace)
        interactive = sys.flags.inspect or hasattr(sys, "ps1")
        # A failure is known by its text, since a future or the program may have wrapped it in another exception.
        told = "".join(traceback.format_exception(kind, error, None))
        if not interactive and any(failure in told for failure in list(_library.failures)):
            _library.load().tutti_report_failure()

    sys.excepthook = report
