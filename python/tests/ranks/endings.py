"""Programs that end in unusual ways: endings.py BACKEND DEVICE ENDING. Rank 1 is the odd one."""

import atexit
import contextlib
import itertools
import os
import signal
import sys
import time

import torch
import torch.distributed as dist
from world import World, same


def train_until(fault, w, after_step=torch.Tensor.item):
    weight = w.data(64)
    for step in range(2):
        gradient = w.data(64)
        if step == 1 and w.rank == 1:
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            gradient = {"shape": gradient[:63], "dtype": gradient.int()}[fault]
        dist.all_reduce(gradient, async_op=True).wait()
        weight[: len(gradient)] -= gradient.float()  # by hand, since torch.optim takes long to import
        after_step(weight.sum())  # item waits for the GPU
        print(f"finished step {step}", flush=True)
        dist.barrier()


def stay_held(w):
    def expect_no_progress_in_second_step(result):
        if next(steps) == 0:
            result.item()
            return
        passed = torch.cuda.current_stream().record_event()
        time.sleep(2)
        print("the stream went on" if passed.query() else "the stream is still held", flush=True)
        time.sleep(2)  # or this rank's exit would be a second fault for the other
        os._exit(0)

    steps = itertools.count()
    train_until("shape", w, expect_no_progress_in_second_step)


def exit_slowly(w):
    atexit.register(time.sleep, 1000)
    try:
        dist.all_reduce(w.data(63 if w.rank == 1 else 64), async_op=True).get_future().wait()
    finally:
        dist.destroy_process_group()


def recover(w):
    with contextlib.suppress(dist.DistBackendError):
        dist.all_reduce(w.data(63 if w.rank == 1 else 64), group=dist.new_group())
    time.sleep(1.5)  # longer than the launcher allows a job that has failed
    dist.barrier()
    print("recovered", flush=True)
    dist.barrier()
    if w.rank == 2:
        raise KeyError("unrelated")


def leave(w):
    others = dist.new_group([0, 2])
    tensor = w.data(1000)
    dist.all_reduce(tensor)
    same(tensor, w.everyones(1000).sum(0))
    if w.rank == 1:
        return
    if w.device.type == "cpu" and os.fork() == 0:
        sys.exit()  # runs the exit handlers, which must leave the parent's groups alone
    for _ in range(30):
        tensor = w.data(1000)
        dist.all_reduce(tensor, group=others, async_op=True).get_future().wait()
        same(tensor, w.everyones(1000)[::2].sum(0))
        time.sleep(0.1)
    print("went on without rank 1")


def hang(w):
    # Each rank waits in its own way and group, so that nothing but the signal can end its wait.
    groups = [dist.new_group() for _ in w.ranks]
    for group in groups:
        dist.all_reduce(w.data(1), group=group)
    tensor, group = w.data(1), groups[w.rank]
    print("about to wait", flush=True)
    try:
        if w.rank == 0:
            dist.all_reduce(tensor, group=group)
        elif w.rank == 1:
            dist.all_reduce(tensor, group=group, async_op=True).wait()
        else:
            dist.recv(tensor, 0, group=group)
    except KeyboardInterrupt:
        print("was interrupted", flush=True)
        dist.barrier()
        dist.destroy_process_group()
        print("left cleanly", flush=True)
        sys.exit(130)


if __name__ == "__main__":
    backend, device, ending = sys.argv[1:]
    world = World(backend, device)
    world.join()
    programs = {"leave": leave, "held": stay_held, "hang": hang, "slow": exit_slowly, "recover": recover}
    if ending in programs:
        programs[ending](world)
    else:
        train_until(ending, world)
