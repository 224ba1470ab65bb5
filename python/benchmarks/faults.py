"""Times how long a job lasts after one of its ranks is killed, or passes a wrong shape or dtype.

Tutti runs under `tutti run`, and gloo under torchrun.
"""

import argparse
import os
import re
import signal
import sys
import time

import torch
import torch.distributed as dist

import harness

BACKENDS = {"drop-in": "nccl", "backend": "tutti", "gloo": "gloo"}
COUNT = 2**16

# What Tutti must say.
EXPLANATIONS = {"kill": "rank 1 .*killed", "shape": f"rank 1 gave {COUNT - 1}", "dtype": "rank 1 gave int32"}


def run_rank(backend: str, device: str, fault: str) -> None:
    dist.init_process_group(backend)
    for step in range(4):
        tensor = torch.ones(COUNT, device=device)
        if step == 3 and dist.get_rank() == 1:
            tensor = {"kill": tensor, "shape": tensor[1:], "dtype": tensor.int()}[fault]
            harness.report("fault", time.monotonic())
            if fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
        dist.all_reduce(tensor)
        tensor[0].item()
    dist.destroy_process_group()


def measure(contender: str, fault: str, options: argparse.Namespace) -> tuple[str, bool]:
    """Return the table's cell, and whether the job ended as it should."""
    launcher = harness.tutti_run(options.ranks, "--nccl", "tutti" if contender == "drop-in" else "keep")
    if contender == "gloo":
        launcher = harness.torchrun(options.ranks)
    job = harness.Job([*launcher, *sys.argv, "--contenders", contender, "--faults", fault])
    job.finish(options.timeout)
    ended = time.monotonic()  # a clock that all processes share
    if "fault" not in job.results:
        job.explain(f"{contender}, before the fault,")
        return "failed", False
    if not job.status:
        return "timed out" if job.status is None else "not noticed", False
    if contender != "gloo" and not re.search(EXPLANATIONS[fault], job.output):
        job.explain(contender)
        return "no culprit", False
    return f"{ended - job.results['fault']:.2f}", True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], help="default: cuda, if there is a GPU")
    parser.add_argument("--contenders", nargs="+", choices=BACKENDS, help="default: all that can run")
    parser.add_argument("--faults", nargs="+", choices=EXPLANATIONS, default=list(EXPLANATIONS))
    parser.add_argument("--ranks", type=int, choices=range(2, 65), default=4, metavar="N")
    parser.add_argument("--timeout", type=harness.positive, default=60, help="seconds for each job")
    options = parser.parse_args()
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    contenders = options.contenders or [name for name in BACKENDS if name != "drop-in" or device == "cuda"]
    if "drop-in" in contenders and device != "cuda":
        parser.error("drop-in needs a GPU")
    if harness.is_rank():
        run_rank(BACKENDS[contenders[0]], device, options.faults[0])
        return
    results = {name: [measure(name, fault, options) for fault in options.faults] for name in contenders}
    print(f"seconds from the fault to the job's end, {options.ranks} ranks on {device}, PyTorch {torch.__version__}")
    rows = [[name, *(cell for cell, _ in row)] for name, row in results.items()]
    harness.print_table([["contender", *options.faults], *rows])
    sys.exit(not all(good for name, row in results.items() if name != "gloo" for _, good in row))


if __name__ == "__main__":
    main()
