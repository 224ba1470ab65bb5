"""Times one-sided transfers between two processes' host memory, with `tutti bench p2p` and ucx_perftest in turn.

Each case meets the UCX transports that work as it does. Memory from AllocHost ("shared") meets those that map the
peer's memory. Ordinary memory ("registered") meets all of UCX's for one machine, of which it picks process_vm_readv
and writev for long transfers. Each figure is the best round's mean. Tutti's write ends when the data is in place,
and a put as soon as its source may be used again.

ucx_perftest listens on all addresses, so everything runs in a new network namespace that has only loopback.
That needs the program ip, and root or user namespaces.
"""

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import harness

PORT = 13337
UCX_TESTS = {"read": "ucp_get", "write": "ucp_put_bw"}
RUN_SECONDS = 0.05
TIMEOUT = 120
SCATTERED_BLOCKS, SCATTERED_BYTES, SCATTERED_TARGET = 32768, 32 << 10, 80


class Case(NamedTuple):
    flags: str
    path: str  # that Tutti must report
    ucx: str  # a key of UCX_RATES


CASES = {
    "shared": Case("--local shared --remote shared", "shared-memory", "posix,sysv"),
    "registered": Case("--local host --remote host", "kernel-copy", "sm"),
    "tcp": Case("--local host --remote host --transport tcp", "tcp", "tcp"),
}
# By UCX_TLS: rough bytes a second, which only set the length of a run.
UCX_RATES = {"posix,sysv": 20e9, "sm": 12e9, "tcp": 2e9}


def output_of(name: str, job: harness.Job) -> str:
    job.finish(TIMEOUT)
    if job.status != 0:
        job.explain(name)
        sys.exit(1)
    return job.output


def run_tutti(case: Case, flags: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    command = [options.tutti, "bench", "p2p", "--json", *case.flags.split(), *flags.split()]
    text = output_of("tutti", harness.Job(command, {"TUTTI_INTERFACE": "lo"}))
    report, _ = json.JSONDecoder().raw_decode(text, text.index("{\n"))
    if report["path"] != case.path:
        sys.exit(f"the path is {report['path']}, not {case.path}, because {report['path_reason']}")
    return list(report["results"])


def is_listening() -> bool:
    return f":{PORT:04X} 00000000:0000 0A" in Path("/proc/net/tcp").read_text()


def run_ucx(transport: str, direction: str, size: int, options: argparse.Namespace) -> float:
    """Return the microseconds of a transfer."""
    command, env = [options.ucx_perftest, "-p", str(PORT)], {"UCX_TLS": transport}
    server, deadline = harness.Job(command, env), time.monotonic() + TIMEOUT
    while server.running and not is_listening() and time.monotonic() < deadline:
        time.sleep(0.005)
    count = max(int(RUN_SECONDS * UCX_RATES[transport] / size), 4, options.in_flight)
    flags = f"127.0.0.1 -t {UCX_TESTS[direction]} -s {size} -O {options.in_flight} -n {count} -w {count // 2} -f -v"
    lines = output_of("ucx_perftest", harness.Job([*command, *flags.split()], env)).splitlines()
    output_of("ucx_perftest's server", server)
    heading = next(line for line in lines if "overall_lat" in line)
    return float(lines[-1].split(",")[heading.split(",").index("overall_lat")])


def compare(options: argparse.Namespace) -> None:
    micros: dict[tuple[str, str, int], list[float]] = defaultdict(list)
    flags = f"--sizes {','.join(map(str, options.sizes))} --in-flight {options.in_flight}"
    flags += f" --batches 1 --batch-ms {RUN_SECONDS * 1e3 * 0.75}"  # a run lasts once to twice that
    for _ in range(options.rounds):
        for transport in UCX_RATES:
            names = [name for name in options.cases if CASES[name].ucx == transport]
            for name in names:
                for row in run_tutti(CASES[name], flags, options):
                    micros[name, row["direction"], row["size"]].append(row["time_us"])
            for size in options.sizes if names else ():
                for direction in UCX_TESTS:
                    micros[f"ucx {transport}", direction, size].append(run_ucx(transport, direction, size, options))

    for name in options.cases:
        print(f"{name} ({CASES[name].path}) beside UCX_TLS={CASES[name].ucx}, {options.in_flight} in flight, GB/s")
        rows = [["KiB", "read", "get", "ratio", "write", "put", "ratio"]]
        for size in options.sizes:
            rows.append([f"{size / 1024:g}"])
            for direction in UCX_TESTS:
                ours, theirs = (min(micros[who, direction, size]) for who in (name, f"ucx {CASES[name].ucx}"))
                rows[-1] += [f"{size / ours / 1e3:.2f}", f"{size / theirs / 1e3:.2f}", f"{theirs / ours:.2f}"]
        harness.print_table(rows)
        print(flush=True)


def scatter(options: argparse.Namespace) -> None:
    print(f"{options.blocks} blocks of {SCATTERED_BYTES >> 10} KiB, GB/s (target: {SCATTERED_TARGET}% of contiguous)")
    rows = [["", "contiguous", "prepared", "%", "vectored", "%"]]
    flags = f"--sizes {SCATTERED_BYTES} --batch {options.blocks} --layout all -n 1 --batches 3 -w 0"
    for name in options.cases:
        rates: dict[tuple[str, str], float] = defaultdict(float)
        for _ in range(options.rounds):
            for row in run_tutti(CASES[name], flags, options):
                cell = row["direction"], row["layout"]
                rates[cell] = max(rates[cell], row["rate_gbs"])
        for direction in UCX_TESTS:
            whole = rates[direction, "contiguous"]
            rows.append([f"{name} {direction}", f"{whole:.2f}"])
            for layout in ("prepared", "vectored"):
                rows[-1] += [f"{rates[direction, layout]:.2f}", f"{100 * rates[direction, layout] / whole:.0f}"]
    harness.print_table(rows)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tutti", default="tutti", help="the program")
    parser.add_argument("--ucx-perftest", default="ucx_perftest", help="the program, from conda-forge's ucx")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    sizes = [1 << bits for bits in range(16, 27, 2)]
    parser.add_argument("--sizes", nargs="+", type=harness.positive, default=sizes, help="in bytes")
    parser.add_argument("--in-flight", type=harness.positive, default=1)
    parser.add_argument("--rounds", type=harness.positive, default=3)
    parser.add_argument("--blocks", type=harness.positive, default=SCATTERED_BLOCKS, help="how many to scatter")
    parser.add_argument("--only", choices=("ucx", "scattered"))
    options = parser.parse_args()
    for program in (options.tutti, "ip", *([] if options.only == "scattered" else [options.ucx_perftest])):
        if not shutil.which(program):
            parser.error(f"the program {program} was not found")
    return options


def isolate() -> None:
    """Move this process, and so all that it starts, to a new network namespace."""
    new_network, new_user = 0x40000000, 0x10000000
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    if libc.unshare(new_network | (new_user if user else 0)) != 0:
        sys.exit(f"cannot make a network namespace ({os.strerror(ctypes.get_errno())}); run this as root")
    if user:
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            Path("/proc/self", name).write_text(text)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    options = parse()
    isolate()
    if options.only != "scattered":
        compare(options)
    if options.only != "ucx":
        scatter(options)


if __name__ == "__main__":
    main()
