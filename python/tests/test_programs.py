"""Ordinary programs, which know nothing of the tests."""

import re
import socket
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


def test_two_nodes_of_torchrun_survive_a_restart(tmp_path):
    jobs.require(CPU)
    with socket.socket() as reserved:  # PyTorch's store can listen beside it
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--max-restarts", 3]
        launcher += ["--master-addr", "127.0.0.1", "--master-port", reserved.getsockname()[1]]
        first, second = ([*launcher, "--node-rank", i, RANKS / "restarted.py", tmp_path / "failed"] for i in range(2))
        with jobs.started(first, TUTTI_HOST_ID="a") as node:
            outputs = jobs.run(second, TUTTI_HOST_ID="b").expect(0), node.wait().expect(0)
    assert "failing on purpose" in outputs[0]
    assert all("sum 2.0" in output for output in outputs)
