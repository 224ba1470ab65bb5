"""How jobs end: by a fault, by Ctrl-C, or one rank at a time."""

import re
import time

import pytest

import jobs
from jobs import CPU, CUDA, DROP_IN, RANKS, in_worlds


def command(world, ending):
    jobs.require(world)
    return jobs.tutti_run(world, 3, RANKS / "endings.py", *world, ending)


@in_worlds(CPU, CUDA, DROP_IN)
@pytest.mark.parametrize(
    ("fault", "explanation"),
    [
        ("kill", r"rank 1\b.*(SIGKILL|killed)"),
        ("shape", r"disagree on the count: .*rank 1 gave 63"),
        ("dtype", r"disagree on the .*type: .*rank 1 gave int32"),
    ],
    ids=["kill", "shape", "dtype"],
)
def test_fault_ends_job_before_optimizer_step(world, fault, explanation):
    output = jobs.run(command(world, fault)).expect(1)
    assert re.search(explanation, output)
    assert all(f"[{rank}] finished step 0" in output for rank in range(3))
    assert "finished step 1" not in output


@in_worlds(CPU)
def test_uncaught_failure_ends_job_before_any_rank_has_exited(world):
    output = jobs.run(command(world, "slow")).expect(1)
    assert re.search(r"the job failed: .*rank 1 gave 63.*ranks 0-2 had to be stopped", output)


@in_worlds(CPU)
def test_caught_failure_is_not_reported(world):
    output = jobs.run(command(world, "recover")).expect(1)
    assert output.count("recovered") == 3
    assert "the job failed: first rank 2 exited with status 1" in output
    assert "disagree" not in output


@in_worlds(DROP_IN)
def test_fault_holds_streams_when_nothing_ends_job(world):
    jobs.require(world)
    command = jobs.torchrun(2, RANKS / "endings.py", *world, "held")
    outcome = jobs.run(command, LD_PRELOAD=jobs.drop_in(), TORCH_NCCL_ASYNC_ERROR_HANDLING="0")
    assert outcome.expect(0).count("the stream is still held") == 2


@in_worlds(CPU, CUDA, DROP_IN)
def test_rank_exits_without_destroying_its_group(world):
    output = jobs.run(command(world, "leave")).expect(0)
    assert output.count("went on without rank 1") == 2


@in_worlds(CPU, CUDA)
def test_ctrl_c_interrupts_wait(world):
    with jobs.started(command(world, "hang")) as job:
        deadline = time.monotonic() + jobs.TIMEOUT_SECONDS
        while job.running and job.output.count("about to wait") < 3 and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(0.5)
        job.interrupt()
        outcome = job.wait()
    print(outcome)
    assert outcome.status not in (0, None)
    for rank in range(3):
        assert f"[{rank}] was interrupted" in outcome.output
        assert f"[{rank}] left cleanly" in outcome.output
