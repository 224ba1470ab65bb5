"""Times decode attention on bfloat16 with `tutti bench helix` and with PyTorch, in alternating rounds.

"gqa" is one rank against PyTorch's fastest way, and "sharded" the same over 4 goroutine ranks against one. "mla" has
16 heads, and is set against a device copy in the same job. "wide" is MLA with 128 heads, against PyTorch's fastest
way. Tutti reads shuffled pages, and PyTorch a contiguous cache.
The exit status is 1 if a contender failed or was wrong.
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import sys
import time
from collections import defaultdict
from typing import Any

import torch

import harness
from helix_peers import Peer, Shape

CASES = {"cuda": ("gqa", "sharded", "mla", "wide"), "cpu": ("gqa",)}
MEBIBYTES = {"cuda": 1024, "cpu": 256}
# For MEBIBYTES, by device and case.
TARGETS = {("cuda", "gqa"): 0.9, ("cuda", "sharded"): 1.2, ("cuda", "mla"): 0.75, ("cpu", "gqa"): 1.5}
SHARDS, MLA_HEADS, WIDE_HEADS = 4, 16, 128
ONE_RANK, WIDE = "tutti, 1 rank", f"MLA with {WIDE_HEADS} heads"


class Contest:
    """The times of all contenders on one device."""

    def __init__(self, device: str, options: argparse.Namespace) -> None:
        self.device, self.options, self.failed = device, options, False
        self.cases = options.cases or CASES[device]
        self.mebibytes = options.mebibytes or MEBIBYTES[device]
        self.shape = Shape(options.batch, options.heads, options.kv_heads, 0).holding(self.mebibytes << 20)
        self.micros: dict[str, list[float]] = defaultdict(list)  # for each round
        self.nbytes: dict[str, int] = {}
        self.mla_rate = self.copy_rate = 0.0

    def record(self, name: str, micros: float, nbytes: int) -> None:
        self.micros[name].append(micros)
        self.nbytes[name] = nbytes

    def run_tutti(self, case: str, ranks: int, *flags: str) -> dict[str, Any]:
        """Return the report of a job, which has no results if that failed."""
        o, start = self.options, time.monotonic()
        command = [*o.tutti, "bench", "helix", "--json", f"--device={self.device}", f"--ranks={ranks}", "--threads"]
        command += [f"--batch={o.batch}", f"--cpu-threads={max(o.cpu_threads // ranks, 1)}", *flags]
        job = harness.Job(command + shlex.split(o.flags), harness.one_gpu())
        job.finish(o.timeout)
        print(f"tutti's {case} on {self.device} took {time.monotonic() - start:.1f} s", file=sys.stderr)
        if job.status != 0:
            job.explain(f"tutti's {case}")
            self.failed = True
            return {"results": []}
        report: dict[str, Any]
        report, _ = json.JSONDecoder().raw_decode(job.output, job.output.index("{\n"))  # warnings may surround it
        return report

    def run(self) -> None:
        s = self.shape
        gqa = [f"--heads={s.heads}", f"--kv-heads={s.kv_heads}", f"--head-size={s.size}", f"--context={s.context}"]
        peer = Peer(s, self.device) if "gqa" in self.cases else None
        self.failed |= peer is not None and (peer.wrong or not peer.ways)
        for _ in range(self.options.rounds if {"gqa", "sharded"} & {*self.cases} else 0):
            for row in self.run_tutti("gqa", 1, *gqa)["results"]:
                self.record(ONE_RANK, row["time_us"], row["kv_bytes"])
            for name, micros in peer.time().items() if peer else ():
                self.record(f"pytorch, {name}", micros, s.nbytes)
            if "sharded" in self.cases:
                for row in self.run_tutti("sharded", SHARDS, "--medium=both", *gqa)["results"]:
                    self.record(f"tutti, {SHARDS} ranks, {row['medium']}", row["time_us"], row["kv_bytes"])
        if "mla" in self.cases:  # its peer is timed within the job, so it needs no rounds
            report = self.run_tutti("mla", 1, "--attention=mla", f"--heads={MLA_HEADS}", f"--kv-size={self.mebibytes}M")
            for row in report["results"]:
                self.record(f"tutti, MLA with {MLA_HEADS} heads", row["time_us"], row["kv_bytes"])
                self.mla_rate, self.copy_rate = row["rate_gbs"], report.get("copy_rate_gbs", 0)  # only a GPU has one
        if "wide" in self.cases:
            self.run_wide()

    def run_wide(self) -> None:
        s = Shape(self.options.batch, WIDE_HEADS, 1, 0, size=576, latent=512).holding(self.mebibytes << 20)
        peer, flags = Peer(s, self.device), ["--attention=mla", f"--heads={s.heads}", f"--context={s.context}"]
        self.failed |= peer.wrong or not peer.ways
        for row in self.run_tutti("wide", 1, *flags)["results"]:  # once, since its reference takes long
            self.record(f"tutti, {WIDE}", row["time_us"], row["kv_bytes"])
        for name, micros in peer.time().items():
            self.record(f"{WIDE}, pytorch, {name}", micros, s.nbytes)

    def print_times(self) -> None:
        s, place = self.shape, f"{self.options.cpu_threads} CPU threads"
        if self.device == "cuda":
            place = torch.cuda.get_device_name()
        print(f"{self.mebibytes} MiB on {place}, with PyTorch {torch.__version__}")
        print(f"GQA: batch {s.batch}, {s.context:,} tokens, {s.heads} heads of {s.size}, {s.kv_heads} KV heads\n")
        rows = [["", "median, µs", "least", "most", "GB/s"]]
        for name, rounds in self.micros.items():
            median = statistics.median(rounds)
            figures = median, min(rounds), max(rounds), self.nbytes[name] / median / 1e3
            rows.append([name, *(f"{figure:,.1f}" for figure in figures)])
        harness.print_table(rows)

    def ratio(self, case: str | None, label: str, value: float) -> list[str]:
        target = TARGETS.get((self.device, case or "")) if self.mebibytes == MEBIBYTES[self.device] else None
        if target is None:
            return [label, f"{value:.3f}", "", ""]
        bound, met = ("at most", value <= target) if case == "sharded" else ("at least", value >= target)
        return [label, f"{value:.3f}", f"{bound} {target:g}", "met" if met else "missed"]

    def print_ratios(self) -> None:
        medians = {name: statistics.median(rounds) for name, rounds in self.micros.items()}
        rows = [["", "measured", "target", ""]]

        def fastest(prefix: str) -> str | None:
            return min((name for name in medians if name.startswith(prefix)), key=medians.__getitem__, default=None)

        if ours := medians.get(ONE_RANK):
            if best := fastest("pytorch"):
                rows.append(self.ratio("gqa", f"speed of 1 rank, over {best}", medians[best] / ours))
            sharded = [name for name in medians if name.startswith(f"tutti, {SHARDS} ranks")]
            for name in sharded:  # the first has the default medium
                case = "sharded" if name == sharded[0] else None
                rows.append(
                    self.ratio(case, f"time of {name.removeprefix('tutti, ')}, over 1 rank", medians[name] / ours)
                )
        if self.copy_rate:
            label = f"MLA's rate, over the copy rate of {self.copy_rate:,.0f} GB/s"
            rows.append(self.ratio("mla", label, self.mla_rate / self.copy_rate))
        if (ours := medians.get(f"tutti, {WIDE}")) and (best := fastest(WIDE)):
            rows.append(self.ratio("wide", f"speed over {best}", medians[best] / ours))
        harness.print_table(rows)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", choices=CASES, help="default: cuda if there is a GPU, and cpu")
    parser.add_argument("--cases", nargs="+", choices=CASES["cuda"], help="default: all on cuda, and gqa on cpu")
    parser.add_argument("--tutti", help="the command's binary (default: that of the installed package)")
    parser.add_argument("--flags", default="", help="more for tutti bench helix, as in --flags=--page-tokens=64")
    parser.add_argument("--mebibytes", type=harness.positive, help="of KV (default: 1024 on cuda and 256 on cpu)")
    for name, default, meaning in [
        ("batch", 32, "sequences, enough for PyTorch to fill a GPU"),
        ("heads", 32, "of GQA's queries"),
        ("kv-heads", 8, "of GQA's keys and values"),
        ("cpu-threads", len(os.sched_getaffinity(0)), "for both sides on cpu"),
        ("rounds", 3, "turns of each contender"),
        ("timeout", 120, "seconds for each of Tutti's jobs"),
    ]:
        parser.add_argument(f"--{name}", type=harness.positive, default=default, help=f"{meaning} (default {default})")
    options = parser.parse_args()
    if options.tutti and not shutil.which(options.tutti):
        parser.error(f"--tutti {options.tutti} is not an executable file")
    options.tutti = [options.tutti] if options.tutti else [sys.executable, "-m", "tutti"]
    present = list(CASES) if torch.cuda.is_available() else ["cpu"]
    options.devices = options.devices or present
    if not {*options.devices} <= {*present}:
        parser.error("this PyTorch finds no GPU; give --devices cpu")
    if options.heads % options.kv_heads:
        parser.error("--heads must be a multiple of --kv-heads")
    least = options.mebibytes or min(MEBIBYTES[device] for device in options.devices)
    if Shape(options.batch, options.heads, options.kv_heads, 0).holding(least << 20).context == 0:
        parser.error("--mebibytes is too little for one token in each sequence")
    return options


def main() -> None:
    options, failed = parse(), False
    torch.set_num_threads(options.cpu_threads)
    for device in options.devices:
        contest = Contest(device, options)
        contest.run()
        contest.print_times()
        print()
        contest.print_ratios()
        print(flush=True)
        failed |= contest.failed
    sys.exit(failed)


if __name__ == "__main__":
    main()
