"""Errors of tutti.ep. Rank 1 is the culprit."""

import signal

import torch
import torch.distributed as dist
from ep_world import EXPERT_MAJOR, FLAT, LOW_LATENCY, SIZES, draw, new_group, own, weighted_sum
from torch.distributed import DistBackendError
from world import alarm, raises, same

from tutti import ep

WEIGHTED = {**EXPERT_MAJOR, "weighted": True}


def error_of(kind, group, *arguments, **options):
    """Return the error of a dispatch, whether that waits, is staged or is queued."""
    try:
        group.dispatch(*arguments, **options)[1].complete()
        group.check()
    except kind as error:
        return error
    raise AssertionError(f"{kind.__name__} was not raised")


def still_works(w, group):
    batch = own(w, group, 5)
    received, handle = group.dispatch(*batch)
    same(group.combine(received.tokens, handle), weighted_sum(batch))
    group.check()


def check_bad_ids(w):
    for options in [WEIGHTED, LOW_LATENCY]:
        with new_group(w, **options) as group:
            for choices, words, send_only in [([0, 1, 11], "does not exist", False), ([4, 0, 4], "already", True)]:
                batch = own(w, group, full=True)
                if w.rank == 1:
                    batch.ids[5] = torch.tensor(choices)
                error = error_of(ep.ExpertError, group, *batch, send_only=send_only)
                assert (error.rank, error.token, error.choice, error.expert) == (1, 5, 2, choices[2]), error
                assert words in str(error)
            still_works(w, group)
            assert not group._mover.staged


def check_overflow(w):
    rows = w.size * SIZES["max_tokens"]
    for options in [WEIGHTED, LOW_LATENCY]:
        with new_group(w, **options, capacity=rows - 1) as group:
            tokens, ids, weights = own(w, group, full=True)
            ids.fill_(-1)[:, 0] = 10
            error = error_of(ep.CapacityError, group, tokens, ids, weights)
            assert (error.rank, error.rows) == (w.size - 1, rows), error
            assert error.zone == (None if options is WEIGHTED else 10 % group.shapes().counts.dims[0])
            still_works(w, group)


def check_bad_arguments_leave_the_group_working(w):
    with new_group(w, **WEIGHTED) as group, new_group(w, **LOW_LATENCY) as zoned:
        tokens, ids, weights = batch = own(w, group, full=True)
        received, handle = group.dispatch(*batch)
        short, rows = ep.Received(tokens.clone()), group.shapes().tokens.dims[0]
        zones, zoned_handle = zoned.dispatch(*batch)
        for kind, pattern, call in [
            (ValueError, f"9 rows of 131, but {rows} are needed: .* min", lambda: group.dispatch(*batch, out=short)),
            (ValueError, "as Route returned", lambda: group.combine(received.tokens[1:], handle)),
            (ValueError, "dispatch delivered", lambda: group.combine(torch.cat([received.tokens, tokens[:1]]), handle)),
            (ValueError, "MaxTokens is 9", lambda: group.dispatch(*(part.repeat(2, 1) for part in batch))),
            (ValueError, "Weights is missing, but .* multiplies", lambda: group.dispatch(tokens, ids)),
            (TypeError, "tokens has the dtype torch.float16", lambda: group.dispatch(tokens.half(), ids, weights)),
            (TypeError, "experts has the dtype", lambda: group.dispatch(tokens, weights, ids)),
            (TypeError, "experts is a list", lambda: group.dispatch(tokens, ids.tolist(), weights)),
            (ValueError, r"\[131, 9\]; pass \[9, 131\]", lambda: group.dispatch(tokens.T, ids, weights)),
            (ValueError, "tokens is on meta", lambda: group.dispatch(tokens.to("meta"), ids, weights)),
            (ValueError, "pass a dense tensor", lambda: group.dispatch(tokens, ids.to_sparse(), weights)),
            (ValueError, "only with those", lambda: group.dispatch(*batch, scales=weights)),
            (ValueError, "keeps its weights", lambda: group.dispatch(tokens, handle, weights)),
            (ValueError, "rows has the shape", lambda: zoned.combine(zones.tokens.transpose(0, 1), zoned_handle)),
            (ValueError, "another group", lambda: group.combine(received.tokens, zoned_handle)),
            (TypeError, "pass the Handle", lambda: group.combine(received.tokens, received)),
        ]:
            with raises(kind, pattern):
                call()
        _, staged = zoned.dispatch(*batch, send_only=True)
        with raises(ValueError, "call its complete first"):
            zoned.combine(zones.tokens, staged)
        staged.complete()
        still_works(w, group)
        still_works(w, zoned)
    with raises(DistBackendError, "has closed"):
        group.dispatch(*batch)


def check_bad_configurations(w):
    for kind, pattern, options in [
        (ValueError, "layout is 'em'; give one of .*'expert_major'", {"layout": "em"}),
        (ValueError, "dtype is torch.float64", {"dtype": torch.float64}),
        (TypeError, "hidden is 1.5", {"hidden": 1.5}),
        (ValueError, "far past the limit", {"hidden": 2**64}),
        (ValueError, "TopK is 0", {"top_k": 0}),
        (ValueError, "no flat layout", {**LOW_LATENCY, **FLAT}),
        (ep.MismatchError, "Hidden: rank 1 gave 64.* must give the same", {"hidden": 64} if w.rank == 1 else {}),
    ]:
        with raises(kind, pattern):
            new_group(w, **options)


def check_refusal_reaches_the_other_ranks(w):
    with new_group(w, **FLAT) as group:
        tokens, ids, weights = own(w, group)
        if w.rank == 1:
            error = error_of(TypeError, group, tokens.half(), ids, weights)
        else:
            error = error_of(ep.PeerError, group, tokens, ids, weights)
            assert error.rank == 1
        assert "tokens has the dtype torch.float16" in str(error)
        dist.barrier()  # or a rank that leaves early would be blamed
        with raises(ep.PeerError, "rank 1 refused"):
            group.check()


def check_different_calls(w):
    with new_group(w, **FLAT) as group:
        batch = own(w, group)
        received, handle = group.dispatch(*batch)
        group.check()
        dist.barrier()
        with raises(ep.MismatchError, "rank 1"):
            group.combine(received.tokens, handle) if w.rank == 1 else group.dispatch(batch.tokens, handle)
            group.check()
        dist.barrier()


def check_rank_that_leaves_is_masked(w):
    with new_group(w, **LOW_LATENCY, masking=True) as group:
        still_works(w, group)
        if w.rank != 1:
            without_rank_1(w, group)
    dist.barrier()


def without_rank_1(w, group):
    batch = draw(group, full=True)[w.rank]
    received, handle = group.dispatch(*batch.to(w.device))
    ids = batch.ids.masked_fill(batch.ids // len(received.counts) == 1, -1)
    same(group.combine(received.tokens, handle), weighted_sum(batch._replace(ids=ids)))
    assert group.masked() == [1]


def check_signal_ends_a_wait(w):
    with new_group(w, **FLAT) as group:
        batch = own(w, group)
        if w.rank == 1:
            with raises(KeyboardInterrupt), alarm(signal.default_int_handler):
                group.dispatch(*batch)
        dist.barrier()
        with raises(DistBackendError):
            group.dispatch(*batch)


def check_interrupted_complete_can_be_repeated(w):
    with new_group(w, **LOW_LATENCY) as group:
        batch = own(w, group)
        if w.rank != 0:
            dist.barrier()
        received, handle = group.dispatch(*batch, send_only=True)
        if w.rank == 0:
            if w.device.type == "cpu":  # on a GPU it does not wait
                with raises(KeyboardInterrupt), alarm(signal.default_int_handler):
                    handle.complete()
            dist.barrier()
        handle.complete()
        same(group.combine(received.tokens, handle), weighted_sum(batch))


def check_exception_leaves_without_waiting(w):
    with raises(KeyError), new_group(w, **LOW_LATENCY) as group:
        if w.rank == 1:
            group.dispatch(*own(w, group), send_only=True)  # which the others never join
        else:
            dist.barrier()
        raise KeyError
    if w.rank == 1:
        dist.barrier()
