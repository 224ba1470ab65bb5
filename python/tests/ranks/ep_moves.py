"""What dispatch and combine deliver."""

import itertools
import threading
import time

import torch
import torch.distributed as dist
from ep_world import EXPERT_MAJOR, FLAT, LOW_LATENCY, RANK_MAJOR, SIZES, draw, new_group, own, weighted_sum, zones_of
from world import same

from tutti import ep


def verify(group, batches, received):
    """Compare every output of a dispatch with the definition of its layout."""
    c, zones = group.config, zones_of(group, batches)
    each, dense, by_expert = len(received.counts), c.algorithm == "high_throughput", received.experts is None
    spans = [-(-len(zone) // c.alignment) * c.alignment if dense else received.tokens.shape[1] for zone in zones]
    offsets = [0, *itertools.accumulate(spans)]
    assert received.offsets.tolist() == offsets
    ids = torch.cat([batch.ids for batch in batches])
    assert received.counts.tolist() == [(ids == group.rank * each + expert).sum() for expert in range(each)]
    assert received.sources.tolist() == [(batch.ids // each == group.rank).any(1).sum() for batch in batches]

    tokens = received.tokens.cpu().flatten(0, -2)
    want = torch.zeros_like(tokens)
    weights = torch.zeros(len(tokens), 1 if by_expert else c.top_k)
    experts = torch.full(weights.shape, -1)
    for first, zone in zip(offsets, zones, strict=False):
        for row, (batch, index, choices) in enumerate(zone, first):
            want[row] = batch.tokens[index]
            for position, choice in enumerate(sorted(choices, key=batch.ids[index].tolist().__getitem__)):
                column = choice if c.layout == "rank_major" else position
                weights[row, column], experts[row, column] = (
                    batch.weights[index, choice],
                    batch.ids[index, choice] % each,
                )
    same([tokens, received.weights.view(weights.shape)], [want, weights])  # unused rows are zero while autograd is on
    if not by_expert:
        same(received.experts.view(experts.shape), experts)


def round_trip(w, **options):
    with new_group(w, **options) as group:
        load = torch.zeros(group.config.experts, dtype=torch.int64)
        for seed, exact in enumerate([None, False]):
            batches = draw(group, seed)
            received, handle = group.dispatch(*batches[w.rank].to(w.device), exact=exact)
            verify(group, batches, received)
            if exact is None and group.config.algorithm == "high_throughput":
                assert len(received.tokens) == handle.rows == received.offsets[-1]
            else:
                assert (received.tokens.shape, handle.rows) == (group.shapes().tokens.dims, None)
            answers = received.tokens
            if received.experts is not None:
                answers = answers * received.weights.sum(-1, keepdim=True)
            elif not group.config.weighted and group.config.algorithm == "high_throughput":
                answers = answers * received.weights.unsqueeze(-1)
            same(group.combine(answers, handle), weighted_sum(batches[w.rank]))
            ids = torch.cat([batch.ids for batch in batches])
            load += ids[ids >= 0].bincount(minlength=len(load))
        same(group.load(), load)
        assert group.masked() == []


def check_flat(w):
    round_trip(w, **FLAT)


def check_expert_major(w):
    round_trip(w, **EXPERT_MAJOR)


def check_aligned_and_weighted_in_float16(w):
    round_trip(w, **EXPERT_MAJOR, alignment=4, weighted=True, dtype=torch.float16)


def check_low_latency_in_bfloat16(w):
    round_trip(w, **LOW_LATENCY, dtype=torch.bfloat16, hidden=256)


def check_rank_major(w):
    round_trip(w, **RANK_MAJOR)


def check_shapes(w):
    shapes = ep.Config(experts=128, top_k=8, hidden=7168, max_tokens=50, fp8=torch.float8_e4m3fn).shapes(16)
    assert shapes == ep.Shapes(
        tokens=((800, 7168), torch.float8_e4m3fn),
        scales=((800, 56), torch.float32),
        weights=((800, 8), torch.float32),
        experts=((800, 8), torch.int64),
        counts=((8,), torch.int32),
        sources=((16,), torch.int32),
        offsets=((17,), torch.int32),
        combined=((50, 7168), torch.bfloat16),
    )
    shapes = ep.Config(**SIZES, **LOW_LATENCY, capacity=5).shapes(2)
    assert (shapes.tokens.dims, shapes.scales, shapes.experts) == ((6, 5, 131), None, None)


def check_fp8(w):
    for fp8, options, rounded in [(torch.float8_e4m3fn, LOW_LATENCY, False), (torch.float8_e5m2, FLAT, True)]:
        with new_group(w, **options) as plain, new_group(w, **options, fp8=fp8, round_scales=rounded) as group:
            received, handle = group.dispatch(*own(w, group))
            want, plain_handle = plain.dispatch(*own(w, group))
            assert received.tokens.dtype == fp8
            torch.testing.assert_close(
                received.dequantize(torch.float32), want.tokens, rtol=torch.finfo(fp8).eps / 2 + 1e-6, atol=0
            )
            assert bool((received.scales.cpu().frexp().mantissa % 0.5 == 0).all()) == rounded
            same(group.combine(want.tokens, handle), plain.combine(want.tokens, plain_handle))


def check_fp8_that_is_quantized_already(w):
    with new_group(w, **FLAT) as plain, new_group(w, **FLAT, fp8=torch.float8_e4m3fn) as group:
        tokens, ids, weights = own(w, group)
        quantized, scales = tokens.to(torch.float8_e4m3fn), tokens[:, :2].abs()
        received, _ = group.dispatch(quantized, ids, weights, scales=scales)
        want, _ = plain.dispatch(tokens, ids, weights)
        same(received.tokens.float(), want.tokens.to(torch.float8_e4m3fn).float())
        same(received.scales, want.tokens[:, :2].abs())


def check_callers_outputs(w):
    with new_group(w, **LOW_LATENCY) as group:
        out, batches = group.alloc(), draw(group)
        out.received.tokens.zero_()
        received, handle = group.dispatch(*batches[w.rank].to(w.device), out=out.received)
        assert received is out.received
        verify(group, batches, received)
        sums = group.combine(received.tokens.flatten(0, 1), handle, out=out.combined)
        same([sums, out.combined[: len(sums)]], [weighted_sum(batches[w.rank])] * 2)


def check_strided_tensors_and_other_dtypes(w):
    def strided(tensor):
        return tensor.T.contiguous().T

    with new_group(w, **EXPERT_MAJOR, weighted=True) as group:
        batch = own(w, group)
        out = ep.Received(strided(group.alloc().received.tokens))
        arguments = strided(batch.tokens), strided(batch.ids.int()), strided(batch.weights.bfloat16())
        _, handle = group.dispatch(*arguments, out=out)
        sums = strided(torch.empty_like(batch.tokens))
        group.combine(out.tokens, handle, out=sums)
        same(sums, weighted_sum(batch))


def check_handle_is_used_again(w):
    with new_group(w, **FLAT) as group:
        batches = draw(group)
        _, handle = group.dispatch(*batches[w.rank].to(w.device))
        group.dispatch(*own(w, group, 1))  # which must not take its place
        batches = [batch._replace(tokens=batch.tokens + 1) for batch in batches]
        received, again = group.dispatch(batches[w.rank].tokens.to(w.device), handle)
        assert (again, len(received.tokens)) == (handle, handle.rows)
        verify(group, batches, received)


def check_send_then_complete(w):
    with new_group(w, **LOW_LATENCY) as group:
        batches = [draw(group, seed) for seed in range(2)]
        # The inputs are dropped at once, and their memory is on offer.
        sent = [group.dispatch(*batch[w.rank].to(w.device), send_only=True) for batch in batches]
        own(w, group, 2)
        sums = []
        for batch, (received, handle) in zip(batches, sent, strict=True):
            handle.complete()
            verify(group, batch, received)
            sums.append(group.combine(received.tokens * 2, handle, send_only=True))
        for _, handle in sent * 2:
            handle.complete()
        same(sums, [weighted_sum(batch[w.rank]) * 2 for batch in batches])


def check_subgroup_of_gloo(w):
    members = [0, w.size - 1]
    pair = dist.new_group(members, backend="gloo")
    if w.rank in members:
        with new_group(w, pair, **LOW_LATENCY) as group:
            assert (group.size, group.local_experts) == (2, range(6, 11) if w.rank else range(6))
            batches = draw(group, full=True)
            verify(group, batches, group.dispatch(*batches[group.rank].to(w.device))[0])
        dist.destroy_process_group(pair)


def check_waiting_frees_the_gil(w):
    """Rank 1 joins the call only once another thread of rank 0 has run."""
    sign = w.folder / "gil"
    with new_group(w, **FLAT) as group:
        batch = own(w, group)
        if w.rank == 0:
            threading.Timer(0.1, sign.touch).start()
        while w.rank == 1 and not sign.exists():
            time.sleep(0.01)
        group.dispatch(*batch)
        assert sign.exists()
