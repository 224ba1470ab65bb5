"""Errors of the backend. Each check that breaks a group makes its own. Rank 1 is the culprit."""

import contextlib
import os
import signal
import threading
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import DistBackendError, ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel
from world import alarm, raises, same

from tutti import MismatchError, PeerError

SHORT = timedelta(seconds=2)


@contextlib.contextmanager
def doomed_group(**options):
    dist.barrier()
    group = dist.new_group(**options)
    yield group
    dist.barrier()  # or a rank that leaves early would be blamed
    if group is not dist.GroupMember.NON_GROUP_MEMBER:
        group.abort()
        dist.destroy_process_group(group)


def still_works(w, group=None):
    tensor = w.data(4)
    dist.all_reduce(tensor, group=group)
    same(tensor, w.everyones(4).sum(0))


def check_mismatches_name_culprit(w):
    for odd, op, pattern in [
        (w.data(7), ReduceOp.SUM, "rank 1 gave 7 elements"),
        (w.data(8, dtype=torch.int32), ReduceOp.SUM, "rank 1 gave int32"),
        (w.data(8), ReduceOp.MAX, "rank 1 gave max"),
    ]:
        with doomed_group() as group:
            with raises(MismatchError, pattern):
                dist.all_reduce(*((odd, op) if w.rank == 1 else (w.data(8),)), group=group)
            with raises(DistBackendError, pattern):
                still_works(w, group)


def check_failure_reaches_every_way_of_waiting(w):
    tensor, pattern = w.data(7 if w.rank == 1 else 8), "rank 1 gave 7"
    with doomed_group(ranks=[0, 1]) as group:  # a third rank could meet the failure in its call
        if w.rank < 2:
            work = dist.all_reduce(tensor, group=group, async_op=True)
            with raises(RuntimeError, pattern):
                work.get_future().wait()
            with raises(DistBackendError, pattern):
                work.wait()
            assert (work.is_completed(), work.is_success()) == (True, False)
            assert pattern in str(work.exception())
    with doomed_group() as group, raises(RuntimeError, pattern):
        functional.all_reduce(tensor, "sum", group).wait()


def check_destroy_raises_failure_of_dropped_work(w):
    group = dist.new_group([0, 1])  # a third rank could meet the failure in its call
    if w.rank < 2:
        dist.all_reduce(w.data(8 - w.rank), group=group, async_op=True)
        with raises(DistBackendError, "rank 1 gave 7"):
            dist.destroy_process_group(group)
        dist.destroy_process_group(group)


def check_failure_in_ddp_is_an_exception(w):
    with doomed_group() as group:
        model = DistributedDataParallel(torch.nn.Linear(4, 4).to(w.device), process_group=group)
        loss = model(w.data(2, 4)).sum()
        dist.barrier()
        with raises(RuntimeError, "rank 1 gave 3 elements"):
            dist.all_reduce(w.data(3), group=group) if w.rank == 1 else loss.backward()


def check_bad_arguments_are_explained(w):
    n, freed = w.size, w.data(8)[2:]
    freed.untyped_storage().resize_(0)
    shrunk = w.data(8)
    head, strided = shrunk[2:], shrunk[::3]
    shrunk.untyped_storage().resize_(6 * 4)
    distributed = DTensor.from_local(w.data(2), init_device_mesh(w.device.type, (n,)))
    for pattern, call in [
        ("AVG is not defined for torch.bool", lambda: dist.all_reduce(w.data(2, dtype=torch.bool), ReduceOp.AVG)),
        ("MAX is not defined for torch.complex64", lambda: dist.reduce(w.data(2) * 1j, 0, ReduceOp.MAX)),
        ("integer", lambda: dist.all_reduce(w.data(2), ReduceOp.BAND)),
        ("whole factor", lambda: dist.all_reduce(w.data(2).int(), dist._make_nccl_premul_sum(0.5))),
        ("is on meta", lambda: dist.all_reduce(torch.empty(2, device="meta"))),
        ("and on meta", lambda: dist.all_gather_into_tensor(w.blank(n), torch.empty(1, device="meta"))),
        ("storage has been freed", lambda: dist.all_reduce(freed)),
        ("or shrunk", lambda: dist.all_reduce(head)),
        ("or shrunk", lambda: dist.all_reduce(strided)),
        ("pass a dense tensor", lambda: dist.broadcast(w.data(2).to_sparse(), 0)),
        ("takes SUM", lambda: dist.all_reduce(w.data(2).to_sparse(), ReduceOp.MAX)),
        (r"rank 1 gave \[3\]", lambda: dist.all_reduce(w.data(2 + w.rank).to_sparse())),
        (f"{n + 1} elements", lambda: dist.all_gather_into_tensor(w.blank(n + 1), w.data(1))),
        ("torch.int32", lambda: dist.all_gather_into_tensor(w.blank(n), w.data(1).int())),
        (f"{n + 2} elements", lambda: dist.all_gather_into_tensor(w.blank(n + 2), w.data(1), async_op=True)),
        (f"list of {n} tensors", lambda: dist.all_gather([w.blank(1)], w.data(1))),
        ("overlap", lambda: dist.all_gather([w.blank(1)] * n, w.data(1))),
        ("do not divide", lambda: dist.all_to_all_single(w.blank(n + 1), w.data(n + 1))),
        ("add up to", lambda: dist.all_to_all_single(w.blank(n), w.data(n), [2] * n, [1] * n)),
        (f"no rank {2**40}", lambda: dist.broadcast(w.data(1), group_src=2**40)),
        (f"no rank {n}", lambda: dist.isend(w.data(1), group_dst=n)),
        ("tag must be", lambda: dist.irecv(w.blank(1), w.next, tag=-1)),
    ]:
        with raises(ValueError, pattern):
            call()
        still_works(w)
    with raises(TypeError, "to_local"):
        dist.all_reduce(distributed)
    still_works(w)


def check_refusal_by_one_rank_reaches_the_others(w):
    with doomed_group() as group:
        if w.rank == 1:
            with raises(ValueError, "is on meta"):
                dist.all_reduce(torch.empty(4, device="meta"), group=group)
        with raises(DistBackendError, "rank 1 refused.* is on meta"):
            still_works(w, group)


def check_refusal_inside_batch_leaves_group_usable(w):
    batch = [dist.P2POp(dist.irecv, w.blank(2), w.previous), dist.P2POp(dist.isend, w.data(2), w.next, tag=-1)]
    with raises(ValueError, "tag must be"):
        dist.batch_isend_irecv(batch)
    still_works(w)
    with raises(ValueError, "is on meta"), dist._coalescing_manager(device=w.device):
        dist.broadcast(torch.empty(2, device="meta"), 0)
    still_works(w)


def check_timeout_names_absent_rank(w):
    with doomed_group(timeout=SHORT) as group:
        still_works(w, group)
        if w.rank != 1:
            with raises(DistBackendError, "waiting for rank 1"):
                still_works(w, group)
        dist.barrier(async_op=True).wait(timedelta(minutes=1))  # with no limit, rank 1 would close a cycle


def check_timeout_of_group_creation(w):
    with raises(DistBackendError, "rank 1 did not create") if w.rank == 2 else contextlib.nullcontext():
        dist.new_group([1, 2] if w.rank == 2 else [0], timedelta(seconds=0.2 if w.rank == 2 else 30))


def check_monitored_barrier(w):
    with doomed_group() as group:
        group.monitored_barrier(timedelta(seconds=60))
        if w.rank != 1:
            with raises(DistBackendError, "rank 1"):
                group.monitored_barrier(timedelta(seconds=0.5))
        dist.barrier(async_op=True).wait(timedelta(minutes=1))  # with no limit, rank 1 would close a cycle


def check_abort_frees_other_ranks(w):
    with doomed_group() as group:
        still_works(w, group)
        dist.barrier()
        if w.rank == 1:
            time.sleep(0.1)
            group.abort()
        else:
            with raises(DistBackendError, "rank 1"):
                still_works(w, group)


def check_receive_fails_without_its_message(w):
    with doomed_group() as group:
        if w.rank == 1:
            with contextlib.suppress(DistBackendError):  # a short send may return before the mismatch is known
                dist.send(w.data(7), 0, group=group)
        elif w.rank == 0:
            with raises(DistBackendError, "rank 1 gave 7"):
                dist.recv(w.blank(8), 1, group=group)
    with doomed_group() as group:
        still_works(w, group)
        dist.barrier()
        if w.rank == 1:
            time.sleep(0.1)
            group.abort()
        elif w.rank == 0:
            with raises(PeerError, "rank 1 aborted", rank=1):
                dist.recv(w.blank(8), 1, group=group)


def check_signal_handler_that_raises_ends_wait(w):
    for async_op in [False, True]:
        with doomed_group() as group:
            still_works(w, group)
            if w.rank == 0:
                with alarm(signal.default_int_handler), raises(KeyboardInterrupt):
                    dist.all_reduce(w.data(4), group=group, async_op=async_op).wait()


def check_signal_handler_that_returns_leaves_wait(w):
    flag = w.folder / "signalled"
    if w.rank == 0:
        with alarm(lambda *_: flag.touch()):
            still_works(w)
        return
    while not flag.exists():
        time.sleep(0.01)
    still_works(w)


def check_forked_child_gets_an_error(w):
    received = torch.zeros(1)
    work = dist.irecv(received, w.previous)
    future = work.get_future()
    child = os.fork()
    if child == 0:
        try:
            with raises(DistBackendError, "fork"):
                dist.all_reduce(torch.ones(1))
            with raises(DistBackendError, "fork"):
                work.wait()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    dist.barrier()
    dist.send(torch.ones(1), w.next)
    same(future.wait(), [torch.ones(1)])


def check_cycle_of_transfers_is_a_deadlock(w):
    with doomed_group(ranks=[0, 2]) as group:
        if w.rank in (0, 2):
            with raises(DistBackendError, "deadlock: rank 0 waits in receive from rank 2 .*; rank 2 waits"):
                dist.recv(w.blank(4), 2 - w.rank, group=group)


def check_groups_in_opposite_orders_are_a_deadlock(w):
    with doomed_group(ranks=[1, 2]) as first, doomed_group(ranks=[1, 2]) as second:
        if w.rank in (1, 2):
            with raises(DistBackendError, "deadlock: rank 1 waits in all-reduce #1 .* for rank 2"):
                dist.all_reduce(w.data(4), group=first if w.rank == 1 else second)


def check_a_thread_that_will_send_is_no_deadlock(w):
    got = w.blank(4)
    if w.rank == 0:
        sender = threading.Timer(1.8, dist.send, (w.data(4), 1))
        sender.start()
        dist.recv(got, 1)
        sender.join()
        same(got, w.data(4))
    elif w.rank == 1:
        dist.recv(got, 0)
        dist.send(got, 0)
