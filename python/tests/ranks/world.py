"""What the programs in this folder share. Only those that test more than the backend import tutti."""

import contextlib
import os
import re
import signal
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map


class World:
    def __init__(self, backend, device_type):
        self.backend = backend
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        self.ranks = range(self.size)
        self.next, self.previous = (self.rank + 1) % self.size, (self.rank - 1) % self.size
        self.device = torch.device("cpu")
        if device_type == "cuda":
            self.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
            torch.cuda.set_device(self.device)
        self.folder = None  # that all ranks share

    def join(self, **options):
        dist.init_process_group(self.backend, timeout=timedelta(seconds=90), **options)

    def data(self, *shape, rank=None, dtype=torch.float32):
        """Return a rank's input: whole numbers from 0 to 3, so that sums are exact in any order."""
        return _numbers(shape, self.rank if rank is None else rank).to(dtype).to(self.device)

    def everyones(self, *shape, dtype=torch.float32):
        return torch.stack([_numbers(shape, rank) for rank in self.ranks]).to(dtype).to(self.device)

    def blank(self, *shape, dtype=torch.float32):
        return torch.full(shape, 99).to(dtype).to(self.device)


def _numbers(shape, seed):
    return torch.randint(4, shape, generator=torch.Generator().manual_seed(seed))


def same(actual, expected):
    # On the host, since each kernel would wait for its process's turn on a shared GPU.
    torch.testing.assert_close(*tree_map(torch.Tensor.cpu, (actual, expected)), rtol=0, atol=0)


@contextlib.contextmanager
def alarm(handler):
    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    yield
    signal.signal(signal.SIGALRM, previous)


@contextlib.contextmanager
def raises(kind, pattern="", **attributes):
    try:
        yield
    except kind as error:
        text, found = str(error), {name: getattr(error, name) for name in attributes}
    else:
        raise AssertionError(f"{kind.__name__} was not raised")
    assert re.search(pattern, text), f"{pattern!r} is not in {text!r}"
    assert found == attributes, found
