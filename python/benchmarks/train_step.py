"""Times a DDP and an FSDP2 step of a transformer, with all ranks on one GPU, for each contender."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import harness

BACKENDS = {"drop-in": "nccl", "backend": "tutti", "gloo": "gloo", "nccl": "nccl"}
PEERS = ("gloo", "nccl")
HEAD = 64


def transformer(options: argparse.Namespace) -> nn.Sequential:
    torch.manual_seed(0)
    width, vocabulary = options.width, 16 * options.width
    with torch.device(options.device):
        blocks = [
            nn.TransformerEncoderLayer(width, width // HEAD, 4 * width, 0, "gelu", batch_first=True, norm_first=True)
            for _ in range(options.layers)
        ]
        return nn.Sequential(nn.Embedding(vocabulary, width), *blocks, nn.Linear(width, vocabulary))


def shard(model: nn.Sequential) -> nn.Module:
    # A mesh made from its shape would swap gloo for NCCL.
    mesh = DeviceMesh.from_group(dist.distributed_c10d._get_default_group(), next(model.parameters()).device.type)
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    return model


WRAPPERS: dict[str, Callable[[nn.Sequential], nn.Module]] = {"DDP": DistributedDataParallel, "FSDP2": shard}


def backward(model: nn.Module, tokens: Tensor) -> None:
    with torch.autocast("cuda", torch.bfloat16, enabled=tokens.is_cuda):
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
    loss.backward()


def gradient(model: nn.Module, *, own_shard: bool = False) -> Tensor:
    """Return the gradients that this rank holds, end to end."""
    parts = [p.grad.to_local() if isinstance(p.grad, DTensor) else p.grad for p in model.parameters()]
    shares, share = (dist.get_world_size(), dist.get_rank()) if own_shard else (1, 0)
    return torch.cat([chunk.flatten() for p in parts if p is not None for chunk in p.chunk(shares)[share : share + 1]])


def time_steps(step: Callable[[], None], count: int, device: torch.device) -> float:
    """Return the seconds of one step, on the slowest rank."""
    seconds = torch.zeros((), device=device)
    dist.all_reduce(seconds)
    seconds.item()  # Every rank's GPU work is over.
    start = time.perf_counter()
    for _ in range(count):
        step()
    seconds.item()
    dist.all_reduce(seconds.fill_((time.perf_counter() - start) / count), dist.ReduceOp.MAX)
    return seconds.item()


def measure(wrapper: str, options: argparse.Namespace) -> float:
    model = transformer(options)
    batches = torch.randint(16 * options.width, (dist.get_world_size(), options.batch, options.length + 1))
    batches = batches.to(options.device)
    for batch in batches:
        backward(model, batch)
    expected = gradient(model, own_shard=wrapper == "FSDP2") / len(batches)
    model.zero_grad()

    wrapped, tokens = WRAPPERS[wrapper](model), batches[dist.get_rank()]
    backward(wrapped, tokens)
    error = ((gradient(model) - expected).norm() / expected.norm()).item()
    if not error < 0.02:  # bfloat16 has 8 bits; a missing rank would show as about 0.5
        sys.exit(f"{wrapper}'s gradient differs from that of one process by {error:.2%}")

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        backward(wrapped, tokens)
        optimizer.step()

    time_steps(step, 1, tokens.device)  # in which DDP rebuilds its buckets, and AdamW makes its state
    estimate = time_steps(step, 1, tokens.device)
    return time_steps(step, max(2, int(options.seconds / estimate)), tokens.device)


def run_rank(options: argparse.Namespace) -> None:
    dist.init_process_group(BACKENDS[options.contenders[0]])
    for wrapper in WRAPPERS:
        seconds = measure(wrapper, options)
        if dist.get_rank() == 0:
            harness.report(wrapper, seconds)
    dist.destroy_process_group()


def launch(contender: str, options: argparse.Namespace) -> harness.Job:
    env = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]}
    if contender == "nccl":
        blocks = str(max(1, min(32, 128 // options.ranks)))  # NCCL hangs unless all ranks' blocks fit on the GPU
        env |= {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MIN_CTAS": blocks, "NCCL_MAX_CTAS": blocks}
        env |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "NCCL_RAS_ENABLE": "0"}
        env["LD_PRELOAD"] = str(options.nccl.absolute())
    nccl = "tutti" if contender == "drop-in" else "keep"
    launcher = harness.tutti_run(options.ranks, "--nccl", nccl, "--kill-after", "1s")
    return harness.launch(launcher, options.timeout, "--contenders", contender, env=env)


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
        ("timeout", 60, "seconds for each contender"),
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
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU; use --device cpu")
    return options


def main() -> None:
    options = parse()
    if harness.is_rank():
        run_rank(options)
        return
    model = transformer(argparse.Namespace(**{**vars(options), "device": "meta"}))
    print(
        f"{sum(p.numel() for p in model.parameters()) / 1e6:.1f}M parameters, {options.ranks} ranks on "
        f"{options.device}, {options.batch} x {options.length} tokens each, PyTorch {torch.__version__}"
    )
    jobs = {}
    for contender in options.contenders:
        job = jobs[contender] = launch(contender, options)
        print(f"{contender}: {job.results}", file=sys.stderr)
        if job.status != 0:
            job.explain(contender)

    def cells(job: harness.Job, wrapper: str) -> list[str]:
        if wrapper not in job.results:
            return ["timed out" if job.status is None else "failed", ""]
        seconds = job.results[wrapper]
        peers = [jobs[peer].results[wrapper] for peer in PEERS if peer in jobs and wrapper in jobs[peer].results]
        return [f"{seconds * 1e3:,.1f}", f"{min(peers) / seconds:.2f}x" if peers else ""]

    rows = [["contender", *(title for wrapper in WRAPPERS for title in (f"{wrapper}, ms", "to best peer"))]]
    rows += [[name, *(cell for wrapper in WRAPPERS for cell in cells(job, wrapper))] for name, job in jobs.items()]
    harness.print_table(rows)
    sys.exit(any(job.status != 0 for name, job in jobs.items() if name not in PEERS))


if __name__ == "__main__":
    main()
