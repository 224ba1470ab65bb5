"""Decides the way of each call: at once, in the background, into an open batch, or refused."""

from collections.abc import Callable
from datetime import timedelta

from torch import Tensor
from torch.distributed import ReduceOp

from tutti import _shortcut, _sparse
from tutti._batch import Batch
from tutti._communicator import Communicator
from tutti._library import Operation
from tutti._operations import COLLECTIVES, Operations, Tensors
from tutti._plan import Plan
from tutti._scheduler import Scheduler
from tutti._work import Work

# A method of Operations.
Add = Callable[..., None]

# What a synchronous call returns. PyTorch only waits for it.
_DONE = Work.completed([])


class Dispatcher:
    def __init__(self, communicator: Communicator, operations: Operations, on_refusal: Callable[[], object]) -> None:
        self.scheduler = Scheduler(communicator)
        self.collectives = 0
        self._communicator = communicator
        self._operations = operations
        self._on_refusal = on_refusal
        self._batch = Batch()

    def collective(self, is_async: bool, add: Add, *arguments: object) -> Work:
        batch = self._batch.announced
        plan = batch.plan if batch else Plan()
        self.collectives += 1
        try:
            add(self._operations, plan, *arguments)
        except Exception as error:
            self._refuse(error, COLLECTIVES[add])
            raise
        if batch:
            batch.hold_leases()
        if is_async:
            return batch or self._start(Work(plan))
        if not batch:
            self.scheduler.run(plan)
        return _DONE

    def all_reduce(self, is_async: bool, tensors: Tensors, op: ReduceOp) -> Work:
        if len(tensors) == 1:
            if not is_async and not self._batch.announced and (call := _shortcut.all_reduce(tensors[0], op)):
                self.collectives += 1
                self._communicator.run(call)
                return _DONE
            if tensors[0].is_sparse:
                return self._sparse_all_reduce(tensors[0], op)
        return self.collective(is_async, Operations.all_reduce, tensors, op)

    def barrier(self, is_async: bool, timeout: timedelta | None) -> Work:
        """Without a timeout, the group's applies."""
        if is_async or self._batch.announced:
            return self.collective(is_async, Operations.barrier)
        plan = Plan()
        self._operations.barrier(plan)
        self.collectives += 1
        self._communicator.run_within(plan.pack(), timeout)
        self.scheduler.await_collectives()  # as after gloo's barrier, their results are then there
        return _DONE

    def transfer(self, add: Add, *arguments: object) -> Work:
        batch, is_last = self._batch.for_transfer()
        work = batch or Work(Plan())
        try:
            add(self._operations, work.plan, *arguments)
        except Exception as error:
            self._refuse(error, None)
            raise
        if is_last:
            return self._start(work)
        work.hold_leases()
        return work

    def open_batch(self) -> None:
        self._batch.announced = Work(Plan())

    def start_batch(self) -> Work:
        work, self._batch.announced = self._batch.announced, None
        return _DONE if work is None or work.plan.is_empty else self._start(work)

    def _start(self, work: Work) -> Work:
        self.scheduler.start(work)
        work.hold_leases()
        return work

    def _refuse(self, error: Exception, collective: Operation | None) -> None:
        """Leave no rank waiting for a collective that will not be made, or pairing it with the next one."""
        if batch := self._batch.take():
            collective = collective or batch.plan.first_collective
            batch.settle(error)
        if collective:
            self._communicator.refuse(collective, str(error).removeprefix("tutti: "))
        self._on_refusal()

    def _sparse_all_reduce(self, tensor: Tensor, op: ReduceOp) -> Work:
        def all_gather(outputs: list[Tensor], input_: Tensor) -> None:
            self.collective(False, Operations.all_gather_list, [outputs], [input_])

        try:
            _sparse.check(op, tensor, in_batch=self._batch.announced is not None)
        except ValueError as error:
            self._refuse(error, Operation.ALL_REDUCE)
            raise
        _sparse.all_reduce(tensor, self._operations.size, all_gather)
        return Work.completed([tensor])
