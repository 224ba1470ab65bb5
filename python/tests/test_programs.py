"""Ordinary programs, which know nothing of the tests."""

import re
import sys
from pathlib import Path

import jobs
from jobs import CPU, DROP_IN, RANKS, in_worlds

EXAMPLE = Path(__file__).parents[2] / "examples" / "pytorch" / "train.py"


@in_worlds(CPU, DROP_IN)
def test_example_learns(world):
    jobs.require(world)
    ranks, env = (2, {"CUDA_VISIBLE_DEVICES": ""}) if world == CPU else (8, {})
    output = jobs.run([jobs.home() / "bin" / "tutti", "run", "-n", ranks, sys.executable, EXAMPLE], **env).expect(0)
    assert f"{ranks} ranks, backend {world.backend}" in output
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert losses[-1] < losses[0] / 4


@in_worlds(CPU, DROP_IN)
def test_accelerate(world):
    jobs.require(world)
    jobs.require_module("accelerate")
    output = jobs.run(jobs.tutti_run(world, 4, RANKS / "with_accelerate.py", *world)).expect(0)
    assert output.count(f"matches one process on {world.backend}") == 4
