"""Times `tutti doctor` and PyTorch's torchfrtrace on the same flight-recorder dumps.

The dumps are those of a tensor- and data-parallel job in which one rank never makes its last call.
They are generated, in the layout of NCCL's, with a full ring and a stack for every entry.
"""

import argparse
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import harness

TP = 8
LAYERS = 12
START_NS = 1_800_000_000_000_000_000
TORCH = "/venv/lib/python3.12/site-packages/torch/"

Entry = dict[str, Any]


def frame(name: str, filename: str, line: int) -> dict[str, Any]:
    return {"name": name, "filename": filename, "line": line}


# As in PyTorch's pickles, each frame is stored once and each entry has its own list of them.
MODULES = [frame(name, TORCH + "nn/modules/module.py", 1780) for name in ("_call_impl", "_wrapped_call_impl")] * 4
OUTER = [frame("train_step", "/app/train.py", 212), frame("main", "/app/train.py", 340)]
STACKS = {
    op: [
        frame(op, TORCH + "distributed/distributed_c10d.py", 2900 + i),
        frame("wrapper", TORCH + "distributed/c10d_logger.py", 83),
        frame("forward", "/app/model/parallel.py", 50 + i),
        *MODULES,
        *OUTER,
    ]
    for i, op in enumerate(("all_reduce", "_all_gather_base", "_reduce_scatter_base"))
}


def step(replicas: int) -> list[tuple[str, str, list[int], list[int]]]:
    """Return the group, operation, input and output of each call of a training step."""
    shard, whole, activations = [65536], [65536 * replicas], [4, 2048, 4096]
    forward = [("dp", "_all_gather_base", shard, whole), ("tp", "all_reduce", activations, activations)]
    backward = [("tp", "all_reduce", activations, activations), ("dp", "_reduce_scatter_base", whole, shard)]
    return forward * LAYERS + backward * LAYERS + [("default_pg", "all_reduce", [1], [1])]


def dump(rank: int, world: int, length: int) -> dict[str, Any]:
    groups = {
        "default_pg": ("0", range(world)),
        "tp": (str(1 + rank // TP), range(rank // TP * TP, rank // TP * TP + TP)),
        "dp": (str(1 + world // TP + rank % TP), range(rank % TP, world, TP)),
    }
    calls = step(world // TP)
    total = (length // len(calls) + 1) * len(calls)
    made = total - (rank == culprit(world))
    counts = dict.fromkeys(groups, 0)
    entries: list[Entry] = []
    for record in range(made):
        group, op, inputs, outputs = calls[record % len(calls)]
        counts[group] += 1
        created, done = START_NS + record * 2_000_000 + (rank * 7919 + record * 104729) % 50_000, record < total - 1
        entries.append(
            {
                "frames": list(STACKS[op]),
                "record_id": record,
                "pg_id": list(groups).index(group),
                "process_group": (groups[group][0], group),
                "thread_name": "pt_main_thread",
                "thread_id": "140524609570624",
                "collective_seq_id": counts[group],
                "p2p_seq_id": 0,
                "op_id": counts[group],
                "profiling_name": sys.intern("nccl:" + op),
                "time_created_ns": created,
                "input_sizes": [list(inputs)],
                "input_dtypes": ["BFloat16"],
                "output_sizes": [list(outputs)],
                "output_dtypes": ["BFloat16"],
                "state": "completed" if done else "scheduled",
                "time_discovered_started_ns": None,
                "time_discovered_completed_ns": created + 1_500_000 if done else None,
                "retired": done,
                "timeout_ms": 600_000,
                "is_p2p": False,
            }
        )
    config = {name: {"name": name, "desc": desc, "ranks": str(list(ranks))} for desc, (name, ranks) in groups.items()}
    status = {
        str(i): {
            "last_enqueued_collective": count,
            "last_started_collective": -1,
            "last_completed_collective": count - (i == 0 and made == total),
        }
        for i, count in enumerate(counts.values())
    }
    return {
        "version": "2.10",
        "pg_config": config,
        "comm_lib_version": "2.28.9",
        "pg_status": status,
        "entries": entries[-length:],
    }


def culprit(world: int) -> int:
    return world * 2 // 3


def generate(folder: Path, world: int, length: int) -> None:
    if (folder / "complete").exists():
        return
    for form in ("pickle", "json"):
        (folder / form).mkdir(parents=True, exist_ok=True)
    for rank in range(world):
        data = dump(rank, world, length)
        (folder / "pickle" / f"trace_{rank}").write_bytes(pickle.dumps(data, protocol=2))
        for entry in data["entries"]:
            del entry["frames"]  # PyTorch's JSON has none
        (folder / "json" / f"trace_{rank}.json").write_text(json.dumps(data, separators=(",", ":")))
    (folder / "complete").touch()


def run(command: Sequence[str | Path]) -> tuple[str, float, str]:
    """Return the command's output, its wall time, and that with its CPU time and peak memory."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - start, status
        log.seek(0)
        cpu = usage.ru_utime + usage.ru_stime
        return log.read(), seconds, f"{seconds:.2f} s, CPU {cpu:.2f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def measure(folder: Path, world: int, options: argparse.Namespace) -> list[str]:
    cells, seconds = [], {}
    for form in ("pickle", "json"):
        runs = [run([options.tutti, "doctor", "--json", folder / form]) for _ in range(3)]
        output, seconds[form], cell = sorted(runs, key=lambda r: r[1])[1]
        if (result := json.loads(output))["culprits"] != [culprit(world)]:
            sys.exit(f"tutti doctor is wrong about {folder / form}: {result['detail']}")
        megabytes = sum(file.stat().st_size for file in (folder / form).iterdir()) / 1e6
        cells.append(f"{megabytes:.0f} MB: {cell}")
    if not options.torchfrtrace or world > options.peer_ranks:
        return [*cells, "not run", ""]
    output, theirs, cell = run([options.torchfrtrace, folder / "pickle", "-p", "trace_"])
    if f"missing ranks: {{{culprit(world)}}}" not in output:
        cell += ", culprit not named"
    return [*cells, cell, f"{theirs / seconds['pickle']:.0f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[104, 1024], help=f"multiples of {TP}")
    parser.add_argument("--entries", type=int, default=2000)
    parser.add_argument("--tutti", default="tutti")
    parser.add_argument("--torchfrtrace", default=shutil.which("torchfrtrace"))
    parser.add_argument("--peer-ranks", type=int, default=1024, help="the largest job that torchfrtrace gets")
    parser.add_argument("--keep", type=Path, help="keep the dumps in this folder, and reuse them")
    options = parser.parse_args()
    if any(world < TP or world % TP for world in options.ranks):
        parser.error(f"--ranks takes multiples of {TP}")
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for world in options.ranks:
            folder = (options.keep or Path(scratch)) / f"{world}x{options.entries}"
            generate(folder, world, options.entries)
            rows.append([f"{world} x {options.entries}", *measure(folder, world, options)])
    harness.print_table([["Dumps", "doctor, pickle", "doctor, JSON", "torchfrtrace, pickle", "Ratio"], *rows])


if __name__ == "__main__":
    main()
