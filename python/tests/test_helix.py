"""tutti.helix, pools and windows. Most cases are check_ functions in ranks/, run as those of test_checks.py are.

The checks make their smaller groups from the ranks of one job.
"""

import re
import sys
from pathlib import Path

import pytest

import jobs
import test_checks
from jobs import CPU, CUDA, DROP_IN, in_worlds
from test_checks import Job, for_each_check, for_each_job

EXAMPLE = Path(__file__).parents[2] / "examples" / "helix" / "decode.py"

ON_HOST = Job(CPU, 4, "helix_attention helix_errors pool_scopes pool_guards pool_windows pool_host")
JOBS = [
    ON_HOST,
    Job(CUDA, 4, "helix_attention helix_errors helix_streams pool_scopes pool_guards pool_windows"),
    Job(DROP_IN, 2, "helix_streams", "expandable"),
]


@for_each_check(JOBS)
def test_check(job, check):
    test_checks.test_check(job, check)


@for_each_job(JOBS)
def test_job_ends_cleanly(job):
    test_checks.test_job_ends_cleanly(job)


@pytest.mark.xdist_group(str(ON_HOST))
def test_leak_is_reported_at_the_exit():
    jobs.require(CPU)
    output = test_checks.run(ON_HOST)[0].expect(0)
    assert len(re.findall(r"the lease taken at \S+pool_host.py:\d+ was never released", output)) == ON_HOST.ranks


@in_worlds(CPU, CUDA)
def test_example_matches_one_process(world):
    jobs.require(world)
    ranks, env = (2, {"CUDA_VISIBLE_DEVICES": ""}) if world == CPU else (4, {})
    output = jobs.run([jobs.home() / "bin" / "tutti", "run", "-n", ranks, sys.executable, EXAMPLE], **env).expect(0)
    assert f"{ranks} ranks on {world.device}" in output
    assert "allocated 1 window" in output
    assert "matches one process" in output
