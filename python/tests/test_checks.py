"""Reports each check_ function of the modules in ranks/ as a case.

Starting a job costs seconds, so one job runs many checks; ranks/run_checks.py is its program.
"""

import ast
import collections
import functools
import json
import os
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pytest

import jobs
from jobs import CPU, CUDA, DROP_IN, RANKS, World


class Job(NamedTuple):
    world: World
    ranks: int
    modules: str
    variants: str = ""

    def __str__(self):
        return "-".join(str(part) for part in (self.world, self.ranks, *self.variants.split()))


VARIABLES = {
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "one_connection": {"CUDA_DEVICE_MAX_CONNECTIONS": "1"},
    "memory": {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]},
    "nonblocking": {"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"},
    "hook": {"TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK": "1"},
    "hosts": {"TUTTI_HOST_ID": "%r"},
}

ON_GPU = "collectives streams training"

# The longest come first.
JOBS = [
    Job(CPU, 4, "collectives backend failures training ep_checkpoints"),
    Job(CPU, 3, "collectives backend", "torchrun hosts"),
    *(Job(world, 8, ON_GPU) for world in (DROP_IN, CUDA)),
    *(Job(world, 4, f"{ON_GPU} bound_device", "device_id one_connection") for world in (DROP_IN, CUDA)),
    Job(DROP_IN, 2, ON_GPU, "torchrun expandable"),
    Job(DROP_IN, 2, ON_GPU, "hosts"),
    Job(CUDA, 2, ON_GPU, "expandable"),
    Job(CUDA, 3, "backend failures"),
    Job(DROP_IN, 2, "collectives streams bound_device", "device_id nonblocking"),
    Job(DROP_IN, 2, "memory", "memory"),
    Job(DROP_IN, 2, "full_card", "memory hook"),
    Job(CUDA, 2, "memory", "memory"),
]


def checks_of(job):
    return [
        f"{module}.{node.name}"
        for module in job.modules.split()
        for node in ast.parse((RANKS / f"{module}.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
    ]


def marks_of(job):
    alone = [pytest.mark.alone] if "memory" in job.variants else []
    return [*job.world.marks, *alone, pytest.mark.xdist_group(str(job))]


def launch(job, checks, folder, seconds):
    env = {name: value for variant in job.variants.split() for name, value in VARIABLES.get(variant, {}).items()}
    flags = ["--stuck-after", jobs.TIMEOUT_SECONDS / 3] + ["--bind-device"] * ("device_id" in job.variants)
    program = [RANKS / "run_checks.py", *flags, *job.world, folder, *checks]
    if "torchrun" not in job.variants:
        return jobs.run(jobs.tutti_run(job.world, job.ranks, *program), seconds, **env)
    if job.world == DROP_IN:
        env["LD_PRELOAD"] = jobs.drop_in()
    return jobs.run(jobs.torchrun(job.ranks, *program), seconds, **env)


def read_verdicts(folder):
    """Return, for each check, the failure or None of each rank that finished it."""
    verdicts = collections.defaultdict(dict)
    for path in sorted(Path(folder).glob("*.jsonl")):
        for line in path.read_text().splitlines():
            check, failure = json.loads(line)
            verdicts[check][path.stem] = failure
    return verdicts


@functools.cache
def run(job):
    """Return the last outcome, and each check's failure or None. The job goes on after a check that ends it."""
    deadline, left, failures = time.monotonic() + jobs.TIMEOUT_SECONDS, checks_of(job), {}
    for _attempt in range(4):
        with tempfile.TemporaryDirectory() as folder:
            outcome = launch(job, left, folder, deadline - time.monotonic())
            verdicts = read_verdicts(folder)
        while left:
            check = left.pop(0)
            by_rank = verdicts[check]
            lines = [f"rank {rank}: {failure}" for rank, failure in by_rank.items() if failure]
            fatal = len(by_rank) < job.ranks
            failures[check] = "\n".join([*lines, str(outcome)] if fatal else lines) or None
            if fatal:
                break
        if not left or time.monotonic() > deadline:
            break
    return outcome, failures


def for_each_check(listed):
    cases = [
        pytest.param(job, check, id=f"{job}-{check.replace('check_', '')}", marks=marks_of(job))
        for job in listed
        for check in checks_of(job)
    ]
    return pytest.mark.parametrize(("job", "check"), cases)


def for_each_job(listed):
    return pytest.mark.parametrize("job", [pytest.param(job, id=str(job), marks=marks_of(job)) for job in listed])


@for_each_check(JOBS)
def test_check(job, check):
    jobs.require(job.world)
    if failure := run(job)[1].get(check, "the job never got this far"):
        pytest.fail(failure, pytrace=False)


@for_each_job(JOBS)
def test_job_ends_cleanly(job):
    jobs.require(job.world)
    output = run(job)[0].expect(0)
    assert "Exception ignored" not in output
    assert "Exception in thread" not in output
