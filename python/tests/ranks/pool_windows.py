"""One-sided calls on tutti.Window."""

import time

import torch
import torch.distributed as dist
from helix_world import here, same
from world import raises

import tutti


def check_put_get_signal_and_wait(w):
    window, line = tutti.Window((2, 5), torch.int64, device=w.device), here()
    with window:
        window.tensor[0] = w.data(5)
        window.put(w.data(5, dtype=torch.int64) + 10, w.next, offset=5)
        window.signal(w.next)
        window.wait(w.previous)
        same(window.tensor[1].clone(), w.data(5, rank=w.previous, dtype=torch.int64) + 10)
        same(window.get(w.blank(4, dtype=torch.int64), w.previous, 1), w.data(5, rank=w.previous)[1:].long())
        window.check()
        dist.barrier()
        row = window.tensor[0]
        dist.all_reduce(row)
        same(row.clone(), w.everyones(5, dtype=torch.int64).sum(0))
    with raises(tutti.LeaseError, f"the window made at {line}has been closed"):
        row.sum()
    with raises(dist.DistBackendError, "closed the window"):
        window.signal(w.next)


def check_close_waits_for_the_put_that_a_queued_wait_stands_for(w):
    ones = torch.ones(4, device=w.device)
    with tutti.Window(4, device=w.device) as window:
        if w.rank == 0:
            time.sleep(0.05)
        window.put(ones, w.next)
        window.signal(w.next)
        window.wait(w.previous)
        received = window.tensor.clone()
    window.check()
    same(received, ones)


def check_bad_arguments(w):
    with raises(ValueError, "dtype is torch.complex64"):
        tutti.Window(4, torch.complex64, device=w.device)
    with tutti.Window(4, device=w.device) as window:
        for kind, pattern, arguments in [
            (TypeError, "has the dtype torch.int64", (w.blank(4).long(), 0)),
            (ValueError, "not contiguous", (w.blank(4)[::2], 0)),
            (ValueError, "do not fit", (w.blank(4), 0, 1)),
            (ValueError, "offset -1 is outside", (w.blank(4), 0, -1)),
            (ValueError, "99", (w.blank(4), 99)),
            (ValueError, "far past the limit", (w.blank(4), 1 << 32)),
        ]:
            for call in (window.put, window.get):
                with raises(kind, pattern):
                    call(*arguments)
