"""Calls of tutti.ep keep their place on CUDA streams and in graphs."""

import signal
import time

import torch
from ep_gradients import layer, plain_layer, small_numbers
from ep_world import EXPERT_MAJOR, LOW_LATENCY, RANK_MAJOR, draw, new_group, own, weighted_sum
from streams import BUSY_CYCLES
from world import alarm, raises, same

from tutti import ep


def round_trip(group, batch, **options):
    ones = torch.ones(group.config.experts, group.config.hidden, device=group.device)
    return layer(group, *batch, ones, **options)


def captured(step, mode="thread_local"):
    """In the global mode, a query by the watchdog thread of PyTorch's NCCL can break the capture."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode=mode):
        return graph, step()


def refill(static, batch):
    with torch.no_grad():
        for tensor, values in zip(static, batch, strict=True):
            tensor.copy_(values)


def replays(w, group, mode="thread_local", **options):
    """Two round trips, so that the capture needs a handle that the pool lacks."""
    static = own(w, group, full=True)
    graph, sums = captured(lambda: [round_trip(group, static, **options) for _ in range(2)], mode)
    for seed in range(1, 4):
        batch, other = own(w, group, seed, full=True), own(w, group, 10 + seed)
        refill(static, batch)
        received, handle = group.dispatch(*other)
        counts = received.counts.clone()
        graph.replay()
        same(sums, [weighted_sum(batch)] * 2)
        same(group.dispatch(other.tokens, handle)[0].counts, counts)  # the graph has left that routing alone
    group.check()
    graph.reset()


def check_low_latency_does_not_wait(w):
    with new_group(w, **LOW_LATENCY) as group:
        batch = own(w, group)
        for cycles in [1, 100 * BUSY_CYCLES]:  # the first round loads the kernels
            torch.cuda.synchronize()
            torch.cuda._sleep(cycles)
            slept = torch.cuda.current_stream().record_event()
            received, handle = group.dispatch(*batch)
            sums = group.combine(received.tokens, handle)
            was_ahead = not slept.query()
            del received, handle
        assert was_ahead
        same(sums, weighted_sum(batch))


def check_calls_follow_the_current_stream(w):
    with new_group(w, **LOW_LATENCY) as group:
        batch, side = own(w, group), torch.cuda.Stream()
        late = torch.zeros_like(batch.tokens)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY_CYCLES)
            received, handle = group.dispatch(late.copy_(batch.tokens), batch.ids, batch.weights)
        same(group.combine(received.tokens, handle), weighted_sum(batch))


def check_complete_on_another_stream(w):
    with new_group(w, **LOW_LATENCY) as group:
        batch, side = own(w, group, full=True), torch.cuda.Stream()
        if w.rank == 1:
            torch.cuda._sleep(BUSY_CYCLES)
        received, handle = group.dispatch(batch.tokens.clone(), batch.ids, batch.weights, send_only=True)
        with torch.cuda.stream(side):
            handle.complete()
        torch.full_like(batch.tokens, -1)  # in the memory of the clone
        same(group.combine(received.tokens, handle), weighted_sum(batch))


def check_graph_in_low_latency(w):
    with new_group(w, **LOW_LATENCY) as group:
        replays(w, group)


def check_graph_in_rank_major(w):
    with new_group(w, **RANK_MAJOR) as group:
        replays(w, group)


def check_graph_in_high_throughput(w):
    with new_group(w, **EXPERT_MAJOR, weighted=True) as group:
        replays(w, group)


def check_graph_with_send_then_complete(w):
    with new_group(w, **LOW_LATENCY) as group:
        replays(w, group, send_only=True)


def check_graph_with_backward_pass(w):
    with new_group(w, **LOW_LATENCY) as group:
        static = own(w, group, full=True)
        gains = small_numbers(group.config.experts, group.config.hidden, seed=0).to(w.device)

        def gradients(run, tokens, ids, weights):
            leaves = tokens.detach().requires_grad_(), weights.detach().requires_grad_()
            return torch.autograd.grad(run(leaves[0], ids, leaves[1], gains).sum(), leaves)

        graph, got = captured(lambda: gradients(lambda *arguments: layer(group, *arguments), *static))
        for seed in range(1, 3):
            refill(static, draw(group, seed, full=True)[w.rank])
            graph.replay()
            same(got, gradients(plain_layer, *static))
        group.check()
        graph.reset()


def check_bad_id_in_a_replay(w):
    with new_group(w, **LOW_LATENCY) as group:
        static = own(w, group, full=True)
        graph, sums = captured(lambda: round_trip(group, static))
        if w.rank == 1:
            static.ids[2, 0] = 99
        graph.replay()
        with raises(ep.ExpertError, "token 2 on rank 1 is expert 99"):
            group.check()
        assert sums.isnan().all()
        refill(static, own(w, group, full=True))
        graph.replay()
        group.check()
        same(sums, weighted_sum(static))
        graph.reset()


def check_graph_in_the_default_capture_mode(w):
    with new_group(w, **LOW_LATENCY) as group:
        replays(w, group, "global" if w.backend == "tutti" else "thread_local")


def check_signal_ends_a_check(w):
    with new_group(w, **LOW_LATENCY) as group:
        batch = own(w, group, full=True)
        for late in (0, 2):  # the first round loads the kernels, which may wait for the stream
            time.sleep(late * (w.rank != 0))
            received, handle = group.dispatch(*batch)
            if late and w.rank == 0:
                began = time.monotonic()
                with raises(KeyboardInterrupt), alarm(signal.default_int_handler):
                    group.check()
                assert time.monotonic() - began < 1
            same(group.combine(received.tokens, handle), weighted_sum(batch))
            group.check()
