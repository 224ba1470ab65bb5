"""The backward passes, against autograd on all ranks' tokens in one process."""

import torch
from ep_world import EXPERT_MAJOR, FLAT, LOW_LATENCY, RANK_MAJOR, draw, new_group, own
from world import raises, same


def experts(group, received, gains):
    """Expert e multiplies each channel by gains[e], so a row that holds NaN would spoil the gradient of those."""
    each, rows = len(received.counts), received.dequantize(group.config.dtype)
    local = torch.nn.functional.pad(gains, (0, 0, 0, each * group.size))[group.rank * each :]
    if received.experts is not None:
        return rows * (local[received.experts] * received.weights.unsqueeze(-1)).sum(-2)
    if group.config.algorithm == "low_latency":
        return rows * local[:each, None]
    rows = rows * local[torch.bucketize(torch.arange(len(rows), device=rows.device), received.offsets[1:], right=True)]
    return rows if group.config.weighted else rows * received.weights[:, None]


def layer(group, tokens, ids, weights, gains, *, exact=None, send_only=False):
    received, handle = group.dispatch(tokens, ids, weights, exact=exact, send_only=send_only)
    handle.complete()
    sums = group.combine(experts(group, received, gains), handle, send_only=send_only)
    handle.complete()
    return sums


def plain_layer(tokens, ids, weights, gains):
    return tokens * (gains[ids] * (weights * (ids >= 0)).unsqueeze(-1)).sum(1)


def small_numbers(*shape, seed):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(seed)).float()


def compare(w, group, run=layer, frozen=(), **options):
    """Two layers, so that two routings wait for the backward pass. All values are exact in float32."""
    c, batches = group.config, [draw(group, seed) for seed in range(2)]
    counts = [len(batch.ids) for batch in batches[0]]
    mine = slice(sum(counts[: w.rank]), sum(counts[: w.rank + 1]))
    ids = [torch.cat([batch.ids for batch in of_layer]) for of_layer in batches]
    slopes = small_numbers(sum(counts), c.hidden, seed=1)
    leaves = {
        "tokens": small_numbers(sum(counts), c.hidden, seed=2),
        "weights": torch.cat([batch.weights for batch in batches[0]]),
        "gains": small_numbers(c.experts, c.hidden, seed=3),
    }
    shares = {"tokens": mine, "weights": mine, "gains": slice(None)}
    local = {name: leaf[shares[name]].to(w.device, copy=True) for name, leaf in leaves.items()}
    for name in leaves.keys() - frozen:
        leaves[name].requires_grad_()
        local[name].requires_grad_()

    want, got = leaves["tokens"], local["tokens"]
    for of_layer in ids:
        want = plain_layer(want, of_layer, leaves["weights"], leaves["gains"])
        got = run(group, got, of_layer[mine].to(w.device), local["weights"], local["gains"], **options)
    (want * slopes).sum().backward()  # backward(slopes) would take seconds to import SymPy
    (got * slopes[mine].to(w.device)).sum().backward()
    group.check()

    same(got, want[mine])
    shares["gains"] = slice(group.local_experts.start, group.local_experts.stop)
    for name in leaves.keys() - frozen:
        gradient = local[name].grad
        same(gradient[shares[name]] if name == "gains" else gradient, leaves[name].grad[shares[name]])


def in_all_ways(w, **options):
    with new_group(w, **options) as group:
        compare(w, group)
        compare(w, group, exact=False, send_only=True)
        for frozen in [{"tokens"}, {"weights"}, {"tokens", "weights"}]:
            compare(w, group, frozen=frozen)


def check_flat(w):
    in_all_ways(w, **FLAT)


def check_expert_major(w):
    in_all_ways(w, **EXPERT_MAJOR)


def check_aligned_and_weighted(w):
    in_all_ways(w, **EXPERT_MAJOR, alignment=4, weighted=True)


def check_low_latency(w):
    in_all_ways(w, **LOW_LATENCY)


def check_rank_major(w):
    in_all_ways(w, **RANK_MAJOR)


def check_handle_that_is_used_again(w):
    def run(group, tokens, ids, weights, gains):
        _, handle = group.dispatch(torch.zeros_like(tokens), ids, weights)
        return group.combine(experts(group, group.dispatch(tokens, handle)[0], gains), handle)

    with new_group(w, **FLAT) as group:
        compare(w, group, run)


def check_fp8_passes_gradients_straight_through(w):
    with new_group(w, **LOW_LATENCY, fp8=torch.float8_e4m3fn, dtype=torch.bfloat16) as group:
        tokens, ids, weights = own(w, group)
        weights = torch.ones_like(weights)
        received, handle = group.dispatch(tokens.requires_grad_(), ids, weights)
        slopes = torch.full_like(tokens, 17)  # which FP8 lacks
        (group.combine(received.dequantize(torch.bfloat16), handle) * slopes).sum().backward()
        same(tokens.grad, slopes * (ids >= 0).sum(1, keepdim=True))
        with raises(RuntimeError, "use dequantize"):
            group.dispatch(tokens, ids, weights)[0].tokens.float().sum().backward()


def check_steps_take_no_new_handles(w):
    with new_group(w, **EXPERT_MAJOR, weighted=True) as group:
        for _ in range(4):
            compare(w, group)
        assert sorted(group._mover.spare_handles) == [0, 1]


def check_calls_that_would_give_wrong_gradients(w):
    with new_group(w, **LOW_LATENCY) as group:
        (tokens, ids, weights), out = own(w, group), group.alloc()
        gain = torch.ones((), device=w.device, requires_grad=True)
        with raises(ValueError, "with out has no gradient"):
            group.dispatch(tokens * gain, ids, weights, out=out.received)
        received, handle = group.dispatch(tokens, ids, weights, out=out.received)
        answers = received.tokens * gain
        with raises(ValueError, "dispatch without out"):
            group.combine(answers, handle)
        group.dispatch(tokens, ids, weights, out=out.received)
        with raises(RuntimeError, "modified by an inplace operation"):
            answers.sum().backward()
        received, handle = group.dispatch(tokens, ids, weights)
        received.weights.zero_()
        with raises(ValueError, "in place"):
            group.combine(received.tokens * gain, handle)
