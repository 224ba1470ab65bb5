"""Runs checks, given as module.function, and writes each rank's verdicts to FOLDER/RANK.jsonl."""

import argparse
import faulthandler
import importlib
import json
import time
import traceback
from pathlib import Path

import torch.distributed as dist
from world import World


def attempt(name, world):
    module, function = name.split(".")
    try:
        getattr(importlib.import_module(module), function)(world)
    except Exception:
        return traceback.format_exc()
    return None


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--bind-device", action="store_true")
    parser.add_argument("--stuck-after", type=float, required=True, metavar="SECONDS")
    parser.add_argument("backend")
    parser.add_argument("device")
    parser.add_argument("folder", type=Path)
    parser.add_argument("checks", nargs="+")
    arguments = parser.parse_args()

    faulthandler.enable()
    world = World(arguments.backend, arguments.device)
    world.folder = arguments.folder
    store, _, _ = next(dist.rendezvous("env://"))
    options = {
        "rank": world.rank,
        "world_size": world.size,
        "device_id": world.device if arguments.bind_device else None,
    }
    for name in arguments.checks:
        start = time.monotonic()
        faulthandler.dump_traceback_later(arguments.stuck_after, exit=True)
        if not dist.is_initialized():
            world.join(store=dist.PrefixStore(name, store), **options)
        failure = attempt(name, world)
        with (world.folder / f"{world.rank}.jsonl").open("a") as verdicts:
            print(json.dumps([name, failure]), file=verdicts)

        # After a failure all ranks start afresh. The abort frees those that wait for this one.
        if failure:
            print(failure)
            dist.distributed_c10d._abort_process_group()
        store.set(f"verdict/{name}/{world.rank}", "failed" if failure else "passed")
        if b"failed" in [store.get(f"verdict/{name}/{rank}") for rank in world.ranks] and not failure:
            dist.distributed_c10d._abort_process_group()
        if world.rank == 0:
            print(f"{name} took {time.monotonic() - start:.1f} s")

    if dist.is_initialized():
        dist.destroy_process_group()
    store.set(f"left/{world.rank}", "")
    if world.rank == 0:  # which may be serving the store
        store.wait([f"left/{rank}" for rank in world.ranks])


if __name__ == "__main__":
    main()
