"""The other process of test_p2p.py, which evaluates the expressions that it is sent."""

import functools
import sys
from multiprocessing.connection import Connection

import torch

from tutti import p2p

GUARD = 0xEE


@functools.cache
def pattern(nbytes, seed):
    return torch.randint(256, (nbytes,), dtype=torch.uint8, generator=torch.Generator().manual_seed(seed))


class Guarded:
    """A region of an odd size, several MiB inside an allocation that may span several expandable segments."""

    BEFORE, NBYTES, AFTER = (3 << 20) + 1, (21 << 20) + 3, 4099

    def __init__(self, endpoint, kind, seed):
        total = self.BEFORE + self.NBYTES + self.AFTER
        shared = endpoint.alloc_host(total) if kind == "shared" else None
        self.whole = shared.tensor if shared else torch.empty(total, dtype=torch.uint8, device=kind)
        self.inner = self.whole.fill_(GUARD)[self.BEFORE : -self.AFTER].copy_(pattern(self.NBYTES, seed))
        self.region, self.offset = (shared, self.BEFORE) if shared else (endpoint.register(self.inner), 0)
        self.blocks = self.region.range(self.offset, self.NBYTES)

    def advertise(self):
        return self.region.advertise(self.offset, self.NBYTES, writable=True)

    def holds(self, seed):
        guards = torch.cat([self.whole[: self.BEFORE], self.whole[-self.AFTER :]])
        return bool((guards == GUARD).all()) and torch.equal(self.inner.cpu(), pattern(self.NBYTES, seed))


if __name__ == "__main__":
    pipe = Connection(int(sys.argv[1]))
    names = {"endpoint": p2p.Endpoint(sys.argv[2], name="other"), "Guarded": Guarded, "torch": torch}
    while request := pipe.recv():
        try:
            pipe.send(eval(request, names))
        except Exception as error:  # noqa: PERF203
            pipe.send(error)
