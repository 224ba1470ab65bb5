"""Times dist.all_reduce of float32 on CPUs, with Tutti and gloo taking turns in one job."""

import argparse
import statistics
import sys
import time
from typing import cast

import torch
import torch.distributed as dist

import harness

SIZES = {"8 B": 8, "1 KiB": 2**10, "64 KiB": 2**16, "1 MiB": 2**20, "16 MiB": 2**24, "128 MiB": 2**27}
BACKENDS = ("tutti", "gloo")
BATCH_SECONDS = 0.05


def validate(group: dist.ProcessGroup, count: int) -> None:
    pattern, size = torch.arange(count).remainder(251).float(), group.size()
    tensor = pattern + group.rank()
    dist.all_reduce(tensor, group=group)
    if not torch.equal(tensor, pattern * size + size * (size - 1) / 2):
        sys.exit(f"{dist.get_backend(group)} gave a wrong sum of {count} elements")


def time_batch(group: dist.ProcessGroup, tensor: torch.Tensor, calls: int) -> float:
    """Return the seconds of one call, on the slowest rank."""
    dist.barrier(group)
    start = time.perf_counter()
    for _ in range(calls):
        dist.all_reduce(tensor, group=group)
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX, group)
    return seconds.item()


def measure(rounds: int) -> None:
    dist.init_process_group("tutti")
    groups = [cast("dist.ProcessGroup", dist.new_group(backend=backend)) for backend in BACKENDS]
    for label, nbytes in SIZES.items():
        tensor = torch.zeros(nbytes // 4)  # whose sums never overflow
        for group in groups:
            validate(group, len(tensor))
        batches = [(group, 1 + int(BATCH_SECONDS / time_batch(group, tensor, 5))) for group in groups]
        samples = [[time_batch(group, tensor, calls) for group, calls in batches] for _ in range(rounds)]
        if dist.get_rank() == 0:
            harness.report(label, [statistics.median(column) for column in zip(*samples, strict=True)])
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=harness.positive, default=2)
    parser.add_argument("--rounds", type=harness.positive, default=11, help="batches of which the median is taken")
    parser.add_argument("--bind", action="store_true", help="pin each rank to its share of the cores")
    options = parser.parse_args()
    if harness.is_rank():
        measure(options.rounds)
        return
    job = harness.Job([*harness.tutti_run(options.ranks, *["--bind"] * options.bind), *sys.argv])
    job.finish(600)
    if job.status != 0:
        job.explain("the job")
        sys.exit(1)
    rows = [["size", "tutti, µs", "gloo, µs", "speed-up"]]
    for label, (ours, theirs) in job.results.items():
        rows.append([label, f"{ours * 1e6:,.1f}", f"{theirs * 1e6:,.1f}", f"{theirs / ours:.1f}x"])
    print(f"all_reduce on {options.ranks} ranks, PyTorch {torch.__version__}")
    harness.print_table(rows)


if __name__ == "__main__":
    main()
