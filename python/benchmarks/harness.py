"""What the benchmarks share: starting jobs, hearing from their ranks, and printing tables."""

import atexit
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_RESULT = "result: "


class Job:
    """A running job. Its output goes to a file, which can be read at any time."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> None:
        self.status: int | None = None  # still None after a timeout
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115  # deleted with this object
        env = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", **(env or {})}
        self._process = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=self._log, stderr=self._log)
        atexit.register(self._stop)

    @property
    def output(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    @property
    def results(self) -> dict[str, Any]:
        """All that the ranks have passed to report."""
        return dict(json.loads(text) for text in re.findall(f"{_RESULT}(.*)\n", self.output))

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def finish(self, seconds: float) -> None:
        """Wait for the job, and end it if it takes longer than that."""
        deadline = time.monotonic() + seconds
        while self.running and time.monotonic() < deadline:
            time.sleep(0.005)
        self.status = self._process.returncode
        self._stop()

    def explain(self, name: str) -> None:
        ending = "timed out" if self.status is None else f"ended with status {self.status}"
        print(f"{name} {ending}:", *self.output.splitlines()[-40:], sep="\n  ", file=sys.stderr)

    def _stop(self) -> None:
        self._process.terminate()  # which both launchers pass on to their ranks
        self._process.wait()


def is_rank() -> bool:
    return "RANK" in os.environ


def report(name: str, value: object) -> None:
    print(_RESULT + json.dumps([name, value]), flush=True)


def tutti_run(ranks: int, *flags: str) -> list[str]:
    return [sys.executable, "-m", "tutti", "run", "-n", str(ranks), *flags]


def torchrun(ranks: int) -> list[str]:
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *meeting]


def one_gpu() -> dict[str, str]:
    """Return the variables that hide all GPUs but the first."""
    return {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}


def nccl_on_one_gpu(library: Path, ranks: int) -> dict[str, str]:
    """Return the variables that make PyTorch load an NCCL whose ranks can share a GPU."""
    blocks = str(max(1, min(32, 128 // ranks)))  # NCCL hangs unless all ranks' blocks fit on the GPU
    env = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MIN_CTAS": blocks, "NCCL_MAX_CTAS": blocks}
    env |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
    return env | {"LD_PRELOAD": str(library.absolute())}


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]).rstrip())


def positive(text: str) -> int:
    """An argument type for argparse, whose error message has this function's name."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
