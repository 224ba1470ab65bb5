"""Times expert-parallel dispatch and combine of bfloat16 tokens, with `tutti bench ep` and with PyTorch in turn.

Every contender routes the tokens, delivers a row for each token and expert, and sums the weighted answers. The
peer "pytorch" permutes the tokens of all ranks in one process; "gloo" and "nccl" add all_to_all_single between
ranks. On cuda, all ranks share one GPU. The exit status is 1 if a contender did not finish.
"""

import argparse
import json
import shlex
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import harness

PEERS = {"cuda": ("pytorch", "gloo", "nccl"), "cpu": ("gloo",)}
RANKS = {"cuda": 8, "cpu": 2}
SHAPE = {"hidden": 7168, "top_k": 8, "experts": 256}
STEPS = ("dispatch", "combine", "round_trip")
MOST_LOW_LATENCY_TOKENS = 512
# For RANKS and SHAPE, by device and tokens: the least speed-up over a peer, and the least percentage of the copy rate.
TARGETS: dict[tuple[str, int], dict[str, float]] = {
    ("cuda", 128): {"pytorch": 1.5, "gloo": 10, "nccl": 10},
    ("cuda", 4096): {"copy": 80, "gloo": 10, "nccl": 10},
    ("cpu", 128): {"gloo": 5},
    ("cpu", 4096): {"gloo": 5},
}
# Otherwise PyTorch's large tensors would pay for fresh pages in every call.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}


class Result(NamedTuple):
    tokens: int
    kind: str  # "tutti", or one of PEERS
    name: str
    micros: dict[str, float]  # for those of STEPS that the job got to
    shares: dict[str, float]  # of the copy rate, in percent
    status: int | None

    @property
    def note(self) -> str:
        return "" if len(self.micros) == len(STEPS) else "timed out" if self.status is None else "failed"


def finish(name: str, command: list[str], env: dict[str, str], options: argparse.Namespace) -> harness.Job:
    start = time.monotonic()
    job = harness.Job(command, {**harness.one_gpu(), **env})
    job.finish(options.timeout)
    print(f"{name} took {time.monotonic() - start:.1f} s", file=sys.stderr)
    if job.status != 0:
        job.explain(name)
    return job


def run_tutti(device: str, tokens: int, ranks: int, extra: str, options: argparse.Namespace) -> Result:
    algorithm = "ll" if tokens <= MOST_LOW_LATENCY_TOKENS else "ht"
    flags = {"device": device, "ranks": ranks, "algorithm": algorithm, "layout": "em", "tokens": tokens}
    flags |= {"hidden": options.hidden, "top-k": options.top_k, "experts": options.experts}
    command = [*options.tutti, "bench", "ep", "--json", "--weighted", *(f"--{k}={v}" for k, v in flags.items())]
    name = f"tutti {algorithm} {extra}".strip()
    job = finish(f"{name} with {tokens} tokens on {device}", command + shlex.split(extra), {}, options)
    if job.status != 0:
        return Result(tokens, "tutti", name, {}, {}, job.status)
    report, _ = json.JSONDecoder().raw_decode(job.output, job.output.index("{\n"))  # warnings may surround it
    micros, shares = ({step: report[step][key] for step in STEPS} for key in ("time_us", "floor_percent"))
    return Result(tokens, "tutti", name, micros, shares, job.status)


def run_peer(peer: str, device: str, ranks: int, options: argparse.Namespace) -> Iterator[Result]:
    command = [sys.executable, str(Path(__file__).with_name("ep_peers.py")), peer, device]
    command.append(json.dumps({**vars(options), "ranks": ranks}, default=str))
    if peer != "pytorch":
        command = [*options.tutti, "run", "-n", str(ranks), "--nccl=keep", "--kill-after=1s", *command]
    env = KEEP_FREED_MEMORY | (harness.nccl_on_one_gpu(options.nccl, ranks) if peer == "nccl" else {})
    job = finish(f"{peer} on {device}", command, env, options)
    for tokens in options.tokens:
        for name, micros in job.results.get(str(tokens), {peer: {}}).items():
            yield Result(tokens, peer, name, micros, {}, job.status)


def print_times(results: list[Result]) -> None:
    rows = [[f"{results[0].tokens:,} tokens a rank", "dispatch, µs", "combine, µs", "round trip, µs", ""]]
    for r in results:
        times = [f"{r.micros[step]:,.1f}" if step in r.micros else "" for step in STEPS]
        rows.append([r.name, *times, r.note])
    harness.print_table(rows)


def print_ratios(ours: Result, peers: list[Result], targets: dict[str, float]) -> None:
    def row(label: str, value: float, unit: str, target: float | None) -> list[str]:
        verdict = ["", ""] if target is None else [f"{target:g}{unit}", "met" if value >= target else "missed"]
        return [label, f"{value:,.2f}{unit}", *verdict]

    rows = [[ours.name, "measured", "target", ""]]
    rows += [row(f"{step}, of the copy rate", ours.shares[step], "%", targets.get("copy")) for step in STEPS[:2]]
    for peer in peers:
        speed_up = peer.micros["round_trip"] / ours.micros["round_trip"]
        rows.append(row(f"round trip, over {peer.name}", speed_up, "x", targets.get(peer.kind)))
    harness.print_table(rows)


def print_case(results: list[Result], targets: dict[str, float]) -> None:
    print_times(results)
    timed = [result for result in results if "round_trip" in result.micros]
    for ours in timed:
        if ours.kind == "tutti":
            print()
            print_ratios(ours, [peer for peer in timed if peer.kind != "tutti"], targets)
    print(flush=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs="+", choices=PEERS, default=list(PEERS), help="default: both")
    parser.add_argument("--peers", nargs="*", choices=PEERS["cuda"], help="default: gloo; on cuda all that can run")
    parser.add_argument("--nccl", type=Path, help="a libnccl.so.2 of version 2.30 or later")
    parser.add_argument("--tutti", help="the command's binary (default: that of the installed package)")
    parser.add_argument(
        "--also", action="append", default=[], metavar="FLAGS", help="run Tutti once more, as in --also=--threads"
    )
    parser.add_argument("--ranks", type=harness.positive, help="default: 8 on cuda and 2 on cpu")
    parser.add_argument("--tokens", nargs="+", type=harness.positive, default=[128, 4096], help="default: 128 4096")
    for name, default, meaning in [
        ("hidden", SHAPE["hidden"], "channels in a token"),
        ("top-k", SHAPE["top_k"], "experts for each token"),
        ("experts", SHAPE["experts"], "a multiple of the ranks"),
        ("seconds", 1, "the most for the batches of each of a peer's steps"),
        ("timeout", 60, "seconds for each job"),
    ]:
        parser.add_argument(f"--{name}", type=harness.positive, default=default, help=f"{meaning} (default {default})")
    options = parser.parse_args()
    if options.tutti and not shutil.which(options.tutti):
        parser.error(f"--tutti {options.tutti} is not an executable file")
    options.tutti = [options.tutti] if options.tutti else [sys.executable, "-m", "tutti"]
    if "nccl" in (options.peers or []) and (not options.nccl or "cpu" in options.devices):
        parser.error("the peer nccl needs --nccl and --devices cuda")
    if options.nccl and not options.nccl.is_file():
        parser.error(f"--nccl {options.nccl} is not a file")
    if any(options.experts % (options.ranks or RANKS[device]) for device in options.devices):
        parser.error("--experts must be a multiple of the ranks")
    if options.top_k > options.experts:
        parser.error("--top-k cannot exceed --experts")
    return options


def main() -> None:
    options, failed = parse(), False
    for device in options.devices:
        ranks, extras = options.ranks or RANKS[device], ["", *options.also]
        results = [run_tutti(device, tokens, ranks, extra, options) for tokens in options.tokens for extra in extras]
        usual = [peer for peer in PEERS[device] if peer != "nccl" or options.nccl]
        for peer in usual if options.peers is None else options.peers:
            results += run_peer(peer, device, ranks, options)
        failed |= any(result.status != 0 for result in results)

        print(f"{ranks} ranks on {device}, hidden {options.hidden}, top-{options.top_k} of {options.experts} experts\n")
        has_targets = ranks == RANKS[device] and SHAPE.items() <= vars(options).items()
        for tokens in options.tokens:
            targets = TARGETS.get((device, tokens), {}) if has_targets else {}
            print_case([result for result in results if result.tokens == tokens], targets)
    sys.exit(failed)


if __name__ == "__main__":
    main()
