"""Reports each check_ function of the modules in ranks/ as a case.

Starting a job costs seconds, so one job runs many checks; ranks/run_checks.py is its program.
"""

import ast
import functools
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

import jobs
from jobs import CPU, CUDA, DROP_IN, RANKS, World


class Job(NamedTuple):
    world: World
    ranks: int
    modules: str
    variant: str = ""

    def __str__(self):
        return "-".join(str(part) for part in (self.world, self.ranks, self.variant) if part)


VARIABLES = {
    "expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "memory_expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "one_connection": {"CUDA_DEVICE_MAX_CONNECTIONS": "1"},
    "nonblocking": {"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"},
}

ON_GPU = "collectives streams training"

JOBS = [
    Job(CPU, 4, "collectives backend failures training"),
    Job(CPU, 3, "collectives backend", "torchrun"),
    *(Job(world, 8, ON_GPU) for world in (DROP_IN, CUDA)),
    *(Job(world, 4, f"{ON_GPU} bound_device", "device_id") for world in (DROP_IN, CUDA)),
    *(Job(world, 4, ON_GPU, "one_connection") for world in (DROP_IN, CUDA)),
    *(Job(world, 2, ON_GPU, "expandable") for world in (DROP_IN, CUDA)),
    *(Job(world, 2, ON_GPU) for world in (DROP_IN, CUDA)),
    Job(CUDA, 3, "backend failures"),
    Job(DROP_IN, 2, f"{ON_GPU} bound_device", "nonblocking"),
    Job(DROP_IN, 2, "collectives", "torchrun"),
    *(Job(world, 2, "memory", "memory") for world in (DROP_IN, CUDA)),
    Job(DROP_IN, 2, "memory", "memory_expandable"),
]


def checks_of(job):
    return [
        f"{module}.{node.name}"
        for module in job.modules.split()
        for node in ast.parse((RANKS / f"{module}.py").read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("check_")
    ]


def marks_of(job):
    alone = [pytest.mark.alone] if job.modules == "memory" else []
    return [*job.world.marks, *alone, pytest.mark.xdist_group(str(job))]


@functools.cache
def run(job):
    """Return the job's outcome and, for each check, the verdicts of the ranks that finished it."""
    env = dict(VARIABLES.get(job.variant, {}))
    launch = jobs.torchrun if job.variant == "torchrun" else jobs.tutti_run
    if job.variant == "torchrun" and job.world == DROP_IN:
        env["LD_PRELOAD"] = str(jobs.home() / "lib" / "tutti" / "libnccl.so.2")
    flags = ["--bind-device"] if "bound_device" in job.modules else []
    with tempfile.TemporaryDirectory() as folder:
        outcome = jobs.run(launch(job.ranks, RANKS / "run_checks.py", *flags, *job.world, folder, *checks_of(job)), **env)
        verdicts = {}
        for path in sorted(Path(folder).glob("*.jsonl")):
            for line in path.read_text().splitlines():
                check, failure = json.loads(line)
                verdicts.setdefault(check, {})[path.stem] = failure
    return outcome, verdicts


def cases():
    for job in JOBS:
        for check in checks_of(job):
            yield pytest.param(job, check, id=f"{job}-{check.replace('check_', '')}", marks=marks_of(job))


@pytest.mark.parametrize(("job", "check"), list(cases()))
def test_check(job, check):
    jobs.require(job.world)
    outcome, verdicts = run(job)
    by_rank = verdicts.get(check, {})
    if failures := [f"rank {rank}: {failure}" for rank, failure in by_rank.items() if failure]:
        pytest.fail("\n".join([*failures, str(outcome)]), pytrace=False)
    if len(by_rank) < job.ranks:
        fatal = next(name for name in checks_of(job) if len(verdicts.get(name, {})) < job.ranks)
        pytest.fail(str(outcome) if fatal == check else f"the job ended earlier, in {fatal}", pytrace=False)


@pytest.mark.parametrize("job", [pytest.param(job, id=str(job), marks=marks_of(job)) for job in JOBS])
def test_job_ends_cleanly(job):
    jobs.require(job.world)
    output = run(job)[0].expect(0)
    assert "Exception ignored" not in output
    assert "Exception in thread" not in output
