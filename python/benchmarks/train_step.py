"""Times a DDP and an FSDP2 step of a transformer, with all ranks on one GPU, for each contender.

All contenders start at once, which takes longer than measuring. Then each has the machine in turn.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import harness

BACKENDS = {"drop-in": "nccl", "backend": "tutti", "gloo": "gloo", "nccl": "nccl"}
PEERS = ("gloo", "nccl")
WRAPPERS = ("DDP", "FSDP2")
HEAD = 64
START_SECONDS = 300


def launch(contender: str, start_file: Path, options: argparse.Namespace) -> harness.Job:
    env = harness.one_gpu()
    if contender == "nccl":
        env |= harness.nccl_on_one_gpu(options.nccl, options.ranks)
    nccl = "tutti" if contender == "drop-in" else "keep"
    launcher = harness.tutti_run(options.ranks, "--nccl", nccl, "--kill-after", "1s")
    program = str(Path(__file__).with_name("train_step_rank.py"))
    arguments = [BACKENDS[contender], str(start_file), json.dumps(vars(options), default=str)]
    return harness.Job([*launcher, program, *arguments], env)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--contenders", nargs="+", choices=BACKENDS, help="default: all that can run")
    parser.add_argument("--nccl", type=Path, help="a libnccl.so.2 of version 2.30 or later")
    for name, default, meaning in [
        ("ranks", 4, "processes"),
        ("layers", 12, "transformer blocks"),
        ("width", 768, f"a multiple of {HEAD}"),
        ("batch", 8, "sequences for each rank"),
        ("length", 512, "tokens in a sequence"),
        ("seconds", 2, "how long to time steps"),
        ("timeout", 30, "seconds for each contender's turn"),
    ]:
        parser.add_argument(f"--{name}", type=harness.positive, default=default, help=f"{meaning} (default {default})")
    options = parser.parse_args()
    possible = ["backend", "gloo"]
    if options.device == "cuda":
        possible = ["drop-in", *possible] + ["nccl"] * bool(options.nccl)
    options.contenders = options.contenders or possible
    if not set(options.contenders) <= set(possible):
        parser.error("drop-in needs --device cuda, and nccl needs --nccl too")
    if options.nccl and not options.nccl.is_file():
        parser.error(f"{options.nccl} is not a file")
    if options.width % HEAD:
        parser.error(f"--width must be a multiple of {HEAD}")
    return options


def race(options: argparse.Namespace, folder: Path) -> dict[str, harness.Job]:
    jobs = {contender: launch(contender, folder / contender, options) for contender in options.contenders}
    ready, deadline = {f"ready {rank}" for rank in range(options.ranks)}, time.monotonic() + START_SECONDS
    for job in jobs.values():
        while job.running and not ready <= job.results.keys() and time.monotonic() < deadline:
            time.sleep(0.1)
    for contender, job in jobs.items():
        (folder / contender).touch()
        job.finish(options.timeout)
        if job.status != 0:
            job.explain(contender)
        print(f"{contender}, ms:", *(cells(job, wrapper, [])[0] for wrapper in WRAPPERS), file=sys.stderr)
    return jobs


def cells(job: harness.Job, wrapper: str, peers: list[harness.Job]) -> list[str]:
    """Return a step's time, and its speed-up over the faster peer."""
    if wrapper not in job.results:
        return ["timed out" if job.status is None else "failed", ""]
    seconds, theirs = job.results[wrapper], [peer.results[wrapper] for peer in peers if wrapper in peer.results]
    return [f"{seconds * 1e3:,.1f}", f"{min(theirs) / seconds:.2f}x" if theirs else ""]


def main() -> None:
    options = parse()
    with tempfile.TemporaryDirectory() as folder:
        jobs = race(options, Path(folder))
    peers = [job for name, job in jobs.items() if name in PEERS]
    rows = [["contender", *(title for wrapper in WRAPPERS for title in (f"{wrapper}, ms", "speed-up"))]]
    rows += [[name, *(c for wrapper in WRAPPERS for c in cells(job, wrapper, peers))] for name, job in jobs.items()]
    setting = next((job.results["setting"] for job in jobs.values() if "setting" in job.results), "no results")
    print(f"{options.ranks} ranks on {options.device}, {options.batch} x {options.length} tokens each, {setting}")
    harness.print_table(rows)
    sys.exit(any(job.status != 0 for job in jobs.values() if job not in peers))


if __name__ == "__main__":
    main()
