"""The process group: PyTorch's method names and conventions, on top of a dispatcher."""

# PyTorch's stubs declare overloads, which one Python method cannot repeat.
# mypy: disable-error-code="override, assignment"

import warnings
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import ReduceOp, distributed_c10d

from tutti import _rendezvous
from tutti._dispatcher import Add, Dispatcher
from tutti._identity import Identity
from tutti._operations import Operations, Tensors
from tutti._work import Work

# PyTorch's options are one class for each operation, with no common base. None means the defaults.
Options = Any


class Group(Identity):
    """A process group of members, which are global ranks. This process is members[rank]."""

    def __init__(
        self, store: Store, rank: int, members: Sequence[int], timeout: timedelta, *, is_world: bool = False
    ) -> None:
        super().__init__(store, rank, len(members))
        self._members = list(members)
        self._timeout = timeout
        meeting_place = store if is_world else distributed_c10d._get_default_store()
        self.communicator = _rendezvous.join(meeting_place, rank, self._members, timeout)
        self._dispatcher = Dispatcher(self.communicator, Operations(rank, len(members)), self._end_block)

    # Collectives

    def allreduce(self, tensors: Tensors | Tensor, opts: Options = None) -> Work:
        if isinstance(tensors, Tensor):
            tensors = [tensors]
        return self._dispatcher.all_reduce(_is_async(opts), tensors, _reduce_op(opts))

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.reduce, tensors, _reduce_op(opts), _root(opts))

    def broadcast(self, tensors: Tensors | Tensor, opts: Options = None) -> Work:
        if isinstance(tensors, Tensor):
            tensors = [tensors]
        return self._collective(opts, Operations.broadcast, tensors, _root(opts))

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.all_gather_list, outputs, inputs)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.all_gather_lists, outputs, inputs)

    def all_gather_single(self, output: Tensor, input_: Tensor, opts: Options = None) -> Work:
        return self._collective(opts, Operations.all_gather, [output], [input_])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.all_gather, outputs, inputs)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options = None) -> Work:
        return self._collective(opts, Operations.reduce_scatter_list, outputs, inputs, _reduce_op(opts))

    def reduce_scatter_single(self, output: Tensor, input_: Tensor, opts: Options = None) -> Work:
        return self._collective(opts, Operations.reduce_scatter, [output], [input_], _reduce_op(opts))

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.reduce_scatter, outputs, inputs, _reduce_op(opts))

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.gather_list, outputs, inputs, _root(opts))

    def gather_single(self, output: Tensor, input_: Tensor, opts: Options = None) -> Work:
        return self._collective(opts, Operations.gather, output, input_, _root(opts))

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Options = None) -> Work:
        return self._collective(opts, Operations.scatter_list, outputs, inputs, _root(opts))

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Options = None) -> Work:
        return self._collective(opts, Operations.all_to_all_list, outputs, inputs)

    def all_to_all_single(
        self,
        output: Tensor,
        input_: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
        opts: Options = None,
    ) -> Work:
        return self._collective(opts, Operations.all_to_all, output, input_, output_rows, input_rows)

    # The names before PyTorch renamed them.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single

    def barrier(self, opts: Options = None) -> Work:
        timeout = getattr(opts, "timeout", timedelta(0))  # negative if it is not set
        return self._dispatcher.barrier(_is_async(opts), timeout if timeout > timedelta(0) else None)

    def monitored_barrier(self, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
        """Make a barrier with a timeout of its own. Its error always names all ranks that are missing."""
        self._dispatcher.barrier(False, timeout)

    def _get_sequence_number_for_group(self) -> int:
        return self._dispatcher.collectives

    def _collective(self, opts: Options, add: Add, *arguments: object) -> Work:
        return self._dispatcher.collective(_is_async(opts), add, *arguments)

    # Transfers

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._dispatcher.transfer(Operations.send, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._dispatcher.transfer(Operations.recv, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._dispatcher.transfer(Operations.recv, tensors, None, tag)

    # Batches. Python calls the first names, and C++ the second.

    def _start_coalescing(self, device: torch.device) -> None:
        self._dispatcher.open_batch()

    def _end_coalescing(self, device: torch.device) -> Work:
        return self._dispatcher.start_batch()

    start_coalescing = _start_coalescing
    end_coalescing = _end_coalescing

    def _end_block(self) -> None:
        # An exception leaves PyTorch's coalescing block open, and later all-reduces would never run.
        distributed_c10d._world.pg_coalesce_state.pop(self, None)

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
        store = PrefixStore(f"{group_name}/", self._store)
        members = [self._members[rank] for rank in ranks]
        child = Group(store, ranks.index(self.rank()), members, timeout or self._timeout)
        child._set_group_name(group_name or f"{self._name}:split")
        child._set_group_desc(group_desc or f"{self._description}:split")
        return child

    def shutdown(self) -> None:
        self._dispatcher.scheduler.close()

    def abort(self) -> None:
        self._dispatcher.scheduler.abort()

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn(
            f"tutti: a group keeps the timeout that it was made with, here {self._timeout}; "
            "pass timeout= to init_process_group or new_group",
            stacklevel=3,
        )

    def _add_ephemeral_timeout(self, timeout: timedelta) -> None:
        self.set_timeout(self._timeout + timeout)


# In place of options, a caller of ProcessGroup's own methods may pass nothing, a reduction or a root.


def _is_async(opts: Options) -> bool:
    return getattr(opts, "asyncOp", True)


def _reduce_op(opts: Options) -> ReduceOp:
    op = getattr(opts, "reduceOp", opts)
    if type(op) is ReduceOp:  # isinstance admits RedOpType too
        return op
    return ReduceOp(ReduceOp.SUM if op is None else op)


def _root(opts: Options) -> int:
    return getattr(opts, "rootRank", opts or 0)
