"""The lives of leases, and that nothing but scopes and releases decides them."""

import contextlib
import gc
import math

import torch
import torch.distributed as dist
from helix_world import here, same, subgroup
from world import raises

import tutti
from tutti import LeaseError, MismatchError, PeerError


def new_pool(w, process_group=None, limit=1 << 20):
    return tutti.Pool(process_group, limit=limit, device=w.device)


def states(pool):
    stats = pool.stats()
    return stats.free, stats.leased, stats.quarantined


def sums_in_a_lease(w, pool, reduce):
    with pool.scope() as scope:
        tensor = scope.empty((50, 30), torch.bfloat16).copy_(w.data(50, 30))
        reduce(tensor)
        result = tensor.clone()
    assert type(result) is torch.Tensor
    same(result, w.everyones(50, 30, dtype=torch.bfloat16).sum(0))


def check_windows_are_lent_again(w):
    with new_pool(w) as pool:
        for reduce in (dist.all_reduce, pool.all_reduce, lambda t: dist.all_reduce(t, async_op=True).wait()):
            sums_in_a_lease(w, pool, reduce)
        assert pool.stats() == tutti.PoolStats(2, 1, 0, 0, 4096, 1, 0, 0, 0)
        with pool.scope() as scope:
            assert [scope.empty(shape, torch.bool).shape for shape in (0, (), [2, 0])] == [(0,), (), (2, 0)]


def check_lease_in_an_unfinished_call_is_not_lent_again(w):
    def start(tensor, group):
        if w.rank > 0:
            dist.barrier()  # so that rank 0's call cannot end before its scope does
        return dist.all_reduce(tensor, group=group, async_op=True)

    with subgroup(w) as group:
        for view, by_hand in ((torch.flatten, False), (torch.t, False), (torch.t, True)):
            pool = new_pool(w)
            expected = raises(LeaseError, "pool_scopes.py.* is still used by a call in progress")
            with expected if w.rank == 0 else contextlib.nullcontext(), pool.scope() as scope:
                tensor = scope.empty((4, 4)).fill_(1)
                work = start(view(tensor), group)
                if w.rank > 0:
                    work.wait()
                elif by_hand:
                    pool.release(tensor)
            if w.rank == 0:
                assert states(pool) == (0, 0, 1)
                dist.barrier()
                work.wait()
            pool.close()


def check_nesting_escape_and_adoption(w):
    with new_pool(w) as pool:
        with pool.scope() as outer:
            with pool.scope() as inner:
                kept, dropped = inner.empty(4).fill_(1), inner.empty(4)
                assert inner.escape(kept[1:]).shape == (3,)
                with raises(ValueError, "belongs to a scope within this one"):
                    outer.escape(dropped)
            assert states(pool) == (1, 1, 0)
            with raises(LeaseError):
                dropped.zero_()
            with pool.scope() as inner:
                inner.escape(kept)  # which is not this scope's, and so still ends with the outer one
            passed_on = outer.escape(outer.empty(4).copy_(kept))
        with raises(LeaseError):
            kept.zero_()
        assert states(pool) == (1, 1, 0)
        with pool.scope(passed_on, w.blank(1)):
            same(passed_on.clone(), torch.ones(4))
        assert states(pool) == (2, 0, 0)
        with raises(LeaseError):
            passed_on.zero_()


def check_exception_quarantines(w):
    with new_pool(w) as pool:
        with raises(KeyError), pool.scope() as scope:
            tensor, line = scope.escape(scope.empty(4)), here()
            address = tensor.data_ptr()
            raise KeyError
        assert states(pool) == (0, 0, 1)
        with raises(LeaseError, f"{line}.*quarantined"):
            tensor.sum()
        with pool.scope() as scope:
            assert scope.empty(4).data_ptr() != address


def check_double_release_and_leak_name_their_lines(w):
    pool = new_pool(w)
    with pool.scope() as scope:
        tensor, line = scope.empty(4), here()
        pool.release(tensor[2:])
        with raises(LeaseError, f"{line}has been released already"):
            pool.release(tensor)
        with raises(ValueError, "not leased"):
            pool.release(w.blank(4))
        leaked, line = scope.escape(scope.empty(4).fill_(2)), here()
    with raises(LeaseError, f"{line}was never released"):
        pool.close()
    same(leaked.clone(), torch.full((4,), 2.0))
    pool.release(leaked)
    pool.close()


def check_tensor_that_outlives_or_lacks_its_scope_kills_no_rank(w):
    pool = new_pool(w)
    with raises(ValueError, "has not been entered"):
        pool.scope().empty(4)
    with pool.scope() as scope:
        outliving = [scope.empty(4)]
        orphan, line = [scope.escape(scope.empty(4))], here()
    with raises(ValueError, "has ended"):
        scope.empty(4)
    before = pool.stats()
    for turn in w.ranks:  # each rank's tensors die at another point
        if turn == w.rank:
            outliving.clear()
            orphan.clear()
            gc.collect(0)
        assert pool.stats()[1:] == before[1:]
        sums_in_a_lease(w, pool, dist.all_reduce)
    with raises(LeaseError, f"{line}was never released"):
        pool.close()
    dist.barrier()


def check_collected_generator_leaves_its_scope_alone(w):
    def layers(pool):
        with pool.scope() as scope:
            yield scope.empty(4), here()

    with new_pool(w) as pool:
        outer = pool.scope().__enter__()
        generator = layers(pool)
        tensor, line = next(generator)
        if w.rank == 0:
            del generator
        assert states(pool) == (0, 1, 0)
        sums_in_a_lease(w, pool, dist.all_reduce)
        with raises(LeaseError, f"{line}is quarantined, since the scope begun at .* was left open"):
            outer.__exit__(None, None, None)
        with raises(LeaseError, line):
            tensor.zero_()


def check_drift_is_an_error_of_the_backends_all_reduce(w):
    with subgroup(w, fails=True) as group, new_pool(w, group) as pool:
        with pool.scope() as scope:
            scope.empty(4)
        if w.rank == 1:
            with pool.scope() as scope:
                scope.empty(4)
        dist.barrier()  # or the failure could overtake a slower rank's earlier call
        with raises(MismatchError, "lease"), pool.scope() as scope:
            dist.all_reduce(scope.empty(4).zero_(), group=group)
            pool.check()


def check_one_ranks_stale_tensor_fails_the_others(w):
    with subgroup(w, fails=True) as group, new_pool(w, group) as pool:
        with pool.scope() as scope:
            stale, line = scope.empty(4), here()
        dist.barrier()  # or the failure could overtake a slower rank's earlier call
        with raises(LeaseError if w.rank == 1 else PeerError, line), pool.scope() as scope:
            fresh = scope.empty(4).zero_()
            dist.all_reduce(stale if w.rank == 1 else fresh, group=group)
            pool.check()


def check_bad_arguments(w):
    with raises(ValueError, "the limit is -1"):
        new_pool(w, limit=-1)
    with raises(TypeError, "process_group is a str"):
        new_pool(w, "world")
    for kind, timeout in [(TypeError, "5"), (ValueError, 0), (ValueError, math.nan)]:
        with raises(kind, "timeout is"):
            tutti.Pool(limit=0, device=w.device, timeout=timeout)
    for seconds in (40, math.inf):
        with subgroup(w, backend="gloo") as group:
            tutti.Pool(group, limit=0, device=w.device, timeout=seconds).close()
    with new_pool(w) as pool, new_pool(w) as other, pool.scope() as scope:
        for kind, pattern, arguments in [
            (TypeError, "pass the shape as one tuple", (2, 3)),
            (TypeError, "the shape is 1.5", (1.5,)),
            (ValueError, "negative", ((-2, -2),)),
            (ValueError, "far past the limit", ((1 << 32, 1 << 32),)),
            (ValueError, "no window can have", (1 << 50,)),
        ]:
            with raises(kind, pattern):
                scope.empty(*arguments)
        with raises(ValueError, "is of another pool"):
            other.release(scope.empty(4))
        with raises(ValueError, "entered before"), scope:
            pass
    with raises(dist.DistBackendError, "closed the pool"), pool.scope():
        pass
