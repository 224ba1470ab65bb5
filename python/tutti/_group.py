"""The process group: PyTorch's method names and conventions, on top of plans and a scheduler."""

import warnings
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp, distributed_c10d

from tutti import _rendezvous, _sparse
from tutti._batch import Batch
from tutti._features import Features
from tutti._operations import Operations, Tensors
from tutti._plan import Plan
from tutti._scheduler import Scheduler
from tutti._work import Work

# PyTorch's options are one class for each operation, with no common base. None means the defaults.
Options = Any

_SUM = ReduceOp(ReduceOp.SUM)

# What a synchronous call returns. PyTorch only waits for it.
_DONE = Work.completed([])


class Group(dist.ProcessGroup):
    """A process group of members, which are global ranks. This process is members[rank].

    PyTorch lets Python derive from its Backend class only in later versions, so this replaces the
    whole ProcessGroup, and with it the name and the other things that the base would keep.
    """

    def __init__(
        self, store: dist.Store, rank: int, members: Sequence[int], timeout: timedelta, *, is_world: bool = False
    ) -> None:
        super().__init__(rank, len(members))
        self._store = store
        self._members = list(members)
        self._timeout = timeout
        self._name = self._description = ""
        self._collectives = 0
        self._features = Features(rank, len(members))
        self._operations = Operations(rank, len(members))
        self._batch = Batch()
        meeting_place = store if is_world else distributed_c10d._get_default_store()
        self._scheduler = Scheduler(_rendezvous.join(meeting_place, rank, self._members, timeout))

    # Collectives

    def allreduce(self, tensors: Tensors | Tensor, opts: Options = None) -> Work:
        if isinstance(tensors, Tensor):
            tensors = [tensors]
        if tensors and tensors[0].is_sparse:
            return self._allreduce_sparse(list(tensors), opts)
        return self._collective(opts, self._operations.all_reduce, tensors, _reduce_op(opts))

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.reduce, tensors, _reduce_op(opts), _root(opts))

    def broadcast(self, tensors: Tensors | Tensor, opts: Options = None) -> Work:
        if isinstance(tensors, Tensor):
            tensors = [tensors]
        return self._collective(opts, self._operations.broadcast, tensors, _root(opts))

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.all_gather_list, outputs, inputs)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.all_gather_lists, outputs, inputs)

    def all_gather_single(self, output: Tensor, input_: Tensor, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.all_gather, [output], [input_])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.all_gather, outputs, inputs)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options = None) -> Work:
        return self._collective(opts, self._operations.reduce_scatter_list, outputs, inputs, _reduce_op(opts))

    def reduce_scatter_single(self, output: Tensor, input_: Tensor, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.reduce_scatter, [output], [input_], _reduce_op(opts))

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.reduce_scatter, outputs, inputs, _reduce_op(opts))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.gather_list, outputs, inputs, _root(opts))

    def gather_single(self, output: Tensor, input_: Tensor, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.gather, output, input_, _root(opts))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options = None) -> Work:
        return self._collective(opts, self._operations.scatter_list, outputs, inputs, _root(opts))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, self._operations.all_to_all_list, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input_: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
        opts: Options = None,
    ) -> Work:
        return self._collective(opts, self._operations.all_to_all, output, input_, output_rows, input_rows)

    # The names before PyTorch renamed them.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

    def barrier(self, opts: Options = None) -> Work:
        if not _is_async(opts) and not self._batch.work:
            if opts.timeout > timedelta(0):
                self.monitored_barrier(opts.timeout)
                return _DONE
            self._scheduler.await_collectives()  # as after gloo's barrier, their results are then there
        return self._collective(opts, self._operations.barrier)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """Make a barrier with a timeout of its own. Its error always names all ranks that are missing."""
        plan = Plan()
        self._operations.barrier(plan)
        self._collectives += 1
        self._scheduler.communicator.run_within(plan.pack(), timeout or self._timeout)
        self._scheduler.await_collectives()

    # Transfers

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._transfer(self._operations.send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._transfer(self._operations.recv, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._transfer(self._operations.recv, tensors, None, tag)

    # Batches. Python calls the first names, and C++ the second.

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch.open()

    def _end_coalescing(self, device: torch.device) -> Work:
        work = self._batch.take()
        if work is None or work.plan.is_empty:
            return _DONE
        self._scheduler.start(work)
        return work

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing

    # Life cycle

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: Options = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Sequence[torch.device] | None = None,
    ) -> "Group | None":
        if not all(0 <= rank < self.size() for rank in ranks):
            raise ValueError(f"tutti: cannot split ranks {list(ranks)} from a group of {self.size()}")
        if self.rank() not in ranks:
            return None
        store = dist.PrefixStore(f"{group_name}/", self._store)
        members = [self._members[rank] for rank in ranks]
        child = Group(store, ranks.index(self.rank()), members, timeout or self._timeout)
        child._set_group_name(group_name or f"{self._name}:split")
        child._set_group_desc(group_desc or f"{self._description}:split")
        return child

    def shutdown(self) -> None:
        self._scheduler.close()

    def abort(self) -> None:
        self._scheduler.abort()

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn(
            f"tutti: a group keeps the timeout that it was made with, here {self._timeout}; "
            "pass timeout= to init_process_group or new_group",
            stacklevel=3,
        )

    def _add_ephemeral_timeout(self, timeout: timedelta) -> None:
        self.set_timeout(self._timeout + timeout)

    # Identity

    def getBackendName(self) -> str:
        return "tutti"

    def getGroupName(self) -> str:
        return self._name

    def getGroupDesc(self) -> str:
        return self._description

    def _set_group_name(self, name: str) -> None:
        self._name = name

    def _set_group_desc(self, description: str) -> None:
        self._description = description

    setGroupName = _set_group_name
    setGroupDesc = _set_group_desc
    _get_backend_name = getBackendName
    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    @property
    def bound_device_id(self) -> torch.device | None:
        return self._features.bound_device

    @bound_device_id.setter
    def bound_device_id(self, device: torch.device | None) -> None:
        self._features.bound_device = device

    def _get_backend(self, device: torch.device) -> Features:
        return self._features

    get_backend = _get_backend

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_sequence_number_for_group(self) -> int:
        return self._collectives

    # The paths that all calls take

    def _collective(self, opts: Options, add: Callable[..., None], *arguments: object) -> Work:
        batch = self._batch.work
        plan = batch.plan if batch else Plan()
        self._collectives += 1
        try:
            add(plan, *arguments)
        except Exception as error:
            self._refuse(error, is_collective=True)
            raise
        if not _is_async(opts):
            if not batch:
                self._scheduler.run(plan)
            return _DONE
        return batch or self._start(plan)

    def _transfer(self, add: Callable[..., None], *arguments: object) -> Work:
        ends_batch = self._batch.notice_transfer()
        batch = self._batch.work
        plan = batch.plan if batch else Plan()
        try:
            add(plan, *arguments)
        except Exception as error:
            self._refuse(error, is_collective=plan.has_collective)
            raise
        if batch and ends_batch:
            self._batch.take()
            self._scheduler.start(batch)
        return batch or self._start(plan)

    def _start(self, plan: Plan) -> Work:
        work = Work(plan)
        self._scheduler.start(work)
        return work

    def _refuse(self, error: Exception, *, is_collective: bool) -> None:
        """Leave no rank waiting for a call that cannot be made, or pairing it with the next one."""
        if batch := self._batch.take():
            batch.settle(error)
        # An exception leaves PyTorch's coalescing block open, and later all-reduces would never run.
        distributed_c10d._world.pg_coalesce_state.pop(self, None)
        if is_collective:
            self._scheduler.communicator.refuse()

    def _allreduce_sparse(self, tensors: list[Tensor], opts: Options) -> Work:
        try:
            _sparse.check(_reduce_op(opts), tensors)
        except ValueError as error:
            self._refuse(error, is_collective=True)
            raise

        def all_gather(outputs: list[Tensor], input_: Tensor) -> None:
            plan = Plan()
            self._operations.all_gather_list(plan, [outputs], [input_])
            self._scheduler.run(plan)

        self._collectives += 1
        _sparse.all_reduce(tensors[0], self.size(), all_gather)
        return Work.completed(tensors)


# In place of options, a caller of ProcessGroup's own methods may pass nothing, a reduction or a root.


def _is_async(opts: Options) -> bool:
    return getattr(opts, "asyncOp", True)


def _reduce_op(opts: Options) -> ReduceOp:
    op = getattr(opts, "reduceOp", opts)
    if type(op) is ReduceOp:  # isinstance admits RedOpType too
        return op
    return _SUM if op is None else ReduceOp(op)


def _root(opts: Options) -> int:
    return getattr(opts, "rootRank", opts or 0)
