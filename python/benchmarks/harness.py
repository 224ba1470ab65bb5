"""What the benchmarks share. Each starts itself again as the program of its ranks."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_RESULT = "result: "


class Job(NamedTuple):
    status: int | None  # None after a timeout
    output: str
    ended: float  # by time.monotonic, which all processes share

    @property
    def results(self) -> dict[str, Any]:
        """All that the ranks have passed to report."""
        return dict(json.loads(text) for text in re.findall(f"{_RESULT}(.*)", self.output))

    def explain(self, name: str) -> None:
        ending = "timed out" if self.status is None else f"ended with status {self.status}"
        print(f"{name} {ending}:", *self.output.splitlines()[-40:], sep="\n  ", file=sys.stderr)


def is_rank() -> bool:
    return "RANK" in os.environ


def report(name: str, value: object) -> None:
    print(_RESULT + json.dumps([name, value]), flush=True)


def tutti_run(ranks: int, *flags: str) -> list[str]:
    return [sys.executable, "-m", "tutti", "run", "-n", str(ranks), *flags]


def torchrun(ranks: int) -> list[str]:
    meeting = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    return [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks), *meeting]


def launch(launcher: Sequence[str], seconds: float, *arguments: str, env: Mapping[str, str] | None = None) -> Job:
    """Run this program as a job, with its own arguments and those given."""
    with subprocess.Popen(
        [*launcher, *sys.argv, *arguments],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            output = process.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            process.terminate()  # which both launchers pass on to their ranks
            return Job(None, process.communicate()[0], time.monotonic())
        return Job(process.returncode, output, time.monotonic())


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def positive(text: str) -> int:
    """An argument type for argparse, whose error message has this function's name."""
    if int(text) < 1:
        raise ValueError(text)
    return int(text)
