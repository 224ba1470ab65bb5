"""What the backend offers beyond NCCL, and the duties of a process group that is written in Python."""

import functools
import gc
import itertools
import operator
import threading
import time
import warnings
import weakref
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import ReduceOp
from world import raises, same


def check_identity(w):
    group = dist.new_group(group_desc="trainers")
    assert (dist.get_backend(group), group.name(), group.group_desc) == ("tutti", "tutti", "trainers")
    assert dist.distributed_c10d._resolve_process_group(group.group_name) is group
    assert torch.device(w.device.type) in group._device_types
    assert group.get_group_store().add(f"visits-{w.rank}", 1) == 1
    dist.all_reduce(w.data(1), group=group)
    assert group._get_sequence_number_for_group() == 1


def check_bitwise(w):
    for op, combine in [(ReduceOp.BAND, operator.and_), (ReduceOp.BOR, operator.or_), (ReduceOp.BXOR, operator.xor)]:
        for dtype in [torch.bool, torch.int16, torch.int64]:
            tensor = w.data(40, dtype=dtype)
            dist.all_reduce(tensor, op)
            same(tensor, functools.reduce(combine, w.everyones(40, dtype=dtype)))


def check_int16_wraps(w):
    tensor = w.data(40, dtype=torch.int16) * -9000
    dist.all_reduce(tensor)
    same(tensor, (w.everyones(40, dtype=torch.int32).sum(0) * -9000).to(torch.int16))


def check_average_of_integers_truncates(w):
    tensor = -w.data(40, dtype=torch.int64)
    dist.all_reduce(tensor, ReduceOp.AVG)
    same(tensor, -(w.everyones(40, dtype=torch.int64).sum(0) // w.size))


def check_one_tensor_under_changing_calls(w):
    # Packed calls are reused, which must not carry over a length, dtype or reduction.
    tensor = w.blank(8)
    for dtype, count, op in itertools.product([torch.float32, torch.int32], [8, 3], [ReduceOp.SUM, ReduceOp.MAX]):
        part, inputs = tensor.view(dtype)[:count], w.everyones(count, dtype=dtype)
        dist.all_reduce(part.copy_(inputs[w.rank]), op)
        same(part, inputs.sum(0, dtype=dtype) if op == ReduceOp.SUM else inputs.amax(0))


def check_rare_dtypes(w):
    eight_bits = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz]
    for dtype in [*eight_bits, torch.int16, torch.uint16, torch.uint32, torch.uint64]:
        total, gathered = w.data(17, dtype=dtype), w.blank(w.size, 17, dtype=dtype)
        dist.all_gather_into_tensor(gathered, total)
        dist.all_reduce(total)
        same(gathered.cpu().float(), w.everyones(17).cpu())
        same(total.cpu().float(), w.everyones(17).sum(0).cpu().to(dtype).float())


def check_complex(w):
    # PyTorch passes these two on without turning them into pairs of reals.
    mine, inputs = w.data(w.size, 3) * (1 + 2j), w.everyones(w.size, 3) * (1 + 2j)
    output = w.blank(3, dtype=torch.complex64)
    dist.reduce_scatter_tensor(output, mine, dist._make_nccl_premul_sum(0.5))
    same(output, inputs.sum(0)[w.rank] / 2)
    dist.reduce(mine, 0)
    same(mine, inputs.sum(0) if w.rank == 0 else inputs[w.rank])


def check_conjugate_and_negative_views(w):
    tensor = (w.data(5) * (1 + 2j)).conj() if w.rank == 0 else w.data(5) * (1 - 2j)
    dist.reduce(tensor, 0)
    if w.rank == 0:
        same(tensor, w.everyones(5).sum(0) * (1 - 2j))

    tensor = (w.data(1) * -1j - 1j).conj().imag if w.rank == 0 else w.data(1) + 1
    assert tensor.is_contiguous()
    dist.all_reduce(tensor)
    same(tensor, (w.everyones(1) + 1).sum(0))


def check_strided_tensors(w):
    for async_op in [False, True]:
        base, gathered, received = w.data(6, 8), w.blank(3, w.size).T, [w.blank(6)[::2] for _ in w.ranks]
        exchanged, copy = w.blank(2, w.size).T, w.data(4, 3).T
        works = [
            dist.all_reduce(base[:, ::2], async_op=async_op),
            dist.all_gather_into_tensor(gathered, w.data(1).expand(3), async_op=async_op),
            dist.gather(w.data(6)[::2], received if w.rank == 0 else None, 0, async_op=async_op),
            dist.all_to_all_single(exchanged, w.data(2, w.size).T, async_op=async_op),
            dist.broadcast(copy, 1, async_op=async_op),
        ]
        for work in works if async_op else []:
            work.wait()
        same(base[:, ::2], w.everyones(6, 8).sum(0)[:, ::2])
        same(base[:, 1::2], w.data(6, 8)[:, 1::2])
        same(gathered, w.everyones(1).expand(-1, 3))
        same(exchanged, w.everyones(2, w.size)[:, :, w.rank])
        same(copy, w.data(4, 3, rank=1).T)
        if w.rank == 0:
            same(torch.stack(received), w.everyones(6)[:, ::2])


def check_layouts_may_differ_between_ranks(w):
    tensor = w.data(2, 3, 4, 5)
    if w.rank == 0:
        tensor = tensor.contiguous(memory_format=torch.channels_last)
    dist.all_reduce(tensor)
    same(tensor, w.everyones(2, 3, 4, 5).sum(0))


def check_parameters_and_inference_tensors(w):
    parameter = torch.nn.Parameter(w.data(3, 4).T)
    with torch.inference_mode():
        inferred = w.data(3, 4).T
    for tensor in [parameter, inferred]:
        dist.all_reduce(tensor, async_op=True).wait()
        same(tensor.detach(), w.everyones(3, 4).sum(0).T)


def check_result_of_functional_collective_as_input(w):
    tensor = functional.all_reduce(w.data(4), "sum", dist.group.WORLD)
    dist.all_reduce(tensor)
    same(tensor.wait(), w.everyones(4).sum(0) * w.size)


def check_default_device_is_ignored(w):
    sent, received, total = w.data(3, 2).T, w.blank(3, 2).T, w.data(3, 2).T
    with torch.device("meta"):
        dist.all_reduce(total, dist._make_nccl_premul_sum(2.0))
        batch = [dist.P2POp(dist.irecv, received, w.previous), dist.P2POp(dist.isend, sent, w.next)]
        works = dist.batch_isend_irecv(batch)
    assert len(set(works)) == 1, "the transfers did not start together"
    works[0].wait()
    same(total, w.everyones(3, 2).sum(0).T * 2)
    same(received, w.data(3, 2, rank=w.previous).T)


def check_sparse_all_reduce(w):
    def dense(rank):
        return w.data(6, 2, rank=rank) * (w.data(6, 1, rank=rank) > 1) * rank  # rank 0 has no entries

    tensor = dense(w.rank).to_sparse(1)
    dist.all_reduce(tensor)
    same(tensor.to_dense(), sum(dense(rank) for rank in w.ranks))


def check_coalesced_forms(w):
    tensors = [w.data(2), w.data(30)]
    outputs = [[w.blank(2), w.blank(30)] for _ in w.ranks]
    dist.all_gather_coalesced(outputs, tensors)
    same(outputs, [[w.data(2, rank=rank), w.data(30, rank=rank)] for rank in w.ranks])
    same(dist.all_reduce_coalesced(tensors, async_op=True).wait(), [w.everyones(2).sum(0), w.everyones(30).sum(0)])


def check_gather_into_one_tensor(w):
    output = w.blank(w.size, 3)
    gather = getattr(dist, "gather_single", None)
    if gather:
        gather(w.data(3), output, 0)
    else:
        dist.group.WORLD.gather_single(output, w.data(3)).wait()
    same(output, w.everyones(3) if w.rank == 0 else w.blank(w.size, 3))


def check_coalescing_of_unlike_calls(w):
    copy, received = w.data(4), w.blank(4)
    with dist._coalescing_manager(device=w.device):
        early = dist.irecv(received, w.previous)
        dist.broadcast(copy, 1)
        dist.isend(w.data(4), w.next)
        with raises(RuntimeError, "starts when its block ends"):
            early.wait()
    same([copy, received], [w.data(4, rank=1), w.data(4, rank=w.previous)])


def check_short_forms_of_group_methods(w):
    group, tensor, copy = dist.group.WORLD, w.data(5), w.data(5)
    group.allreduce(tensor, ReduceOp.MAX).wait()
    group.allreduce([tensor]).wait()
    group.broadcast(copy, 1).wait()
    group.barrier().wait()
    same([tensor, copy], [w.everyones(5).amax(0) * w.size, w.data(5, rank=1)])


def check_even_split_may_be_implied_or_spelled_out(w):
    output, rows = w.blank(w.size), [1] * w.size if w.rank == 0 else None
    dist.all_to_all_single(output, w.data(w.size), rows, rows)
    same(output, w.everyones(w.size)[:, w.rank])


def check_tags(w):
    received, sent = [w.blank(9), w.blank(9)], [w.data(9), w.data(9) + 1]
    batch = [dist.P2POp(dist.irecv, received[tag], w.previous, tag=tag) for tag in (1, 0)]
    batch += [dist.P2POp(dist.isend, sent[tag], w.next, tag=tag) for tag in (0, 1)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received, [w.data(9, rank=w.previous), w.data(9, rank=w.previous) + 1])


def check_recv_from_any_rank(w):
    if w.rank != 0:
        dist.send(w.data(7), 0, tag=5)
        return
    senders = []
    for _ in w.ranks[1:]:
        tensor = w.blank(7)
        senders.append(dist.recv(tensor, tag=5))
        same(tensor, w.data(7, rank=senders[-1]))
    assert sorted(senders) == list(w.ranks[1:])


def check_unbatched_host_transfers_are_independent(w):
    received = torch.zeros(500_000)
    works = [dist.irecv(received, w.previous), dist.isend(w.data(500_000).cpu(), w.next)]
    works[1].wait()
    works[0].wait()
    same(received, w.data(500_000, rank=w.previous).cpu())


def check_work(w):
    tensor = w.data(6)
    if w.rank == 0:
        work = dist.irecv(tensor, 1)
        assert not work.is_completed()
        with raises(dist.DistBackendError, "has not finished after 0.05 s"):
            work.wait(timedelta(milliseconds=50))
    dist.barrier()
    if w.rank == 1:
        dist.send(tensor, 0)
    if w.rank == 0:
        while not work.is_completed():
            time.sleep(0.001)
        assert (work.is_success(), work.exception(), work.source_rank()) == (True, None, 1)
        same(work.result(), [w.data(6, rank=1)])


def check_futures_are_independent(w):
    # A receive that stays open must not delay other futures, nor a callback the future it waits for.
    late = dist.irecv(torch.zeros(1), w.previous).get_future()
    first = dist.all_reduce(w.data(3), async_op=True).get_future()
    second = first.then(lambda done: dist.all_reduce(done.value()[0], async_op=True).get_future().wait())
    same(second.wait(), [w.everyones(3).sum(0) * w.size])
    assert not late.done()
    dist.barrier()
    dist.send(torch.ones(1), w.next)
    same(late.wait(), [torch.ones(1)])


def check_thread_of_open_future_sleeps(w):
    work = dist.irecv(torch.zeros(1), w.previous)
    with mock.patch.object(work, "poll", wraps=work.poll) as poll:
        future = work.get_future()
        time.sleep(0.5)
        assert poll.call_count <= 1
    dist.barrier()
    dist.send(torch.ones(1), w.next)
    same(future.wait(), [torch.ones(1)])


def check_dropped_work_keeps_its_tensor(w):
    if w.rank == 0:
        tensor = w.data(1_000_000)
        storage = weakref.ref(tensor.untyped_storage())
        dist.isend(tensor, 1)
        del tensor
        gc.collect()
        assert storage() is not None
    dist.barrier()
    if w.rank == 1:
        received = w.blank(1_000_000)
        dist.recv(received, 0)
        same(received, w.data(1_000_000, rank=0))
    for _ in range(20):
        dist.barrier(async_op=True).wait()
        time.sleep(0.005)
    assert w.rank != 0 or storage() is None


def check_barrier_finishes_dropped_collectives(w):
    tensor = w.data(400, 300).T
    dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    same(tensor, w.everyones(400, 300).sum(0).T)


def check_destroy_finishes_dropped_calls(w):
    group, tensor = dist.new_group(), w.data(500_000)
    if w.rank == 1:
        time.sleep(0.1)
    dist.all_reduce(tensor, group=group, async_op=True)
    dist.destroy_process_group(group)
    same(tensor, w.everyones(500_000).sum(0))
    with raises(dist.DistBackendError, "destroyed or aborted"):
        group.allreduce([tensor])


def check_destroy_gives_up_unanswered_receive(w):
    group = dist.new_group()
    if w.rank == 0:
        unanswered = dist.irecv(torch.zeros(1), 1, group=group)
        dist.destroy_process_group(group)
        with raises(dist.DistBackendError, "closed"):
            unanswered.wait()
    dist.barrier()  # had rank 1 left first, the receive would have failed the group
    if w.rank != 0:
        dist.destroy_process_group(group)


def check_threads_with_a_group_each(w):
    totals = {dist.new_group(): torch.ones(1) for _ in range(3)}

    def double_often(group):
        for _ in range(8):
            dist.all_reduce(totals[group], group=group)

    threads = [threading.Thread(target=double_often, args=(group,)) for group in totals]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [total.item() for total in totals.values()] == [w.size**8] * 3


def check_local_synchronization_after_partial_group(w):
    # Ranks that belong to different numbers of groups can get different names for the next one.
    dist.new_group([0])
    group = dist.new_group(list(w.ranks), use_local_synchronization=True)
    tensor = w.data(2)
    dist.all_reduce(tensor, group=group)
    same(tensor, w.everyones(2).sum(0))
    dist.destroy_process_group(group)


def check_groups_of_bound_device(w):
    # PyTorch binds only GPUs, but then takes these paths whatever the tensors are.
    gpu = w.device if w.device.type == "cuda" else torch.device("cuda", 0)
    pretence = {"current_accelerator": lambda **_: gpu, "device_count": lambda: gpu.index + 1}
    with mock.patch.multiple(torch.accelerator, is_available=lambda: True, **pretence):
        dist.destroy_process_group()
        w.join(store=dist.FileStore(str(w.folder / "bound"), w.size), rank=w.rank, world_size=w.size, device_id=gpu)
        assert dist.group.WORLD.bound_device_id == gpu
        groups = [dist.new_group([0, 1]), dist.split_group(split_ranks=[[0, 1]])]
    for group in groups if w.rank < 2 else []:
        tensor = w.data(3)
        dist.all_reduce(tensor, group=group)
        same(tensor, w.everyones(3)[:2].sum(0))
    dist.destroy_process_group()


def check_receives_into_one_tensor(w):
    received, sent = w.blank(5), w.data(5)
    batch = [dist.P2POp(dist.irecv, received, peer) for peer in (w.next, w.previous)]
    batch += [dist.P2POp(dist.isend, sent, peer) for peer in (w.next, w.previous)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received, w.data(5, rank=w.previous))


def check_gloo_group_beside(w):
    for backend in ["gloo", "cpu:gloo"]:
        group, tensor = dist.new_group(backend=backend), torch.ones(1)
        dist.all_reduce(tensor, group=group)
        dist.barrier(group)
        assert tensor.item() == w.size


def check_changing_timeout_warns(w):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        dist.group.WORLD.set_timeout(timedelta(seconds=1))
    assert "keeps the timeout" in str(caught[0].message)


def check_init_again_with_same_store(w):
    store = dist.FileStore(str(w.folder / "store"), w.size)
    for _ in range(3):
        dist.destroy_process_group()
        time.sleep(0.05 if w.rank == 0 else 0)  # so that the others meet the old keys first
        w.join(store=store, rank=w.rank, world_size=w.size)
        tensor = w.data(2)
        dist.all_reduce(tensor, group=dist.new_group())
        same(tensor, w.everyones(2).sum(0))
