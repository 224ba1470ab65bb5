"""Runs faulty gloo jobs side by side, and leaves their dumps and output: faulty.py FOLDER FAULT:RANK...

The ranks are forked, so PyTorch is imported once. They dump when their job has stopped moving.
"""

import multiprocessing
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch._inductor  # or each rank would import it for its first dump, which takes seconds
import torch.distributed as dist
from torch._C._distributed_c10d import _dump_fr_trace, _dump_fr_trace_json

RANKS, STEPS, BAD_STEP = 4, 5, 3
QUIET_TICKS = 15
forking = multiprocessing.get_context("fork")


class Job:
    def __init__(self, folder, name):
        self.fault, culprit = name.split(":")
        self.culprit = int(culprit)
        self.folder = folder / self.fault
        self.folder.mkdir()
        self.calls = forking.RawArray("i", RANKS)
        self.steps = forking.RawArray("i", RANKS)
        self.dumped = forking.Barrier(RANKS - (self.fault == "kill"))

    def warm_up(self, rank):
        """Uses the names of the later groups for longer, and for other members."""
        dist.init_process_group("gloo", f"file://{self.folder}.first", rank=rank, world_size=RANKS)
        group = dist.new_group([1, 2])
        for _ in range(4 * STEPS):
            if rank in (1, 2):
                dist.all_reduce(torch.ones(3), group=group)
            dist.all_reduce(torch.ones(5))
        dist.destroy_process_group()

    def train(self, rank):
        if self.fault == "again":
            self.warm_up(rank)
        dist.init_process_group("gloo", f"file://{self.folder}.store", rank=rank, world_size=RANKS)
        tensor_group = [dist.new_group(pair) for pair in ([0, 1], [2, 3])][rank // 2]
        data_group = [dist.new_group(pair) for pair in ([0, 2], [1, 3])][rank % 2]

        def gather(group=None):
            dist.all_gather([torch.zeros(2) for _ in range(dist.get_world_size(group))], torch.ones(2), group)

        for step in range(STEPS):
            self.steps[rank] = step
            fault = self.fault if (rank, step) == (self.culprit, BAD_STEP) else None
            calls = [
                lambda: dist.all_reduce(torch.ones(32), group=tensor_group),
                lambda: dist.all_reduce(torch.ones(64), group=data_group),
                lambda: dist.all_reduce(torch.ones(8)),
                gather,
            ]
            match fault:
                case "stall" | "again":
                    threading.Event().wait()
                case "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                case "raise":
                    raise KeyError("label")
                case "skip":
                    del calls[2]
                case "extra":
                    calls.insert(0, lambda: gather(data_group))
                case "swap":
                    calls[1], calls[2] = calls[2], calls[1]
                case "dtype":
                    calls[1] = lambda: dist.all_reduce(torch.ones(64, dtype=torch.int32), group=data_group)
            for call in calls:
                self.calls[rank] += 1
                call()

    def dump_when_still(self, rank):
        quiet, made = 0, None
        while quiet < QUIET_TICKS:
            time.sleep(0.1)
            quiet = quiet + 1 if made == list(self.calls) and min(self.steps) >= BAD_STEP - 1 else 0
            made = list(self.calls)
        (self.folder / "pickle" / f"trace_{rank}").write_bytes(_dump_fr_trace())
        (self.folder / "json" / f"trace_{rank}.json").write_bytes(_dump_fr_trace_json())
        self.dumped.wait()  # or the first to leave would fail the others' calls
        os._exit(0)

    def run_rank(self, rank):
        for form in ("pickle", "json"):
            (self.folder / form).mkdir(exist_ok=True)
        os.dup2(os.open(self.folder / "job.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), sys.stderr.fileno())
        watcher = threading.Thread(target=self.dump_when_still, args=(rank,))
        watcher.start()
        try:
            self.train(rank)
        except Exception:
            sys.excepthook(*sys.exc_info())  # PyTorch's, which labels the lines with the rank
        watcher.join()


if __name__ == "__main__":
    torch.set_num_threads(1)
    jobs = [Job(Path(sys.argv[1]), name) for name in sys.argv[2:]]
    ranks = [forking.Process(target=job.run_rank, args=(rank,), daemon=True) for job in jobs for rank in range(RANKS)]
    for process in ranks:
        process.start()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # which ends the ranks too
    for process in ranks:
        process.join()
