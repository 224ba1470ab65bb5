"""The operations that PyTorch offers over both NCCL and the backend."""

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.utils.data import DataLoader
from world import same


def check_all_reduce_sizes(w):
    for shape in [(), (0,), (3, 0), (1,), (w.size - 1,), (7, 11), (300_001,)]:
        tensor = w.data(*shape)
        dist.all_reduce(tensor)
        same(tensor, w.everyones(*shape).sum(0))


def check_all_reduce_dtypes(w):
    floats = [torch.float16, torch.bfloat16, torch.float64, torch.complex64]
    for dtype in [torch.int8, torch.uint8, torch.int32, torch.int64, *floats]:
        tensor = w.data(33, dtype=dtype)
        dist.all_reduce(tensor)
        same(tensor, w.everyones(33).sum(0).to(dtype))


def check_all_reduce_operations(w):
    inputs = w.everyones(50).cpu()
    for op, expected in [
        (ReduceOp.PRODUCT, inputs.prod(0)),
        (ReduceOp.MAX, inputs.amax(0)),
        (ReduceOp.MIN, inputs.amin(0)),
        (ReduceOp.AVG, inputs.mean(0)),
    ]:
        tensor = w.data(50)
        dist.all_reduce(tensor, op)
        torch.testing.assert_close(tensor.cpu(), expected)


def check_all_reduce_bool(w):
    inputs = w.everyones(200, dtype=torch.bool)
    for op, expected in [
        (ReduceOp.SUM, inputs.any(0)),
        (ReduceOp.PRODUCT, inputs.all(0)),
        (ReduceOp.MIN, inputs.all(0)),
    ]:
        tensor = w.data(200, dtype=torch.bool)
        dist.all_reduce(tensor, op)
        same(tensor.view(torch.uint8), expected.view(torch.uint8))


def check_premul_sum(w):
    expected = sum(w.data(20, rank=rank) * (rank + 0.5) for rank in w.ranks)
    for factor in [w.rank + 0.5, torch.tensor([w.rank + 0.5], device=w.device)]:
        tensor = w.data(20)
        dist.all_reduce(tensor, dist._make_nccl_premul_sum(factor))
        same(tensor, expected)


def check_broadcast(w):
    for root in w.ranks:
        tensor = w.data(5, 3)
        dist.broadcast(tensor, root)
        same(tensor, w.data(5, 3, rank=root))


def check_reduce(w):
    for root in w.ranks:
        tensor = w.data(9)
        dist.reduce(tensor, root)
        same(tensor, w.everyones(9).sum(0) if w.rank == root else w.data(9))


def check_all_gather(w):
    outputs = [w.blank(2, 3) for _ in w.ranks]
    dist.all_gather(outputs, w.data(2, 3))
    same(torch.stack(outputs), w.everyones(2, 3))


def check_all_gather_uneven(w):
    outputs = [w.blank(rank + 1, 2) for rank in w.ranks]
    dist.all_gather(outputs, w.data(w.rank + 1, 2))
    same(outputs, [w.data(rank + 1, 2, rank=rank) for rank in w.ranks])


def check_all_gather_into_tensor(w):
    output = w.blank(w.size, 6)
    dist.all_gather_into_tensor(output, w.data(6))
    same(output, w.everyones(6))

    output = w.blank(w.size, 6)
    dist.all_gather_into_tensor(output, output[w.rank].copy_(w.data(6)))
    same(output, w.everyones(6))


def check_reduce_scatter(w):
    output = w.blank(5)
    dist.reduce_scatter(output, list(w.data(w.size, 5)))
    same(output, w.everyones(w.size, 5).sum(0)[w.rank])


def check_reduce_scatter_uneven(w):
    output = w.blank(w.rank + 1)
    dist.reduce_scatter(output, [w.data(rank + 1) for rank in w.ranks])
    same(output, w.everyones(w.rank + 1).sum(0))


def check_reduce_scatter_tensor(w):
    expected = w.everyones(w.size, 5).amax(0)[w.rank]
    input_ = w.data(w.size, 5)
    for output in [w.blank(5), input_[w.rank]]:
        dist.reduce_scatter_tensor(output, input_, ReduceOp.MAX)
        same(output, expected)


def check_gather(w):
    for root in w.ranks:
        outputs = [w.blank(2, 2) for _ in w.ranks] if w.rank == root else None
        dist.gather(w.data(2, 2), outputs, root)
        if outputs:
            same(torch.stack(outputs), w.everyones(2, 2))


def check_scatter(w):
    for root in w.ranks:
        output = w.blank(4)
        dist.scatter(output, list(w.data(w.size, 4)) if w.rank == root else None, root)
        same(output, w.data(w.size, 4, rank=root)[w.rank])


def check_all_to_all(w):
    expected = w.everyones(w.size, 3)[:, w.rank]
    output = w.blank(w.size, 3)
    dist.all_to_all_single(output, w.data(w.size, 3))
    same(output, expected)

    outputs = [w.blank(3) for _ in w.ranks]
    dist.all_to_all(outputs, list(w.data(w.size, 3)))
    same(torch.stack(outputs), expected)


def check_all_to_all_uneven(w):
    def block(source, target):
        return w.data((source + 2 * target) % 3, 4, rank=source * w.size + target)  # some are empty

    sent, expected = [block(w.rank, peer) for peer in w.ranks], [block(peer, w.rank) for peer in w.ranks]
    output = torch.cat(expected) - 1
    dist.all_to_all_single(output, torch.cat(sent), [len(b) for b in expected], [len(b) for b in sent])
    same(output, torch.cat(expected))

    outputs = [b - 1 for b in expected]
    dist.all_to_all(outputs, sent)
    same(outputs, expected)


def check_objects(w):
    values = [{"rank": rank, "text": "x" * 100 * rank} for rank in w.ranks]
    gathered = [None] * w.size
    dist.all_gather_object(gathered, values[w.rank])
    assert gathered == values

    gathered = [None] * w.size if w.rank == 1 else None
    dist.gather_object(values[w.rank], gathered, 1)
    assert gathered == (values if w.rank == 1 else None)

    box = [values[w.rank]]
    dist.broadcast_object_list(box, 1)
    assert box == [values[1]]

    dist.scatter_object_list(box, values if w.rank == 0 else None, 0)
    assert box == [values[w.rank]]

    if w.rank == 0:
        dist.send_object_list([values], 1)
    elif w.rank == 1:
        dist.recv_object_list(box, 0)
        assert box == [values]


def check_send_and_recv(w):
    for count in [1, 500_000]:
        received = w.blank(count)
        if w.rank == 0:
            dist.send(w.data(count), w.next)
        assert dist.recv(received, w.previous) == w.previous
        if w.rank != 0:
            dist.send(w.data(count), w.next)
        same(received, w.data(count, rank=w.previous))


def check_batch_isend_irecv(w):
    # All receives come first, so the calls must not wait for each other.
    peers = [peer for peer in w.ranks if peer != w.rank]
    received, sent = [w.blank(200_000) for _ in peers], w.data(200_000)
    batch = [dist.P2POp(dist.irecv, tensor, peer) for tensor, peer in zip(received, peers, strict=True)]
    batch += [dist.P2POp(dist.isend, sent, peer) for peer in peers]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received, [w.data(200_000, rank=peer) for peer in peers])


def check_async_calls_awaited_in_reverse(w):
    tensors = [w.data(1000 * n) for n in range(1, 20)]
    for work in reversed([dist.all_reduce(tensor, async_op=True) for tensor in tensors]):
        work.wait()
    same(tensors, [w.everyones(1000 * n).sum(0) for n in range(1, 20)])


def check_future(w):
    future = dist.all_reduce(w.data(8), async_op=True).get_future()
    same(future.then(lambda done: done.value()[0] * 2).wait(), w.everyones(8).sum(0) * 2)


def check_coalescing_manager(w):
    for device in [None, w.device]:
        tensors, gathered, scattered = [w.data(3), w.data(40)], w.blank(2, w.size, 5), w.blank(2, 5)
        inputs = w.data(2, w.size, 5)
        with dist._coalescing_manager(device=device):
            for tensor in tensors:
                dist.all_reduce(tensor)
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for i in range(2):
                dist.all_gather_into_tensor(gathered[i], inputs[i, 0])
        manager.wait()
        with dist._coalescing_manager(device=device):
            for i in range(2):
                dist.reduce_scatter_tensor(scattered[i], inputs[i])
        same(tensors, [w.everyones(3).sum(0), w.everyones(40).sum(0)])
        same(gathered, w.everyones(2, w.size, 5)[:, :, 0].transpose(0, 1))
        same(scattered, w.everyones(2, w.size, 5).sum(0)[:, w.rank])


def check_barrier(w):
    (w.folder / f"arrived-{w.rank}").touch()
    dist.barrier()
    assert len(list(w.folder.glob("arrived-*"))) == w.size


def check_new_group(w):
    for members in [list(w.ranks[::2]), list(w.ranks[1:]), [1]]:
        group = dist.new_group(members)
        if w.rank in members:
            total, last = w.data(6), w.data(6)
            dist.all_reduce(total, group=group)
            dist.broadcast(last, members[-1], group=group)
            same(total, w.everyones(6)[members].sum(0))
            same(last, w.data(6, rank=members[-1]))
            dist.destroy_process_group(group)


def check_forking_data_loader(w):
    loader = DataLoader(range(12), batch_size=3, num_workers=2, multiprocessing_context="fork")
    for _epoch in range(2):
        for i, batch in enumerate(loader):
            total = batch.to(w.device)
            dist.all_reduce(total)
            assert total.tolist() == [n * w.size for n in range(3 * i, 3 * i + 3)]
