"""Each way of training in parallel gives the weights that one process gets.

These checks, unlike the others, make PyTorch import its compiler, which takes seconds.
"""

import model
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from model import assert_matches_one_process, train, transformer
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from world import same

BLOCKS = 2


def _shard(network, mesh):
    for block in network[1:-1]:
        fully_shard(block, mesh=mesh)
    return fully_shard(network, mesh=mesh)


def _split_tensors(network, mesh):
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    plan |= {name: RowwiseParallel() for name in ("mix", "down")}
    for block in network[1:-1]:
        parallelize_module(block, mesh, plan)
    return network


def _train_ddp(w, hook=None, **options):
    network = transformer(BLOCKS, w.device)
    with torch.no_grad():
        network[0].weight += w.rank  # which DDP must replace with rank 0's
    wrapped = DistributedDataParallel(network, bucket_cap_mb=0.05, **options)
    if hook:
        wrapped.register_comm_hook(None, hook)
    train(wrapped, w.device, w.rank, w.size)
    assert_matches_one_process(network.state_dict(), BLOCKS, w.device)


def check_ddp(w):
    _train_ddp(w)


def check_ddp_options(w):
    _train_ddp(w, find_unused_parameters=True)
    _train_ddp(w, static_graph=True, gradient_as_bucket_view=True)
    _train_ddp(w, hook=allreduce_hook)


def check_fsdp2(w):
    network = _shard(transformer(BLOCKS, w.device), init_device_mesh(w.device.type, (w.size,)))
    train(network, w.device, w.rank, w.size)
    assert_matches_one_process(network.state_dict(), BLOCKS, w.device)


def check_tensor_parallel(w):
    network = _split_tensors(transformer(BLOCKS, w.device), init_device_mesh(w.device.type, (w.size,)))
    assert_matches_one_process(train(network, w.device).state_dict(), BLOCKS, w.device)


def check_fsdp2_with_tensor_parallel(w):
    mesh = init_device_mesh(w.device.type, (w.size // 2, 2), mesh_dim_names=("data", "tensor"))
    network = _shard(_split_tensors(transformer(BLOCKS, w.device), mesh["tensor"]), mesh["data"])
    train(network, w.device, mesh["data"].get_local_rank(), w.size // 2)
    assert_matches_one_process(network.state_dict(), BLOCKS, w.device)


def check_hybrid_sharding(w):
    mesh = init_device_mesh(w.device.type, (2, w.size // 2), mesh_dim_names=("replicate", "shard"))
    network = train(_shard(transformer(BLOCKS, w.device), mesh), w.device, w.rank, w.size)
    assert_matches_one_process(network.state_dict(), BLOCKS, w.device)


def check_pipeline(w):
    dist.barrier()  # With NCCL, a group's first call must involve all its ranks.
    first, last = w.rank == 0, w.rank == w.size - 1
    for schedule_class in [ScheduleGPipe, Schedule1F1B]:
        part = transformer(w.size, w.device)[0 if first else w.rank + 1 : None if last else w.rank + 2]
        schedule = schedule_class(PipelineStage(part, w.rank, w.size, w.device), 8, loss_fn=model.loss)
        optimizer = model.optimizer_for(part)
        for inputs, targets in model.batches(w.device):
            optimizer.zero_grad()
            schedule.step(*([inputs] if first else []), target=targets if last else None)
            optimizer.step()
        assert_matches_one_process(part.state_dict(), w.size, w.device)


def check_functional_collectives(w):
    group, mine, inputs = dist.group.WORLD, w.data(w.size, 2), w.everyones(w.size, 2)
    same(functional.all_reduce(mine, "sum", group).wait(), inputs.sum(0))
    same(functional.broadcast(mine, 1, group).wait(), inputs[1])
    same(functional.all_gather_tensor(mine, 0, group).wait(), inputs.flatten(0, 1))
    same(functional.reduce_scatter_tensor(mine, "max", 0, group).wait()[0], inputs.amax(0)[w.rank])
    same(functional.all_to_all_single(mine, None, None, group).wait(), inputs[:, w.rank])
    same(
        [t.wait() for t in functional.all_reduce_coalesced([mine, -mine], "sum", group)],
        [inputs.sum(0), -inputs.sum(0)],
    )


def check_redistribution(w):
    mesh = init_device_mesh(w.device.type, (w.size,))
    tensor = distribute_tensor(w.data(2 * w.size + 1, 3 * w.size), mesh, [Shard(0)])
    for placement in [Shard(1), Replicate(), Shard(0)]:
        tensor = tensor.redistribute(mesh, [placement])
        same(tensor.full_tensor(), w.data(2 * w.size + 1, 3 * w.size, rank=0))


def check_checkpoint(w):
    mesh = init_device_mesh(w.device.type, (w.size,))
    saved = distribute_tensor(w.data(w.size, w.size), mesh, [Shard(0)])
    loaded = distribute_tensor(w.blank(w.size, w.size), mesh, [Shard(1)])
    checkpoint.save({"weight": saved}, checkpoint_id=w.folder / "checkpoint")
    checkpoint.load({"weight": loaded}, checkpoint_id=w.folder / "checkpoint")
    same(loaded.full_tensor(), w.data(w.size, w.size, rank=0))
