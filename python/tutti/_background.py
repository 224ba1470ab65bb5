"""Threads that wait for work on which no caller waits.

Every task gets a thread at once. With a fixed number, an unmatched receive, or a future's callback
that waits for another future, would hold up the rest.
"""

import os
import queue
import threading
import time
from collections.abc import Callable

_Inbox = queue.SimpleQueue[Callable[[], object] | None]

# Appending and popping are atomic, so the lists need no lock.
_idle: list[_Inbox] = []
_threads: list[tuple[threading.Thread, _Inbox]] = []


def run(task: Callable[[], object]) -> None:
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        # A daemon, since Python joins other threads before the exit handler that ends their waits.
        thread = threading.Thread(target=_serve, args=(inbox,), name="tutti", daemon=True)
        thread.start()
        _threads.append((thread, inbox))
    inbox.put(task)


def stop(seconds: float) -> None:
    """End the threads. One that is inside PyTorch when the interpreter ends aborts the process."""
    deadline = time.monotonic() + seconds
    while _threads:
        thread, inbox = _threads.pop()
        inbox.put(None)
        thread.join(max(0, deadline - time.monotonic()))
    _idle.clear()


def _serve(inbox: _Inbox) -> None:
    while task := inbox.get():
        task()
        del task  # and with it the tensors
        _idle.append(inbox)


def _forget() -> None:
    _idle.clear()
    _threads.clear()


os.register_at_fork(after_in_child=_forget)
