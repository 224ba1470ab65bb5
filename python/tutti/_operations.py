"""Adds each operation of torch.distributed to a plan, as calls of the library.

The library checks lengths, types and overlaps. The checks here are of what it cannot see.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from torch import Tensor
from torch.distributed import ReduceOp

from tutti._library import ANY_RANK, UNUSED, Buffer, Operation
from tutti._plan import Plan
from tutti._reduction import Arithmetic

_MAX_TAG = 2**31 - 1

Tensors = Sequence[Tensor]
_T = TypeVar("_T")


class Operations(NamedTuple):
    """The operations as one rank of a group makes them."""

    rank: int
    size: int

    def all_reduce(self, plan: Plan, tensors: Tensors, op: ReduceOp) -> None:
        for tensor in tensors:
            _reduce(plan, Operation.ALL_REDUCE, tensor, tensor, op)

    def reduce(self, plan: Plan, tensors: Tensors, op: ReduceOp, root: int) -> None:
        tensor = _only(tensors)
        self._check_rank(root)
        _reduce(plan, Operation.REDUCE, tensor if self.rank == root else None, tensor, op, root)

    def reduce_scatter(self, plan: Plan, outputs: Tensors, inputs: Tensors, op: ReduceOp) -> None:
        for output, input_ in _pairs(outputs, inputs):
            _reduce(plan, Operation.REDUCE_SCATTER, output, input_, op)

    def reduce_scatter_list(self, plan: Plan, outputs: Tensors, inputs: Sequence[Tensors], op: ReduceOp) -> None:
        output, blocks = _only(outputs), self._per_rank(_only(inputs))
        _same_dtype(output, *blocks)
        if len({block.numel() for block in blocks}) == 1:
            _reduce(plan, Operation.REDUCE_SCATTER, output, plan.join(blocks), op)
            return
        for root, block in enumerate(blocks):
            _reduce(plan, Operation.REDUCE, output if root == self.rank else None, block, op, root)

    def broadcast(self, plan: Plan, tensors: Tensors, root: int) -> None:
        tensor = _only(tensors)
        self._check_rank(root)
        if self.rank == root:
            dst = src = plan.source(tensor)
        else:
            dst, src = plan.target(tensor), UNUSED
        plan.add(Operation.BROADCAST, dst, src, peer=root)
        plan.results.append(tensor)

    def all_gather(self, plan: Plan, outputs: Tensors, inputs: Tensors) -> None:
        for output, input_ in _pairs(outputs, inputs):
            _same_dtype(output, input_)
            plan.add(Operation.ALL_GATHER, plan.target(output), plan.source(input_))
            plan.results.append(output)

    def all_gather_list(self, plan: Plan, outputs: Sequence[Tensors], inputs: Tensors) -> None:
        blocks, input_ = self._per_rank(_only(outputs)), _only(inputs)
        _same_dtype(input_, *blocks)
        dsts = [plan.target(block) for block in blocks]
        plan.add(Operation.ALL_GATHER_V, src=plan.source(input_), dsts=dsts)
        plan.results += blocks

    def all_gather_lists(self, plan: Plan, outputs: Sequence[Tensors], inputs: Tensors) -> None:
        """outputs[rank][i] gets that rank's inputs[i]."""
        if len(outputs) != self.size or any(len(row) != len(inputs) for row in outputs):
            raise ValueError(f"tutti: expected {self.size} lists, one for each rank, of {len(inputs)} outputs")
        for i, input_ in enumerate(inputs):
            self.all_gather_list(plan, [[row[i] for row in outputs]], [input_])

    def gather(self, plan: Plan, output: Tensor, input_: Tensor, root: int) -> None:
        self._check_rank(root)
        dst = UNUSED
        if self.rank == root:
            _same_dtype(output, input_)
            dst = plan.target(output)
            plan.results.append(output)
        plan.add(Operation.GATHER, dst, plan.source(input_), peer=root)

    def gather_list(self, plan: Plan, outputs: Sequence[Tensors], inputs: Tensors, root: int) -> None:
        self._check_rank(root)
        input_, dst = _only(inputs), UNUSED
        if self.rank == root:
            blocks = self._blocks_like(input_, _only(outputs))
            dst = plan.joined_target(blocks)
            plan.results += blocks
        plan.add(Operation.GATHER, dst, plan.source(input_), peer=root)

    def scatter_list(self, plan: Plan, outputs: Tensors, inputs: Sequence[Tensors], root: int) -> None:
        self._check_rank(root)
        output, src = _only(outputs), UNUSED
        if self.rank == root:
            src = plan.source(plan.join(self._blocks_like(output, _only(inputs))))
        plan.add(Operation.SCATTER, plan.target(output), src, peer=root)
        plan.results.append(output)

    def all_to_all(
        self,
        plan: Plan,
        output: Tensor,
        input_: Tensor,
        output_rows: Sequence[int],
        input_rows: Sequence[int],
    ) -> None:
        # Always the uneven form, since one rank may spell out the even split that another implies.
        _same_dtype(output, input_)
        dsts = self._split(plan.target(output), output, output_rows)
        srcs = self._split(plan.source(input_), input_, input_rows)
        plan.add(Operation.ALL_TO_ALL_V, dsts=dsts, srcs=srcs)
        plan.results.append(output)

    def all_to_all_list(self, plan: Plan, outputs: Tensors, inputs: Tensors) -> None:
        _same_dtype(*self._per_rank(outputs), *self._per_rank(inputs))
        dsts, srcs = [plan.target(t) for t in outputs], [plan.source(t) for t in inputs]
        plan.add(Operation.ALL_TO_ALL_V, dsts=dsts, srcs=srcs)
        plan.results += outputs

    def barrier(self, plan: Plan) -> None:
        plan.add(Operation.BARRIER)

    def send(self, plan: Plan, tensors: Tensors, peer: int, tag: int) -> None:
        self._check_transfer(peer, tag)
        plan.add(Operation.SEND, src=plan.source(_only(tensors)), peer=peer, tag=tag)

    def recv(self, plan: Plan, tensors: Tensors, peer: int | None, tag: int) -> None:
        self._check_transfer(peer, tag)
        dst = plan.received(_only(tensors))
        plan.add(Operation.RECV, dst, peer=ANY_RANK if peer is None else peer, tag=tag)
        plan.results += tensors

    def _check_rank(self, rank: int) -> None:
        if not 0 <= rank < self.size:
            raise ValueError(f"tutti: there is no rank {rank} in a group of {self.size}")

    def _check_transfer(self, peer: int | None, tag: int) -> None:
        if peer is not None:
            self._check_rank(peer)
        if not 0 <= tag <= _MAX_TAG:
            raise ValueError(f"tutti: the tag must be from 0 to {_MAX_TAG}, not {tag}")

    def _per_rank(self, tensors: Tensors) -> Tensors:
        if len(tensors) != self.size:
            raise ValueError(f"tutti: expected a list of {self.size} tensors, one for each rank, not {len(tensors)}")
        return tensors

    def _blocks_like(self, model: Tensor, blocks: Tensors) -> Tensors:
        _same_dtype(model, *self._per_rank(blocks))
        for rank, block in enumerate(blocks):
            if block.numel() != model.numel():
                raise ValueError(
                    f"tutti: the list's tensor for rank {rank} has {block.numel()} elements, "
                    f"but each rank's block has {model.numel()}"
                )
        return blocks

    def _split(self, buffer: Buffer, tensor: Tensor, rows: Sequence[int]) -> list[Buffer]:
        """Cut tensor's buffer along dimension 0: into rows or, without those, evenly."""
        length = tensor.shape[0] if tensor.dim() else 1
        if not len(rows):
            if length % self.size:
                raise ValueError(f"tutti: {length} rows do not divide among {self.size} ranks")
            rows = [length // self.size] * self.size
        rows = [int(n) for n in rows]
        if len(rows) != self.size or min(rows) < 0 or sum(rows) != length:
            raise ValueError(
                f"tutti: the split sizes {rows} must be {self.size} counts, one for each rank, "
                f"that add up to the tensor's {length} rows"
            )
        data, count, type_, memory, device = buffer
        row_bytes = math.prod(tensor.shape[1:]) * tensor.element_size()
        blocks = []
        for n in rows:
            blocks.append((data, count * n // max(length, 1), type_, memory, device))
            data += n * row_bytes
        return blocks


# The library's name for what each method makes, should it be refused before it gets that far.
COLLECTIVES: dict[Callable[..., None], Operation] = {
    Operations.all_reduce: Operation.ALL_REDUCE,
    Operations.reduce: Operation.REDUCE,
    Operations.reduce_scatter: Operation.REDUCE_SCATTER,
    Operations.reduce_scatter_list: Operation.REDUCE_SCATTER,
    Operations.broadcast: Operation.BROADCAST,
    Operations.all_gather: Operation.ALL_GATHER,
    Operations.all_gather_list: Operation.ALL_GATHER_V,
    Operations.all_gather_lists: Operation.ALL_GATHER_V,
    Operations.gather: Operation.GATHER,
    Operations.gather_list: Operation.GATHER,
    Operations.scatter_list: Operation.SCATTER,
    Operations.all_to_all: Operation.ALL_TO_ALL_V,
    Operations.all_to_all_list: Operation.ALL_TO_ALL_V,
    Operations.barrier: Operation.BARRIER,
}


def _reduce(
    plan: Plan,
    operation: Operation,
    output: Tensor | None,
    input_: Tensor,
    op: ReduceOp,
    root: int = 0,
) -> None:
    how = Arithmetic(op, input_.dtype)
    input_ = how.scaled(input_)
    if output is input_:
        dst = src = plan.in_place(input_, how.dtype)
    else:
        dst, src = UNUSED, plan.source(input_, how.dtype)
        if output is not None:
            _same_dtype(output, input_)
            dst = plan.target(output, how.dtype)
    plan.add(operation, dst, src, reduction=how.reduction, scalar=how.scalar, peer=root)
    if output is not None:
        plan.results.append(output)


def _only(items: Sequence[_T]) -> _T:
    if isinstance(items, Tensor) or len(items) != 1:
        raise ValueError("tutti: a process group's method takes its tensor in a list of one")
    return items[0]


def _pairs(outputs: Tensors, inputs: Tensors) -> Iterable[tuple[Tensor, Tensor]]:
    if len(outputs) != len(inputs):
        raise ValueError(f"tutti: got {len(outputs)} outputs for {len(inputs)} inputs")
    return zip(outputs, inputs, strict=True)


def _same_dtype(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.dtype != first.dtype:
            raise ValueError(f"tutti: one call has tensors of {first.dtype} and of {other.dtype}")
