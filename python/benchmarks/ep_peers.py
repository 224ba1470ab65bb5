"""The peers of ep.py, which starts this program: ep_peers.py PEER DEVICE OPTIONS_AS_JSON.

PEER is "pytorch", one process that holds the tokens of all ranks, or a backend of torch.distributed.
"""

import argparse
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor

import harness

BATCHES = 5
MOST_CALLS = 20  # in a batch, as in `tutti bench`

Sum = Callable[[Tensor, Tensor, Tensor], Tensor]


def by_bmm(rows: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    gathered = rows.index_select(0, places.flatten()).view(*places.shape, -1)
    return torch.bmm(weights.unsqueeze(1), gathered).squeeze(1)


def by_embedding_bag(rows: Tensor, places: Tensor, weights: Tensor) -> Tensor:
    return torch.nn.functional.embedding_bag(places, rows, per_sample_weights=weights, mode="sum")


SUMS: dict[str, Sum] = {"bmm": by_bmm, "embedding_bag": by_embedding_bag}


class Permutation:
    """Sorts one process's tokens by expert, and sums the answers. Nothing in it waits for the GPU."""

    def __init__(self, tokens: int, device: str, weighted_sum: Sum, options: argparse.Namespace) -> None:
        self.tokens = torch.randn(tokens, options.hidden, dtype=torch.bfloat16, device=device)
        weights, experts = torch.rand(tokens, options.experts, device=device).topk(options.top_k)
        self.weights, self.experts = weights.bfloat16(), experts.int()  # narrow keys sort faster
        self.weighted_sum = weighted_sum
        self.ids = torch.arange(options.experts + 1, dtype=torch.int32, device=device)
        self.positions = torch.arange(experts.numel(), device=device)
        self.buffers: dict[str, Tensor] = {}

    def buffer(self, name: str, rows: int) -> Tensor:
        """Return the same memory in every step, as Tutti's caller has. Fresh pages would cost more than the work."""
        if name not in self.buffers or len(self.buffers[name]) < rows:
            self.buffers[name] = self.tokens.new_empty(rows, self.tokens.shape[1])
        return self.buffers[name][:rows]

    def dispatch(self) -> None:
        ascending, self.order = self.experts.flatten().sort(stable=True)
        self.counts = torch.searchsorted(ascending, self.ids).diff()
        sources = self.order // self.experts.shape[1]
        self.rows = torch.index_select(self.tokens, 0, sources, out=self.buffer("sorted", len(sources)))

    def combine(self) -> None:
        self.unpermute(self.rows)

    def round_trip(self) -> None:
        self.dispatch()
        self.combine()

    def unpermute(self, rows: Tensor) -> None:
        places = torch.empty_like(self.order).scatter_(0, self.order, self.positions)
        self.sums = self.weighted_sum(rows, places.view_as(self.experts), self.weights)

    def owners(self) -> Tensor:
        """Return the expert of each run of rows that counts describes."""
        return self.ids[:-1]

    def validate(self) -> None:
        """Let each expert multiply by a number of its own, so that a row at the wrong expert shows."""
        self.dispatch()
        factors = (1 + torch.rand(len(self.ids), generator=torch.Generator().manual_seed(0))).to(self.tokens)
        self.rows *= factors[self.owners().repeat_interleave(self.counts)].unsqueeze(1)
        self.combine()
        expected = self.tokens * (self.weights.float() * factors[self.experts]).sum(1, keepdim=True)
        torch.testing.assert_close(self.sums.float(), expected, rtol=0.02, atol=1e-6)


class Exchange(Permutation):
    """Also sends rows to their experts' ranks. It is spared the second sort there that would group them by expert."""

    def dispatch(self) -> None:
        super().dispatch()
        sending, self.counts = self.counts, torch.empty_like(self.counts)
        dist.all_to_all_single(self.counts, sending)
        self.sent, self.received = (
            torch.stack([sending, self.counts]).view(2, dist.get_world_size(), -1).sum(2).tolist()
        )
        self.rows = self.exchange("arrived", self.received, self.sent)

    def combine(self) -> None:
        self.unpermute(self.exchange("sorted", self.sent, self.received))

    def exchange(self, into: str, receives: list[int], sends: list[int]) -> Tensor:
        arrived = self.buffer(into, sum(receives))
        dist.all_to_all_single(arrived, self.rows, receives, sends)
        return arrived

    def owners(self) -> Tensor:
        ranks = dist.get_world_size()
        return super().owners().view(ranks, -1)[dist.get_rank()].repeat(ranks)


class Clock:
    """Times calls as `tutti bench` does. Ranks meet over gloo, since NCCL on a shared GPU is slow at that too."""

    def __init__(self, device: str) -> None:
        self.on_gpu = device == "cuda"
        self.group = cast("dist.ProcessGroup", dist.new_group(backend="gloo")) if dist.is_initialized() else None

    def median(self, call: Callable[[], None], seconds: float) -> float:
        """Return the seconds of a call. One that is slow gets fewer batches, down to the first alone."""
        first = self._batch(call, 1)
        affordable = int(seconds / first)
        calls = min(max(affordable // BATCHES, 1), MOST_CALLS)
        return statistics.median([self._batch(call, calls) for _ in range(min(affordable, BATCHES))] or [first])

    def _batch(self, call: Callable[[], None], calls: int) -> float:
        self._slowest(0)
        start = time.perf_counter()
        for _ in range(calls):
            call()
        self._wait()
        return self._slowest((time.perf_counter() - start) / calls)

    def _wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def _slowest(self, seconds: float) -> float:
        self._wait()
        most = torch.tensor([float(seconds)])
        if self.group is not None:
            dist.all_reduce(most, dist.ReduceOp.MAX, self.group)
        return most.item()


def measure(peer: Permutation, clock: Clock, seconds: float) -> Iterator[dict[str, float]]:
    """Yield the microseconds so far after each step, so that a timeout loses the least that matters."""
    peer.validate()
    peer.round_trip()  # the allocators still grow while the first results are alive
    micros = {}
    for call in (peer.round_trip, peer.dispatch, peer.combine):
        micros[call.__name__] = clock.median(call, seconds) * 1e6
        yield micros


def fastest_sum(tokens: int, device: str, clock: Clock, options: argparse.Namespace) -> str:
    def seconds(name: str) -> float:
        local = Permutation(tokens, device, SUMS[name], options)
        local.round_trip()
        return clock.median(local.combine, options.seconds / 10)

    return min(SUMS, key=seconds)


def nccl_version() -> str:
    """Return that of the preloaded library. PyTorch tells only which it was built with."""
    code = ctypes.c_int()
    ctypes.CDLL(None).ncclGetVersion(ctypes.byref(code))
    return f"{code.value // 10000}.{code.value // 100 % 100}"


def run_alone(device: str, options: argparse.Namespace) -> None:
    clock = Clock(device)
    for tokens in options.tokens:
        found = {}
        for name, way in SUMS.items():
            for micros in measure(Permutation(options.ranks * tokens, device, way, options), clock, options.seconds):
                found[f"one process, {name}"] = micros
                harness.report(str(tokens), found)


def run_rank(backend: str, device: str, options: argparse.Namespace) -> None:
    dist.init_process_group(backend)
    torch.manual_seed(dist.get_rank())
    clock, library = Clock(device), f"NCCL {nccl_version()}" if backend == "nccl" else backend
    for tokens in options.tokens:
        name = fastest_sum(tokens, device, clock, options)
        for micros in measure(Exchange(tokens, device, SUMS[name], options), clock, options.seconds):
            if dist.get_rank() == 0:
                harness.report(str(tokens), {f"{library}, {name}": micros})
    dist.destroy_process_group()


def main() -> None:
    peer, device, options = sys.argv[1], sys.argv[2], argparse.Namespace(**json.loads(sys.argv[3]))
    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU; use --devices cpu")
    if peer == "pytorch":
        run_alone(device, options)
    else:
        run_rank(peer, device, options)


if __name__ == "__main__":
    main()
