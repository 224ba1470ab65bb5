"""tutti.ep. Most cases are the check_ functions of ranks/ep_*.py, which run as those of test_checks.py do."""

import sys
from pathlib import Path

import jobs
import test_checks
from jobs import CPU, CUDA, DROP_IN, RANKS, in_worlds
from test_checks import Job, for_each_check, for_each_job

EXAMPLE = Path(__file__).parents[2] / "examples" / "moe" / "compare.py"

JOBS = [
    Job(CPU, 3, "ep_moves ep_gradients ep_errors"),
    Job(CUDA, 3, "ep_moves ep_gradients ep_errors"),
    Job(CUDA, 4, "ep_streams"),
    Job(CUDA, 2, "ep_moves ep_streams", "hosts"),
    Job(DROP_IN, 2, "ep_gradients ep_streams", "expandable"),
]


@for_each_check(JOBS)
def test_check(job, check):
    test_checks.test_check(job, check)


@for_each_job(JOBS)
def test_job_ends_cleanly(job):
    test_checks.test_job_ends_cleanly(job)


@in_worlds(CPU, CUDA)
def test_example_matches_one_process(world):
    jobs.require(world)
    ranks, env = (2, {"CUDA_VISIBLE_DEVICES": ""}) if world == CPU else (4, {})
    output = jobs.run([jobs.home() / "bin" / "tutti", "run", "-n", ranks, sys.executable, EXAMPLE], **env).expect(0)
    assert f"{ranks} ranks on {world.device}" in output
    assert "matches one process" in output


@in_worlds(CPU, CUDA)
def test_killed_rank_is_named_or_masked(world, tmp_path):
    jobs.require(world)
    output = jobs.run([sys.executable, RANKS / "ep_killed.py", world.device, tmp_path / "store"]).expect(0)
    assert output.count("went on without rank 1") == 2
    assert "Exception ignored" not in output
