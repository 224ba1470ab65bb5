"""What only pools and windows on the host do."""

import gc

import torch
import torch.distributed as dist
from helix_world import here, subgroup
from pool_scopes import new_pool, sums_in_a_lease
from world import alarm, raises

import tutti


def check_unguarded_view_outlives_its_memory(w):
    """Ordinary memory is Go's, which would collect it and use it again."""
    arrays = []
    with new_pool(w, limit=0) as pool:
        for value in range(12):
            with pool.scope() as scope:
                arrays.append(scope.empty(1 << 20, torch.uint8).fill_(value).numpy())
        gc.collect(0)
        assert pool.stats().fallbacks == 12
    assert [(array.min(), array.max()) for array in arrays] == [(value, value) for value in range(12)]
    with new_pool(w) as pool:
        with pool.scope() as scope:
            array, line = scope.empty(4).fill_(1).numpy(), here()
        with raises(tutti.LeaseError, line):  # the library knows the address
            dist.all_reduce(torch.from_numpy(array))
    array += 1
    assert array.tolist() == [1] * 4


def check_ctrl_c_ends_a_wait_for_a_signal(w):
    def interrupt(*_):
        raise KeyboardInterrupt

    with tutti.Window(1, device="cpu") as window:
        with alarm(interrupt), raises(KeyboardInterrupt):
            window.wait(w.previous)
        dist.barrier()
        window.signal(w.next)
        window.wait(w.previous)
        dist.barrier()


def check_destroying_the_process_group_reports_a_leak(w):
    group = dist.new_group()
    pool = new_pool(w, group)
    with pool.scope() as scope:
        leaked, line = scope.escape(scope.empty(4)), here()
    with raises(tutti.LeaseError, f"{line}was never released"):
        group.shutdown()
    dist.destroy_process_group(group)
    assert leaked.fill_(1).sum() == 4
    pool.close()


def check_host_has_no_graphs(w):
    with new_pool(w) as pool, raises(ValueError, "the pool is on the host"), pool.capture(None):
        pass


def check_another_backend_and_leave_a_leak_for_the_exit(w):
    with subgroup(w, backend="gloo") as group:
        pool = new_pool(w, group)
        sums_in_a_lease(w, pool, lambda tensor: dist.all_reduce(tensor, group=group))
        sums_in_a_lease(w, pool, pool.all_reduce)
        with pool.scope() as scope:
            stale, line = scope.empty(4), here()
            scope.escape(scope.empty(4))
        for call in (dist.all_reduce, lambda tensor, group: dist.broadcast(tensor, 0, group)):
            with raises(tutti.LeaseError, line):
                call(stale, group=group)
