"""Starts real jobs for the tests. PyTorch is imported only by the ranks."""

import contextlib
import ctypes
import functools
import importlib.metadata
import importlib.util
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

RANKS = Path(__file__).parent / "ranks"
TIMEOUT_SECONDS = float(os.environ.get("JOB_TIMEOUT", "300"))


class World(NamedTuple):
    backend: str
    device: str

    def __str__(self):
        return f"{self.backend}-{self.device}"

    @property
    def marks(self):
        return [pytest.mark.gpu] if self.device == "cuda" else []


CPU = World("tutti", "cpu")
CUDA = World("tutti", "cuda")
DROP_IN = World("nccl", "cuda")


def in_worlds(*worlds):
    return pytest.mark.parametrize("world", [pytest.param(w, id=str(w), marks=w.marks) for w in worlds])


def _missing(reason):
    if os.environ.get("REQUIRE_PYTORCH") == "1":
        pytest.fail(f"{reason}, and REQUIRE_PYTORCH is 1", pytrace=False)
    pytest.skip(reason)


def require_module(name):
    if importlib.util.find_spec(name) is None:
        _missing(f"{name} is not installed")


def home():
    """Return the folder that holds bin/ and lib/."""
    if not importlib.metadata.entry_points(group="torch.backends", name="tutti"):
        _missing("the wheel that `tutti build` makes is not installed")
    folder = Path(os.environ.get("TUTTI_HOME") or Path(importlib.util.find_spec("tutti").origin).parent)
    if not (folder / "lib" / "libtutti.so").exists():
        _missing(f"{folder} has no lib/libtutti.so")
    return folder.absolute()


@functools.cache
def has_gpu():
    try:
        ctypes.CDLL("libcuda.so.1")  # far quicker than asking PyTorch
    except OSError:
        return False
    return "found: True" in python("import torch; print('found:', torch.cuda.is_available())").expect(0)


def require(world):
    require_module("torch")
    home()
    if world.device == "cuda" and not has_gpu():
        pytest.skip("PyTorch finds no GPU")


class Outcome(NamedTuple):
    status: int | None  # None after a timeout
    output: str

    def __str__(self):
        ending = "timed out" if self.status is None else f"ended with status {self.status}"
        return f"the job {ending}:\n{self.output}"

    def expect(self, status):
        print(self)  # pytest shows it if this or a later assertion fails
        assert self.status == status
        return self.output


class Process:
    """A command whose output goes to a file, so that it can be read while the command runs."""

    def __init__(self, command, env, log):
        self._log = log
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [str(word) for word in command],
                env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **env},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def running(self):
        return self._process.poll() is None

    def interrupt(self):
        self._process.send_signal(signal.SIGINT)

    def wait(self, seconds=TIMEOUT_SECONDS):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return Outcome(self._process.returncode, self.output)

    def stop(self):
        self._process.terminate()  # which both launchers pass on to their ranks
        self.wait(10)
        self._process.kill()


@contextlib.contextmanager
def started(command, **env):
    """Start a command. Its output is kept in the folder JOB_LOGS, if that is set."""
    kept = os.environ.get("JOB_LOGS")
    test = re.sub(r"\W+", "-", os.environ["PYTEST_CURRENT_TEST"].split("::")[-1])
    with tempfile.NamedTemporaryFile(prefix=test[:80], suffix=".log", dir=kept, delete=not kept) as log:
        process = Process(command, env, Path(log.name))
        try:
            yield process
        finally:
            process.stop()


def run(command, seconds=TIMEOUT_SECONDS, **env):
    with started(command, **env) as process:
        return process.wait(seconds)


def python(code, **env):
    return run([sys.executable, "-c", code], **env)


def drop_in():
    return str(home() / "lib" / "tutti" / "libnccl.so.2")


def tutti_run(world, ranks, *arguments):
    nccl = "tutti" if world == DROP_IN else "keep"  # whatever the number of GPUs
    return [home() / "bin" / "tutti", "run", "-n", ranks, "--nccl", nccl, "--", sys.executable, *arguments]


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    return [
        *launcher,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
        *arguments,
    ]
